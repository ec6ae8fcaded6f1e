"""Turning a run's fetches and feeds into a plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorspan.errors import InvalidTypeError, InvalidValueError, UnknownNameError
from tensorspan.graph.feedable import require_feedable
from tensorspan.graph.graph import Graph
from tensorspan.graph.operation import Operation
from tensorspan.graph.tensor import Tensor
from tensorspan.planner.block import Routine
from tensorspan.planner.counters import count_on_host
from tensorspan.planner.observe import Observer, observe
from tensorspan.planner.prune import prune
from tensorspan.planner.purify import make_pure
from tensorspan.planner.structure import structure
from tensorspan.runtime.collection import collector_paused


@dataclass(frozen=True)
class Request:
    """`positions` gives each fetch's place among the routine's outputs; an operation's is -1."""

    feeds: Sequence[Tensor]
    positions: Sequence[int]
    routine: Routine


@collector_paused()
def request(
    graph: Graph,
    fetches: Sequence[Any],
    feeds: Sequence[Any],
    observers: Callable[[Operation], Sequence[Observer]] | None,
) -> Request:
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

    tensors = dict.fromkeys(x for x in wanted if isinstance(x, Tensor))
    places: dict[Any, int] = {tensor: i for i, tensor in enumerate(tensors)}
    block = structure(prune(fed, [*tensors], [x for x in wanted if isinstance(x, Operation)]))
    routine = make_pure(count_on_host(observe(block, observers) if observers else block))
    return Request(fed, [places.get(element, -1) for element in wanted], routine)


def _element(graph: Graph, item: Any, verb: str, kind: type[Exception]) -> Tensor | Operation:
    """`kind` is the error that TensorFlow raises for a wrong name there."""
    try:
        return graph.as_graph_element(item)
    except (UnknownNameError, InvalidValueError) as error:
        raise kind(f"cannot {verb} {item!r}: {error}") from None
