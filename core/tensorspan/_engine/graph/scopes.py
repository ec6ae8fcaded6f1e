"""The default graph, and the module-level forms of its scopes and collections."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from tensorspan._engine.graph.graph import Graph, defaults
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import TensorLike
from tensorspan.errors import InvalidStateError

__all__ = [
    "GraphKeys",
    "add_to_collection",
    "add_to_collections",
    "colocate_with",
    "control_dependencies",
    "device",
    "get_collection",
    "get_collection_ref",
    "get_default_graph",
    "name_scope",
    "reset_default_graph",
]

_global_graph = Graph()


class GraphKeys:
    """The names of the standard collections."""

    GLOBAL_VARIABLES = VARIABLES = "variables"
    LOCAL_VARIABLES = "local_variables"
    METRIC_VARIABLES = "metric_variables"
    MODEL_VARIABLES = "model_variables"
    TRAINABLE_VARIABLES = "trainable_variables"
    MOVING_AVERAGE_VARIABLES = "moving_average_variables"
    GLOBAL_STEP = "global_step"
    UPDATE_OPS = "update_ops"
    TRAIN_OP = "train_op"
    LOSSES = "losses"
    REGULARIZATION_LOSSES = "regularization_losses"
    SUMMARIES = "summaries"
    WEIGHTS = "weights"
    BIASES = "biases"
    ACTIVATIONS = "activations"


def get_default_graph() -> Graph:
    return defaults.graphs[-1] if defaults.graphs else _global_graph


def reset_default_graph() -> None:
    global _global_graph
    if defaults.graphs:
        raise InvalidStateError("cannot reset the default graph inside `with graph.as_default()`")
    _global_graph = Graph()


def graph_for(values: Iterable[Any]) -> Graph:
    """Where an op on `values` goes: into the body being built, or else into the values' graph."""
    graph = get_default_graph()
    if graph._root is graph:
        pending = list(values)
        while pending:
            value = pending.pop()
            if isinstance(value, TensorLike | Operation):
                return value.graph._root
            if isinstance(value, list | tuple) and len(value) <= 64:
                pending += value
    return graph


@contextlib.contextmanager
def name_scope(
    name: str | None, default_name: str | None = None, values: Iterable[Any] | None = None
) -> Iterator[str]:
    """Prefix the names of new operations, which go into the graph of `values`.

    It yields the prefix. An op given that as its name takes the scope's own name.
    """
    graph = graph_for(values or ())
    with graph.as_default(), graph.name_scope(default_name if name is None else name) as prefix:
        yield prefix


def device(device_name_or_function: Any) -> contextlib.AbstractContextManager[None]:
    return get_default_graph().device(device_name_or_function)


def colocate_with(
    op: Any, ignore_existing: bool = False
) -> contextlib.AbstractContextManager[None]:
    return graph_for([op]).colocate_with(op, ignore_existing)


def control_dependencies(
    control_inputs: Iterable[Any] | None,
) -> contextlib.AbstractContextManager[None]:
    return get_default_graph().control_dependencies(control_inputs)


def add_to_collection(name: Any, value: Any) -> None:
    get_default_graph().add_to_collection(name, value)


def add_to_collections(names: Any, value: Any) -> None:
    get_default_graph().add_to_collections(names, value)


def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    return get_default_graph().get_collection(key, scope)


def get_collection_ref(key: Any) -> list[Any]:
    return get_default_graph().get_collection_ref(key)
