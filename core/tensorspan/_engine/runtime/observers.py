"""Watching values during a run: breakpoints, and the log of intermediates."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.planner.passes.observe import Observer
from tensorspan._engine.runtime.report import Intermediate, RunReport

_logged: ContextVar[list[Intermediate]] = ContextVar("intermediates")


@contextlib.contextmanager
def logging_to(report: RunReport) -> Iterator[None]:
    """Collect in `report` the intermediates that runs on this thread log during the block."""
    logged: list[Intermediate] = []
    report.intermediates = logged
    token = _logged.set(logged)
    try:
        yield
    finally:
        _logged.reset(token)


def observers(graph: Graph, logs: bool) -> Callable[[Operation], Sequence[Observer]] | None:
    """A function that gives each operation's observers, or None if nothing is observed."""

    def watchers(operation: Operation) -> Sequence[Observer]:
        stops: list[Observer] = [
            functools.partial(_stop, tensor, callback)
            for tensor, callback in graph.breakpoints
            if tensor.op is operation
        ]
        return [_log, *stops] if logs else stops

    return watchers if logs or graph.breakpoints else None


def _stop(
    tensor: Tensor,
    callback: Callable[..., object],
    _: Operation,
    inputs: list[Any],
    outputs: list[Any],
) -> None:
    callback(tensor, inputs, outputs[tensor.value_index])


def _log(operation: Operation, _: list[Any], outputs: list[Any]) -> None:
    source = "{}:{}".format(*operation.source)
    _logged.get().extend(
        Intermediate(
            tensor._shown_name, operation.type, np.shape(value), source, tensor.to_math(), value
        )
        for tensor, value in zip(operation.outputs, outputs, strict=False)
    )
