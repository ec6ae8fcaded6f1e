"""The pass that copies the part of a graph that one run needs into a `Block`.

The pass walks backwards from the fetches, and stops at the feeds. If `c = a + b` is fetched and `a`
is fed, the block has steps for `b` and `c`, but none for the operations behind `a`.

The walk also enters the bodies of control flow. If nothing uses a result of a branch or a variable
of a loop, that is dropped, together with the steps and the operands that only it needed.

The walk is one loop over a list of *needs*. A need says that a tensor or an operation is required
in one use of a graph, and handling it yields further needs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorspan._engine.graph.function import Function
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.control.functional import While
from tensorspan._engine.planner.ir import Block, Slot, Step
from tensorspan._engine.planner.toposort import stable_order

# A tensor, or an operation with all its outputs, that one use of a graph requires.
_Need: TypeAlias = "tuple[_GraphUse, Tensor | Operation]"


def prune(
    feeds: Sequence[Tensor], fetches: Sequence[Tensor], targets: Sequence[Operation] = ()
) -> Block:
    """Return the block that computes `fetches` and runs `targets`, with `feeds` as its inputs."""
    root = _GraphUse({tensor: i for i, tensor in enumerate(feeds)})
    pending: list[_Need] = [(root, x) for x in fetches]
    pending += [(root, target) for target in targets]
    while pending:
        use, item = pending.pop()
        if item not in use.seen:
            use.seen.add(item)
            pending += use.needs_of(item)
    return root.block(feeds, fetches, targets)


@dataclass(eq=False)
class _GraphUse:
    """The parts of a graph that one use of it needs.

    The top-level graph has one use. A function has one for each operation that runs it, because
    each caller may need different results.
    """

    given: dict[Tensor, int]
    """The position of each tensor that comes from outside: a feed, or a function's parameter."""
    caller: _CallUse | None = None
    seen: set[Tensor | Operation] = field(default_factory=set)
    running: dict[Operation, _CallUse | None] = field(default_factory=dict)
    """The operations that must run. Each that has bodies maps to the record of their needs."""

    def needs_of(self, item: Tensor | Operation) -> Iterator[_Need]:
        """Record that `item` is needed, and yield everything that it needs in turn."""
        if isinstance(item, Operation):
            # A placeholder whose output is fed does not run, even when it is asked for as an
            # operation.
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
        """Record that `operation` runs, and yield its needs that no choice of outputs affects."""
        if operation not in self.running:
            call = _CallUse(self, operation) if operation.definition._bodies else None
            self.running[operation] = call
            yield from call.always_needed() if call else ((self, x) for x in operation.inputs)
            yield from ((self, other) for other in operation.control_inputs)

    def _predecessors(self, operation: Operation) -> list[Operation]:
        """Return the operations that must come before `operation`, ignoring loops' back edges."""
        call = self.running[operation]
        inputs = call.operands() if call else operation.inputs
        sources = [x.op for x in inputs if x not in self.given] + operation.control_inputs
        return [x for x in sources if x in self.running and not x.definition._is_back_edge]

    def block(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        effects: Sequence[Operation],
        captured: int = 0,
    ) -> Block:
        """Build the block of the needed operations, once the walk has found them all."""
        made = {x: Slot(x._shown_name, x.dtype) for op in self.running for x in op.outputs}
        slots = made | {x: Slot(x._shown_name, x.dtype) for x in inputs}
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

        # The order of creation nearly always works. The exception is an operation whose input was
        # later rewired to a newer operation, so the order is corrected below.
        created = sorted(self.running, key=lambda operation: operation.position)
        return Block(
            tuple(slots[x] for x in inputs),
            tuple(map(step, stable_order(created, self._predecessors))),
            tuple(slots[x] for x in outputs),
            tuple(done[effect] for effect in effects if effect in done),
            captured,
        )


class _CallUse:
    """The parameters and results that are needed of one operation with bodies.

    The operation's first `selector_count` inputs, such as a branch's predicate, are its own. The
    rest are the parameters of its bodies. A loop has two bodies: the condition, and then the
    iteration. A loop variable is both a parameter and a result, so the two are kept or dropped
    together.
    """

    def __init__(self, outer: _GraphUse, operation: Operation) -> None:
        self.outer, self.operation = outer, operation
        self.functions = operation.definition._bodies
        self.uses = [
            _GraphUse({x: i for i, x in enumerate(f.inputs)}, self) for f in self.functions
        ]
        self.selector_count = len(operation.inputs) - len(self.functions[0].inputs)
        self.is_loop = isinstance(operation.definition, While)
        self.kept_parameters: set[int] = set()
        self.kept_results = self.kept_parameters if self.is_loop else set()

    def always_needed(self) -> Iterator[_Need]:
        """Yield the needs that hold even if no result is used: selectors, effects, a condition."""
        yield from ((self.outer, x) for x in self.operation.inputs[: self.selector_count])
        for use, function in zip(self.uses, self.functions, strict=True):
            yield from ((use, effect) for effect in function.effects)
        if self.is_loop:
            yield self.uses[0], self.functions[0].outputs[0]

    def keep_parameter(self, index: int) -> Iterator[_Need]:
        """Keep a parameter, and yield its operand and, in a loop, its next value."""
        self.kept_parameters.add(index)
        yield self.outer, self.operation.inputs[self.selector_count + index]
        if self.is_loop:
            yield self.uses[1], self.functions[1].outputs[index]

    def keep_result(self, index: int) -> Iterator[_Need]:
        """Keep a result, and yield the needs of computing it in each body."""
        if self.is_loop:
            yield from self.keep_parameter(index)
        else:
            self.kept_results.add(index)
            yield from zip(self.uses, (f.outputs[index] for f in self.functions), strict=True)

    def operands(self) -> list[Tensor]:
        """Return the operation's inputs that were kept."""
        inputs, skipped = self.operation.inputs, self.selector_count
        return [*inputs[:skipped], *(inputs[skipped + i] for i in sorted(self.kept_parameters))]

    def results(self) -> list[Tensor]:
        """Return the operation's outputs that were kept."""
        return [self.operation.outputs[i] for i in sorted(self.kept_results)]

    def blocks(self) -> tuple[Block, ...]:
        """Return the pruned block of each body."""
        return tuple(map(self._block, self.uses, self.functions))

    def _block(self, use: _GraphUse, function: Function) -> Block:
        is_condition = self.is_loop and use is self.uses[0]
        return use.block(
            [function.inputs[i] for i in sorted(self.kept_parameters)],
            [function.outputs[i] for i in ([0] if is_condition else sorted(self.kept_results))],
            function.effects,
            sum(i >= len(function.inputs) - function.captured for i in self.kept_parameters),
        )
