"""Running one graph on several devices, for their times and their agreement with a baseline."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from tensorspan._engine.graph.scopes import graph_for
from tensorspan._engine.planner.ir import Routine
from tensorspan._engine.planner.placement.policy import DeviceList, named_devices
from tensorspan._engine.runtime.fetches import leaves
from tensorspan._engine.runtime.resident import HOST
from tensorspan._engine.runtime.session import Session, get_default_session, pure_form
from tensorspan.backend.device import Device
from tensorspan.backend.discovery import list_devices
from tensorspan.backend.queries import FALLBACK_BACKEND, find_devices
from tensorspan.errors import Error, require
from tensorspan.tools.comparing.culprit import Culprit, Search
from tensorspan.tools.comparing.runner import Runner, Values, numbers, stateless
from tensorspan.tools.differences import largest_error, tolerance_for
from tensorspan.tools.timing import timed_calls

# The reference backend does about this many operations in a few seconds.
REFERENCE_OPERATIONS = 3_000_000
_REFERENCE = "reference"


@dataclass(frozen=True)
class DeviceResult:
    """How one device did in a comparison.

    `status` is the verdict, and `note` explains it. `error` is the distance from the baseline's
    results. If those differ, `culprit` names the ops at fault.
    """

    device: str
    status: Literal["ok", "mismatch", "failed", "skipped", "unused", "inconclusive"]
    """A device is "unused" if every op fell back to another. It is "inconclusive" if it agrees with
    a baseline that a wrong device would agree with too, such as one that is all NaN."""
    note: str = ""
    compile_seconds: float | None = None
    """How much longer the first run took than a later one."""
    run_seconds: float | None = None
    """The median, from numpy feeds to numpy results."""
    speed_up: float | None = None
    """Over the numpy backend."""
    error: float | None = None
    ops: int = 0
    fallbacks: int = 0
    culprit: Culprit | None = None


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`: the name of the `baseline`, and a `DeviceResult` for each device."""

    baseline: str
    results: list[DeviceResult]

    @property
    def ok(self) -> bool:
        """Whether some device was shown to agree with the baseline, and none is in doubt."""
        return {result.status for result in self.results} - {"skipped", "unused"} == {"ok"}

    def __str__(self) -> str:
        lines = [
            f"{x.device}: {x.status}{f': {detail}' if (detail := x.culprit or x.note) else ''}"
            for x in self.results
        ]
        return "\n".join([f"baseline: {self.baseline}", *lines])


def compare(
    fetches: Any,
    feed_dict: Mapping[Any, Any] | None = None,
    *,
    devices: DeviceList | None = None,
    baseline: str | Device | None = None,
    tolerance: float | None = None,
    session: Session | None = None,
) -> Comparison:
    """Run `fetches` on each device, whatever their pins, and find the ops that differ.

    Variables start from their values in `session`, or in the default one, and keep them. Their
    new values are compared too. That session's cluster adds its devices.
    See `docs/commands.md` for the error and the baseline.
    """
    require(tolerance is None or tolerance >= 0, "the tolerance must not be negative")
    session = session or get_default_session()
    session = session or Session(graph=graph_for(leaves(fetches, [])))
    routine, inputs = pure_form(session, fetches, feed_dict)
    routine = stateless(routine)
    contest = _Contest(routine, dict(zip(routine.inputs, inputs, strict=True)), tolerance)

    is_small = contest.operations <= REFERENCE_OPERATIONS
    remote = [device for device in session.list_devices() if device.task is not None]
    present = [*list_devices(), *remote] if devices is None else named_devices(devices, remote)
    require(present, "there is no device to compare")
    if baseline is None:
        available = is_small and any(device.backend == _REFERENCE for device in list_devices())
        baseline = _REFERENCE if available else FALLBACK_BACKEND
    chosen = find_devices(baseline, (), remote)[0]
    judge = contest.judge(chosen)
    too_slow = not is_small and devices is None
    results = [
        DeviceResult(device.name, "skipped", "the work is too large for it")
        if too_slow and device.backend == _REFERENCE and device is not chosen
        else judge(device)
        for device in present
    ]
    return Comparison(chosen.name, results)


def _why_inconclusive(expected: Values) -> str:
    """Why agreeing with these results would show nothing, or "" if it would show something."""
    arrays = {slot: x for slot in expected if (x := numbers(expected, slot)) is not None and x.size}
    for slot, array in arrays.items():
        if not np.isfinite(array).any():
            return f"the baseline's '{slot.name}' is all NaN or infinite; feed other inputs"
    return "" if arrays else "the results hold no numbers to compare"


@dataclass(frozen=True)
class _Timed:
    outputs: Values
    result: DeviceResult
    operations: int


class _Contest:
    def __init__(self, routine: Routine, given: Values, tolerance: float | None) -> None:
        self._routine, self._given, self._tolerance = routine, given, tolerance
        self._timed: dict[Device, _Timed] = {}
        self._search: Search | None = None
        self._plain = self._run(find_devices(FALLBACK_BACKEND)[0])
        self.operations = self._plain.operations

    def _run(self, device: Device) -> _Timed:
        if device not in self._timed:
            runner, start = Runner(self._routine, self._given, device), time.perf_counter()
            outputs = runner()
            first, operations = time.perf_counter() - start, runner.report.operations
            seconds = statistics.median(timed_calls(runner, least=1))
            places = [place for place in runner.report.placement.values() if place != HOST]
            own = places.count(device.name)
            unused = bool(places) and not own
            result = DeviceResult(
                device.name,
                "unused" if unused else "ok",
                runner.state.policy.broken.get(device, "it takes none of the ops" * unused),
                max(first - seconds, 0.0),
                seconds,
                ops=own,
                fallbacks=len(places) - own,
            )
            self._timed[device] = _Timed(outputs, result, operations)
        return self._timed[device]

    def judge(self, baseline: Device) -> Callable[[Device], DeviceResult]:
        expected = self._run(baseline).outputs
        doubt = _why_inconclusive(expected)

        def judged(device: Device) -> DeviceResult:
            try:
                timed = self._run(device)
            except Error as error:
                culprit = self._culprit(device, baseline)
                return DeviceResult(device.name, "failed", str(error), culprit=culprit)
            if timed.result.status == "unused":
                return DeviceResult(device.name, "unused", timed.result.note)
            errors = self._errors(timed.outputs, expected)
            result = replace(
                timed.result,
                speed_up=(self._plain.result.run_seconds or 0) / (timed.result.run_seconds or 1),
                error=max((error for error, _ in errors), default=0.0),
            )
            if all(error <= allowed for error, allowed in errors):
                return replace(result, status="inconclusive", note=doubt) if doubt else result
            return replace(result, status="mismatch", culprit=self._culprit(device, baseline))

        return judged

    def _errors(self, actual: Values, expected: Values) -> list[tuple[float, float]]:
        """For each result, its error and the largest that is allowed."""
        feeds = [x for slot in self._given if (x := numbers(self._given, slot)) is not None]
        return [
            (
                largest_error(actual[slot].numpy(), wanted),
                tolerance_for(wanted, *feeds, chosen=self._tolerance),
            )
            for slot in expected
            if (wanted := numbers(expected, slot)) is not None
        ]

    def _culprit(self, device: Device, baseline: Device) -> Culprit | None:
        self._search = self._search or Search(self._routine, self._given, baseline, self._tolerance)
        return self._search.culprit(device)
