"""Rules that compute one array in a better way. None changes what NaN or an overflow gives.

Most of them move a transpose later, past an op that can as well work in the other layout. An NCHW
network is imported with a transpose before and after each convolution. Moved past the bias and the
activation, the one after a layer meets the one before the next layer, and the two cancel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorspan.backend.catalog import PROGRAM_OPS
from tensorspan.backend.program import Attributes
from tensorspan.backend.sizes import identical
from tensorspan.backend.tracing import Array

MayAbsorb = Callable[[Array], bool]

# Beside the elementwise ops, these work in any layout once their attributes are put in its order.
# Each is listed with the number of its leading operands that have the result's axes; None is all.
_IN_ANY_LAYOUT = {"concat": None} | dict.fromkeys(
    "gather pad slice reduce_sum reduce_max reduce_min".split(), 1
)


def rewritten(array: Array, may_absorb: MayAbsorb) -> Array | None:
    """A better way to compute `array`, or None if no rule knows one.

    A rule may take over the work of an earlier array only if `may_absorb` allows it.
    """
    if not array.operands:
        return None
    first = array.operands[0]
    if array.op == "reshape":
        is_chain = first.op == "reshape" and may_absorb(first)
        return reshaped(first.operands[0], array.shape) if is_chain else None
    if array.op == "transpose":
        axes = array.attrs["axes"]
        if first.op == "transpose" and may_absorb(first):
            return _transposed(first.operands[0], [first.attrs["axes"][axis] for axis in axes])
        return _transposed(first, axes) if _only_reshapes(first.shape, axes) else None
    return _before_its_transpose(array, may_absorb)


def _only_reshapes(shape: Sequence[int], axes: Sequence[int]) -> bool:
    """Whether a transpose moves only axes of size 1, and so leaves the elements in order."""
    moved = [axis for axis in axes if not identical(shape[axis], 1)]
    return moved == sorted(moved)


def reshaped(x: Array, shape: Sequence[int]) -> Array:
    """`x.reshape(shape)`, for a shape that is known to fit. So this compares no sizes."""
    shape = tuple(shape)
    if identical(shape, x.shape):
        return x
    return Array(x.dtype, shape, "reshape", [x], Attributes(shape=shape))


def _transposed(x: Array, axes: Sequence[int]) -> Array:
    if _only_reshapes(x.shape, axes):
        return reshaped(x, [x.shape[axis] for axis in axes])
    return x.transpose(axes)


def _before_its_transpose(array: Array, may_absorb: MayAbsorb) -> Array | None:
    """Rewrite `op(transpose(x), ...)` as `transpose(op(x, ...))`, if that adds no transpose."""
    name = array.op or ""
    is_elementwise = PROGRAM_OPS[name].family == "elementwise"
    laid_out = array.operands if is_elementwise else array.operands[: _IN_ANY_LAYOUT.get(name, 0)]
    source = next((x for x in laid_out if x.op == "transpose" and may_absorb(x)), None)
    if source is None or source.rank != array.rank or array.op == "copy":
        return None
    axes = source.attrs["axes"]
    back = [axes.index(axis) for axis in range(array.rank)]

    operands = []
    for x in laid_out:
        shape = (1,) * (array.rank - x.rank) + x.shape
        if x.op == "transpose" and x.attrs["axes"] == axes and may_absorb(x):
            operands.append(x.operands[0])
        elif not x.shape:
            operands.append(x)
        elif _only_reshapes(shape, back):
            operands.append(reshaped(x, [shape[axis] for axis in back]))
        else:
            return None
    attrs = {key: _in_layout(key, item, axes, back) for key, item in array.attrs.items()}
    operands += array.operands[len(laid_out) :]
    shape = tuple(array.shape[axis] for axis in back)
    return _transposed(Array(array.dtype, shape, array.op, operands, Attributes(**attrs)), axes)


def _in_layout(name: str, item: Any, axes: Sequence[int], back: Sequence[int]) -> Any:
    """An attribute for the operand's own layout. A tuple has an item for each axis."""
    if name == "axis":
        return axes[item]
    if name == "axes":
        return tuple(sorted(axes[axis] for axis in item))
    return tuple(item[axis] for axis in back) if isinstance(item, tuple) else item
