"""Checks whether tensor cores can read an operand straight from the buffer that it is a view of.

They read *chunks*: eight 16-bit floats that are neighbours in memory, and aligned to 16 bytes.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensorspan.backend import Array
from tensorspan_opencl.codegen.indexing import LANE, Index, ravel, variable
from tensorspan_opencl.codegen.views import VIEWS, operand_position
from tensorspan_opencl.extents import is_multiple

CHUNK = 8


def views_in(node: Array) -> Iterator[Array]:
    """Yield the views from `node` down to its source.

    A copy counts as a source, since it has its own layout.
    """
    while node.op in VIEWS and node.op != "copy":
        yield node
        node = node.operands[0]


def source_of(node: Array) -> Array:
    """Return the array that `node` is a view of, or `node` itself if it is no view."""
    return [node, *(view.operands[0] for view in views_in(node))][-1]


def position_in_source(node: Array, position: Index) -> Index:
    """Return the position in `source_of(node)` of the element of `node` at `position`."""
    for view in views_in(node):
        position = operand_position(view, view.operands[0], position)
    return position


def lies_in_chunks(matrices: Array, axis: int) -> bool:
    """Whether each eight elements of `matrices` along `axis` are one chunk of their source."""
    if not is_multiple(matrices.shape[axis], CHUNK):
        return False
    at = [variable(f"axis{i}", size) for i, size in enumerate(matrices.shape)]
    at[axis] = variable("chunk", matrices.shape[axis] // CHUNK) * CHUNK + variable(LANE, CHUNK)
    position = position_in_source(matrices, ravel(at, matrices.shape))
    first = position.first_lane() if position.width == CHUNK else None
    return first is not None and first.is_multiple_of(CHUNK)
