"""Maps a position in a view to the position in its operand.

A *view* is a movement op whose every element is at a fixed place in the operand. A view needs no
code of its own. The kernel reads the operand at the mapped position.
"""

from __future__ import annotations

from collections.abc import Callable

from tensorspan.backend import Array
from tensorspan.backend.sizes import identical
from tensorspan_opencl.codegen.indexing import Index, ravel, unravel

Coordinates = list[Index]


def _transpose(node: Array, at: Coordinates) -> Coordinates:
    """Return the operand's coordinates for the element of a transpose at `at`."""
    return [at[node.attrs["axes"].index(axis)] for axis in range(len(at))]


def _slice(node: Array, at: Coordinates) -> Coordinates:
    """Return the operand's coordinates for the element of a slice at `at`."""
    spans = zip(at, node.attrs["starts"], node.attrs["steps"], strict=True)
    return [coordinate * step + start for coordinate, start, step in spans]


def _unfold(node: Array, at: Coordinates) -> Coordinates:
    """Return the image's coordinates for the element of a window at `at`."""
    axes = zip(at[1:3], at[3:5], node.attrs["strides"], node.attrs["dilations"], strict=True)
    pixel = [window * stride + tap * dilation for window, tap, stride, dilation in axes]
    return [at[0], *pixel, at[5]]


_REARRANGING: dict[str, Callable[[Array, Coordinates], Coordinates]] = {
    "transpose": _transpose,
    "slice": _slice,
    "unfold": _unfold,
}
VIEWS = frozenset({"copy", "reshape", "broadcast", *_REARRANGING})


def keeps_positions(node: Array, operand: Array) -> bool:
    """Whether `node`, a view or an elementwise op, reads `operand` at its own position."""
    return node.op == "reshape" or (
        node.op not in _REARRANGING and identical(operand.size, node.size)
    )


def operand_position(node: Array, operand: Array, position: Index) -> Index:
    """Return where `node`, a view or an elementwise op, reads `operand` to compute `position`."""
    if keeps_positions(node, operand):
        return position
    if identical(operand.size, 1):
        return Index()
    at = unravel(position, node.shape)
    if node.op in _REARRANGING:
        return ravel(_REARRANGING[node.op](node, at), operand.shape)
    return ravel(at[node.rank - operand.rank :], operand.shape)
