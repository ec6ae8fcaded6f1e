"""What a run is asked for: taking nested fetches apart, checking them, and nesting the results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tensorspan._engine.graph import limits
from tensorspan._engine.graph.feedable import require_feedable
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import IndexedSlices, IndexedSlicesValue, Tensor
from tensorspan.errors import InvalidTypeError, InvalidValueError, UnknownNameError

# Every run passes through here, so the usual cases come first.
LEAVES = frozenset({Tensor, Operation, str})
_SEQUENCES = (list, tuple)


def leaves(fetches: Any, found: list[Any] | None = None, depth: int = 0) -> list[Any]:
    """Return what `fetches` holds, in order, after those already `found`."""
    found = [] if found is None else found
    if type(fetches) in LEAVES:
        found.append(fetches)
    elif isinstance(fetches, _SEQUENCES):
        for item in fetches:
            if type(item) in LEAVES:
                found.append(item)
            else:
                leaves(item, found, limits.deeper(depth))
    elif isinstance(fetches, IndexedSlices):
        found += [
            x for x in (fetches.values, fetches.indices, fetches.dense_shape) if x is not None
        ]
    elif isinstance(fetches, dict):
        leaves(list(fetches.values()), found, depth)
    elif fetches is None or fetches.__hash__ is None:
        raise InvalidTypeError(f"cannot fetch {fetches!r}: give a tensor, an operation or a name")
    else:
        found.append(fetches)
    return found


def rebuilt(fetches: Any, results: Iterator[Any]) -> Any:
    """`fetches` with each leaf replaced by the next result."""
    if type(fetches) in LEAVES:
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


@dataclass(frozen=True)
class ResolvedFetches:
    """A run's fetches and feeds, as elements of its graph."""

    feeds: Sequence[Tensor]
    tensors: Sequence[Tensor]
    """The fetched tensors, each once."""
    operations: Sequence[Operation]
    positions: Sequence[int]
    """For each fetch, its place among `tensors`. An operation has -1."""


def resolve(graph: Graph, fetches: Sequence[Any], feeds: Sequence[Any]) -> ResolvedFetches:
    """Look up the fetches and the keys of the feeds, and refuse what cannot be fetched or fed."""
    wanted = [_element(graph, fetch, "fetch", InvalidValueError) for fetch in fetches]
    fed = []
    for key in feeds:
        tensor = _element(graph, key, "feed", InvalidTypeError)
        if not isinstance(tensor, Tensor):
            raise InvalidTypeError(
                f"cannot feed the operation '{tensor.name}'; try '{tensor.name}:0'"
            )
        require_feedable(tensor)
        fed.append(tensor)
    if len(set(fed)) < len(fed):
        twice = next(tensor for tensor in fed if fed.count(tensor) > 1)
        raise InvalidValueError(f"'{twice.name}' is fed twice")

    tensors = [*dict.fromkeys(x for x in wanted if isinstance(x, Tensor))]
    places: dict[Any, int] = {tensor: i for i, tensor in enumerate(tensors)}
    operations = [x for x in wanted if isinstance(x, Operation)]
    return ResolvedFetches(fed, tensors, operations, [places.get(x, -1) for x in wanted])


def _element(graph: Graph, item: Any, verb: str, kind: type[Exception]) -> Tensor | Operation:
    """The element that `item` names. `kind` is what TensorFlow raises if there is none."""
    try:
        return graph.as_graph_element(item)
    except (UnknownNameError, InvalidValueError) as error:
        raise kind(f"cannot {verb} {item!r}: {error}") from None
