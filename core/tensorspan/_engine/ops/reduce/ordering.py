"""Ops that rank the elements along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.argument_aliases import either
from tensorspan._engine.ops.sources import convert_to_tensor, static_value
from tensorspan.backend import composites, shapes
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import taken_from_rows
from tensorspan.backend.shapes import Dim, Shape
from tensorspan.backend.sizes import current, identical
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, as_dtype, is_float
from tensorspan.errors import InvalidValueError, require

__all__ = ["arg_max", "arg_min", "argmax", "argmin", "argsort", "sort"]

_WORTH_GROUPING = 2**13


class _Position(Op):
    """The index of the first extreme element. NaN is passed over, as in TensorFlow."""

    signature = "input: T=plain, dimension: Tidx=integer -> output_type=integer"
    differentiable = False
    output_type: DType = dtypes.int64

    def infer(self, x: Spec, axis: Spec) -> Shape:
        axis.with_rank(0, "the axis")
        (named,) = axis.sizes()
        if named is None:
            return (None,) * (x.rank - 1)
        at = shapes.normalize_axis(named, x.rank)
        return x.dims[:at] + x.dims[at + 1 :]

    def locate(
        self, x: Array, axis: int, find: Callable[[Array, int], Array], last: float
    ) -> Array:
        if is_float(x.dtype):
            x = p.select(p.is_nan(x), last, x)
        return find(x.astype(np.uint8) if x.dtype == bool else x, axis).astype(
            self.output_type.numpy
        )


@register
class ArgMax(_Position):
    def lower(self, x: Array, axis: Array) -> Array:
        return self.locate(x, axis.item(), p.argmax, -np.inf)


@register
class ArgMin(_Position):
    def lower(self, x: Array, axis: Array) -> Array:
        return self.locate(x, axis.item(), p.argmin, np.inf)


def arg_max(
    input: Any, dimension: Any, output_type: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """Like `argmax`, with the axis as the required argument `dimension`."""
    return ArgMax(output_type=as_dtype(output_type))(input, dimension, name=name)


def arg_min(
    input: Any, dimension: Any, output_type: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """Like `argmin`, with the axis as the required argument `dimension`."""
    return ArgMin(output_type=as_dtype(output_type))(input, dimension, name=name)


def argmax(
    input: Any,
    axis: Any = None,
    name: str | None = None,
    dimension: Any = None,
    output_type: Any = dtypes.int64,
) -> Tensor:
    """Return the index of the largest element along `axis`, which defaults to 0.

    Of equal elements, the first one wins.

    Example:
        >>> ts.Session().run(ts.argmax([[1, 9, 3], [7, 2, 7]], axis=1)).tolist()
        [1, 0]
    """
    axis = either(axis=axis, dimension=dimension)
    return arg_max(input, 0 if axis is None else axis, output_type, name)


def argmin(
    input: Any,
    axis: Any = None,
    name: str | None = None,
    dimension: Any = None,
    output_type: Any = dtypes.int64,
) -> Tensor:
    """Return the index of the smallest element along `axis`, which defaults to 0.

    Of equal elements, the first one wins.
    """
    axis = either(axis=axis, dimension=dimension)
    return arg_min(input, 0 if axis is None else axis, output_type, name)


def _positions_of_largest(x: Array, k: int) -> Array:
    """Return where the `k` largest elements of each row are, without sorting all of a long row.

    Such a row is cut into groups. The `k` groups with the largest maxima hold the `k` largest
    elements, unless some are in the incomplete group at the end. So only those groups are sorted.
    """
    *rows, length = x.shape
    # At about this size, there are as many maxima as candidates.
    group = max(1 << (current(length) // max(current(k), 1)).bit_length() // 2, 16)
    if current(x.size) < _WORTH_GROUPING or not 0 < k <= length // (4 * group):
        return p.argsort(x, descending=True)[..., :k]
    whole = length // group
    maxima = p.reduce_max(x[..., : whole * group].reshape([*rows, whole, group]), [-1])
    chosen = _positions_of_largest(maxima, k)
    # The candidates keep the order that they have in the row, since that decides ties.
    groups = p.concat(
        [taken_from_rows(chosen, p.argsort(chosen)), p.full([*rows, 1], whole, np.int32)], -1
    )
    places = (groups[..., None] * group + p.iota(group)).reshape([*rows, (k + 1) * group])
    candidates = p.select(places < length, taken_from_rows(x, places), p.lowest(x.dtype))
    return taken_from_rows(places, p.argsort(candidates, descending=True)[..., :k])


class _Largest(Op):
    """The k largest along the last axis, in order. Of equal elements the earlier comes first."""

    sorted: bool = True

    def shapes_for(self, x: Spec, k: Dim) -> list[Shape]:
        require(k is None or k >= 0, f"k must not be negative, but is {k}")
        require(x.rank, "the input must have rank 1 or more")
        length = x.dims[-1]
        require(
            k is None or length is None or k <= length, f"k is {k}, but rows have only {length}"
        )
        return [(*x.dims[:-1], k)] * 2

    def largest(self, x: Array, k: int) -> tuple[Array, Array]:
        if k == 1:
            return p.reduce_max(x, [-1], keepdims=True), p.argmax(x, -1)[..., None]
        positions = _positions_of_largest(x, k)
        if identical(k, x.shape[-1]):
            return composites.sort(x, descending=True), positions
        return taken_from_rows(x, positions), positions

    def gradient(self, op: Operation, grad: Tensor, _: Tensor) -> Tensor:
        x, indices = op.inputs[0], math.cast(op.outputs[1], dtypes.int32)
        shape = array.shape(x)
        starts = array.range(reduce.reduce_prod(shape[:-1])) * shape[-1]
        flat = indices + array.reshape(starts, array.concat([shape[:-1], [1]], 0))
        return array.reshape(reduce.unsorted_segment_sum(grad, flat, array.size(x)), shape)


@register
class TopKV2(_Largest):
    signature = "input: T=number, k: Tk=integer -> values: T, indices: index_type=integer"
    index_type: DType = dtypes.int32

    def infer(self, x: Spec, k: Spec) -> list[Shape]:
        k.with_rank(0, "k")
        return self.shapes_for(x, k.sizes()[0])

    def lower(self, x: Array, k: Array) -> Sequence[Array]:
        values, indices = self.largest(x, k.item())
        return values, indices.astype(self.index_type.numpy)


@register
class TopK(_Largest):
    signature = "input: T=number -> values: T, indices: int32"
    k: int

    def infer(self, x: Spec) -> list[Shape]:
        return self.shapes_for(x, self.k)

    def lower(self, x: Array) -> Sequence[Array]:
        values, indices = self.largest(x, self.k)
        return values, indices.astype(np.int32)


class TopKResult(NamedTuple):
    values: Tensor
    indices: Tensor


def top_k(
    input: Any,
    k: Any = 1,
    sorted: bool = True,
    index_type: Any = dtypes.int32,
    name: str | None = None,
) -> TopKResult:
    """Return the `k` largest elements along the last axis, largest first, and their indices."""
    op = TopKV2(sorted=bool(sorted), index_type=as_dtype(index_type))
    return TopKResult(*op.apply(input, k, name=name).outputs)


def sort(
    values: Any, axis: Any = -1, direction: str = "ASCENDING", name: str | None = None
) -> Tensor:
    """Sort `values` along `axis`, in the `direction` "ASCENDING" or "DESCENDING"."""
    with name_scope(name, "sort", [values]):
        return _sorted(convert_to_tensor(values), axis, direction).values


def argsort(
    values: Any,
    axis: Any = -1,
    direction: str = "ASCENDING",
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return the indices that sort `values` along `axis`.

    Equal elements always keep their order.
    """
    with name_scope(name, "argsort", [values]):
        return _sorted(convert_to_tensor(values), axis, direction).indices


def _sorted(x: Tensor, axis: Any, direction: str) -> TopKResult:
    require(
        direction in ("ASCENDING", "DESCENDING"),
        f"the direction must be ASCENDING or DESCENDING, not {direction!r}",
    )
    known = static_value(axis)
    if known is None or known.shape:
        raise InvalidValueError(f"the axis to sort must be a constant scalar, not {axis}")
    axis = (
        int(known)
        if x.spec.shape is None
        else shapes.normalize_axis(int(known), x.spec.rank) - x.spec.rank
    )
    if axis != -1:
        rank = array.rank(x)
        every, axis, last = array.range(rank), axis % rank, rank - 1
        swap = math.select_v2(
            math.equal(every, axis), last, math.select_v2(math.equal(every, last), axis, every)
        )
        result = _sorted(array.transpose(x, swap), -1, direction)
        return TopKResult(*(array.transpose(part, swap) for part in result))
    if direction == "DESCENDING":
        return top_k(x, array.shape(x)[-1])
    # Reversing before and after keeps equal elements in order, and puts NaN last.
    length = array.shape(x)[-1]
    values, indices = top_k(array.reverse(x, [-1]), length)
    return TopKResult(array.reverse(values, [-1]), length - 1 - array.reverse(indices, [-1]))
