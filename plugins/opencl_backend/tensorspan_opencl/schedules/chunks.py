"""Checks whether tensor cores can read an operand straight from the buffer that it is a view of.

They read *chunks*: eight 16-bit floats that are neighbours in memory, and aligned to 16 bytes.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensorspan.backend import Array
from tensorspan.backend.sizes import identical
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import INDEX
from tensorspan_opencl.codegen.indexing import LANE, Index, ravel, unravel, variable
from tensorspan_opencl.codegen.views import VIEWS, operand_position
from tensorspan_opencl.codegen.writer import constant
from tensorspan_opencl.extents import is_multiple

CHUNK = 8


def views_in(node: Array) -> Iterator[Array]:
    """Yield the views from `node` down to its source.

    A copy counts as a source, since it has its own layout. A border of zeros counts as a view, if
    nothing but reshapes lie between it and the source.
    """
    while node.op in VIEWS and node.op != "copy":
        yield node
        node = node.operands[0]
    if _is_border(node):
        yield node
        while (node := node.operands[0]).op == "reshape":
            yield node


def _is_border(node: Array) -> bool:
    """Whether `node` only puts zeros around its operand, and none along the last axis."""
    if node.op != "pad" or node.operands[1].op != "full":
        return False
    inner, filler = node.operands
    unused = (filler.attrs["value"], node.attrs["before"][-1], *node.attrs["between"])
    return all(identical(x, 0) for x in unused) and identical(inner.shape[-1], node.shape[-1])


def source_of(node: Array) -> Array:
    """Return the array that `node` is a view of, or `node` itself if it is no view."""
    return [node, *(view.operands[0] for view in views_in(node))][-1]


def _located(node: Array, position: Index) -> tuple[Index, list[tuple[Index, int]]]:
    """Return the position in `source_of(node)` of the element of `node` at `position`.

    The element is a zero of the border unless each coordinate in the list is within its size.
    """
    limits: list[tuple[Index, int]] = []
    for view in views_in(node):
        inner = view.operands[0]
        if view.op != "pad":
            position = operand_position(view, inner, position)
            continue
        starts = zip(unravel(position, view.shape), view.attrs["before"], strict=True)
        at = [coordinate - before for coordinate, before in starts]
        pairs = zip(at, inner.shape, strict=True)
        limits = [(x, size) for x, size in pairs if not (x.is_at_least(0) and x.is_below(size))]
        position = ravel(at, inner.shape)
    return position, limits


def address(body: Body, node: Array, position: Index) -> tuple[str, str]:
    """Return the C for the address of the first element at `position`, and for whether it has one.

    An element of the border has none.
    """
    found, limits = _located(node, position)
    tests = (f"(u{INDEX})({body.text(x)}) < {constant(size)}" for x, size in limits)
    at = body.text(found.first_lane() or found)
    return f"{body.buffer(source_of(node))} + ({at})", " && ".join(tests) or "1"


def lies_in_chunks(matrices: Array, axis: int) -> bool:
    """Whether each eight elements of `matrices` along `axis` are one chunk of their source."""
    if not is_multiple(matrices.shape[axis], CHUNK):
        return False
    at = [variable(f"axis{i}", size) for i, size in enumerate(matrices.shape)]
    at[axis] = variable("chunk", matrices.shape[axis] // CHUNK) * CHUNK + variable(LANE, CHUNK)
    position, limits = _located(matrices, ravel(at, matrices.shape))
    first = position.first_lane() if position.width == CHUNK else None
    is_whole = all(coordinate.width == 1 for coordinate, _ in limits)
    return is_whole and first is not None and first.is_multiple_of(CHUNK)
