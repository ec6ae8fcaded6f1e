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
    """Return the graph that new operations go into.

    It is that of this thread's innermost `Graph.as_default` block, or else the global graph.
    """
    return defaults.graphs[-1] if defaults.graphs else _global_graph


def reset_default_graph() -> None:
    """Replace the global default graph with an empty one."""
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
    """Return a context in which the names of new operations start with `name` and a slash.

    `default_name` is used if `name` is None. If `values` holds tensors, the operations go into
    their graph. The context yields the prefix, and an op given that prefix as its name is named
    after the scope itself.
    """
    graph = graph_for(values or ())
    with graph.as_default(), graph.name_scope(default_name if name is None else name) as prefix:
        yield prefix


def device(device_name_or_function: Any) -> contextlib.AbstractContextManager[None]:
    """Return a context in which new operations are pinned to a device.

    The argument is a query such as "opencl:0", a `Device`, or a function from an operation to a
    query. None lifts the pins of the enclosing contexts.

    Example:
        >>> with ts.device("numpy:0"):
        ...     x = ts.constant(1.0)
        >>> x.device
        'numpy:0'
    """
    return get_default_graph().device(device_name_or_function)


def colocate_with(
    op: Any, ignore_existing: bool = False
) -> contextlib.AbstractContextManager[None]:
    """Return a context in which new operations run on the same device as `op`."""
    return graph_for([op]).colocate_with(op, ignore_existing)


def control_dependencies(
    control_inputs: Iterable[Any] | None,
) -> contextlib.AbstractContextManager[None]:
    """Return a context in which new operations run only after `control_inputs` have run.

    Passing None lifts the dependencies of the enclosing contexts.
    """
    return get_default_graph().control_dependencies(control_inputs)


def add_to_collection(name: Any, value: Any) -> None:
    """Append `value` to the default graph's collection `name`."""
    get_default_graph().add_to_collection(name, value)


def add_to_collections(names: Any, value: Any) -> None:
    """Append `value` once to each of the default graph's collections in `names`."""
    get_default_graph().add_to_collections(names, value)


def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    """Return a copy of the default graph's collection `key`, or an empty list.

    With `scope`, a regular expression, only the items whose name starts with a match are kept.
    """
    return get_default_graph().get_collection(key, scope)


def get_collection_ref(key: Any) -> list[Any]:
    """Return the default graph's collection `key` itself, so that it can be changed in place."""
    return get_default_graph().get_collection_ref(key)
