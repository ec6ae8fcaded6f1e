"""The schedules for scatter, which updates rows of a table in place.

Each element of the table has only one work item that writes it. So no atomic operation is needed,
and the result is the same in every run.
"""

from __future__ import annotations

import math

from tensorspan.backend import Array
from tensorspan.backend.sizes import surely_at_most
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import INDEX, Term, register, widen
from tensorspan_opencl.codegen.indexing import Index, variable
from tensorspan_opencl.extents import ceil_div, typical
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import each_step, whole_vectors
from tensorspan_opencl.schedules.sums import LONGEST_SUM, add_compensated

RUN = 64
"""The number of sorted rows whose total is computed beforehand."""
_STRETCH, _INDICES_AHEAD = 1024, 16


def _in_table(body: Body, node: Array, index: Term) -> str:
    """Return the C for whether `index` is a row of the table. A scatter skips any other index."""
    return f"{index} >= 0 && {index} < {body.argument(node.shape[0], 'long')}"


def write_scatter(body: Body, kernel: Kernel) -> None:
    """Write a kernel in which each work item owns some columns, and takes all the indices in turn.

    A fourth operand, if there is one, is a table of zeros in which a long sum keeps its rounding
    errors.
    """
    node = kernel.first
    (_, indices, rows, *excesses), combine = node.operands, node.attrs["combine"]
    count, size = indices.size, math.prod(node.shape[1:])
    vectors, lane = whole_vectors(body, size)
    # A CPU takes a stretch of each row at a time, so that it reads whole cache lines.
    stretch = 1 if body.target.gpu else min(ceil_div(typical(vectors), body.target.units), _STRETCH)
    with each_step(body, ceil_div(vectors, stretch), count * stretch * lane.width) as step:
        first = body.integer(f"({body.text(step)}) * {stretch}")
        stop = body.integer(f"min({first} + {stretch}, ({INDEX}){body.argument(vectors)})")
        with body.loop(0, body.argument(count)) as i:
            if not body.target.gpu:
                _prefetch_row(body, node, i, variable(first, vectors) * lane.width)
            index = body.value(indices, variable(i, count))
            with body.block(f"if ({_in_table(body, node, index)})"), body.loop(first, stop) as j:
                column = variable(j, vectors) * lane.width + lane
                at = body.variable(index, node.shape[0]) * size + column
                new = body.value(rows, variable(i, count) * size + column)
                if excesses:
                    total, excess = body.load(node, at), body.load(excesses[0], at)
                    add_compensated(body, total, excess, new)
                    body.store(excesses[0], at, excess)
                    new = total
                elif combine != "set":
                    text = body.combine(combine, node.dtype, body.load(node, at), new)
                    new = body.declare(register(node.dtype, lane.width), text, lane.width)
                body.store(node, at, new)


def _prefetch_row(body: Body, node: Array, i: str, column: Index) -> None:
    """Ask for the row of the table that an index some way after number `i` will update."""
    (_, indices, _, *excesses), size = node.operands, math.prod(node.shape[1:])
    later = f"min({i} + {_INDICES_AHEAD}, ({INDEX}){body.argument(indices.size - 1)})"
    index = body.value(indices, body.variable(later, indices.size))
    row = body.variable(f"{_in_table(body, node, index)} ? {index} : 0", node.shape[0])
    for table in node, *excesses:
        body.prefetch(table, row * size + column, cache_level=1)


def write_scatter_sorted(body: Body, kernel: Kernel) -> None:
    """Write a kernel for sorted indices, with one step for each index and vector of columns.

    Among equal indices, the first one's work item combines all their rows. For `set`, the last
    one's item stores its row. A fourth operand, if there is one, has the total of each run of `RUN`
    rows.
    """
    node = kernel.first
    (_, indices, rows, *totals), combine = node.operands, node.attrs["combine"]
    count, size = rows.shape
    vectors, lane = whole_vectors(body, size)
    with each_step(body, count * vectors, lane.width) as step:
        row, column = divmod(step, vectors)
        column = column * lane.width + lane
        index, end = body.value(indices, row), body.argument(count)
        i = body.integer(body.text(row))

        def has_index(place: str) -> str:
            clamped = body.variable(f"clamp({place}, ({INDEX})0, {end} - 1)", count)
            return f"({place} >= 0 && {place} < {end} && {body.value(indices, clamped)} == {index})"

        has_other_owner = has_index(f"{i} + 1" if combine == "set" else f"{i} - 1")
        with body.block(f"if (!{has_other_owner} && {_in_table(body, node, index)})"):
            at = body.variable(index, node.shape[0]) * size + column
            if combine == "set":
                body.store(node, at, body.value(rows, row * size + column))
                return
            old = widen(body.load(node, at), node.dtype, lane.width)
            total = body.declare(register(node.dtype, lane.width), old, lane.width)
            kind = register(rows.dtype)
            is_short = surely_at_most(count, LONGEST_SUM)
            is_long_sum = combine == "add" and kind == "float" and not is_short
            excess = body.declare(register(rows.dtype, lane.width), 0) if is_long_sum else None

            def take(source: Array, number: Index, advance: int) -> None:
                new = body.value(source, number * size + column)
                if excess:
                    add_compensated(body, total, excess, new)
                else:
                    body.line(f"{total} = {body.combine(combine, rows.dtype, total, new)};")
                body.line(f"{i} += {advance};")

            with body.block("for (;;)"):
                body.line(f"if (!{has_index(i)}) break;")
                for runs in totals:
                    with body.block(f"if ({i} % {RUN} == 0 && {has_index(f'{i} + {RUN - 1}')})"):
                        take(runs, body.variable(f"{i} / {RUN}", runs.shape[0]), RUN)
                        body.line("continue;")
                take(rows, variable(i, count), 1)
            body.store(node, at, total)
