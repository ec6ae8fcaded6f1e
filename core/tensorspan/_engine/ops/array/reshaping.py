"""Ops that give the same elements another shape, repeating them if need be."""

from __future__ import annotations

import math as pymath
from typing import Any

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.graph.tensor_shape import as_shape
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.argument_aliases import either
from tensorspan._engine.ops.array.operands import (
    axis_of,
    concrete,
    counts,
    integers,
    none_below,
    rank_if_known,
    vector,
)
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dims, Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import require

__all__ = ["broadcast_to", "ensure_shape", "expand_dims", "reshape", "squeeze", "tile"]


class _Reshaping(Op):
    """An op that is wholly given by its shape rule, as the elements keep their order."""

    def infer(self, x: Spec, *others: Any) -> Shape:
        raise NotImplementedError

    def fold_specs(self, x: Spec, *others: Spec) -> NDArray | None:
        return None if x.known is None else x.known.reshape(concrete(self.infer(x, *others)))

    def lower(self, x: Array, *others: Array) -> Array:
        return x.reshape(concrete(self.infer(x, *others)))

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return reshape(grad, array.shape(op.inputs[0]))


@register
class Reshape(_Reshaping):
    signature = "tensor: T, shape: Tshape=index -> T"

    def infer(self, x: Spec, *others: Spec) -> Shape:
        asked = vector(others[0], "the shape")
        problem = f"cannot reshape {shapes.show(x.shape)} to {shapes.show(asked)}"
        require(asked.count(-1) <= 1, f"{problem}: only one size may be -1")
        require(none_below(-1, asked), f"{problem}: a size is negative")
        dims = tuple(None if n == -1 else n for n in asked)
        if x.shape is None or None in x.shape:
            return dims
        if dims.count(None) == 1 and (-1 in asked or 0 not in dims):
            dims = _completed(dims, concrete(x.shape))
        require(
            shapes.product(dims) in (None, shapes.product(x.shape)),
            f"{problem}: they must have the same number of elements",
        )
        return dims


def _completed(dims: Dims, source: tuple[int, ...]) -> Dims:
    """`dims` with its one open size filled in. Empty axes on both sides cancel each other."""
    total = pymath.prod(n for n in source if n or 0 not in dims)
    missing = total // pymath.prod(n for n in dims if n)
    return tuple(missing if n is None else n for n in dims)


def reshape(tensor: Any, shape: Any, name: str | None = None) -> Tensor:
    """Give the elements of `tensor` another shape, keeping their row-major order.

    One size may be -1, which stands for whatever size makes the number of elements match.

    Example:
        >>> ts.Session().run(ts.reshape(ts.range(6), [2, -1])).tolist()
        [[0, 1, 2], [3, 4, 5]]
    """
    return Reshape()(tensor, shape, name=name)


@register
class ExpandDims(_Reshaping):
    signature = "input: T, dim: Tdim=index -> T"

    def infer(self, x: Spec, *others: Spec) -> Shape:
        axis = axis_of(others[0], x.rank + 1)
        return None if axis is None else (*x.dims[:axis], 1, *x.dims[axis:])


def expand_dims(input: Any, axis: Any = None, name: str | None = None, dim: Any = None) -> Tensor:
    """Insert an axis of size 1 at position `axis`. With -1 it becomes the last axis."""
    axis = either(axis=axis, dim=dim)
    require(axis is not None, "expand_dims needs an axis")
    return ExpandDims()(input, axis, name=name)


@register
class Squeeze(_Reshaping):
    signature = "input: T -> T"
    squeeze_dims: tuple[int, ...] = ()

    def infer(self, x: Spec, *others: Spec) -> Shape:
        if not self.squeeze_dims:
            return None if None in x.dims else tuple(n for n in x.dims if n != 1)
        axes = {shapes.normalize_axis(axis, x.rank) for axis in self.squeeze_dims}
        for axis in axes:
            size = x.dims[axis]
            require(size in (1, None), f"cannot squeeze axis {axis}, whose size is {size}, not 1")
        return tuple(n for axis, n in enumerate(x.dims) if axis not in axes)


def squeeze(
    input: Any, axis: Any = None, name: str | None = None, squeeze_dims: Any = None
) -> Tensor:
    """Remove the axes in `axis`, which must have size 1, or by default all the axes of size 1."""
    axis = either(axis=axis, squeeze_dims=squeeze_dims)
    axes = () if axis is None else tuple(integers(np.asarray(axis)))
    return Squeeze(squeeze_dims=axes)(input, name=name)


@register
class EnsureShape(_Reshaping):
    signature = "input: T -> T"
    shape: Shape

    def infer(self, x: Spec, *others: Spec) -> Shape:
        return shapes.merge(x.shape, self.shape)


def ensure_shape(x: Any, shape: Any, name: str | None = None) -> Tensor:
    """Return `x` with `shape` as its static shape, and make each run check that it fits."""
    return EnsureShape(shape=as_shape(shape))(x, name=name)


@register
class BroadcastTo(Op):
    signature = "input: T, shape: Tidx=index -> T"

    def infer(self, x: Spec, shape: Spec) -> Shape:
        asked = counts(shape, "the shape")
        if x.shape is None:
            return asked
        fixed = (None,) * (len(asked) - x.rank) + tuple(None if n == 1 else n for n in x.dims)
        require(
            shapes.compatible(fixed, asked),
            f"cannot broadcast {shapes.show(x.shape)} to {shapes.show(asked)}",
        )
        return shapes.merge(fixed, asked)

    def fold(self, x: NDArray, shape: NDArray) -> NDArray:
        return np.broadcast_to(x, integers(shape))

    def lower(self, x: Array, shape: Array) -> Array:
        return x.broadcast_to(shape.ints())

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return math.unbroadcast(grad, op.inputs[0], op.outputs[0].spec.shape)


def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """Repeat `input` along new leading axes, and along its axes of size 1, to fill `shape`."""
    return BroadcastTo()(input, shape, name=name)


@register
class Tile(Op):
    signature = "input: T, multiples: Tmultiples=index -> T"

    def infer(self, x: Spec, multiples: Spec) -> Shape:
        multiples.with_rank(1, "multiples")
        times = counts(multiples, "multiples", rank_if_known(x))
        dims = x.with_rank(len(times), "the input")
        return tuple(map(shapes.product, zip(dims, times, strict=True)))

    def fold(self, x: NDArray, multiples: NDArray) -> NDArray:
        return np.tile(x, integers(multiples))

    def lower(self, x: Array, multiples: Array) -> Array:
        single: list[int] = []
        repeated: list[int] = []
        for size, times in zip(x.shape, multiples.ints(), strict=True):
            single += [size] if times == 1 else [1, size]
            repeated += [size] if times == 1 else [times, size]
        return x.reshape(single).broadcast_to(repeated).reshape(concrete(self.infer(x, multiples)))

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        x, multiples = op.inputs
        interleaved = array.stack([multiples, array.shape(x, out_type=multiples.dtype)], axis=1)
        copies = reshape(grad, reshape(interleaved, [-1]))
        return reduce.reduce_sum(copies, array.range(0, array.size(interleaved), 2))


def tile(input: Any, multiples: Any, name: str | None = None) -> Tensor:
    """Repeat the whole of `input` `multiples[i]` times along each axis i."""
    return Tile()(input, multiples, name=name)
