"""The building blocks of lowering rules."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensorspan.backend import Array, Attributes, composites

Pair = tuple[int, int]

widened = composites.widened


def new_node(op: str, dtype: Any, shape: Iterable[int], *operands: Array, **attrs: Any) -> Array:
    """Make a node of an op that exists only inside this compiler, or has other attributes here."""
    return Array(dtype, shape, op, operands, Attributes(**attrs))
