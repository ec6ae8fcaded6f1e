"""Following a graph's edges."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from tensorspan._engine.graph.operation import Operation


def sources_of(operation: Operation) -> list[Operation]:
    return [tensor.op for tensor in operation.inputs] + operation.control_inputs


def ancestors(roots: Iterable[Operation]) -> set[Operation]:
    """These operations, and all that must run before them."""
    return _reachable(roots, sources_of)


def descendants(roots: Iterable[Operation]) -> set[Operation]:
    """These operations of one graph, and all that must run after them."""
    found = set(roots)
    followers = defaultdict(list)
    for operation in next(iter(found)).graph.get_operations() if found else ():
        for source in sources_of(operation):
            followers[source].append(operation)
    return _reachable(found, followers.__getitem__)


def _reachable(
    roots: Iterable[Operation], neighbours: Callable[[Operation], list[Operation]]
) -> set[Operation]:
    found: set[Operation] = set()
    pending = list(roots)
    while pending:
        operation = pending.pop()
        if operation not in found:
            found.add(operation)
            pending += neighbours(operation)
    return found


def with_bodies(operations: Iterable[Operation]) -> Iterator[Operation]:
    """These operations, and those of every function that they run."""
    seen, pending = set(), list(operations)
    for operation in pending:
        yield operation
        for body in operation.definition._bodies:
            if body not in seen:
                seen.add(body)
                pending += body.get_operations()
