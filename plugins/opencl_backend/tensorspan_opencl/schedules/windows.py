"""The schedule for reductions over small windows of an image, as in a depthwise convolution.

One step computes a few neighbouring pixels, with all their taps written out. Their windows overlap,
and `Body` reads each element only once, so most reads and most tests for the border fall away.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensorspan.backend import is_float
from tensorspan.backend.sizes import identical
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import Term, register, widen
from tensorspan_opencl.codegen.indexing import Index, variable
from tensorspan_opencl.codegen.views import operand_position
from tensorspan_opencl.codegen.writer import constant
from tensorspan_opencl.extents import fixed_factor, is_symbolic, typical
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import Lanes, each_step, run_length
from tensorspan_opencl.schedules.maps import write_roots
from tensorspan_opencl.schedules.rows import Rows
from tensorspan_opencl.schedules.sums import add_products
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
    # A CPU takes all channels in an inner loop, for which positions and tests stay the same.
    inner = 1 if body.target.gpu else lanes.steps
    steps, elements = pixels // together * lanes.steps // inner, together * inner * lanes.width
    with each_step(body, steps, elements) as step, body.loop(0, constant(inner)) as i:
        first, vector = divmod(step * inner + variable(i, inner), lanes.steps)
        columns, _ = lanes.at(body, vector)
        places = [(first * together + i) * channels + columns for i in range(together)]
        totals = [
            _total(body, kernel, (rows.position(place, Index(offset=tap)) for tap in range(taps)))
            for place in places
        ]
        for place, total in zip(places, totals, strict=True):
            body.held[root] = total
            write_roots(body, kernel, place)


def _total(body: Body, kernel: Kernel, spots: Iterator[Index]) -> Term:
    """Return the reduction of the terms at `spots`."""
    root, first = kernel.first, next(spots)
    (terms,), combine, width = root.operands, root.attrs["combine"], first.width
    start = widen(body.value(terms, first), root.dtype, width)
    total = body.declare(register(root.dtype, width), start, width)
    are_products = terms.op == "mul" and terms not in kernel.reads and is_float(root.dtype)
    for spot in spots:
        if are_products and combine == "add":
            a, b = (body.value(x, operand_position(terms, x, spot)) for x in terms.operands)
            add_products(body, (total, a, b))
        else:
            term = body.value(terms, spot)
            body.line(f"{total} = {body.combine(combine, root.dtype, total, term)};")
    return total
