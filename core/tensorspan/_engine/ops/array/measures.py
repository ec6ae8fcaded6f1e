"""Ops that measure a tensor without reading its elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.array.operands import constant_of_sizes, counts
from tensorspan._engine.ops.sources import constant, convert_to_tensor
from tensorspan.backend import shapes
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, as_dtype
from tensorspan.errors import require

__all__ = ["broadcast_dynamic_shape", "rank", "shape", "shape_n", "size"]


class _Measure(Op):
    """One output for each input, which follows from that input's shape."""

    differentiable = False

    def measure(self, dims: shapes.Dims) -> shapes.Dim | shapes.Dims:
        raise NotImplementedError

    def infer(self, *operands: Spec) -> list[shapes.Shape]:
        return [()]

    def fold_specs(self, *operands: Spec) -> list[Any]:
        return [np.array(self.measure(x.dims), object) for x in operands]

    def lower(self, *operands: Array) -> Sequence[Array]:
        dtype: DType = self.attrs.get("out_type", dtypes.int32)
        values = [np.array(self.measure(x.shape), object) for x in operands]
        require(all((v <= dtype.max).all() for v in values), "the size needs out_type=int64")
        return [constant_of_sizes(value, dtype.numpy) for value in values]


@register
class Shape(_Measure):
    signature = "input: T -> out_type=index"
    out_type: DType = dtypes.int32

    def measure(self, dims: shapes.Dims) -> shapes.Dims:
        return dims

    def infer(self, *operands: Spec) -> list[shapes.Shape]:
        return [(None if x.shape is None else x.rank,) for x in operands]


@register
class ShapeN(Shape):
    signature = "input: N * T -> N * out_type=index"


@register
class Size(_Measure):
    signature = "input: T -> out_type=index"
    out_type: DType = dtypes.int32

    def measure(self, dims: shapes.Dims) -> shapes.Dim:
        return shapes.product(dims)


@register
class Rank(_Measure):
    signature = "input: T -> int32"

    def measure(self, dims: shapes.Dims) -> int:
        return len(dims)


def _measured(op: _Measure, input: Any, name: str | None) -> Tensor:
    """A constant where the answer is known already, so that `input` need not run."""
    with name_scope(name, op.type_name, [input]) as scope:
        tensor = convert_to_tensor(input)
        dims = tensor.spec.shape
        if dims is not None and (None not in dims or isinstance(op, Rank)):
            if not isinstance(op, Rank):
                tensor.graph._root.built_in_shapes.add(tensor)
            return constant(op.measure(dims), op.attrs.get("out_type"), name=scope)
        return op(tensor, name=scope)


def shape(input: Any, name: str | None = None, out_type: Any = None) -> Tensor:
    """Return the sizes of the axes of `input`, as a vector.

    Unlike `input.shape`, this is a tensor, so it also has the sizes that only a run can tell.
    """
    return _measured(Shape(out_type=as_dtype(out_type or dtypes.int32)), input, name)


def shape_n(input: Sequence[Any], out_type: Any = "int32", name: str | None = None) -> list[Tensor]:
    """Return a list with the `shape` of each of the tensors in `input`."""
    return list(ShapeN(out_type=as_dtype(out_type)).apply(*input, name=name).outputs)


def size(input: Any, name: str | None = None, out_type: Any = None) -> Tensor:
    """Return the number of elements of `input`, as a scalar tensor."""
    return _measured(Size(out_type=as_dtype(out_type or dtypes.int32)), input, name)


def rank(input: Any, name: str | None = None) -> Tensor:
    """Return the number of axes of `input`, as a scalar tensor."""
    return _measured(Rank(), input, name)


@register
class BroadcastArgs(Op):
    signature = "s0: T=index, s1: T -> r0: T"
    differentiable = False

    def infer(self, first: Spec, second: Spec) -> shapes.Shape:
        lengths = [x.with_rank(1, "a shape")[0] for x in (first, second)]
        return (None if None in lengths else max(n or 0 for n in lengths),)

    def fold_specs(self, first: Spec, second: Spec) -> Any:
        return np.array(shapes.broadcast(counts(first, "shape"), counts(second, "shape")), object)

    def lower(self, first: Array, second: Array) -> Array:
        return constant_of_sizes(self.fold_specs(first, second), first.dtype)


def broadcast_dynamic_shape(shape_x: Any, shape_y: Any) -> Tensor:
    """Return the shape that tensors of the shapes `shape_x` and `shape_y` broadcast to."""
    return BroadcastArgs()(shape_x, shape_y)
