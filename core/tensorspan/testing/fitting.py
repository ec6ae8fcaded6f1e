"""Finds the form in which a device takes each sample.

A device that declines a sample as it stands may take it with constant weights. One that supports an
op but declines it alone may take it beside another op, which is then chosen to change no value.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorspan.backend import PROGRAM_OPS, Array, Device, Program, Value, composites, trace
from tensorspan.backend import primitives as p
from tensorspan.backend.tracing import emit
from tensorspan.dtypes import NDArray, NumpyDType, is_float
from tensorspan.testing.programs import as_taken_by, objection, refusals, with_constants
from tensorspan.testing.samples import Sample, plain_samples_of
from tensorspan.testing.samples.draw import FLOAT32

# The runs of ops that a device may want before or after an op that it takes only in combination.
_COMPANIONS = [("add",), ("mul",), ("matmul",), ("conv2d",), ("matmul", "add"), ("conv2d", "add")]
_MAX_COMPANION_PRODUCTS = 100_000
# A check holds two sets of inputs and three of outputs at once, beside a call's temporaries.
_COPIES_HELD = 4


class Job(NamedTuple):
    """A sample that a device takes, and its program as the device takes it."""

    sample: Sample
    program: Program


class Refusal(NamedTuple):
    """A sample that a device takes in no form. `is_claimed` says if it supports the nodes."""

    sample: Sample
    reason: str
    is_claimed: bool = False


def fit(device: Device, samples: Sequence[Sample]) -> list[Job | Refusal]:
    """Return for each sample the first of its forms that `device` takes, or else a refusal."""
    answers = _ask(device, samples)
    for varying in (0, 1):
        forms = {
            i: sample.with_constants(j for j in range(len(sample.arrays)) if j != varying)
            for i, sample in enumerate(samples)
            if len(sample.arrays) > 1 and not sample.program.constant and not _is_job(answers[i])
        }
        for i, answer in zip(forms, _ask(device, list(forms.values())), strict=True):
            if isinstance(answer, Job) or answer.is_claimed:
                answers[i] = answer
    for i, answer in enumerate(answers):
        if isinstance(answer, Refusal) and answer.is_claimed and answer.sample.topic in PROGRAM_OPS:
            tries = (_ask(device, [form])[0] for form in _with_companions(answer.sample))
            answers[i] = next(filter(_is_job, tries), answer)
    return answers


def lead_dtype(device: Device, topic: str) -> NumpyDType:
    """Return the dtype in which `device` gets all the cases of an op: a float, if it takes any."""
    if topic not in PROGRAM_OPS:
        return FLOAT32
    taken = [x.sample.dtype for x in fit(device, plain_samples_of(topic)) if _is_job(x)]
    return next(itertools.chain(filter(is_float, taken), taken), FLOAT32)


def has_room(device: Device, programs: Iterable[Program]) -> bool:
    """Return whether the device has the memory to check `programs` together."""
    values = (x for own in programs for x in (*own.inputs, *(node.output for node in own.nodes)))
    capacity = device.memory_bytes
    return capacity is None or _COPIES_HELD * sum(x.nbytes for x in values) <= capacity


def _is_job(answer: Job | Refusal) -> bool:
    return isinstance(answer, Job)


def _ask(device: Device, samples: Sequence[Sample]) -> list[Job | Refusal]:
    """Offer each sample as it stands."""
    # An op's own sample is never decomposed, since a pass would then wrongly suggest support.
    programs = [
        x.program if x.topic in PROGRAM_OPS else as_taken_by(device, x.program) for x in samples
    ]
    answers: list[Job | Refusal] = []
    for sample, program, reason in zip(samples, programs, refusals(device, programs), strict=True):
        if reason is not None:
            answers.append(Refusal(sample, reason))
        elif not has_room(device, [program]):
            answers.append(Refusal(sample, "it has too little memory for this", is_claimed=True))
        elif (reason := objection(device, program)) is not None:
            answers.append(Refusal(sample, reason, is_claimed=True))
        else:
            answers.append(Job(sample, program))
    return answers


def _with_companions(sample: Sample) -> Iterator[Sample]:
    """Yield the sample of one node with each run of companions before that node, and after it."""
    (node,) = sample.program.nodes
    for is_before, ops in itertools.product([True, False] if node.inputs else [False], _COMPANIONS):
        value = node.inputs[0] if is_before else node.output
        neutral = [x for op in ops if (x := _neutral_operand(op, value)) is not None]
        if len(neutral) == len(ops):
            yield _accompanied(sample, ops, neutral, is_before=is_before)


def _neutral_operand(op: str, value: Value) -> NDArray | None:
    """Return the second operand with which `op` leaves `value` unchanged, if there is one."""
    rank, last_axis = len(value.shape), value.shape[-1:]
    if not PROGRAM_OPS[op].takes(value.dtype) or not value.size:
        return None
    if op in ("add", "mul"):
        return np.full(last_axis, op == "mul", value.dtype)
    has_rank = rank == 4 if op == "conv2d" else rank >= 2
    if not has_rank or value.size * last_axis[0] > _MAX_COMPANION_PRODUCTS:
        return None
    return np.eye(*last_axis, dtype=value.dtype).reshape((1,) * (rank - 2) + last_axis * 2)


def _accompanied(
    sample: Sample, ops: Sequence[str], neutral: Sequence[NDArray], *, is_before: bool
) -> Sample:
    """Return the sample with `ops` applied to its node's first operand, or else to its result."""
    (node,), count = sample.program.nodes, len(sample.arrays)

    def passed_through(x: Array, operands: Sequence[Array]) -> Array:
        for op, operand in zip(ops, operands, strict=True):
            if op == "conv2d":
                x = composites.conv2d(
                    x, operand, strides=(1, 1), dilations=(1, 1), padding=((0, 0), (0, 0)), groups=1
                )
            else:
                x = getattr(p, op)(x, operand)
        return x

    def function(*inputs: Array) -> Array:
        operands = list(inputs[:count])
        if is_before:
            operands[0] = passed_through(operands[0], inputs[count:])
        result = emit(node.op, operands, node.output.dtype, node.output.shape, **node.attrs)
        return result if is_before else passed_through(result, inputs[count:])

    arrays = (*sample.arrays, *neutral)
    constants = {i: arrays[i] for i in (*sample.program.constant, *range(count, len(arrays)))}
    return dataclasses.replace(
        sample,
        name=f"{sample.name} {'after' if is_before else 'before'} {' and '.join(ops)}",
        program=with_constants(trace(function, *arrays), constants),
        arrays=arrays,
    )
