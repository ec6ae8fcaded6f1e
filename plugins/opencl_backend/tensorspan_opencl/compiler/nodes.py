"""Making the compiler's nodes, and recognising groups of them that repeat."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from tensorspan.backend import Array, Attributes, composites

Pair = tuple[int, int]

widened = composites.widened


def new_node(op: str, dtype: Any, shape: Iterable[int], *operands: Array, **attrs: Any) -> Array:
    """Make a node of an op that exists only inside this compiler, or has other attributes here."""
    return Array(dtype, shape, op, operands, Attributes(**attrs))


def in_memory(x: Array) -> Array:
    """Return `x` as a node that gets a buffer, however cheap it would be to compute again."""
    return new_node("copy", x.dtype, x.shape, x, is_stored=True)


def outline(nodes: Iterable[Array], reads: Iterable[Array]) -> tuple[dict[Array, int], Hashable]:
    """Number `nodes` and the arrays that they read, and describe them by those numbers.

    The description is equal for the same work on other arrays, as in the layers of a model.
    """
    computed = set(nodes)
    arrays = sorted(computed.union(reads), key=lambda x: x.id)
    places = {array: i for i, array in enumerate(arrays)}
    return places, tuple(
        (x.dtype, x.shape, x in computed and (x.op, x.attrs, *(places[y] for y in x.operands)))
        for x in arrays
    )
