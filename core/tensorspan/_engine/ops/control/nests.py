"""Nested structures: lists, tuples, named tuples and dicts, with anything else as a leaf."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tensorspan._engine.graph import limits
from tensorspan.errors import InvalidValueError


def flatten(nest: Any, depth: int = 0) -> list[Any]:
    """The leaves in order. A dict's come in the order of its sorted keys."""
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    if not isinstance(nest, list | tuple):
        return [nest]
    return [x for item in nest for x in flatten(item, limits.deeper(depth))]


def pack_like(nest: Any, leaves: Iterable[Any]) -> Any:
    """`nest` with other leaves."""
    return _packed(nest, iter(leaves))


def _packed(nest: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(nest, dict):
        filled = nest.copy()
        filled.update({key: _packed(nest[key], leaves) for key in sorted(nest)})
        return filled
    if isinstance(nest, list | tuple):
        items = [_packed(item, leaves) for item in nest]
        return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)
    return next(leaves)


def map_leaves(function: Callable[..., Any], nest: Any, *others: Any) -> Any:
    for other in others:
        require_alike(nest, other, "the arguments")
    return pack_like(nest, map(function, flatten(nest), *map(flatten, others)))


def flatten_up_to(shallow: Any, nest: Any) -> list[Any]:
    """What `nest` holds at the place of each leaf of `shallow`."""
    if not isinstance(shallow, dict | list | tuple):
        return [nest]
    keys = sorted(shallow) if isinstance(shallow, dict) else range(len(shallow))
    kind = dict if isinstance(shallow, dict) else (list, tuple)
    if not isinstance(nest, kind) or len(nest) != len(shallow):
        raise InvalidValueError(f"{nest!r:.80} is not nested as {_outline(shallow)} is")
    return [x for key in keys for x in flatten_up_to(shallow[key], nest[key])]


def alike(first: Any, second: Any) -> bool:
    """Whether two structures differ in no more than a list for a tuple."""
    return _outline(first) == _outline(second)


def require_alike(first: Any, second: Any, what: str) -> None:
    if not alike(first, second):
        raise InvalidValueError(
            f"{what} must have the same structure, but are {_outline(first)} and {_outline(second)}"
        )


def _outline(nest: Any, depth: int = 0) -> str:
    if isinstance(nest, dict):
        entries = [f"{key!r}: {_outline(nest[key], limits.deeper(depth))}" for key in sorted(nest)]
        return f"{{{', '.join(entries)}}}"
    if isinstance(nest, list | tuple):
        return f"[{', '.join([_outline(item, limits.deeper(depth)) for item in nest])}]"
    return "_"
