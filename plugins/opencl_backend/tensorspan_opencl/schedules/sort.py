"""The schedules of a stable merge sort, which gives the indices that order the last axis."""

from __future__ import annotations

from tensorspan.backend import Array, is_float
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import Term
from tensorspan_opencl.codegen.indexing import variable
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import each_step

RUN = 64
"""The length of the runs that are sorted first. A scatter also totals its rows in runs of this
length.
"""


def _precedes(node: Array, a: Term, b: Term) -> str:
    """Return the C for whether the key `a` sorts strictly before `b`. NaN counts as the largest."""
    if node.attrs["descending"]:
        a, b = b, a
    if is_float(node.operands[0].dtype):
        return f"({a} < {b} || ({a} == {a} && {b} != {b}))"
    return f"({a} < {b})"


def write_sort_runs(body: Body, kernel: Kernel) -> None:
    """Write a kernel that sorts each run of `RUN` elements.

    Each element finds its place by counting the elements of its run that come before it.
    """
    node = kernel.first
    keys, length = node.operands[0], node.shape[-1]
    with each_step(body, node.size, RUN) as step:
        row, column = divmod(step, length)
        own, here = body.value(keys, step), body.integer(body.text(column))
        start = body.integer(f"{here} / {RUN} * {RUN}")
        place, stop = body.integer(start), f"min({start} + {RUN}, {body.argument(length)})"
        with body.loop(start, body.integer(stop)) as i:
            other = body.value(keys, row * length + variable(i, length))
            earlier, later = f"!{_precedes(node, own, other)}", _precedes(node, other, own)
            body.line(f"{place} += {i} < {here} ? {earlier} : {later};")
        body.store(node, row * length + variable(place, length), Term(here))


def write_merge_runs(body: Body, kernel: Kernel) -> None:
    """Write a kernel that merges each pair of sorted runs into one.

    Each element finds, by bisection, how many elements of the other run come before it.
    """
    node = kernel.first
    (keys, order), length = node.operands, node.shape[-1]
    with each_step(body, node.size, RUN) as step:
        row, column = divmod(step, length)

        def key_at(source: Term) -> Term:
            return body.value(keys, row * length + body.variable(source, length))

        source, here = body.value(order, step), body.integer(body.text(column))
        own, run, end = key_at(source), body.argument(node.attrs["run"]), body.argument(length)
        is_second = body.integer(f"({here} & {run}) != 0")
        start = body.integer(f"({here} & -{run}) ^ {run}")
        low, high = body.integer(start), body.integer(f"{start} + min({run}, {end} - {start})")
        with body.block(f"while ({low} < {high})"):
            middle = body.integer(f"{low} + ({high} - {low}) / 2")
            other = key_at(body.value(order, row * length + variable(middle, length)))
            before = f"{is_second} ? !{_precedes(node, own, other)} : {_precedes(node, other, own)}"
            body.line(f"if ({before}) {low} = {middle} + 1; else {high} = {middle};")
        place = body.variable(f"({here} & ~{run}) + ({low} - {start})", length)
        body.store(node, row * length + place, source)
