"""Finds which ops a device takes in which dtypes, by asking it about the suite's samples."""

from __future__ import annotations

from typing import Literal, TypeAlias

from tensorspan.backend import Device, Program
from tensorspan.backend.device import missing_dtype
from tensorspan.dtypes import NumpyDType, extra_name
from tensorspan.testing.programs import as_taken_by, refusal
from tensorspan.testing.samples import samples_of
from tensorspan.testing.samples.sample import computed_in

# A device's answer may depend on shapes and attributes, so two of these values stand for a mixture.
Support: TypeAlias = Literal["direct", "decomposed", "direct or decomposed", "some cases", "no"]


def support_for(device: Device, op: str) -> dict[NumpyDType, Support]:
    """Return how `device` runs `op`, for each of the op's dtypes."""
    found: dict[NumpyDType, set[Support]] = {dtype: set() for dtype in computed_in(op)}
    for sample in samples_of(op):
        (node,) = sample.program.nodes
        # A device that lacks an extra dtype may still have every cast among the other dtypes.
        if extra_name(sample.dtype) or not missing_dtype(device, [node.output.dtype]):
            found[sample.dtype].add(_support(device, sample.program))
    return {dtype: _summed_up(answers) for dtype, answers in found.items()}


def _support(device: Device, program: Program) -> Support:
    """Return whether `device` takes `program` as it is, only after decomposition, or not at all."""
    if refusal(device, program) is None:
        return "direct"
    return "no" if refusal(device, as_taken_by(device, program)) else "decomposed"


def _summed_up(answers: set[Support]) -> Support:
    """Combine the answers for several samples into one."""
    if len(answers) == 1:
        return answers.pop()
    return "some cases" if "no" in answers else "direct or decomposed"
