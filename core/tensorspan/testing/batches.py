"""Checks many samples in one program, since a device may be slow to compile.

When a batch fails, its failing samples are checked again in smaller batches to find the culprits.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tensorspan.backend import Buffer, Device
from tensorspan.testing.fitting import Job, has_room
from tensorspan.testing.outcomes import Declined, crash, may_decline
from tensorspan.testing.programs import objection, side_by_side
from tensorspan.testing.report import Result
from tensorspan.testing.samples import Sample
from tensorspan.testing.tolerance import difference

_NODES_IN_A_BATCH = 64


def check_jobs(device: Device, jobs: Iterable[Job]) -> Iterator[Result]:
    """Yield a result for each of `jobs`, running them in batches that fit the device's memory."""
    batch: list[Job] = []
    for job in jobs:
        programs = [x.program for x in batch]
        is_full = sum(len(program.nodes) for program in programs) >= _NODES_IN_A_BATCH
        if batch and (is_full or not has_room(device, [*programs, job.program])):
            yield from _check_batch(device, batch)
            batch = []
        batch.append(job)
    if batch:
        yield from _check_batch(device, batch)


def _check_batch(device: Device, jobs: Sequence[Job]) -> list[Result]:
    """Run `jobs` as one program, and run those that do not pass again in two halves."""
    try:
        results = [
            job.sample.result("failed" if fault else "passed", fault or "")
            for job, fault in zip(jobs, _faults(device, jobs), strict=True)
        ]
    except Declined as reason:
        results = [job.sample.result("declined", str(reason)) for job in jobs]
    except Exception as error:
        results = [job.sample.result("failed", crash(error)) for job in jobs]

    suspects = [job for job, result in zip(jobs, results, strict=True) if result.status != "passed"]
    if len(jobs) == 1 or not suspects:
        return results
    halves = filter(None, (suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]))
    again = [result for half in halves for result in _check_batch(device, half)]
    if _has_failure(results) and not _has_failure(again):
        return [
            replace(x, detail=x.detail and f"only beside other ops, {x.detail}") for x in results
        ]
    return [result for result in results if result.status == "passed"] + again


def _has_failure(results: Iterable[Result]) -> bool:
    return any(result.status == "failed" for result in results)


def _faults(device: Device, jobs: Sequence[Job]) -> list[str | None]:
    """Return what is wrong with each job's results, or None for a job that passes.

    The program is called three times, with other inputs the second time. That shows whether a call
    overwrites earlier results, or leaves something behind that spoils the next call.
    """
    program = side_by_side(program for _, program in jobs)
    if reason := objection(device, program):
        raise Declined(reason)
    inputs = [device.upload(array) for sample, _ in jobs for array in sample.arrays]
    with may_decline():
        compiled = device.compile(program)
        first = compiled(*inputs)
    if len(first) != len(program.outputs):
        return [f"{len(first)} outputs came back, not {len(program.outputs)}"] * len(jobs)
    at_once = [np.copy(x) if isinstance(x, np.ndarray) else x for x in map(device.download, first)]
    compiled(*(device.upload(array) for sample, _ in jobs for array in sample.varied(1).arrays))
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
