"""The ops that update some rows of a variable.

Each new value is directly a `scatter` of the old one, which the session applies in place.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.array.gathering import AtCoordinates
from tensorspan._engine.ops.array.scattering import check_updates
from tensorspan._engine.ops.checks import check, check_indices
from tensorspan._engine.ops.state.handles import require_dtype
from tensorspan._engine.ops.state.update import Update, with_resource_form
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import is_float
from tensorspan.errors import require

__all__ = [
    "scatter_add",
    "scatter_div",
    "scatter_max",
    "scatter_min",
    "scatter_mul",
    "scatter_nd_add",
    "scatter_nd_sub",
    "scatter_nd_update",
    "scatter_sub",
    "scatter_update",
]

_FOR_NUMBERS = "ref: &T=number, indices: Tindices=index, updates: T -> output_ref: &T"


def require_rows(rows: Spec, expected: Shape, what: str) -> None:
    require(
        shapes.compatible(rows.shape, expected),
        f"{what} must have shape {shapes.show(expected)}, but has shape {shapes.show(rows.shape)}",
    )


@with_resource_form(variable="dtype")
class ScatterUpdate(Update):
    signature = "ref: &T, indices: Tindices=index, updates: T -> output_ref: &T"
    combine: ClassVar[p.Combine] = "set"

    def infer(self, variable: Spec, indices: Spec, updates: Spec) -> Shape:
        require_dtype(variable, updates.dtype)
        require(variable.shape != (), "a scalar variable has no rows to update")
        if variable.shape is not None and indices.shape is not None and updates.shape != ():
            require_rows(updates, indices.shape + variable.shape[1:], "'updates'")
        return variable.shape

    def lower(self, variable: Array, indices: Array, updates: Array) -> Array:
        check_indices(indices, variable.shape[0])
        row = variable.shape[1:]
        rows = updates.broadcast_to(indices.shape + row).reshape((indices.size, *row))
        return self.scatter(variable, indices.reshape([indices.size]), rows)

    def scatter(self, variable: Array, indices: Array, rows: Array) -> Array:
        return p.scatter(variable, indices, rows, self.combine)


@with_resource_form(variable="dtype")
class ScatterAdd(ScatterUpdate):
    signature = _FOR_NUMBERS
    combine: ClassVar[p.Combine] = "add"


@with_resource_form(variable="dtype")
class ScatterMax(ScatterAdd):
    combine = "max"


@with_resource_form(variable="dtype")
class ScatterMin(ScatterAdd):
    combine = "min"


@with_resource_form(variable="dtype")
class ScatterSub(ScatterAdd):
    def scatter(self, variable: Array, indices: Array, rows: Array) -> Array:
        return p.scatter(variable, indices, -rows, "add")


@with_resource_form(variable="dtype")
class ScatterMul(ScatterAdd):
    def scatter(self, variable: Array, indices: Array, rows: Array) -> Array:
        indices, products = _running_products(indices, rows)
        return p.scatter(variable, indices, p.gather(variable, indices) * products)


@with_resource_form(variable="dtype")
class ScatterDiv(ScatterAdd):
    def scatter(self, variable: Array, indices: Array, rows: Array) -> Array:
        if not is_float(rows.dtype):
            check(p.not_equal(rows, 0), lambda: "integer division by zero")
        indices, products = _running_products(indices, rows)
        quotients = p.gather(variable, indices) / products
        return p.scatter(variable, indices, quotients)


def _running_products(indices: Array, rows: Array) -> tuple[Array, Array]:
    """The indices in order, and for each the product of its rows so far.

    A scatter keeps the last row for an index, which is the product of them all.
    """
    order = p.argsort(indices)
    indices, rows = p.gather(indices, order), p.gather(rows, order)
    column = indices.reshape(indices.shape + (1,) * (rows.rank - 1))
    for doubling in range(max(indices.size - 1, 0).bit_length()):
        gap = 2**doubling
        earlier = p.select(p.equal(column[gap:], column[:-gap]), rows[:-gap], 1)
        rows = p.concat([rows[:gap], rows[gap:] * earlier], 0)
    return indices, rows


@with_resource_form()
class ScatterNdUpdate(ScatterUpdate, AtCoordinates):
    def infer(self, variable: Spec, indices: Spec, updates: Spec) -> Shape:
        require_dtype(variable, updates.dtype)
        check_updates(variable.shape, indices, updates)
        return variable.shape

    def lower(self, variable: Array, indices: Array, updates: Array) -> Array:
        return self.scatter(*self.as_rows(variable, indices), updates).reshape(variable.shape)


@with_resource_form()
class ScatterNdAdd(ScatterNdUpdate, ScatterAdd):
    pass


@with_resource_form()
class ScatterNdSub(ScatterNdUpdate, ScatterSub):
    pass


@with_resource_form()
class ScatterNdMax(ScatterNdUpdate, ScatterMax):
    pass


@with_resource_form()
class ScatterNdMin(ScatterNdUpdate, ScatterMin):
    pass


def _function(op: type[Update], effect: str) -> Callable[..., Tensor]:
    def scatter(
        ref: Any, indices: Any, updates: Any, use_locking: bool = False, name: str | None = None
    ) -> Tensor:
        return op().written(ref, indices, updates, name=name)

    scatter.__doc__ = (
        f"Update part of the variable `ref`: {effect}.\n\n"
        "Updates to the same place apply in turn. The result is the variable's new value."
    )
    return scatter


scatter_update = _function(ScatterUpdate, "`ref[indices] = updates`")
scatter_add = _function(ScatterAdd, "`ref[indices] += updates`")
scatter_sub = _function(ScatterSub, "`ref[indices] -= updates`")
scatter_mul = _function(ScatterMul, "`ref[indices] *= updates`")
scatter_div = _function(ScatterDiv, "`ref[indices] /= updates`")
scatter_max = _function(ScatterMax, "`ref[indices] = maximum(ref[indices], updates)`")
scatter_min = _function(ScatterMin, "`ref[indices] = minimum(ref[indices], updates)`")
scatter_nd_update = _function(ScatterNdUpdate, "write `updates` at the coordinates `indices`")
scatter_nd_add = _function(ScatterNdAdd, "add `updates` at the coordinates `indices`")
scatter_nd_sub = _function(ScatterNdSub, "subtract `updates` at the coordinates `indices`")
