"""Arithmetic on gradients in any of their forms: dense, `IndexedSlices` or lists."""

from __future__ import annotations

from collections.abc import Sequence

from tensorspan import dtypes
from tensorspan._engine.graph import registry
from tensorspan._engine.graph.op import Gradient
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.ops import array, math
from tensorspan.dtypes import DType


def total(terms: Sequence[Tensor | IndexedSlices]) -> Gradient:
    """The sum, which stays sparse if every term is."""
    if len(terms) < 2:
        return terms[0] if terms else None
    slices = [term for term in terms if isinstance(term, IndexedSlices)]
    if len(slices) < len(terms):
        return math.add_n([term._as_tensor() for term in terms])
    indices = [term.indices for term in slices]
    if len({x.dtype for x in indices}) > 1:
        indices = [math.cast(x, dtypes.int64) for x in indices]
    values = array.concat([term.values for term in slices], 0)
    return IndexedSlices(values, array.concat(indices, 0), slices[0].dense_shape)


def zeros_for(tensor: Tensor, variable_dtype: DType | None = None) -> Tensor:
    """The gradient of a tensor that nothing depends on. A handle needs its variable's dtype."""
    if tensor.dtype is dtypes.resource:
        return array.zeros(shape_of(tensor), variable_dtype or tensor.op.get_attr("dtype"))
    return array.zeros_like(tensor)


def shape_of(tensor: Tensor) -> Tensor:
    """The shape of a tensor's gradient. For a handle, that is its variable's."""
    if tensor.dtype is not dtypes.resource:
        return array.shape(tensor)
    measure = registry.lookup("VariableShape")
    assert measure is not None
    return measure()(tensor)
