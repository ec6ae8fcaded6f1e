"""The lowering rules for argsort and for scatter, which sorts its indices to run in parallel."""

from __future__ import annotations

import numpy as np

from tensorspan.backend import Array, is_half
from tensorspan.backend import primitives as p
from tensorspan.backend.sizes import maximum, minimum, surely_at_most
from tensorspan_opencl.compiler.nodes import new_node, widened
from tensorspan_opencl.compiler.reductions import COMBINERS, reduce
from tensorspan_opencl.extents import coarse_bound
from tensorspan_opencl.schedules.sort import RUN
from tensorspan_opencl.schedules.sums import LONGEST_SUM
from tensorspan_opencl.target import Target

# A scatter that adds more rows than this compensates its sums, however large its table is.
_ALWAYS_COMPENSATED = 2**20


def argsort(x: Array, descending: bool) -> Array:
    """Lower argsort to a merge sort.

    `sort_runs` orders short runs, and each `merge_runs` joins pairs.
    """
    order, run = new_node("sort_runs", np.int32, x.shape, x, descending=descending), RUN
    # A merge of runs that are longer than the axis changes nothing. The indices are int32.
    while run < min(coarse_bound(x.shape[-1], 4 * RUN, 16), 2**31):
        order = new_node("merge_runs", np.int32, x.shape, x, order, descending=descending, run=run)
        run *= 2
    return order


def scatter(target: Target, table: Array, indices: Array, rows: Array, combine: str) -> Array:
    """Lower a scatter to a node that writes into the buffer of `table`.

    A `scatter` node takes the indices one after another, which suits a CPU or a few indices. A
    `scatter_sorted` node handles all the table's rows in parallel. It also serves every float16
    sum, because it rounds only once for each element of the table.
    """
    combine = COMBINERS.get(combine, combine)
    rounds = combine == "add" and is_half(table.dtype)
    if not rounds and (not target.gpu or surely_at_most(indices.size, RUN)):
        operands = [table, indices, rows]
        # Compensation needs a second table for the rounding errors. Clearing that table would cost
        # too much in an update of a few rows.
        few = minimum(maximum(table.shape[0], LONGEST_SUM), _ALWAYS_COMPENSATED)
        if combine == "add" and table.dtype == np.float32 and indices.size > few:
            operands.append(p.full(table.shape, 0, table.dtype))
        return new_node("scatter", table.dtype, table.shape, *operands, combine=combine)

    # After sorting, the rows for one index are neighbours, so one work item can combine them all.
    # In case an index has very many rows, the total of each run of rows is computed beforehand, in
    # parallel.
    order = argsort(indices, descending=False)
    rows = widened(rows).reshape([indices.size, rows.size // indices.size])
    operands = [table, p.gather(indices, order), p.gather(rows, order)]
    if combine != "set" and (runs := indices.size // RUN) >= 16:
        in_runs = p.gather(rows, order[: runs * RUN].reshape([runs, RUN]))
        operands.append(reduce(target, combine, in_runs, [1]))
    return new_node("scatter_sorted", table.dtype, table.shape, *operands, combine=combine)
