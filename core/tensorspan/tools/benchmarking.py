"""Timing the workloads on devices, after checking each one's result."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tensorspan._engine.runtime.resident import HOST
from tensorspan.backend.device import Device
from tensorspan.backend.queries import FALLBACK_BACKEND
from tensorspan.dtypes import NDArray
from tensorspan.errors import Error
from tensorspan.tools.differences import largest_error, tolerance_for
from tensorspan.tools.timing import timed_calls
from tensorspan.tools.workloads import Built, Job, Workload, build

_WARM_UP_SECONDS = 0.05


@dataclass(frozen=True)
class Measurement:
    """Times are in seconds. `spread` is the distance between the quartiles."""

    workload: str
    title: str
    device: str
    status: Literal["ok", "mismatch", "failed"]
    note: str = ""
    build: float | None = None
    median: float | None = None
    spread: float | None = None
    runs: int = 0
    error: float | None = None
    fallbacks: int = 0
    """How many ops ran on another device, whose time the figures then include."""


def measurements(
    workloads: Iterable[Workload], devices: Sequence[Device], seconds: float
) -> Iterator[Measurement]:
    for workload in workloads:
        built = build(workload)
        expected = Job(built, FALLBACK_BACKEND).checked_result()
        for device in devices:
            try:
                yield _measured(workload, built, device, expected, seconds)
            except Error as error:
                yield Measurement(workload.name, workload.title, device.name, "failed", str(error))


def _measured(
    workload: Workload, built: Built, device: Device, expected: NDArray, seconds: float
) -> Measurement:
    job = Job(built, device, fallback=True)
    with job.session:
        start = time.perf_counter()
        job()
        first = time.perf_counter() - start
        error = largest_error(job.checked_result(), expected)
        timed_calls(job, 1, _WARM_UP_SECONDS)
        times = timed_calls(job, 5, seconds)
        places = job.session.last_run.placement.values()
    low, median, high = map(float, np.quantile(times, [0.25, 0.5, 0.75]))
    return Measurement(
        workload.name,
        workload.title,
        device.name,
        "ok" if error <= tolerance_for(expected) else "mismatch",
        build=max(first - median, 0.0),
        median=median,
        spread=high - low,
        runs=len(times),
        error=error,
        fallbacks=sum(place not in (device.name, HOST) for place in places),
    )
