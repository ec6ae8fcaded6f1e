"""The schedule for maps: kernels in which each element of the results is computed on its own."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

from tensorspan.backend.sizes import identical
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.indexing import Division, Index, variable
from tensorspan_opencl.codegen.operations import COSTLY
from tensorspan_opencl.codegen.writer import constant
from tensorspan_opencl.extents import ceil_div, fixed_factor, is_multiple, is_symbolic, typical
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import Lanes, each_step, run_length

# From this size on, a map is worth a special kernel that makes fewer memory transactions.
_LARGE = 2**18
_PATCH_WIDTH = 8
_ROWS_TOGETHER = 4
_STRIPE_BYTES, _CACHED_BYTES = 256, 2**24


def write_map(body: Body, kernel: Kernel) -> None:
    """Write a kernel that computes its roots at every position, in vectors where it can."""
    size, probe = kernel.first.size, Body(body.target, kernel.reads)
    write_roots(probe, kernel, variable("here", size))
    lanes, is_large = Lanes.choose(body, size, run_length(probe, "here")), typical(size) >= _LARGE
    if stride := _transposing_stride(probe, size):
        is_cheap = COSTLY.isdisjoint(node.op for node in kernel.nodes)
        if is_cheap and not is_large and not is_symbolic(size):
            lanes = Lanes.scalar(size)  # Vectors gain little in a small transpose.
        has_patches = 16 <= typical(stride) <= typical(size) // 32 and is_multiple(
            stride, lanes.run
        )
        if body.target.group_size >= 64 and is_large and has_patches:
            write_roots(body, kernel, lanes.at(body, _step_in_patch(body, lanes, stride))[0])
            return
    if body.target.gpu and not lanes.may_overlap and (row := _repeated_row(kernel, lanes)):
        _write_stripes(body, kernel, lanes, *row)
        return
    if not body.target.gpu and lanes.steps_in_a_row > 1:
        _write_runs(body, kernel, lanes)
        return
    rows, length = _rows_together(body, kernel, lanes)
    with each_step(body, lanes.steps // rows, lanes.width) as step:
        if lanes.may_be_short:
            for position, _ in lanes.each(body, step):
                write_roots(body, kernel, position)
            return
        block, column = divmod(step, length)
        steps = [(block * rows + row) * length + column for row in range(rows)]
        positions = [lanes.at(body, step)[0] for step in steps]
        # Write all the loads before any store, so that the device can overlap them.
        for position, root in itertools.product(positions, kernel.roots):
            body.value(root, position)
        for position in positions:
            write_roots(body, kernel, position)


def _write_runs(body: Body, kernel: Kernel, lanes: Lanes) -> None:
    """Write a CPU's map with an inner loop along each run."""
    # In a short run with seams, most vectors would be put together lane by lane.
    has_seams = any(node.op in ("pad", "concat") for node in kernel.nodes)
    is_written_out = has_seams and lanes.may_overlap and lanes.run < 2 * body.target.width
    lanes = replace(lanes, width=1) if is_written_out else lanes
    count = lanes.steps_in_a_row
    with (
        each_step(body, lanes.steps // count, count * lanes.width) as run,
        body.loop(0, constant(count), unroll=is_written_out) as i,
    ):
        write_roots(body, kernel, lanes.at(body, run * count + variable(i, count))[0])


def _repeated_row(kernel: Kernel, lanes: Lanes) -> tuple[int, int] | None:
    """Find a gather that is likely to take rows of a large table more than once.

    Return how many steps such a row has, and how many a stripe of it has.
    """
    for node in (x for x in kernel.nodes if x.op == "gather" and identical(x.size, lanes.size)):
        table, indices = node.operands
        row, stripe = math.prod(table.shape[1:]), _STRIPE_BYTES // table.dtype.itemsize
        is_large = typical(table.size) * table.dtype.itemsize > _CACHED_BYTES
        repeats = 2 * typical(indices.size) >= typical(table.shape[0])
        has_stripes = is_multiple(row, stripe) and stripe % lanes.width == 0
        if node.attrs["axis"] == 0 and is_large and repeats and has_stripes:
            return row // lanes.width, stripe // lanes.width
    return None


def _write_stripes(body: Body, kernel: Kernel, lanes: Lanes, length: int, stripe: int) -> None:
    """Write a map that finishes one stripe of all rows before the next.

    That stripe of a table then stays in the cache, for the indices that come again.
    """
    with each_step(body, lanes.steps, lanes.width) as step:
        rest, column = divmod(step, stripe)
        number, row = divmod(rest, lanes.steps // length)
        write_roots(body, kernel, lanes.at(body, row * length + number * stripe + column)[0])


def _rows_together(body: Body, kernel: Kernel, lanes: Lanes) -> tuple[int, int]:
    """Return how many rows of an image one work item computes, and how many steps a row has.

    In a resize, the rows of an item share the work of finding their columns.
    """
    shape, gathers = kernel.first.shape, any(node.op == "gather" for node in kernel.nodes)
    row = math.prod(shape[2:])
    is_large = typical(lanes.size) >= _LARGE and typical(row) >= 32 * lanes.width
    if not (body.target.gpu and gathers and is_large and is_multiple(row, lanes.run)):
        return 1, 1
    return math.gcd(fixed_factor(shape[1]), _ROWS_TOGETHER), lanes.steps // (lanes.size // row)


def _transposing_stride(probe: Body, size: int) -> int | None:
    """Return how far apart a transposing kernel stores the neighbours of its largest input.

    The result is None if the kernel does not transpose that input.
    """
    _, position = max(probe.reads, key=lambda read: typical(read[0].size), default=(None, Index()))
    unknown = next((unknown for unknown, factor in position.terms if identical(factor, 1)), None)
    if isinstance(unknown, Division) and unknown.is_remainder:
        unknown = unknown.dividend.terms[0][0]
    if not isinstance(unknown, Division) or unknown.is_remainder:
        return None
    is_whole = unknown.dividend == variable("here", size) and not position.is_below(size - 1)
    return unknown.divisor if is_whole and is_multiple(size, unknown.divisor) else None


def _step_in_patch(body: Body, lanes: Lanes, stride: int) -> Index:
    """Return a work item's step in a transpose, where each group covers a rectangle of the results.

    The group's reads then have neighbours in memory, and so do its writes.
    """
    rows, height = lanes.size // stride, body.group_size // _PATCH_WIDTH
    columns = lanes.steps // rows
    across = ceil_div(columns, _PATCH_WIDTH)
    body.groups = across * ceil_div(rows, height)
    down, along = body.argument(rows - 1), body.argument(columns - 1)
    # Each 32 neighbouring items cover a block of 8 rows and 4 columns.
    row = f"group / {constant(across)} * {height} + item / 64 * 8 + item % 8"
    column = f"group % {constant(across)} * {_PATCH_WIDTH} + item / 8 % {_PATCH_WIDTH}"
    first = body.variable(f"min({row}, {down})", rows) * columns
    return first + body.variable(f"min({column}, {along})", columns)


def write_roots(body: Body, kernel: Kernel, position: Index) -> None:
    """Compute the roots of `kernel` at `position`, and store those in `kernel.writes`."""
    for root in kernel.roots:
        body.value(root, position)
    body.save(kernel.writes, position)
