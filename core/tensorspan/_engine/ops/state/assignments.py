"""The ops that assign to a whole variable, or to a slice of one."""

from __future__ import annotations

from typing import Any

from tensorspan._engine.graph.op import UNSET
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.array.strided import Strided
from tensorspan._engine.ops.state.handles import require_dtype
from tensorspan._engine.ops.state.update import Update, with_resource_form
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require

__all__ = ["assign", "assign_add", "assign_sub"]


def shape_of_both(variable: Spec, value: Spec, what: str = "the value") -> Shape:
    """The shape of a variable, and of an operand that must be just like it."""
    require_dtype(variable, value.dtype)
    require(
        shapes.compatible(variable.shape, value.shape),
        f"the variable has shape {shapes.show(variable.shape)}, "
        f"but {what} has shape {shapes.show(value.shape)}",
    )
    return shapes.merge(variable.shape, value.shape)


@with_resource_form("AssignVariableOp", "dtype", validate_shape=False)
class Assign(Update):
    signature = "ref: &T, value: T -> output_ref: &T"
    _accepts_unset = True
    validate_shape: bool = True

    def infer(self, variable: Spec, value: Spec) -> Shape:
        if self.validate_shape and variable.dtype != UNSET:
            return shape_of_both(variable, value)
        require_dtype(variable, value.dtype)
        return value.shape

    def lower(self, variable: Array, value: Array) -> Array:
        return value


@with_resource_form("AssignAddVariableOp", "dtype")
class AssignAdd(Update):
    signature = "ref: &T=number, value: T -> output_ref: &T"

    def infer(self, variable: Spec, value: Spec) -> Shape:
        return shape_of_both(variable, value)

    def lower(self, variable: Array, value: Array) -> Array:
        return variable + value


@with_resource_form("AssignSubVariableOp", "dtype")
class AssignSub(AssignAdd):
    def lower(self, variable: Array, value: Array) -> Array:
        return variable - value


@with_resource_form()
class StridedSliceAssign(Strided, Update):
    signature = (
        "ref: &T, begin: Index=index, end: Index, strides: Index, value: T -> output_ref: &T"
    )

    def infer(self, variable: Spec, begin: Spec, end: Spec, strides: Spec, value: Spec) -> Shape:
        require_dtype(variable, value.dtype)
        return variable.shape

    def lower(
        self, variable: Array, begin: Array, end: Array, strides: Array, value: Array
    ) -> Array:
        return self.region(variable.shape, begin, end, strides).write(variable, value, begin)


def assign(
    ref: Any,
    value: Any,
    validate_shape: bool | None = None,
    use_locking: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Return a tensor that, when run, sets the variable `ref` to `value` and gives the new value.

    With `validate_shape=False`, the variable takes the value's shape too.
    """
    return Assign(validate_shape=validate_shape is not False).written(ref, value, name=name)


def assign_add(
    ref: Any, value: Any, use_locking: bool | None = None, name: str | None = None
) -> Tensor:
    """Return a tensor that, when run, adds `value` to the variable `ref` and gives the sum."""
    return AssignAdd().written(ref, value, name=name)


def assign_sub(
    ref: Any, value: Any, use_locking: bool | None = None, name: str | None = None
) -> Tensor:
    """Return a tensor that, when run, subtracts `value` from `ref` and gives the new value."""
    return AssignSub().written(ref, value, name=name)
