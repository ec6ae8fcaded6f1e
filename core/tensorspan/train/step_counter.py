"""The global step: the variable that counts a graph's training steps."""

from __future__ import annotations

import contextlib
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.scopes import GraphKeys, get_default_graph
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import state
from tensorspan._engine.ops.state.variable import Variable
from tensorspan.errors import InvalidTypeError, UnknownNameError, require


def get_global_step(graph: Graph | None = None) -> Variable | Tensor | None:
    """Return the graph's step counter, or None if it has none.

    It is the member of the collection `GLOBAL_STEP`, or else the tensor named "global_step:0".
    """
    graph = (graph or get_default_graph())._root
    found: list[Variable | Tensor] = graph.get_collection(GraphKeys.GLOBAL_STEP)
    if not found:
        with contextlib.suppress(UnknownNameError):
            found = [graph.get_tensor_by_name("global_step:0")]
    require(len(found) <= 1, "the collection GLOBAL_STEP holds more than one variable")
    for step in found:
        if not step.dtype.is_integer or step.shape.ndims not in (0, None):
            raise InvalidTypeError(f"the global step must be an integer scalar, but is {step!r}")
    return found[0] if found else None


def create_global_step(graph: Graph | None = None) -> Variable:
    """Create the variable that counts the graph's training steps. It must not exist yet."""
    graph = graph or get_default_graph()
    require(get_global_step(graph) is None, "the graph already has a global step")
    with graph.as_default():
        return state.get_variable(
            "global_step",
            shape=[],
            dtype=dtypes.int64,
            initializer=state.zeros_initializer(),
            regularizer=state.no_regularizer,
            trainable=False,
            collections=[GraphKeys.GLOBAL_VARIABLES, GraphKeys.GLOBAL_STEP],
        )


def get_or_create_global_step(graph: Graph | None = None) -> Variable | Tensor:
    """Return the variable that counts the graph's training steps, creating it if need be."""
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step


def global_step(sess: Any, global_step_tensor: Variable | Tensor) -> int:
    """Return the value of `global_step_tensor` in the session `sess`, as an integer."""
    return int(sess.run(global_step_tensor))
