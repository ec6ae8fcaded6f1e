"""What happened in one run."""

from __future__ import annotations

import json
import math
import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from tensorspan._engine.graph.upward import upward
from tensorspan.dtypes import NumpyDType
from tensorspan.errors import InvalidStateError


class Transfer(NamedTuple):
    """One copy of a tensor between two devices, or between a device and `"host"`."""

    tensor: str
    source: str
    destination: str
    nbytes: int


class KernelRecord(NamedTuple):
    """One timed kernel, copy or host step. `start` counts seconds from the start of the run."""

    name: str
    device: str
    start: float
    seconds: float
    ops: tuple[str, ...] = ()
    """The graph ops that it computed, in whole or in part."""
    types: tuple[str, ...] = ()
    shape: tuple[int, ...] | None = None
    """The shape of its last result."""


class Intermediate(NamedTuple):
    """One tensor's value, as `log_intermediates` records it."""

    name: str
    type: str
    shape: tuple[int, ...]
    source: str
    formula: str
    value: Any


class StageSummary(Protocol):
    """What a report can ask of a stage that has run."""

    @property
    def op_devices(self) -> Mapping[str, str]: ...

    def memory_use(self, sizes: Sequence[int]) -> Mapping[str, int]: ...


@dataclass(frozen=True, eq=False)
class _Forgotten:
    op_devices: Mapping[str, str]
    peaks: Mapping[str, int]

    def memory_use(self, sizes: Sequence[int]) -> Mapping[str, int]:
        return self.peaks


class RunReport:
    """The record of one `Session.run`. Kernels are timed only when profiling is on."""

    cache_hits = 0
    """How often a constant, a variable or a `put` value was already where it was needed."""
    launches = 0
    builds = 0
    operations = 0
    """An estimate of the arithmetic that was done."""
    stages_planned = 0
    settled = True
    """False while the session may still move the work or unroll its loops, if it is repeated."""
    intermediates: Sequence[Intermediate] = ()

    def __init__(self, profiling: bool = False) -> None:
        self.profiling = profiling
        self.copies: list[tuple[str, str, str, NumpyDType, tuple[int, ...]]] = []
        self.stages: dict[StageSummary, Sequence[int]] = {}
        """Each stage that ran, with the sizes of its last launch."""
        self.timeline: list[KernelRecord] = []
        self.started = time.perf_counter() if profiling else 0.0

    @property
    def transfers(self) -> list[Transfer]:
        """The copies that the run made, in order."""
        return [
            Transfer(name, source, destination, dtype.itemsize * math.prod(shape))
            for name, source, destination, dtype, shape in self.copies
        ]

    @property
    def placement(self) -> dict[str, str]:
        """For each graph op that ran, the name of its device, or `"host"` for a host step."""
        return {op: device for stage in self.stages for op, device in stage.op_devices.items()}

    @property
    def peak_bytes(self) -> dict[str, int]:
        """For each device's name, the most memory that a stage of the run needed there at once.

        This is the planner's count of constants, variables and live values. A device that fuses
        ops needs less, and its own scratch memory is not counted.
        """
        peaks = Counter[str]()
        for stage, sizes in self.stages.items():
            peaks |= Counter(stage.memory_use(sizes))
        return dict(peaks)

    @property
    def kernels(self) -> list[KernelRecord]:
        """The kernels and host steps of a profiled run, slowest first."""
        work = [event for event in self.timeline if event.ops]
        return sorted(work, key=lambda kernel: -kernel.seconds)

    def forget_plans(self) -> None:
        """Drop the references to compiled stages, which hold device memory. The figures stay."""
        self.stages = {_Forgotten(self.placement, self.peak_bytes): ()}

    def time_last_copy(self, start: float) -> None:
        """Add the latest copy, which began at `start`, to the timeline."""
        tensor, source, destination, *_ = self.copies[-1]
        name, seconds = f"copy {tensor} from {source}", time.perf_counter() - start
        self.timeline.append(KernelRecord(name, destination, start - self.started, seconds))

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a profiled run as a Chrome trace, which Perfetto shows with one lane per device."""
        if not self.profiling:
            raise InvalidStateError("this run was not profiled; set profile_enabled=True first")
        lanes = {name: i for i, name in enumerate(sorted({x.device for x in self.timeline}), 1)}
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": lane, "args": {"name": name}}
            for name, lane in lanes.items()
        ]
        events += [
            {
                "ph": "X",
                "name": event.name,
                "pid": 1,
                "tid": lanes[event.device],
                "ts": event.start * 1e6,
                "dur": event.seconds * 1e6,
                "args": {"ops": event.ops, "shape": event.shape},
            }
            for event in self.timeline
        ]
        upward.write_bytes(path, json.dumps({"traceEvents": events}).encode())

    def __repr__(self) -> str:
        return (
            f"<RunReport: {len(self.transfers)} transfers, {self.cache_hits} cache hits, "
            f"{self.launches} launches, {self.builds} builds>"
        )
