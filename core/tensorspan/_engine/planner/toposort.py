"""A topological sort that changes a given order as little as it can.

The standard library's `graphlib` will not do here, because it refuses graphs with cycles.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

_Node = TypeVar("_Node")


def stable_order(nodes: Iterable[_Node], needs: Callable[[_Node], Iterable[_Node]]) -> list[_Node]:
    """Order `nodes` so that each comes after those that `needs(node)` returns.

    Nodes keep their given order, except that a needed node moves up to just before its first user.
    A needed node that is missing from `nodes` is added. A cycle is no error: the edge that closes
    it is ignored.
    """
    ordered: list[_Node] = []
    entered: set[_Node] = set()
    # This is a depth-first search. It keeps its own stack, `path`, so that depth has no limit.
    for first in nodes:
        path = [] if first in entered else [(first, iter(needs(first)))]
        entered.add(first)
        while path:
            other = next(path[-1][1], None)
            if other is None:
                ordered.append(path.pop()[0])
            elif other not in entered:
                entered.add(other)
                path.append((other, iter(needs(other))))
    return ordered
