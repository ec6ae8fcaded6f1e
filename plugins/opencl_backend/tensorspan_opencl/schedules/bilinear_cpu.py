"""The CPU's schedule for bilinear sampling of images.

The op's definition would find and convert each pixel four times, often in vectors that are mostly
empty. Here a work item makes each row of the result in three passes through private arrays:

1. It blends two rows of the image, in full vectors.
2. It blends the columns of that row, one pixel at a time.
3. It computes the fused ops and stores the results, in full vectors.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tensorspan.backend import Array
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import INDEX, Term, register, widen
from tensorspan_opencl.codegen.indexing import Index, variable
from tensorspan_opencl.extents import ceil_div, coarse_bound, is_symbolic
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import Lanes
from tensorspan_opencl.schedules.maps import write_roots
from tensorspan_opencl.target import Target

_PIXEL_LANES = 4
_BAND = 16  # A work item makes this many rows, which share its tables of columns.
_STACK_FLOATS = 2**16


def _room(count: int) -> int:
    """Return the length of a private array for `count` numbers.

    The length is compiled in, so it is rounded up to let similar sizes share a kernel.
    """
    return ceil_div(coarse_bound(count, 4096, 4) + _PIXEL_LANES, 2048) * 2048


def suits(image: Array, columns: Array, target: Target) -> bool:
    """Whether this schedule can sample `image` at `columns` on `target`."""
    (*_, width, channels), count = image.shape, columns.shape[1]
    if target.gpu or image.dtype != np.float32 or is_symbolic(channels):
        return False
    return _room(width * channels) + _room(count * channels) + 3 * _room(count) <= _STACK_FLOATS


def write_bilinear_cpu(body: Body, kernel: Kernel) -> None:
    """Write a kernel in which each work item samples a band of rows."""
    node = kernel.first
    (image, rows, columns), (batch, down, across, channels) = node.operands, node.shape
    _, height, width, _ = image.shape
    body.groups, body.group_size = ceil_div(batch * down, _BAND), 1
    body.line(
        f"float blended[{_room(width * channels)}], sampled[{_room(across * channels)}];",
        f"float shares[{_room(across)}];",
        f"int lefts[{_room(across)}], rights[{_room(across)}];",
    )
    # The last pixel's spare lanes read past the end of the row, so that part must have a value.
    zeros = f"(float{_PIXEL_LANES})(0)"
    body.line(_put(zeros, "blended", body.argument(width * channels), _PIXEL_LANES))
    with body.loop(0, body.argument(across)) as x:
        left, right, share = _neighbours(body, columns, variable(x, across), width)
        body.line(
            f"lefts[{x}] = ({body.text(left)}) * {channels};",
            f"rights[{x}] = ({body.text(right)}) * {channels};",
            f"shares[{x}] = {share};",
        )

    stop = body.integer(f"min(group * {_BAND} + {_BAND}, ({INDEX}){body.argument(batch * down)})")
    with body.loop(f"group * {_BAND}", stop) as counter:
        row = variable(counter, batch * down)
        *sources, share = _neighbours(body, rows, row % down, height)
        starts = [(row // down * height + source) * (width * channels) for source in sources]
        for at, offset in _vectors(body, width * channels):
            top, bottom = (widen(body.value(image, s + at), image.dtype, at.width) for s in starts)
            body.line(_put(f"{top} + ({bottom} - {top}) * {share}", "blended", offset, at.width))
        _blend_columns(body, across, channels)
        for at, offset in _vectors(body, across * channels):
            body.held[node] = _get(body, "sampled", offset, at.width)
            write_roots(body, kernel, row * (across * channels) + at)


def _neighbours(body: Body, table: Array, sample: Index, size: int) -> tuple[Index, Index, Term]:
    """Return the two rows or columns that a sample lies between, and the second one's share."""
    first, second, share = (body.value(table, sample + i * table.shape[1]) for i in range(3))
    last = body.argument(size - 1, "int")
    pixels = (
        body.operations.cast(x.text, table.dtype, np.dtype(np.int32), 1) for x in (first, second)
    )
    low, high = (body.variable(f"clamp({pixel}, 0, {last})", size) for pixel in pixels)
    return low, high, share


def _blend_columns(body: Body, across: int, channels: int) -> None:
    """Write the second pass, which fills the array `sampled` from the array `blended`."""
    # A pixel may not fill its vector. The spare lanes spill into the next pixel, which overwrites
    # them.
    lanes = 1 if channels == 1 else max(math.gcd(channels, body.target.width), _PIXEL_LANES)
    with body.loop(0, body.argument(across)) as x, body.loop(0, channels, lanes) as c:
        left, right = (_get(body, "blended", f"{t}[{x}] + {c}", lanes) for t in ("lefts", "rights"))
        blend = f"{left} + ({right} - {left}) * shares[{x}]"
        body.line(_put(blend, "sampled", f"{x} * {channels} + {c}", lanes))


def _vectors(body: Body, size: int) -> Iterator[tuple[Index, str]]:
    """Loop over `size` elements in vectors. Give a vector's elements, and its offset in C."""
    lanes = Lanes.along(size, body.target.width)
    with body.loop(0, body.argument(lanes.steps)) as step:
        for at, _ in lanes.each(body, variable(step, lanes.steps)):
            yield at, body.text(at.first_lane() or Index())


def _get(body: Body, array: str, offset: str, width: int) -> Term:
    """Read `width` floats at `offset` in a private array."""
    text = f"{array}[{offset}]" if width == 1 else f"vload{width}(0, {array} + ({offset}))"
    return body.declare(register(np.dtype(np.float32), width), text, width)


def _put(text: str, array: str, offset: str, width: int) -> str:
    """Return the C statement that writes the floats of `text` at `offset` in a private array."""
    if width == 1:
        return f"{array}[{offset}] = {text};"
    return f"vstore{width}({text}, 0, {array} + ({offset}));"
