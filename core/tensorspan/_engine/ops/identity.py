"""Ops that compute nothing: they pass values on, or only order other ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tensorspan._engine.graph import limits
from tensorspan._engine.graph.op import Gradient, Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import graph_for
from tensorspan._engine.graph.tensor import Tensor
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray

__all__ = ["group", "identity", "identity_n", "no_op", "stop_gradient"]


@register
class Identity(Op):
    signature = "input: T -> T"
    _forwards_variable = True
    takes_raw_gradients = True

    def infer(self, x: Spec) -> Shape:
        return x.shape

    def fold(self, x: NDArray) -> NDArray:
        return x

    def lower(self, x: Array) -> Array:
        return x

    def gradient(self, op: Operation, grad: Gradient) -> Gradient:
        return grad


@register
class Snapshot(Identity):
    _forwards_variable = False


@register
class StopGradient(Identity):
    differentiable = False


@register
class IdentityN(Op):
    signature = "input: *T -> *T"
    takes_raw_gradients = True

    def infer(self, *operands: Spec) -> list[Shape]:
        return [x.shape for x in operands]

    def lower(self, *operands: Array) -> Sequence[Array]:
        return operands

    def gradient(self, op: Operation, *grads: Gradient) -> Sequence[Gradient]:
        return grads


@register
class NoOp(Op):
    signature = "->"

    def lower(self) -> Sequence[Array]:
        return ()


def identity(input: Any, name: str | None = None) -> Tensor:
    """Return a new tensor with the value of `input`, to give it a name or dependencies."""
    return Identity()(input, name=name)


def identity_n(input: Sequence[Any], name: str | None = None) -> list[Tensor]:
    """Return a list with a new tensor for the value of each of the tensors in `input`."""
    return list(IdentityN().apply(*input, name=name).outputs)


def stop_gradient(input: Any, name: str | None = None) -> Tensor:
    """Pass `input` on, but make `gradients` treat the result as a constant."""
    return StopGradient()(input, name=name)


def no_op(name: str | None = None) -> Operation:
    """Return an operation that does nothing except wait for its control dependencies."""
    return NoOp().apply(name=name)


def group(*inputs: Any, name: str | None = None) -> Operation:
    """Return an operation that runs all of `inputs`, which may be nested in lists and dicts."""
    members = list(_leaves(inputs))
    graph = graph_for(members)
    with graph.as_default(), graph.control_dependencies(members):
        return no_op(name or "group_deps")


def _leaves(nest: Any, depth: int = 0) -> Iterator[Any]:
    if isinstance(nest, list | tuple | dict):
        for item in nest.values() if isinstance(nest, dict) else nest:
            yield from _leaves(item, limits.deeper(depth))
    else:
        yield nest
