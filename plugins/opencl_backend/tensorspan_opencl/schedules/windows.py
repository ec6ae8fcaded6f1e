"""The schedule for reductions over small windows of an image, as in a depthwise convolution.

One step computes a few neighbouring pixels, with all their taps written out. Their windows overlap,
and `Body` reads each element only once, so most reads and most tests for the border fall away.
"""

from __future__ import annotations

import functools

from tensorspan.backend import Array
from tensorspan.backend.sizes import identical
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import Term, register
from tensorspan_opencl.codegen.indexing import Index, variable
from tensorspan_opencl.extents import fixed_factor, is_symbolic, typical
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import Lanes, each_step, run_length
from tensorspan_opencl.schedules.maps import write_roots
from tensorspan_opencl.schedules.rows import Rows
from tensorspan_opencl.target import Target

_MOST_PIXELS, _MOST_TAPS = 7, 64
_ITEMS_PER_UNIT = 512


def pixels_together(kernel: Kernel, target: Target) -> int:
    """Return how many pixels one step should compute. With 1, this schedule does not suit."""
    reductions = [root for root in kernel.roots if root.op == "reduce"]
    rows, windows = Rows.of_node(reductions[0]), reductions[0].operands[0]
    if not (
        any(node.op in ("unfold", "spread") for node in kernel.nodes)
        and reductions == [kernel.first]
        and reductions[0].attrs["axes"] == (3, 4)
        and rows.reduced == (False, True, False)
        and not (rows.is_split or any(map(is_symbolic, rows.sizes[1:])))
        and all(identical(root.size, rows.count) for root in kernel.roots)
    ):
        return 1
    most = min(_MOST_PIXELS, _MOST_TAPS // rows.length)
    if target.gpu:
        most = min(most, typical(rows.count) // (target.width * target.units * _ITEMS_PER_UNIT))
    return max(
        (n for n in range(2, most + 1) if fixed_factor(windows.shape[2]) % n == 0), default=1
    )


def write_windows(body: Body, kernel: Kernel, together: int) -> None:
    """Write a kernel whose first root is the reduction, and whose other roots follow from it."""
    root, rows = kernel.first, Rows.of_node(kernel.first)
    pixels, taps, channels = rows.sizes
    probe, row = Body(body.target, kernel.reads), variable("row", rows.count)
    probe.held[root] = probe.value(root.operands[0], rows.position(row, variable("tap", taps)))
    write_roots(probe, kernel, row)
    lanes = Lanes.choose(body, channels, run_length(probe, "row"))
    with each_step(body, pixels // together * lanes.steps, together * taps * lanes.width) as step:
        first, vector = divmod(step, lanes.steps)
        columns, _ = lanes.at(body, vector)
        places = [(first * together + i) * channels + columns for i in range(together)]
        for place in places:
            spots = (rows.position(place, Index(offset=tap)) for tap in range(taps))
            terms = (body.value(root.operands[0], spot) for spot in spots)
            body.assume(root, place, functools.reduce(functools.partial(_both, body, root), terms))
        for place in places:
            write_roots(body, kernel, place)


def _both(body: Body, root: Array, total: Term, term: Term) -> Term:
    """Return `total` combined with `term`."""
    width = max(total.width, term.width)
    text = body.combine(root.attrs["combine"], root.dtype, total, term)
    return body.declare(register(root.dtype, width), text, width)
