"""Choosing between two tensors, element by element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorspan._engine.graph.op import Gradient, Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray


@register
class SelectV2(Op):
    """All three operands broadcast."""

    signature = "condition: bool, t: T, e: T -> T"

    def infer(self, condition: Spec, x: Spec, y: Spec) -> Shape:
        return shapes.broadcast(condition.dims, x.dims, y.dims)

    def fold(self, condition: NDArray, x: NDArray, y: NDArray) -> NDArray:
        return np.where(condition.astype(bool), x, y)

    def lower(self, condition: Array, x: Array, y: Array) -> Array:
        return p.select(condition, x, y)

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        condition, x, y = op.inputs
        for_x, for_y = route(condition, grad)
        return None, math.unbroadcast(for_x, x), math.unbroadcast(for_y, y)


def select_v2(condition: Any, x: Any, y: Any, name: str | None = None) -> Tensor:
    return SelectV2()(condition, x, y, name=name)


def route(condition: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    """`grad` where `condition` holds, and `grad` where it does not. The rest of each is 0."""
    return select_v2(condition, grad, 0), select_v2(condition, 0, grad)


@register
class Select(Op):
    """The condition is a scalar, a vector that chooses whole rows, or shaped like the others."""

    signature = "condition: bool, t: T, e: T -> T"

    def infer(self, condition: Spec, x: Spec, y: Spec) -> Shape:
        shape = shapes.merge(x.shape, y.shape)
        if not condition.shape or (shape is None and condition.rank == 1):
            return shape
        if shape and condition.rank == 1:
            what = "the length of the condition and the number of rows"
            return (shapes.merge_dims(condition.shape[0], shape[0], what), *shape[1:])
        return shapes.merge(condition.shape, shape)

    def fold(self, condition: NDArray, x: NDArray, y: NDArray) -> NDArray:
        return np.where(condition.astype(bool).T, x.T, y.T).T

    def lower(self, condition: Array, x: Array, y: Array) -> Array:
        return p.select(condition.reshape(condition.shape + (1,) * (x.rank - condition.rank)), x, y)

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        condition, zeros = op.inputs[0], array.zeros_like(grad)
        return None, self(condition, grad, zeros), self(condition, zeros, grad)


def select(condition: Any, x: Any, y: Any, name: str | None = None) -> Tensor:
    return Select()(condition, x, y, name=name)
