"""Taking nested fetches apart, and putting results back in the same form."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensorspan.errors import InvalidTypeError
from tensorspan.graph.operation import Operation
from tensorspan.graph.tensor import IndexedSlices, IndexedSlicesValue, Tensor

# Every run passes through here, so the usual cases come first.
_LEAVES = frozenset({Tensor, Operation, str})
_SEQUENCES = (list, tuple)


def leaves(fetches: Any, found: list[Any]) -> list[Any]:
    """Append what `fetches` holds to `found`, in order."""
    if type(fetches) in _LEAVES:
        found.append(fetches)
    elif isinstance(fetches, _SEQUENCES):
        for item in fetches:
            leaves(item, found)
    elif isinstance(fetches, IndexedSlices):
        found += [
            x for x in (fetches.values, fetches.indices, fetches.dense_shape) if x is not None
        ]
    elif isinstance(fetches, dict):
        leaves(list(fetches.values()), found)
    elif fetches is None or fetches.__hash__ is None:
        raise InvalidTypeError(f"cannot fetch {fetches!r}: give a tensor, an operation or a name")
    else:
        found.append(fetches)
    return found


def rebuilt(fetches: Any, results: Iterator[Any]) -> Any:
    """`fetches` with each leaf replaced by the next result."""
    if type(fetches) in _LEAVES:
        return next(results)
    if isinstance(fetches, _SEQUENCES):
        items = []
        for item in fetches:
            items.append(rebuilt(item, results))
        if type(fetches) is list:
            return items
        return type(fetches)(*items) if hasattr(fetches, "_fields") else type(fetches)(items)
    if isinstance(fetches, IndexedSlices):
        values, indices = next(results), next(results)
        return IndexedSlicesValue(
            values, indices, None if fetches.dense_shape is None else next(results)
        )
    if isinstance(fetches, dict):
        filled = fetches.copy()
        for key, item in fetches.items():
            filled[key] = rebuilt(item, results)
        return filled
    return next(results)
