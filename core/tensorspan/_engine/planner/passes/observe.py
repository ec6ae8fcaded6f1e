"""The pass that lets the user watch the values that operations take and give.

After each watched step, the pass adds a host step that reads the inputs and outputs and hands them
to the observer. An observer is thus an ordinary consumer, and no later pass treats it specially.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tensorspan._engine.graph.op import UNSET, Held, Host, HostOp
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.planner.ir import Block, Step

# A function that is called with an operation, the values of its inputs, and those of its outputs.
Observer = Callable[[Operation, list[Any], list[Any]], None]


class _Observe(HostOp):
    """The host op that calls `observer` with copies of the inputs and outputs of `step`.

    A variable that has no value yet is passed as None.
    """

    signature = "values: *T ->"
    calls_user_code = True
    observer: Observer
    step: Step

    def drive(self, host: Host, *operands: Held) -> Sequence[Held]:
        """Read the operands, and call the observer."""
        values = [None if x.dtype == UNSET else host.read(x).copy()[()] for x in operands]
        split = len(self.step.inputs)
        self.observer(self.step.origin, values[:split], values[split:])
        return ()


def observe(block: Block, observers: Callable[[Operation], Sequence[Observer]]) -> Block:
    """Add a step for each observer in `observers(operation)`, in `block` and in its bodies."""

    def with_observers(step: Step) -> Iterator[Step]:
        yield replace(step, bodies=tuple(observe(body, observers) for body in step.bodies))
        # Earlier passes add helper steps with the same origin. Only the operation's own step is
        # watched.
        for observer in observers(step.origin) if step.op is step.origin.definition else ():
            op = _Observe(observer=observer, step=step)
            yield Step(op, step.inputs + step.outputs, (), step.origin, after=(step.done,))

    return replace(block, steps=tuple(new for step in block.steps for new in with_observers(step)))
