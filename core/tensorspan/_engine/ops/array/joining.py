"""Ops that join tensors along an axis, or take one apart there."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.graph.tensor_shape import Dimension
from tensorspan._engine.ops import array
from tensorspan._engine.ops.array.operands import (
    along,
    axis_of,
    concrete,
    constant_of_sizes,
    integers,
    known_part,
    none_below,
    vector,
    with_size,
)
from tensorspan._engine.ops.identity import identity
from tensorspan._engine.ops.sources import convert_to_tensor, static_value
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dim, Dims, Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import require

__all__ = ["concat", "split", "stack", "unstack"]


def _joined_shape(parts: Sequence[Shape], axis_operand: Spec) -> Shape:
    known = [dims for dims in parts if dims is not None]
    if not known:
        return None
    rank = len(known[0])
    require(rank, "scalars cannot be concatenated; stack them")
    require(all(len(dims) == rank for dims in known), "the inputs must have the same rank")
    axis = axis_of(axis_operand, rank)
    if axis is None:
        return (None,) * rank
    others = shapes.merge(*(with_size(dims, axis, None) for dims in known)) or ()
    return with_size(others, axis, shapes.total(dims and dims[axis] for dims in parts))  # type: ignore[misc]


@register
class ConcatV2(Op):
    signature = "values: N * T, axis: Tidx=index -> T"

    def _parts_and_axis(self, operands: Sequence[Any]) -> tuple[Sequence[Any], Any]:
        return operands[:-1], operands[-1]

    def infer(self, *operands: Spec) -> Shape:
        parts, axis = self._parts_and_axis(operands)
        return _joined_shape([x.shape for x in parts], axis)

    def fold(self, *operands: NDArray) -> NDArray:
        parts, axis = self._parts_and_axis(operands)
        return np.concatenate(parts, integers(axis)[0])

    def lower(self, *operands: Array) -> Array:
        parts, axis = self._parts_and_axis(operands)
        return p.concat(parts, axis.item())

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Tensor | None]:
        parts, axis = self._parts_and_axis(op.inputs)
        value = static_value(axis)
        known = axis if value is None else value.item()
        sizes = [array.shape(x)[known] for x in parts]
        return split(grad, sizes, known)


@register
class Concat(ConcatV2):
    signature = "concat_dim: int32, values: N * T -> T"

    def _parts_and_axis(self, operands: Sequence[Any]) -> tuple[Sequence[Any], Any]:
        return operands[1:], operands[0]

    def gradient(self, op: Operation, grad: Tensor) -> Sequence[Tensor | None]:
        return [None, *super().gradient(op, grad)]


def concat(values: Any, axis: Any, name: str | None = "concat") -> Tensor:
    """Join the tensors in `values` end to end along `axis`.

    Their other sizes must match.

    Example:
        >>> ts.Session().run(ts.concat([[[1, 2]], [[3, 4]]], axis=1)).tolist()
        [[1, 2, 3, 4]]
    """
    parts = values if isinstance(values, list | tuple) else [values]
    if len(parts) == 1:
        return identity(parts[0], name or "concat")
    return ConcatV2()(*parts, axis, name=name or "concat")


@register
class ConcatOffset(Op):
    """Where each input of a concatenation starts in the result, from their shapes."""

    signature = "concat_dim: int32, shape: N * shape_type=index -> offset: N * shape_type"
    differentiable = False

    def infer(self, axis: Spec, *parts: Spec) -> list[Shape]:
        return [x.with_rank(1, "a shape") for x in parts]

    def fold_specs(self, axis: Spec, *parts: Spec) -> list[NDArray]:
        sizes = [x.ints() for x in parts]
        _joined_shape(sizes, axis)
        at = axis.item()
        offsets = np.zeros((len(sizes), len(sizes[0])), object)
        offsets[1:, at] = [*accumulate(dims[at] for dims in sizes[:-1])]
        return list(offsets)

    def lower(self, axis: Array, *parts: Array) -> list[Array]:
        return [constant_of_sizes(x, parts[0].dtype) for x in self.fold_specs(axis, *parts)]


@register
class Pack(Op):
    signature = "values: N * T -> T"
    axis: int = 0

    def infer(self, *parts: Spec) -> Shape:
        dims = shapes.merge(*(x.shape for x in parts))
        if dims is None:
            return None
        axis = shapes.normalize_axis(self.axis, len(dims) + 1)
        return (*dims[:axis], len(parts), *dims[axis:])

    def fold(self, *parts: NDArray) -> NDArray:
        return np.stack(parts, self.axis)

    def lower(self, *parts: Array) -> Array:
        axis, dims = self.axis % (parts[0].rank + 1), parts[0].shape
        return p.concat([x.reshape([*dims[:axis], 1, *dims[axis:]]) for x in parts], axis)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return unstack(grad, len(op.inputs), self.axis)


def stack(values: Any, axis: int = 0, name: str | None = "stack") -> Tensor:
    """Join tensors of one shape along a new axis, which is inserted at `axis`."""
    if axis == 0:
        return convert_to_tensor(values, name=name or "stack")
    return Pack(axis=axis)(*values, name=name or "stack")


@register
class Unpack(Op):
    signature = "value: T -> num * T"
    num: int
    axis: int = 0

    def infer(self, x: Spec) -> Shape:
        axis = shapes.normalize_axis(self.axis, x.rank)
        shapes.merge_dims(x.dims[axis], self.num, f"the size of axis {axis} and num")
        return with_size(x.dims, axis)

    def fold(self, x: NDArray) -> list[NDArray]:
        return list(np.moveaxis(x, self.axis, 0))

    def lower(self, x: Array) -> list[Array]:
        return [x[along(self.axis % x.rank, i)] for i in range(self.num)]

    def gradient(self, op: Operation, *grads: Tensor) -> Tensor:
        return stack(grads, self.axis)


def unstack(
    value: Any, num: int | None = None, axis: int = 0, name: str | None = "unstack"
) -> list[Tensor]:
    """Return the list of the slices of `value` along `axis`, each without that axis.

    Give their number as `num` if the size of the axis is not known before a run.
    """
    with name_scope(name, "unstack", [value]) as scope:
        value = convert_to_tensor(value)
        dims = value.spec.shape
        if num is None and dims is not None:
            num = dims[shapes.normalize_axis(axis, len(dims))]
        require(num is not None, f"the shape {shapes.show(dims)} does not tell `num`; give it")
        return list(Unpack(num=int(num or 0), axis=axis).apply(value, name=scope).outputs)


class _Splitting(Op):
    num_split: int

    def _value_and_axis(self, operands: Sequence[Any]) -> tuple[Any, Any]:
        raise NotImplementedError

    def _sizes(self, total: Dim, operands: Sequence[Spec]) -> Dims:
        """How long each piece of an axis of size `total` is."""
        raise NotImplementedError

    def infer(self, *operands: Spec) -> list[Shape]:
        require(self.num_split > 0, f"cannot split into {self.num_split} pieces")
        x, axis_operand = self._value_and_axis(operands)
        axis = axis_of(axis_operand, x.rank)
        if axis is None:
            return [(None,) * x.rank] * self.num_split
        return [with_size(x.dims, axis, size) for size in self._sizes(x.dims[axis], operands)]

    def _keys(self, operands: Sequence[Spec]) -> list[Any]:
        x, axis_operand = self._value_and_axis(operands)
        axis = axis_operand.item() % x.rank
        edges = accumulate(concrete(self._sizes(x.dims[axis], operands)), initial=0)
        return [along(axis, slice(start, stop)) for start, stop in pairwise(edges)]

    def fold_specs(self, *operands: Spec) -> list[NDArray] | None:
        x = self._value_and_axis(operands)[0]
        if x.known is None:
            return None
        pieces = [part for key in self._keys(operands) if (part := known_part(x, key)) is not None]
        return pieces if len(pieces) == self.num_split else None

    def lower(self, *operands: Array) -> list[Array]:
        return [self._value_and_axis(operands)[0][key] for key in self._keys(operands)]

    def gradient(self, op: Operation, *grads: Tensor) -> Sequence[Tensor | None]:
        return [concat(grads, self._value_and_axis(op.inputs)[1])]


@register
class Split(_Splitting):
    signature = "split_dim: int32, value: T -> num_split * T"

    def _value_and_axis(self, operands: Sequence[Any]) -> tuple[Any, Any]:
        return operands[1], operands[0]

    def _sizes(self, total: Dim, operands: Sequence[Spec]) -> Dims:
        count = self.num_split
        require(not (total or 0) % count, f"a size of {total} does not split evenly in {count}")
        return (total and total // count,) * count

    def gradient(self, op: Operation, *grads: Tensor) -> Sequence[Tensor | None]:
        return [None, *super().gradient(op, *grads)]


@register
class SplitV(_Splitting):
    signature = "value: T, size_splits: Tlen=integer, split_dim: int32 -> num_split * T"

    def _value_and_axis(self, operands: Sequence[Any]) -> tuple[Any, Any]:
        return operands[0], operands[2]

    def _sizes(self, total: Dim, operands: Sequence[Spec]) -> Dims:
        asked = vector(operands[1], "size_splits", self.num_split)
        problem = f"cannot split a size of {total} into {shapes.show(asked)}"
        require(asked.count(-1) <= 1, f"{problem}: only one size may be -1")
        require(none_below(-1, asked), f"{problem}: a size is negative")
        taken = shapes.total(n for n in asked if n != -1)
        rest = None if total is None or taken is None else total - taken
        require(not rest or (rest > 0 and -1 in asked), problem)
        return tuple(rest if n == -1 else n for n in asked)


def split(
    value: Any,
    num_or_size_splits: Any,
    axis: Any = 0,
    num: int | None = None,
    name: str | None = "split",
) -> list[Tensor]:
    """Cut `value` along `axis`, and return the list of pieces.

    `num_or_size_splits` is a number of equal pieces, or a list of sizes of which one may be -1.
    """
    with name_scope(name, "split", [value, num_or_size_splits, axis]) as scope:
        if isinstance(num_or_size_splits, numbers.Integral | Dimension):
            op = Split(num_split=int(num_or_size_splits))
            return list(op.apply(axis, value, name=scope).outputs)
        sizes = convert_to_tensor(num_or_size_splits, name="size_splits")
        (count,) = sizes.spec.with_rank(1, "the sizes (a count must be a Python integer)")
        require(num or count is not None, "the number of sizes is not known; give `num`")
        return list(
            SplitV(num_split=num or count or 0).apply(value, sizes, axis, name=scope).outputs
        )
