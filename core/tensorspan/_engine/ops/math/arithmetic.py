"""Sums, products and extremes, element by element."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorspan._engine.graph.op import Gradient, Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.identity import identity
from tensorspan._engine.ops.math.base import Binary, Unary
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes, sizes
from tensorspan.backend.composites import widened
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import require

__all__ = [
    "abs",
    "accumulate_n",
    "add",
    "add_n",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "scalar_mul",
    "sign",
    "square",
    "squared_difference",
    "subtract",
]


@register
class AddV2(Binary):
    signature = "x: T=addable, y: T -> z: T"

    def fold(self, x: NDArray, y: NDArray) -> Any:
        return x + y

    def lower(self, x: Array, y: Array) -> Array:
        return x + y

    def partials(self, x: Tensor, y: Tensor, z: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad


@register
class Add(AddV2):
    pass


def add(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x + y`, element by element.

    The shapes broadcast as in numpy, and the dtypes must match.

    Example:
        >>> ts.Session().run(ts.add([[1], [2]], [10, 20])).tolist()
        [[11, 21], [12, 22]]
    """
    return AddV2()(x, y, name=name or "Add")


@register
class Sub(Binary):
    signature = "x: T=number_or_complex, y: T -> z: T"

    def fold(self, x: NDArray, y: NDArray) -> Any:
        return x - y

    def lower(self, x: Array, y: Array) -> Array:
        return x - y

    def partials(self, x: Tensor, y: Tensor, z: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, -grad


def subtract(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x - y`, element by element. The shapes broadcast."""
    return Sub()(x, y, name=name)


@register
class Mul(Binary):
    signature = "x: T=number_or_complex, y: T -> z: T"

    def fold(self, x: NDArray, y: NDArray) -> Any:
        return x * y

    def lower(self, x: Array, y: Array) -> Array:
        return x * y

    def partials(self, x: Tensor, y: Tensor, z: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad * y, x * grad


def multiply(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x * y`, element by element. The shapes broadcast."""
    return Mul()(x, y, name=name)


def scalar_mul(scalar: Any, x: Any, name: str | None = None) -> Any:
    """Multiply `x` by a scalar. If `x` is `IndexedSlices`, so is the result."""
    if isinstance(x, IndexedSlices):
        return IndexedSlices(scalar_mul(scalar, x.values, name), x.indices, x.dense_shape)
    product = multiply(scalar, x, name)
    product.op.inputs[0].spec.with_rank(0, "the factor of scalar_mul")
    return product


@register
class MulNoNan(Binary):
    signature = "x: T=float, y: T -> z: T"

    def lower(self, x: Array, y: Array) -> Array:
        return p.select(p.equal(y, 0), 0, x * y)

    def partials(self, x: Tensor, y: Tensor, z: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        return self(grad, y), self(x, grad)


def multiply_no_nan(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `x * y`, but 0 wherever `y` is 0, even if `x` is NaN or infinite."""
    return MulNoNan()(x, y, name=name or "multiply_no_nan")


@register
class Neg(Unary):
    signature = "x: T=signed_or_complex -> y: T"

    def fold(self, x: NDArray) -> Any:
        return -x

    def lower(self, x: Array) -> Array:
        return -x

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return -grad


def negative(x: Any, name: str | None = None) -> Tensor:
    """Return `-x`, element by element."""
    return Neg()(x, name=name)


@register
class Abs(Unary):
    signature = "x: T=signed -> y: T"

    def lower(self, x: Array) -> Array:
        return p.absolute(x)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad * sign(op.inputs[0])


def abs(x: Any, name: str | None = None) -> Tensor:
    """Return the absolute value of each element of `x`."""
    return Abs()(x, name=name)


@register
class Sign(Unary):
    signature = "x: T=signed -> y: T"

    def lower(self, x: Array) -> Array:
        return p.select(x > 0, p.full((), 1, x.dtype), p.select(x < 0, -1, x))

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return array.zeros_like(op.inputs[0])


def sign(x: Any, name: str | None = None) -> Tensor:
    """Return -1, 0 or 1 for each element of `x` that is negative, zero or positive."""
    return Sign()(x, name=name)


@register
class Square(Unary):
    signature = "x: T=number_or_complex -> y: T"

    def lower(self, x: Array) -> Array:
        return x * x

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad * (op.inputs[0] * 2)


def square(x: Any, name: str | None = None) -> Tensor:
    """Return `x * x`, element by element."""
    return Square()(x, name=name)


@register
class SquaredDifference(Binary):
    def lower(self, x: Array, y: Array) -> Array:
        difference = x - y
        return difference * difference

    def partials(self, x: Tensor, y: Tensor, z: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        slope = 2 * grad * (x - y)
        return slope, -slope


def squared_difference(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return `(x - y) ** 2`, element by element. The shapes broadcast."""
    return SquaredDifference()(x, y, name=name)


@register
class Maximum(Binary):
    def fold(self, x: NDArray, y: NDArray) -> Any:
        return np.frompyfunc(sizes.maximum, 2, 1)(x, y)

    def lower(self, x: Array, y: Array) -> Array:
        return p.maximum(x, y)

    def partials(self, x: Tensor, y: Tensor, z: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        return math.route(x >= y, grad)


def maximum(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return the larger of `x` and `y`, element by element. The shapes broadcast."""
    return Maximum()(x, y, name=name)


@register
class Minimum(Binary):
    def fold(self, x: NDArray, y: NDArray) -> Any:
        return np.frompyfunc(sizes.minimum, 2, 1)(x, y)

    def lower(self, x: Array, y: Array) -> Array:
        return p.minimum(x, y)

    def partials(self, x: Tensor, y: Tensor, z: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        return math.route(x <= y, grad)


def minimum(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return the smaller of `x` and `y`, element by element. The shapes broadcast."""
    return Minimum()(x, y, name=name)


@register
class AddN(Op):
    signature = "inputs: N * T -> sum: T"

    def infer(self, *terms: Spec) -> Shape:
        return shapes.merge(*(term.shape for term in terms))

    def lower(self, *terms: Array) -> Array:
        return functools.reduce(p.add, map(widened, terms)).astype(terms[0].dtype)

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Gradient]:
        return [grad] * len(op.inputs)


def add_n(inputs: Iterable[Any], name: str | None = None) -> Tensor:
    """Add a list of tensors of one shape, element by element."""
    terms = list(inputs) if isinstance(inputs, Iterable) else []
    require(terms, "add_n needs a list of at least one tensor")
    if len(terms) == 1:
        return identity(terms[0], name) if name else convert_to_tensor(terms[0])
    return AddN()(*terms, name=name)


def accumulate_n(
    inputs: Iterable[Any], shape: Any = None, tensor_dtype: Any = None, name: str | None = None
) -> Tensor:
    """Add a list of tensors of one shape, as `add_n` does."""
    total = convert_to_tensor(add_n(inputs, name), tensor_dtype)
    total.set_shape(shape)
    return total
