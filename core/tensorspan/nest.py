"""`ts.nest`: lists, tuples, named tuples and dicts, nested in any way. All else is a leaf."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorspan._engine.ops.control import nests
from tensorspan.errors import require

__all__ = ["assert_same_structure", "flatten", "is_nested", "map_structure", "pack_sequence_as"]


def is_nested(seq: Any) -> bool:
    """Return whether `seq` is a structure, and not a leaf."""
    return isinstance(seq, list | tuple | dict)


def flatten(structure: Any) -> list[Any]:
    """Return the leaves in order. Those of a dict come in the order of its sorted keys."""
    return nests.flatten(structure)


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """Return a copy of `structure` whose leaves are the items of `flat_sequence`."""
    wanted, given = len(flatten(structure)), len(flat_sequence)
    require(wanted == given, f"the structure has {wanted} leaves, but the sequence has {given}")
    return nests.pack_like(structure, flat_sequence)


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """Apply `func` to the matching leaves of the structures, and nest the results as the first."""
    return nests.map_leaves(func, *structure)


def assert_same_structure(nest1: Any, nest2: Any) -> None:
    """Raise `ValueError` unless both are nested alike. A list may stand for a tuple."""
    nests.require_alike(nest1, nest2, "the arguments")
