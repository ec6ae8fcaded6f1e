"""Finds the part of a graph that a gradient flows through."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.function import Function
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import Tensor

registered_gradients: dict[str, Callable[..., Any]] = {}
"""The functions that `RegisterGradient` has named."""


@dataclass(frozen=True)
class Paths:
    """Everything on a differentiable path from some `xs` to some `ys`."""

    tensors: set[Tensor]
    operations: list[Operation]
    """Consumers come before producers."""


def carries_gradient(tensor: Tensor) -> bool:
    """A handle carries the gradient of its variable, and a list a list of gradients.

    Complex numbers have no gradients here. They count, so that a path through them is refused
    and not passed over.
    """
    others = (dtypes.resource, dtypes.variant, *dtypes.COMPLEX)
    return tensor.dtype.is_floating or tensor.dtype in others


def is_overridden(operation: Operation) -> bool:
    """Return whether another gradient takes the place of the op's own."""
    return bool(operation.custom_gradient) or operation.type in registered_gradients


def sources(operation: Operation) -> Sequence[Tensor]:
    """Its inputs. A body's stand-in for an outer tensor has that tensor as its source."""
    graph = operation.graph
    if isinstance(graph, Function) and operation.outputs and not operation.inputs:
        original = graph.originals.get(operation.outputs[0])
        return () if original is None else (original,)
    is_differentiable = operation.definition.differentiable or is_overridden(operation)
    return operation.inputs if is_differentiable else ()


def between(xs: Iterable[Tensor], ys: Iterable[Tensor], stops: Collection[Tensor] = ()) -> Paths:
    ends = list(filter(carries_gradient, ys))
    upstream = _producers_first(ends, stops)
    consumers: defaultdict[Tensor, list[Operation]] = defaultdict(list)
    for operation in upstream:
        for tensor in filter(carries_gradient, sources(operation)):
            consumers[tensor].append(operation)
    useful = consumers.keys() | set(ends)

    tensors: set[Tensor] = set()
    reached: set[Operation] = set()
    pending = list(xs)
    while pending:
        tensor = pending.pop()
        if tensor in useful and tensor not in tensors:
            tensors.add(tensor)
            for operation in consumers[tensor]:
                if operation not in reached:
                    reached.add(operation)
                    pending += (x for x in operation.outputs if x not in stops)
    return Paths(tensors, [operation for operation in reversed(upstream) if operation in reached])


def _producers_first(ends: Sequence[Tensor], stops: Collection[Tensor]) -> list[Operation]:
    ordered: list[Operation] = []
    entered: set[Operation] = set()
    path: list[tuple[Operation | None, list[Tensor]]] = [(None, list(ends))]
    while path:
        operation, waiting = path[-1]
        if not waiting:
            path.pop()
            ordered += [operation] if operation else []
        elif (x := waiting.pop()).op not in entered and carries_gradient(x) and x not in stops:
            entered.add(x.op)
            path.append((x.op, list(sources(x.op))))
    return ordered
