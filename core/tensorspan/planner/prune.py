"""The first pass: copy out of a graph only what a run needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from tensorspan.graph.operation import Operation
from tensorspan.graph.tensor import Tensor
from tensorspan.planner.block import Block, Slot, Step


def prune(
    feeds: Sequence[Tensor],
    fetches: Sequence[Tensor],
    targets: Sequence[Operation] = (),
    captured: int = 0,
) -> Block:
    """The block that computes `fetches` and runs `targets`, cut off at `feeds`."""
    fed = {tensor: Slot(tensor.name, tensor.dtype) for tensor in feeds}

    def runs(operation: Operation) -> bool:
        """A placeholder that is fed has nothing left to do."""
        return bool(operation.inputs) or not any(output in fed for output in operation.outputs)

    def needs(operation: Operation) -> Iterator[Operation]:
        yield from (tensor.op for tensor in operation.inputs if tensor not in fed)
        yield from filter(runs, operation.control_inputs)

    targets = [target for target in targets if runs(target)]
    roots = [tensor.op for tensor in fetches if tensor not in fed] + targets
    needed = _in_creation_order({op: list(needs(op)) for op in _reachable(roots, needs)})

    made = {x: Slot(x.name, x.dtype) for operation in needed for x in operation.outputs}
    done = {operation: Slot() for operation in needed}
    slots = made | fed
    steps = [
        Step(
            operation.definition,
            tuple(slots[tensor] for tensor in operation.inputs),
            tuple(made[tensor] for tensor in operation.outputs),
            operation,
            operation.device,
            tuple(done[other] for other in operation.control_inputs if other in done),
            done[operation],
            tuple(
                prune(body.inputs, body.outputs, body.effects, body.captured)
                for body in operation.definition.bodies
            ),
        )
        for operation in needed
    ]
    return Block(
        tuple(fed[tensor] for tensor in feeds),
        tuple(steps),
        tuple(slots[tensor] for tensor in fetches),
        tuple(done[target] for target in targets),
        captured,
    )


def _reachable(
    roots: Iterable[Operation], needs: Callable[[Operation], Iterable[Operation]]
) -> set[Operation]:
    found: set[Operation] = set()
    pending = list(roots)
    while pending:
        operation = pending.pop()
        if operation not in found:
            found.add(operation)
            pending += needs(operation)
    return found


def _in_creation_order(needs: dict[Operation, list[Operation]]) -> list[Operation]:
    """Creation order, except that an operation rewired to a later one waits for it."""
    ordered: list[Operation] = []
    entered: set[Operation] = set()
    for first in sorted(needs, key=lambda operation: operation.position):
        path = [] if first in entered else [first]
        entered.add(first)
        while path:
            waiting = needs[path[-1]]
            if not waiting:
                ordered.append(path.pop())
            elif (other := waiting.pop()) not in entered and not other.definition.is_back_edge:
                entered.add(other)
                path.append(other)
    return ordered
