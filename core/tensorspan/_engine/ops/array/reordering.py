"""Ops that put a tensor's elements in another order."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.argument_aliases import either
from tensorspan._engine.ops.array.operands import integers, rank_if_known, vector, with_size
from tensorspan._engine.ops.checks import check, check_indices
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dims, Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import require

__all__ = ["invert_permutation", "reverse", "reverse_sequence", "reverse_v2", "roll", "transpose"]


def _distinct_axes(axes: Dims, rank: int) -> Dims:
    normal = tuple(None if axis is None else shapes.normalize_axis(axis, rank) for axis in axes)
    known = [axis for axis in normal if axis is not None]
    require(len(set(known)) == len(known), f"{shapes.show(axes)} names an axis twice")
    return normal


@register
class Transpose(Op):
    signature = "x: T, perm: Tperm=index -> y: T"

    def infer(self, x: Spec, perm: Spec) -> Shape:
        axes = vector(perm, "the permutation", rank_if_known(x))
        dims = x.with_rank(len(axes), "the input")
        return tuple(None if i is None else dims[i] for i in _distinct_axes(axes, len(axes)))

    def fold(self, x: NDArray, perm: NDArray) -> NDArray:
        return x.transpose(integers(perm))

    def lower(self, x: Array, perm: Array) -> Array:
        return x.transpose(axis % x.rank for axis in perm.ints())

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        perm = op.inputs[1]
        return transpose(grad, invert_permutation(perm % array.size(perm, out_type=perm.dtype)))


@register
class ConjugateTranspose(Transpose):
    pass


def transpose(
    a: Any, perm: Any = None, name: str | None = "transpose", conjugate: bool = False
) -> Tensor:
    """Reorder the axes of `a`, so that axis i of the result is its axis `perm[i]`.

    Without `perm`, the axes are reversed.

    Example:
        >>> ts.Session().run(ts.transpose([[1, 2, 3], [4, 5, 6]])).tolist()
        [[1, 4], [2, 5], [3, 6]]
    """
    with name_scope(name, "transpose", [a, perm]) as scope:
        a = convert_to_tensor(a, name="a")
        if perm is None and a.spec.shape is not None:
            perm = list(reversed(range(a.spec.rank)))
        elif perm is None:
            perm = array.range(array.rank(a) - 1, -1, -1)
        return Transpose()(a, perm, name=scope)


@register
class InvertPermutation(Op):
    signature = "x: T=index -> y: T"
    differentiable = False

    def infer(self, x: Spec) -> Shape:
        return x.with_rank(1, "the permutation")

    def fold(self, x: NDArray) -> NDArray | None:
        positions = integers(x)
        return np.argsort(positions) if sorted(positions) == list(range(x.size)) else None

    def lower(self, x: Array) -> Array:
        check_indices(x, x.size, "x")
        inverse = p.scatter(p.full(x.shape, -1, x.dtype), x, p.iota(x.size, x.dtype))
        check(inverse >= 0, lambda: "x is no permutation: it holds a number twice")
        return inverse


def invert_permutation(x: Any, name: str | None = None) -> Tensor:
    """Return the permutation `y` that undoes the permutation `x`, so that `y[x[i]]` is i."""
    return InvertPermutation()(x, name=name)


@register
class ReverseV2(Op):
    signature = "tensor: T, axis: Tidx=index -> T"

    def infer(self, x: Spec, axis: Spec) -> Shape:
        axis.with_rank(1, "the axes")
        if axis.is_known:
            _distinct_axes(axis.ints(), x.rank)
        return x.shape

    def fold(self, x: NDArray, axis: NDArray) -> NDArray:
        return np.flip(x, tuple(integers(axis)))

    def lower(self, x: Array, axis: Array) -> Array:
        axes = _distinct_axes(axis.ints(), x.rank)
        return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.rank))]

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return reverse(grad, op.inputs[1])


def reverse(tensor: Any, axis: Any, name: str | None = None) -> Tensor:
    """Reverse the order of the elements along each of the axes in the list `axis`."""
    return ReverseV2()(tensor, axis, name=name)


reverse_v2 = reverse


@register
class ReverseSequence(Op):
    signature = "input: T, seq_lengths: Tlen=index -> T"
    seq_dim: int
    batch_dim: int = 0

    def infer(self, x: Spec, lengths: Spec) -> Shape:
        (count,) = lengths.with_rank(1, "seq_lengths")
        require(min(self.batch_dim, self.seq_dim) >= 0, "the axes must not be negative")
        _distinct_axes((self.batch_dim, self.seq_dim), x.rank)
        what = "the batch size and the count of lengths"
        batch = shapes.merge_dims(x.dims[self.batch_dim], count, what)
        return with_size(x.dims, self.batch_dim, batch)

    def lower(self, x: Array, lengths: Array) -> Array:
        order = [self.batch_dim, self.seq_dim]
        order += [axis for axis in range(x.rank) if axis not in order]
        moved = x.transpose(order)
        batch, steps, *rest = moved.shape
        check_indices(lengths, steps + 1, "seq_lengths")
        step, length = p.iota(steps, lengths.dtype), lengths[:, None]
        first = p.iota(batch, lengths.dtype)[:, None] * steps
        source = first + p.select(step < length, length - 1 - step, step)
        return p.gather(moved.reshape([batch * steps, *rest]), source).transpose(np.argsort(order))

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return self(grad, op.inputs[1])


def reverse_sequence(
    input: Any,
    seq_lengths: Any,
    seq_axis: int | None = None,
    batch_axis: int | None = None,
    name: str | None = None,
    seq_dim: int | None = None,
    batch_dim: int | None = None,
) -> Tensor:
    """Reverse the first `seq_lengths[i]` steps of each sequence i, and leave the rest in place.

    Steps run along `seq_axis`, and sequences along `batch_axis`.
    """
    seq_axis = either(seq_axis=seq_axis, seq_dim=seq_dim)
    require(seq_axis is not None, "reverse_sequence needs seq_axis")
    batch_axis = either(batch_axis=batch_axis, batch_dim=batch_dim) or 0
    return ReverseSequence(seq_dim=seq_axis, batch_dim=batch_axis)(input, seq_lengths, name=name)


@register
class Roll(Op):
    signature = "input: T, shift: Tshift=index, axis: Taxis=index -> T"

    def infer(self, x: Spec, shift: Spec, axis: Spec) -> Shape:
        given = shapes.merge(shift.shape, axis.shape)
        require(len(given or ()) <= 1, "shift and axis must be scalars or vectors")
        return x.shape

    def lower(self, x: Array, shift: Array, axis: Array) -> Array:
        for i, named in enumerate(axis.ints()):
            if size := x.shape[shapes.normalize_axis(named, x.rank)]:
                distance = shift.reshape([shift.size])[i] % size
                x = p.gather(x, (p.iota(size, shift.dtype) - distance) % size, named)
        return x

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return roll(grad, math.negative(op.inputs[1]), op.inputs[2])


def roll(input: Any, shift: Any, axis: Any, name: str | None = None) -> Tensor:
    """Move the elements `shift` places along `axis`.

    Those that fall off one end enter at the other.
    """
    return Roll()(input, shift, axis, name=name)
