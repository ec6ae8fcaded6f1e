"""Reductions over any set of axes."""

from __future__ import annotations

import typing
from collections.abc import Callable
from math import prod
from typing import ClassVar

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.sources import constant, static_value
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.composites import floor_div, floor_mod, widened
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray, is_float
from tensorspan.errors import require


class Reduction(Op):
    signature = "input: T=number, reduction_indices: Tidx=index -> T"
    keep_dims: bool = False

    on_arrays: ClassVar[Callable[..., Array]]
    on_values: ClassVar[Callable[..., typing.Any] | None] = None

    def infer(self, x: Spec, axes: Spec) -> Shape:
        require(axes.shape is None or axes.rank <= 1, "the axes must be a scalar or a vector")
        if axes.shape is None or None in axes.shape:
            return (None,) * x.rank if self.keep_dims else None
        named = axes.sizes()
        if None in named:
            return (None,) * (x.rank if self.keep_dims else x.rank - len(named))
        reduced = {shapes.normalize_axis(axis, x.rank) for axis in named if axis is not None}
        require(len(reduced) == len(named), f"the axes {list(named)} name an axis twice")
        if self.keep_dims:
            return tuple(1 if axis in reduced else size for axis, size in enumerate(x.dims))
        return tuple(size for axis, size in enumerate(x.dims) if axis not in reduced)

    def fold(self, x: NDArray, axes: NDArray) -> typing.Any:
        rule = type(self).on_values
        if rule is None or (not x.size and rule in (np.max, np.min)):
            return None
        return rule(x, tuple(map(int, axes.flat)), keepdims=self.keep_dims)

    def lower(self, x: Array, axes: Array) -> Array:
        return type(self).on_arrays(x, axes.ints(), self.keep_dims)

    def with_axes_kept(self, op: Operation, result: Tensor) -> Tensor:
        """`result`, which is shaped like the output, made to broadcast against the input."""
        x, axes = op.inputs
        if self.keep_dims or op.outputs[0].spec.shape == ():
            return result
        if (reduced := _static_axes(x, axes)) is not None:
            for axis in reduced:
                result = array.expand_dims(result, axis)
            return result
        return array.reshape(result, math.select_v2(_is_reduced(x, axes), 1, array.shape(x)))


@register
class Sum(Reduction):
    on_arrays, on_values = p.reduce_sum, np.sum

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return array.broadcast_to(self.with_axes_kept(op, grad), array.shape(op.inputs[0]))


def mean_of(x: Array, add_up: Callable[[Array], Array], count: Array | int) -> Array:
    """`add_up(x) / count` in the dtype of `x`, even where that dtype cannot hold the sum."""
    if x.dtype not in (np.int64, np.uint64):
        total = add_up(widened(x) if is_float(x.dtype) else x.astype(np.int64))
        divisor = count.astype(total.dtype) if isinstance(count, Array) else count
        return (total / divisor).astype(x.dtype)
    # There is no wider integer, so this is long division with two digits of 32 bits.
    divisor = count.astype(x.dtype) if isinstance(count, Array) else count
    low = add_up(x & 0xFFFFFFFF)
    high = add_up(x >> 32) + (low >> 32)
    rest = floor_mod(high, divisor) * 2**32 + (low & 0xFFFFFFFF)  # type: ignore[arg-type]
    floor = floor_div(high, divisor) * 2**32 + rest / divisor  # type: ignore[arg-type]
    return floor + ((floor < 0) & p.not_equal(p.rem(rest, divisor), 0)).astype(x.dtype)


@register
class Mean(Sum):
    """An integer mean is exact, and truncated toward 0."""

    def fold(self, x: NDArray, axes: NDArray) -> None:
        return None

    def lower(self, x: Array, axes: Array) -> Array:
        count = prod(x.shape[axis] for axis in axes.ints())
        return mean_of(x, lambda terms: p.reduce_sum(terms, axes.ints(), self.keep_dims), count)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        wide = math.widened(grad)
        share = wide / math.cast(_count(*op.inputs), wide.dtype)
        return super().gradient(op, math.cast(share, grad.dtype))


@register
class Prod(Reduction):
    on_arrays, on_values = p.reduce_prod, np.prod

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        # The product of the others, without dividing: all that come before, times all after.
        x, axes = op.inputs
        order = _reduced_last(x, axes)
        moved = array.transpose(x, order)
        rows = array.reshape(moved, [array.size(op.outputs[0]), _count(x, axes)])
        others = reduce.cumprod(rows, 1, True) * reduce.cumprod(rows, 1, True, reverse=True)
        others = array.reshape(others, array.shape(moved))
        others = array.transpose(others, array.invert_permutation(order))
        return array.reshape(self.with_axes_kept(op, grad) * others, array.shape(x))


@register
class Max(Reduction):
    on_arrays, on_values = p.reduce_max, np.max

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        """Elements that tie share the gradient equally."""
        x, axes = op.inputs
        wide = math.widened(self.with_axes_kept(op, grad))
        chosen = math.cast(math.equal(x, self.with_axes_kept(op, op.outputs[0])), wide.dtype)
        return math.cast(chosen * (wide / Sum(keep_dims=True)(chosen, axes)), x.dtype)


@register
class Min(Max):
    on_arrays, on_values = p.reduce_min, np.min


@register
class All(Reduction):
    signature = "input: bool, reduction_indices: Tidx=index -> bool"
    differentiable = False
    on_arrays, on_values = p.reduce_min, np.all


@register
class Any(All):
    on_arrays, on_values = p.reduce_max, np.any


@register
class EuclideanNorm(Reduction):
    signature = "input: T=float, reduction_indices: Tidx=index -> T"

    def lower(self, x: Array, axes: Array) -> Array:
        wide = widened(x)
        return p.sqrt(p.reduce_sum(wide * wide, axes.ints(), self.keep_dims)).astype(x.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        x, norm, wide = map(math.widened, (op.inputs[0], op.outputs[0], grad))
        return math.cast(x * self.with_axes_kept(op, math.div_no_nan(wide, norm)), grad.dtype)


def _static_axes(x: Tensor, axes: Tensor) -> list[int] | None:
    """The reduced axes in order, counted from the front, if they are known now."""
    known = None if x.spec.shape is None else static_value(axes)
    return None if known is None else sorted(int(axis) % x.spec.rank for axis in known.flat)


def _is_reduced(x: Tensor, axes: Tensor) -> Tensor:
    """A truth value for each axis of `x`. This and what follows are shape arithmetic."""
    rank = array.rank(x)
    named = array.reshape(math.cast(axes, dtypes.int32), [-1, 1]) % math.maximum(rank, 1)
    return Any()(math.equal(named, array.range(rank)), 0)


def _count(x: Tensor, axes: Tensor) -> Tensor:
    """How many elements go into each result."""
    if (reduced := _static_axes(x, axes)) is not None:
        count = shapes.product(x.spec.dims[axis] for axis in reduced)
        if count is not None:
            x.graph._root.built_in_shapes.add(x)
            return constant(count)
        if len(reduced) == x.spec.rank:
            return array.size(x)
    return Prod()(math.select_v2(_is_reduced(x, axes), array.shape(x), 1), 0)


def _reduced_last(x: Tensor, axes: Tensor) -> Tensor:
    """The order of axes that puts the reduced ones at the end."""
    if (reduced := _static_axes(x, axes)) is not None:
        return constant(sorted(range(x.spec.rank), key=reduced.__contains__), dtypes.int32)
    return reduce.argsort(math.cast(_is_reduced(x, axes), dtypes.int32))
