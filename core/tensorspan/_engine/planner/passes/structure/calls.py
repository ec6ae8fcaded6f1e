"""Inlining: replacing each call of a function by the steps of that function."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tensorspan._engine.ops.control.functional import StatefulPartitionedCall
from tensorspan._engine.ops.identity import Identity, NoOp
from tensorspan._engine.planner.ir import Block, Slot, Step


def without_calls(block: Block) -> Block:
    """Inline every call among the block's steps. The calls' own bodies must have none left."""
    steps: list[Step] = []
    for step in block.steps:
        steps += _inlined(step) if isinstance(step.op, StatefulPartitionedCall) else [step]
    return replace(block, steps=tuple(steps))


def _inlined(call: Step) -> Iterator[Step]:
    """Yield the steps that replace `call`.

    In a real call, the body starts after all the operands are ready, and ends before any result is
    used. Two NoOp steps, one at each end, keep that order, which reads and writes of variables rely
    on.
    """
    (body,) = call.bodies
    operands = dict(zip(body.inputs, call.inputs, strict=True))
    start = Slot()
    yield Step(NoOp(), (), (), call.origin, after=call.inputs + call.after, done=start)
    for step in body.steps:
        inputs = tuple(operands.get(slot, slot) for slot in step.inputs)
        yield replace(step, inputs=inputs, after=(*step.after, start))
    results = tuple(operands.get(slot, slot) for slot in body.outputs)
    ends = (start, *results, *body.effects)
    yield Step(NoOp(), (), (), call.origin, after=ends, done=call.done)
    for result, output in zip(results, call.outputs, strict=True):
        yield Step(Identity(), (result,), (output,), call.origin, after=(call.done,))
