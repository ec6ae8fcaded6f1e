"""A topological order that changes a given order as little as it can."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

_Node = TypeVar("_Node")


def stable_order(nodes: Iterable[_Node], needs: Callable[[_Node], Iterable[_Node]]) -> list[_Node]:
    """`nodes`, and what they need, in order. A cycle is cut where it is entered."""
    ordered: list[_Node] = []
    entered: set[_Node] = set()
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
