"""The pass that keeps a loop's counters on the host.

The host needs a counter in every iteration, for the condition and to index lists. Counting on a
device would make it wait for that device each time, instead of running ahead of it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorspan.dtypes import NumpyDType
from tensorspan.graph.op import Held, Host, HostOp, Op
from tensorspan.ops.control.functional import While
from tensorspan.ops.identity import Identity
from tensorspan.ops.sources import Const
from tensorspan.planner.block import Block, Slot, Step
from tensorspan.planner.structure.loops import Repeat


class _OnHost(HostOp):
    """An op's value rule. What that cannot do, or what is no scalar after all, goes to a device."""

    signature = "operands: *Tin -> T"
    op: Op
    dtype: NumpyDType

    def drive(self, host: Host, *operands: Held) -> Sequence[Held]:
        if not any(x.shape for x in operands):
            try:
                with np.errstate(all="raise"):
                    value = self.op.fold(*map(host.read, operands))
            except ArithmeticError:
                value = None
            if value is not None:
                return [host.hold(np.asarray(value).astype(self.dtype))]
        return host.apply(self.op, *operands)


def count_on_host(block: Block, in_loop: bool = False) -> Block:
    moved = _counting(block) if in_loop else set()

    def rewritten(step: Step) -> Step:
        if step in moved:
            return replace(step, op=_OnHost(op=step.op, dtype=step.origin.outputs[0].dtype.numpy))
        if not step.bodies:
            return step
        repeats = in_loop or isinstance(step.op, While | Repeat)
        return replace(step, bodies=tuple(count_on_host(body, repeats) for body in step.bodies))

    return replace(block, steps=tuple(map(rewritten, block.steps)))


def _counting(block: Block) -> set[Step]:
    """The scalar arithmetic that neither takes from a device's work nor gives to it."""
    at_hand = set(block.inputs)
    candidates = set()
    for step in block.steps:
        if _is_scalar_arithmetic(step) and at_hand.issuperset(step.inputs):
            candidates.add(step)
        if step in candidates or isinstance(step.op, HostOp) or _is_scalar(step, Const):
            at_hand.update(step.outputs)

    moved = set()
    for_devices: set[Slot] = set()
    for step in reversed(block.steps):
        if step in candidates and for_devices.isdisjoint((*step.outputs, step.done)):
            moved.add(step)
        elif not isinstance(step.op, HostOp):
            for_devices.update(step.inputs + step.after)
    # An Identity is free where it is, unless it would have to wait for a step that moved.
    results: set[Slot] = set()
    for step in filter(moved.__contains__, block.steps):
        if type(step.op) is not Identity or step.inputs[0] in results:
            results.update(step.outputs)
    return {step for step in moved if step.outputs[0] in results}


def _is_scalar_arithmetic(step: Step) -> bool:
    return (
        type(step.op).fold is not Op.fold
        and not step.device
        and _is_scalar(step, Op)
        and all(x.dtype and x.dtype.numpy.kind in "ib" for x in step.inputs + step.outputs)
    )


def _is_scalar(step: Step, kind: type[Op]) -> bool:
    """Whether it is a node of that kind with one output, which is a scalar as far as is known."""
    outputs = step.origin.outputs
    is_itself = isinstance(step.op, kind) and step.op is step.origin.definition
    return is_itself and len(outputs) == 1 and not outputs[0].spec.shape
