"""The ops that stand for a variable, and those that only read one.

A ref variable's tensor has the dtype of its value, and a resource variable's is a handle with the
shape of its value. Either way, a lowering is given the value.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import UNSET, Gradient, Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.array.gathering import GatherNd, GatherV2
from tensorspan._engine.ops.array.operands import constant_of_sizes
from tensorspan._engine.ops.identity import Identity
from tensorspan.backend import primitives as p
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, NumpyDType
from tensorspan.errors import NoGradientError, UnimplementedError, require


def require_dtype(variable: Spec, dtype: NumpyDType) -> None:
    """A handle hides its variable's dtype, so a mismatch shows only once a run is planned."""
    if variable.dtype not in (dtype, dtypes.resource.numpy, UNSET):
        require(False, f"the variable holds {variable.dtype}, not {dtype}")


@register
class VariableV2(Op):
    signature = "-> ref: &dtype"
    _is_variable = True
    differentiable = False
    dtype: DType
    shape: Shape
    container: str = ""
    shared_name: str = ""
    """Nodes with one shared name are one variable. `claim_shared_name` keeps all others apart,
    whatever their containers."""

    def infer(self) -> Shape:
        return self.shape


@register
class Variable(VariableV2):
    def infer(self) -> Shape:
        return self.shape or None  # This older op wrote an unknown shape as a scalar's.


@register
class VarHandleOp(VariableV2):
    inert_attributes = frozenset({"allowed_devices", "debug_name"})
    signature = "-> resource: resource"


class AsResource(Identity):
    """The handle of a ref variable, for a file's functions. Only importing makes this op.

    It is not registered, because exporting writes the variable as a resource and drops this node.
    """

    signature = "ref: &dtype -> resource: resource"
    dtype: DType

    def lower(self, x: Array) -> NoReturn:
        # The planner drops this op when its input is a variable, so here that has been replaced.
        raise UnimplementedError(
            "the file's branches, loops and updates need the variable itself, so it cannot be fed "
            "or replaced through input_map; assign the value to it, or freeze the graph"
        )


@register
class ReadVariableOp(Op):
    signature = "resource: resource -> value: dtype"
    takes_raw_gradients = True
    dtype: DType

    def infer(self, variable: Spec) -> Shape:
        require_dtype(variable, self.dtype.numpy)
        return variable.shape

    def lower(self, variable: Array) -> Array:
        return variable

    def gradient(self, op: Operation, grad: Gradient) -> Gradient:
        return grad


@register
class IsVariableInitialized(Op):
    signature = "ref: &dtype -> is_initialized: bool"
    _accepts_unset = True
    differentiable = False

    def infer(self, variable: Spec) -> Shape:
        return ()

    def lower(self, variable: Array) -> Array:
        return p.full((), variable.dtype != UNSET, bool)


@register
class VarIsInitializedOp(IsVariableInitialized):
    signature = "resource: resource -> is_initialized: bool"


@register
class VariableShape(Op):
    signature = "input: resource -> out_type=index"
    differentiable = False
    out_type: DType = dtypes.int32

    def infer(self, variable: Spec) -> Shape:
        return (None if variable.shape is None else variable.rank,)

    def lower(self, variable: Array) -> Array:
        return constant_of_sizes(variable.shape, self.out_type.numpy)


@register
class DisableCopyOnRead(Op):
    """A hint about TensorFlow's buffers, which means nothing here."""

    signature = "resource: resource ->"
    _accepts_unset = True
    differentiable = False

    def lower(self, variable: Array) -> Sequence[Array]:
        return ()


@register
class ResourceGather(Op):
    inert_attributes = frozenset({"validate_indices"})
    signature = "resource: resource, indices: Tindices=index -> dtype"
    dtype: DType
    batch_dims: int = 0

    def infer(self, variable: Spec, indices: Spec) -> Shape:
        require_dtype(variable, self.dtype.numpy)
        return GatherV2(batch_dims=self.batch_dims).infer(variable, indices, self._axis(indices))

    def lower(self, variable: Array, indices: Array) -> Array:
        return GatherV2(batch_dims=self.batch_dims).lower(variable, indices, self._axis(indices))

    def _axis(self, indices: Spec) -> Array:
        axis = self.batch_dims + indices.rank if self.batch_dims < 0 else self.batch_dims
        return p.full((), axis, np.int32)

    def gradient(self, op: Operation, grad: Tensor) -> IndexedSlices:
        if self.batch_dims:
            raise NoGradientError("ResourceGather has no gradient with batch_dims; use gather")
        handle, indices = op.inputs
        shape = VariableShape()(handle)
        rows = array.reshape(grad, array.concat([[array.size(indices)], shape[1:]], 0))
        return IndexedSlices(rows, array.reshape(indices, [-1]), shape)


@register
class ResourceGatherNd(GatherNd):
    signature = "resource: resource, indices: Tindices=index -> dtype"
    dtype: DType

    def infer(self, params: Spec, indices: Spec) -> Shape:
        require_dtype(params, self.dtype.numpy)
        return super().infer(params, indices)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        handle, indices = op.inputs
        return array.scatter_nd(indices, grad, VariableShape(out_type=indices.dtype)(handle))
