"""The pass that adds a host step beside each op that the user wants to watch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tensorspan.graph.op import UNSET, Held, Host, HostOp
from tensorspan.graph.operation import Operation
from tensorspan.planner.block import Block, Step

# Called with the operation, its inputs' values and its outputs' values.
Observer = Callable[[Operation, list[Any], list[Any]], None]


class _Observe(HostOp):
    signature = "values: *T ->"
    observer: Observer
    step: Step

    def drive(self, host: Host, *operands: Held) -> Sequence[Held]:
        values = [None if x.dtype == UNSET else host.read(x).copy()[()] for x in operands]
        split = len(self.step.inputs)
        self.observer(self.step.origin, values[:split], values[split:])
        return ()


def observe(block: Block, observers: Callable[[Operation], Sequence[Observer]]) -> Block:
    def watched(step: Step) -> Iterator[Step]:
        yield replace(step, bodies=tuple(observe(body, observers) for body in step.bodies))
        # Passes make steps of their own in an operation's name.
        for observer in observers(step.origin) if step.op is step.origin.definition else ():
            op = _Observe(observer=observer, step=step)
            yield Step(op, step.inputs + step.outputs, (), step.origin, after=(step.done,))

    return replace(block, steps=tuple(new for step in block.steps for new in watched(step)))
