"""Checks many samples in one program, since a device may be slow to compile.

When a batch fails, its failing samples are checked again in smaller batches to find the culprits.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from tensorspan.backend import Buffer, Device, Program
from tensorspan.testing.outcomes import crash
from tensorspan.testing.programs import side_by_side
from tensorspan.testing.report import Result
from tensorspan.testing.samples import Sample
from tensorspan.testing.tolerance import difference

# A sample, and its program as the device takes it.
Job: TypeAlias = tuple[Sample, Program]

_NODES_IN_A_BATCH = 64


def check_jobs(device: Device, jobs: Iterable[Job]) -> Iterator[Result]:
    """Yield a result for each of `jobs`, running them in batches."""
    batch: list[Job] = []
    for job in jobs:
        batch.append(job)
        if sum(len(program.nodes) for _, program in batch) >= _NODES_IN_A_BATCH:
            yield from _check_batch(device, batch)
            batch = []
    if batch:
        yield from _check_batch(device, batch)


def _check_batch(device: Device, jobs: Sequence[Job]) -> list[Result]:
    """Run `jobs` as one program, and run the failed ones again in two halves."""
    faults: Sequence[str | None]
    try:
        faults = _faults(device, jobs)
    except Exception as error:
        faults = [crash(error)] * len(jobs)

    results = [
        Result(sample.topic, sample.name, "failed" if fault else "passed", fault or "")
        for (sample, _), fault in zip(jobs, faults, strict=True)
    ]
    suspects = [job for job, fault in zip(jobs, faults, strict=True) if fault]
    if len(jobs) == 1 or not suspects:
        return results
    halves = filter(None, (suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]))
    again = [result for half in halves for result in _check_batch(device, half)]
    if any(result.status == "failed" for result in again):
        return [result for result in results if result.status == "passed"] + again
    return [
        Result(r.topic, r.check, r.status, r.detail and f"only beside other ops, {r.detail}")
        for r in results
    ]


def _faults(device: Device, jobs: Sequence[Job]) -> list[str | None]:
    """Return what is wrong with each job's results, or None for a job that passes.

    The program is called three times, with other inputs the second time. That shows whether a call
    overwrites earlier results, or leaves something behind that spoils the next call.
    """
    program = side_by_side(program for _, program in jobs)
    arrays = [array for sample, _ in jobs for array in sample.arrays]
    compiled = device.compile(program)
    inputs = [device.upload(array) for array in arrays]

    first = compiled(*inputs)
    if len(first) != len(program.outputs):
        return [f"{len(first)} outputs came back, not {len(program.outputs)}"] * len(jobs)
    at_once = [np.copy(x) if isinstance(x, np.ndarray) else x for x in map(device.download, first)]
    compiled(*(device.upload(np.asarray(np.roll(array, 1))) for array in arrays))
    device.wait()
    afterwards = [device.download(buffer) for buffer in first]
    repeated = [device.download(buffer) for buffer in compiled(*inputs)]

    buffers, outputs = iter(inputs), zip(at_once, afterwards, repeated, strict=True)
    return [
        _fault(
            device,
            sample,
            list(itertools.islice(buffers, len(sample.arrays))),
            list(itertools.islice(outputs, len(sample.expected))),
        )
        for sample, _ in jobs
    ]


def _fault(
    device: Device, sample: Sample, inputs: list[Buffer], outputs: list[tuple[object, ...]]
) -> str | None:
    """Return the first thing that is wrong with one sample's outputs or inputs, or None.

    Each of `outputs` holds the first call's result as it was at once and as it was after the second
    call, and then the third call's result.
    """
    for position, (at_once, _, _) in enumerate(outputs):
        if fault := sample.judge(position, at_once):
            return fault
    for position, (buffer, array) in enumerate(zip(inputs, sample.arrays, strict=True)):
        if fault := difference(device.download(buffer), array):
            return f"input {position} was changed: {fault}"
    for position, (_, afterwards, repeated) in enumerate(outputs):
        if fault := sample.judge(position, afterwards):
            return f"a later call rewrote an output: {fault}"
        if fault := sample.judge(position, repeated):
            return f"on a repeated call, {fault}"
    return None
