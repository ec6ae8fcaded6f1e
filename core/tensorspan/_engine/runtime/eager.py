"""Eager mode: each operation runs as it is added, and its tensors keep their values."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.scopes import get_default_graph
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.sources import Placeholder
from tensorspan._engine.runtime.resident import Resident
from tensorspan._engine.runtime.session import Session
from tensorspan.errors import InvalidStateError

__all__ = ["disable_eager_execution", "enable_eager_execution", "executing_eagerly"]


class _Evaluator:
    """Runs each new operation in a private session, feeding it the values computed so far."""

    def __init__(self, graph: Graph) -> None:
        self._session = Session(graph=graph)
        self._values: dict[Tensor, Any] = {}

    def run(self, operation: Operation) -> None:
        if isinstance(operation.definition, Placeholder):
            raise InvalidStateError(f"{operation.label}: eager mode has nothing to feed it with")
        # The operations that it would wait for have run already, and must not run again.
        operation.control_inputs = []
        if not _is_variable(operation):
            feeds = {x: self._values[x] for x in operation.inputs if x in self._values}
            kept = [x for x in operation.outputs if x.dtype is not dtypes.resource]
            values, _ = self._session.run([kept, operation], feeds)
            for x, value in zip(kept, values, strict=True):
                is_list = x.dtype is dtypes.variant  # Only a resident can feed one.
                self._values[x] = Resident.on_host(np.array(value, object)) if is_list else value

    def value(self, element: Tensor | Operation) -> Any:
        if isinstance(element, Operation):
            return None
        if element in self._values:
            return copy.copy(self._values[element])
        return self._session.run(element)


def _is_variable(operation: Operation) -> bool:
    """Whether this is a variable or its `/read`. Each use of those reads the current value."""
    reads = operation.definition._forwards_variable and operation.name.endswith("/read")
    return (operation.inputs[0].op if reads else operation).definition._is_variable


def enable_eager_execution() -> None:
    """Run the default graph's operations as they are added. `Tensor.numpy()` gives their values."""
    graph = get_default_graph()
    graph.eager = graph.eager or _Evaluator(graph)


def disable_eager_execution() -> None:
    """Go back to building the default graph without running it."""
    get_default_graph().eager = None


def executing_eagerly() -> bool:
    """Whether the default graph runs its operations as they are added."""
    return get_default_graph().eager is not None
