"""A session's rules about which devices a step may use."""

from __future__ import annotations

import math
import numbers
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from tensorspan._engine.planner.blame import blamed
from tensorspan._engine.planner.ir import Step
from tensorspan._engine.planner.placement.memory import Budgets
from tensorspan.backend import queries
from tensorspan.backend.device import Device
from tensorspan.dtypes import NumpyDType
from tensorspan.errors import (
    Error,
    InvalidTypeError,
    InvalidValueError,
    PlacementError,
    UnavailableError,
)

DeviceList: TypeAlias = str | Device | Sequence[str | Device]


def named_devices(
    devices: DeviceList, remote: Sequence[Device] = (), gpus: Sequence[Device] | None = None
) -> list[Device]:
    """Return the devices that a list of queries names, in order and without repeats.

    `devices` may also be one device, or one string of queries separated by commas. `remote` are the
    devices of the session's cluster, and `gpus` its visible GPUs. A query that matches nothing is
    an error.
    """
    if isinstance(devices, str):
        devices = [query for query in devices.split(",") if query.strip()]
    asked = [*devices] if isinstance(devices, Iterable) else [devices]
    for query in asked:
        if not isinstance(query, str | Device):
            raise InvalidTypeError(f"{query!r} is neither a device nor a query such as 'gpu:0'")
    found = (device for query in asked for device in queries.find_devices(query, (), remote, gpus))
    return list(dict.fromkeys(found))


@dataclass
class Policy:
    """The devices that a session may use, and its rules for pinned and for refused steps.

    A step is *pinned* if it was built under a device query, as with `ts.device("gpu:0")`.
    """

    listed: Sequence[Device]
    """The devices that the user gave the session, best first. With none, it chooses by cost."""
    fallback: bool
    """Whether a step that the chosen devices refuse may run on the fallback backend."""
    soft: bool
    """Whether a pinned step may run elsewhere if its device is missing or refuses it."""
    remote: Sequence[Device] = ()
    """The devices of the session's cluster."""
    gpus: Sequence[Device] | None = None
    """The only GPUs of this machine that the session may use, or None if it may use them all."""
    cpus: int = 1
    """How many CPUs can be pinned, at least. Those that the machine lacks stand for its first."""
    precision: NumpyDType | None = None
    """The 16-bit type in which the contractions of float32 values run, if there is one."""
    budgets: Budgets = field(default_factory=Budgets)
    failed_builds: Counter[Device] = field(default_factory=Counter)
    """How many programs in a row each device has failed to build."""
    broken: dict[Device, str] = field(default_factory=dict)
    """The devices that keep failing to build, each with the reason. They get no more work."""
    _pins: dict[str, Sequence[Device]] = field(default_factory=dict)

    def pinned(self, step: Step) -> Sequence[Device]:
        """Return the devices that `step` is pinned to, best first. An unpinned step has none."""
        if step.device not in self._pins:
            try:
                self._pins[step.device] = self._resolve(step.device)
            except Error as error:
                raise blamed(error, step) from None
        return self._pins[step.device]

    def require_devices(self, pins: Mapping[str, str]) -> None:
        """Refuse any of a session's pins, given by their patterns, whose query cannot be met."""
        for pattern, query in pins.items():
            try:
                self._resolve(query)
            except Error as error:
                raise type(error)(f"'{pattern}': {error}") from None

    def _resolve(self, text: str) -> Sequence[Device]:
        """Return the devices for the pin `text`.

        A pin that names only this machine restricts nothing. Under soft placement, a pin that
        matches nothing gives the nearest device, if there is one.
        """
        try:
            query = queries.parse(text)
            if query.job in (None, "localhost") and query == queries.Query(job=query.job):
                return ()
            found = self._matching(query)
            if not found and query.type == "CPU" and (query.index or 0) < self.cpus:
                found = self._matching(replace(query, index=0))
        except (UnavailableError, InvalidValueError):
            if self.soft:
                return ()
            raise
        if not found and not self.soft:
            raise PlacementError(
                f"it is pinned to '{text}', which matches no device. "
                f"{queries.devices_present(self.remote, self.gpus)} "
                "allow_soft_placement=True would move it"
            )
        if found and found[0].task is not None:
            return found
        # The nearest device is the same one on this machine or, failing that, the last of the same
        # kind.
        local = replace(query, job=None, replica=None, task=None)
        if found or not (local.backend or local.type):
            return found if local.backend or local.type else ()
        same_kind = self._matching(replace(local, index=None))
        return self._matching(local) or same_kind[-1:]

    def _matching(self, query: queries.Query) -> list[Device]:
        return queries.matching(query, self.listed, self.remote, self.gpus)

    def limit_memory(self, limits: Mapping[str | Device, int]) -> None:
        """Allow the session only so many bytes on each device that a query matches."""
        by_device: dict[Device, int] = {}
        for query, limit in limits.items():
            if not isinstance(limit, numbers.Real) or not 0 <= float(limit) < math.inf:
                raise InvalidValueError(f"the memory limit of {query!r} is {limit!r}, not a size")
            for device in queries.find_devices(query, self.listed, self.remote, self.gpus):
                by_device[device] = min(int(limit), by_device.get(device, int(limit)))
        self.budgets.limits = by_device

    def is_strict(self, step: Step) -> bool:
        """Return whether the step's first choice of device asks for strict checks."""
        return any(device.strict for device in (self.pinned(step) or self.listed)[:1])

    def fallbacks(self) -> Sequence[Device]:
        """Return the devices for the steps that others refuse, or none if fallback is off."""
        return queries.fallback_devices() if self.fallback else ()
