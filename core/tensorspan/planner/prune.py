"""The first pass: copy out of a graph only what a run needs.

It reaches inside bodies. A result of a branch or a variable of a loop that nothing uses is dropped,
with the work and the operands that only it needed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorspan.graph.function import Function
from tensorspan.graph.operation import Operation
from tensorspan.graph.tensor import Tensor
from tensorspan.ops.control.functional import While
from tensorspan.planner.block import Block, Slot, Step
from tensorspan.planner.ordering import stable_order

# A tensor, or an operation with all its outputs, is needed in one use of a graph.
_Need: TypeAlias = "tuple[_Use, Tensor | Operation]"


def prune(
    feeds: Sequence[Tensor], fetches: Sequence[Tensor], targets: Sequence[Operation] = ()
) -> Block:
    """The block that computes `fetches` and runs `targets`, cut off at `feeds`."""
    root = _Use({tensor: i for i, tensor in enumerate(feeds)})
    pending: list[_Need] = [(root, x) for x in fetches]
    pending += [(root, target) for target in targets]
    while pending:
        use, item = pending.pop()
        if item not in use.seen:
            use.seen.add(item)
            pending += use.needs_of(item)
    return root.block(feeds, fetches, targets)


@dataclass(eq=False)
class _Use:
    """What is needed of a graph. A function has a use for each node that runs it."""

    given: dict[Tensor, int]
    caller: _Call | None = None
    seen: set[Tensor | Operation] = field(default_factory=set)
    running: dict[Operation, _Call | None] = field(default_factory=dict)

    def needs_of(self, item: Tensor | Operation) -> Iterator[_Need]:
        if isinstance(item, Operation):
            # A placeholder that is fed has nothing left to do.
            if item.inputs or not any(output in self.given for output in item.outputs):
                yield from self._run(item)
            if call := self.running.get(item):
                for index in range(len(item.outputs)):
                    yield from call.keep_result(index)
        elif item not in self.given:
            yield from self._run(item.op)
            if call := self.running[item.op]:
                yield from call.keep_result(item.value_index)
        elif self.caller:
            yield from self.caller.keep_parameter(self.given[item])

    def _run(self, operation: Operation) -> Iterator[_Need]:
        if operation not in self.running:
            call = _Call(self, operation) if operation.definition.bodies else None
            self.running[operation] = call
            yield from call.always_needed() if call else ((self, x) for x in operation.inputs)
            yield from ((self, other) for other in operation.control_inputs)

    def _earlier(self, operation: Operation) -> list[Operation]:
        call = self.running[operation]
        inputs = call.operands() if call else operation.inputs
        sources = [x.op for x in inputs if x not in self.given] + operation.control_inputs
        return [x for x in sources if x in self.running and not x.definition.is_back_edge]

    def block(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        effects: Sequence[Operation],
        captured: int = 0,
    ) -> Block:
        made = {x: Slot(x.name, x.dtype) for operation in self.running for x in operation.outputs}
        slots = made | {x: Slot(x.name, x.dtype) for x in inputs}
        done = {operation: Slot() for operation in self.running}

        def step(operation: Operation) -> Step:
            call = self.running[operation]
            return Step(
                operation.definition,
                tuple(slots[x] for x in (call.operands() if call else operation.inputs)),
                tuple(made[x] for x in (call.results() if call else operation.outputs)),
                operation,
                operation.device,
                tuple(done[other] for other in operation.control_inputs if other in done),
                done[operation],
                call.blocks() if call else (),
            )

        # An operation that was rewired to a later one must wait for it.
        created = sorted(self.running, key=lambda operation: operation.position)
        return Block(
            tuple(slots[x] for x in inputs),
            tuple(map(step, stable_order(created, self._earlier))),
            tuple(slots[x] for x in outputs),
            tuple(done[effect] for effect in effects if effect in done),
            captured,
        )


class _Call:
    """What is needed of a node with bodies. A loop's parameters and results go together."""

    def __init__(self, outer: _Use, operation: Operation) -> None:
        self.outer, self.operation = outer, operation
        self.functions = operation.definition.bodies
        self.uses = [_Use({x: i for i, x in enumerate(f.inputs)}, self) for f in self.functions]
        self.selectors = len(operation.inputs) - len(self.functions[0].inputs)
        self.is_loop = isinstance(operation.definition, While)
        self.kept_parameters: set[int] = set()
        self.kept_results = self.kept_parameters if self.is_loop else set()

    def always_needed(self) -> Iterator[_Need]:
        yield from ((self.outer, x) for x in self.operation.inputs[: self.selectors])
        for use, function in zip(self.uses, self.functions, strict=True):
            yield from ((use, effect) for effect in function.effects)
        if self.is_loop:
            yield self.uses[0], self.functions[0].outputs[0]

    def keep_parameter(self, index: int) -> Iterator[_Need]:
        self.kept_parameters.add(index)
        yield self.outer, self.operation.inputs[self.selectors + index]
        if self.is_loop:
            yield self.uses[1], self.functions[1].outputs[index]

    def keep_result(self, index: int) -> Iterator[_Need]:
        if self.is_loop:
            yield from self.keep_parameter(index)
        else:
            self.kept_results.add(index)
            yield from zip(self.uses, (f.outputs[index] for f in self.functions), strict=True)

    def operands(self) -> list[Tensor]:
        inputs, skipped = self.operation.inputs, self.selectors
        return [*inputs[:skipped], *(inputs[skipped + i] for i in sorted(self.kept_parameters))]

    def results(self) -> list[Tensor]:
        return [self.operation.outputs[i] for i in sorted(self.kept_results)]

    def blocks(self) -> tuple[Block, ...]:
        return tuple(map(self._block, self.uses, self.functions))

    def _block(self, use: _Use, function: Function) -> Block:
        is_condition = self.is_loop and use is self.uses[0]
        return use.block(
            [function.inputs[i] for i in sorted(self.kept_parameters)],
            [function.outputs[i] for i in ([0] if is_condition else sorted(self.kept_results))],
            function.effects,
            sum(i >= len(function.inputs) - function.captured for i in self.kept_parameters),
        )
