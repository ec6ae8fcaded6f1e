"""The operators that rearrange elements. An operand of type `shape_t` is an int64 vector."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.array.reshaping import Tile
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan._engine.ops.tosa import base
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require

__all__ = ["concat", "pad", "reshape", "reverse", "slice", "tile", "transpose"]


class Layout(base.Operator):
    signature = "input1: T -> T"
    types = base.ALL


def _rank(x: Spec) -> int:
    require(x.rank, "the input must have rank 1 or more")
    return x.rank


@register
class TOSA_CONCAT(Layout):
    signature = "input1: N * T -> T"
    axis: int

    def infer(self, *parts: Spec) -> Shape:
        base.check_axis(self.axis, parts[0])
        require(len({x.rank for x in parts}) == 1, "the inputs must have equal ranks")
        dims = shapes.merge(
            *((*x.dims[: self.axis], None, *x.dims[self.axis + 1 :]) for x in parts)
        )
        length = shapes.total(x.dims[self.axis] for x in parts)
        return dims and (*dims[: self.axis], length, *dims[self.axis + 1 :])

    def lower(self, *parts: Array) -> Array:
        return p.concat(parts, self.axis)


def concat(input1: Sequence[Any], axis: int, name: str | None = None) -> Tensor:
    """Join the tensors in the list `input1` end to end along `axis`."""
    return TOSA_CONCAT(axis=axis)(*input1, name=name)


@register
class TOSA_PAD(Layout):
    signature = "input1: T, padding: int64, pad_const: T -> T"

    def infer(self, x: Spec, padding: Spec, filler: Spec) -> Shape:
        base.check_length(filler, 1, "pad_const")
        widths = base.pairs(base.shape_operand(padding, 2 * _rank(x), 0, "padding"))
        return tuple(shapes.total([n, *pair]) for n, pair in zip(x.dims, widths, strict=True))

    def lower(self, x: Array, padding: Array, filler: Array) -> Array:
        return p.pad(x, base.pairs(padding.ints()), filler)


def pad(input1: Any, padding: Any, pad_const: Any = None, name: str | None = None) -> Tensor:
    """Add a border of `pad_const`, or of 0.

    `padding` lists counts before and after for each axis.
    """
    x = convert_to_tensor(input1, name="input1")
    filler = x.dtype.as_numpy_dtype(0) if pad_const is None else pad_const
    return TOSA_PAD()(x, padding, base.vector(filler), name=name)


@register
class TOSA_RESHAPE(Layout):
    signature = "input1: T, shape: int64 -> T"

    def infer(self, x: Spec, shape: Spec) -> Shape:
        shape.with_rank(1, "shape")
        sizes = base.shape_operand(shape, len(shape.ints()), 1, "shape")
        count = None if x.shape is None else shapes.product(x.shape)
        shapes.merge_dims(count, math.prod(sizes), "the sizes of the input and of the result")
        return sizes

    def lower(self, x: Array, shape: Array) -> Array:
        return x.reshape(shape.ints())


def reshape(input1: Any, shape: Any, name: str | None = None) -> Tensor:
    """Give the elements of `input1` the new `shape`, keeping their row-major order."""
    return TOSA_RESHAPE()(input1, shape, name=name)


@register
class TOSA_REVERSE(Layout):
    axis: int

    def infer(self, x: Spec) -> Shape:
        base.check_axis(self.axis, x)
        return x.shape

    def lower(self, x: Array) -> Array:
        return x[(*[np.s_[:]] * self.axis, np.s_[::-1])]


def reverse(input1: Any, axis: int, name: str | None = None) -> Tensor:
    """Reverse the order of the elements along `axis`."""
    return TOSA_REVERSE(axis=axis)(input1, name=name)


@register
class TOSA_SLICE(Layout):
    signature = "input1: T, start: int64, size: int64 -> T"

    def infer(self, x: Spec, start: Spec, size: Spec) -> Shape:
        starts = base.shape_operand(start, _rank(x), 0, "start")
        sizes = base.shape_operand(size, x.rank, 1, "size")
        require(
            all(n is None or i + m <= n for i, m, n in zip(starts, sizes, x.dims, strict=True)),
            f"start {list(starts)} plus size {list(sizes)} must stay within the input",
        )
        return sizes

    def lower(self, x: Array, start: Array, size: Array) -> Array:
        return x[tuple(np.s_[i : i + n] for i, n in zip(start.ints(), size.ints(), strict=True))]


def slice(input1: Any, start: Any, size: Any, name: str | None = None) -> Tensor:
    """Return the block of `input1` that begins at `start` and has the shape `size`."""
    return TOSA_SLICE()(input1, start, size, name=name)


@register
class TOSA_TILE(Layout):
    signature = "input1: T, multiples: int64 -> T"

    def infer(self, x: Spec, multiples: Spec) -> Shape:
        counts = base.shape_operand(multiples, _rank(x), 1, "multiples")
        return tuple(map(shapes.product, zip(x.dims, counts, strict=True)))

    def lower(self, x: Array, multiples: Array) -> Array:
        return Tile().lower(x, multiples)


def tile(input1: Any, multiples: Any, name: str | None = None) -> Tensor:
    """Repeat the whole of `input1` `multiples[i]` times along each axis i."""
    return TOSA_TILE()(input1, multiples, name=name)


@register
class TOSA_TRANSPOSE(Layout):
    perms: tuple[int, ...]

    def infer(self, x: Spec) -> Shape:
        require(
            sorted(self.perms) == list(range(_rank(x))),
            f"perms must name each of the {x.rank} axes once, but is {list(self.perms)}",
        )
        return tuple(x.dims[axis] for axis in self.perms)

    def lower(self, x: Array) -> Array:
        return x.transpose(self.perms)


def transpose(input1: Any, perms: Sequence[int], name: str | None = None) -> Tensor:
    """Reorder the axes, so that axis i of the result is axis `perms[i]` of `input1`."""
    return TOSA_TRANSPOSE(perms=base.ints(perms))(input1, name=name)
