"""A session's rules about which devices a step may use."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from tensorspan.backend import queries
from tensorspan.backend.device import Device
from tensorspan.errors import (
    Error,
    InvalidTypeError,
    InvalidValueError,
    PlacementError,
    UnavailableError,
)
from tensorspan.planner.blame import blamed
from tensorspan.planner.block import Step

DeviceList: TypeAlias = str | Device | Sequence[str | Device]


def named_devices(devices: DeviceList, remote: Sequence[Device] = ()) -> list[Device]:
    """What the queries mean, in their order. One string may hold several, between commas."""
    if isinstance(devices, str):
        devices = [query for query in devices.split(",") if query.strip()]
    asked = [*devices] if isinstance(devices, Iterable) else [devices]
    for query in asked:
        if not isinstance(query, str | Device):
            raise InvalidTypeError(f"{query!r} is neither a device nor a query such as 'gpu:0'")
    found = (device for query in asked for device in queries.find_devices(query, (), remote))
    return list(dict.fromkeys(found))


@dataclass
class Policy:
    listed: Sequence[Device]
    """The session's devices, best first. With none, it chooses by cost."""
    fallback: bool
    soft: bool
    remote: Sequence[Device] = ()
    """The devices of the session's cluster."""
    broken: dict[Device, str] = field(default_factory=dict)
    """Devices that failed to build a program, with the reason."""
    _pins: dict[str, Sequence[Device]] = field(default_factory=dict)

    def pinned(self, step: Step) -> Sequence[Device]:
        """The devices that the step's pin means. There are none if it may go anywhere."""
        if step.device not in self._pins:
            try:
                self._pins[step.device] = self._resolve(step.device)
            except Error as error:
                raise blamed(error, step) from None
        return self._pins[step.device]

    def _resolve(self, text: str) -> Sequence[Device]:
        try:
            query = queries.parse(text)
            if query.job in (None, "localhost") and query == queries.Query(job=query.job):
                return ()
            found = queries.matching(query, self.listed, self.remote)
        except (UnavailableError, InvalidValueError):
            if self.soft:
                return ()
            raise
        if not found and not self.soft:
            raise PlacementError(
                f"it is pinned to '{text}', which matches no device. "
                f"{queries.devices_present(self.remote)} allow_soft_placement=True would move it"
            )
        if found and found[0].task is not None:
            return found
        # The nearest device is the same one on this machine, then the last of the same kind.
        local = replace(query, job=None, replica=None, task=None)
        if found or not (local.backend or local.type):
            return found if local.backend or local.type else ()
        kindred = queries.matching(replace(local, index=None), self.listed)
        return queries.matching(local, self.listed) or kindred[-1:]

    def is_strict(self, step: Step) -> bool:
        return any(device.strict for device in (self.pinned(step) or self.listed)[:1])

    def fallbacks(self) -> Sequence[Device]:
        return queries.fallback_devices() if self.fallback else ()
