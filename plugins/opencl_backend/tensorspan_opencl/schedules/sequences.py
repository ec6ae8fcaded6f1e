"""Kernels whose work items follow an order: scans, sorts and scatters."""

from __future__ import annotations

import math

from tensorspan.backend import Array
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import INDEX, Term, register, widen
from tensorspan_opencl.codegen.indexing import LANE, Index, variable
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import each_step
from tensorspan_opencl.schedules.sums import LONGEST_SUM, add_compensated

RUN = 64
"""How many elements are sorted by counting, and how many rows a scatter totals ahead."""


def _columns(body: Body, count: int) -> tuple[int, Index]:
    """How many vectors make up `count` columns, and their lane. These vectors must not overlap."""
    width = math.gcd(count, body.target.width)
    return count // width, variable(LANE, width)


def write_scan(body: Body, kernel: Kernel) -> None:
    node = kernel.first
    (outer, length, inner), combine = node.shape, node.attrs["combine"]
    vectors, lane = _columns(body, inner)
    with each_step(body, outer * vectors, length * lane.width) as step:
        row, column = divmod(step, vectors)
        # Adding to -0.0 changes nothing, not even the sign of a zero.
        identity = 1 if combine == "mul" else "-0.0f" if node.dtype.kind == "f" else 0
        total = body.declare(register(node.dtype, lane.width), identity, lane.width)
        with body.loop(0, body.argument(length)) as i:
            at = (row * length + variable(i, length)) * inner + column * lane.width + lane
            element = body.value(node.operands[0], at)
            body.line(f"{total} = {body.combine(combine, node.dtype, total, element)};")
            body.store(node, at, total)


def _precedes(node: Array, a: Term, b: Term) -> str:
    """Whether `a` sorts strictly before `b`."""
    if node.attrs["descending"]:
        a, b = b, a
    if node.operands[0].dtype.kind == "f":
        return f"({a} < {b} || ({a} == {a} && {b} != {b}))"
    return f"({a} < {b})"


def write_sort_runs(body: Body, kernel: Kernel) -> None:
    """An element's place in its run is the number of elements that come before it."""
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
    """Each element finds, by bisection, how many of the neighbouring run come before it."""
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


def _in_table(body: Body, node: Array, index: Term) -> str:
    return f"{index} >= 0 && {index} < {body.argument(node.shape[0], 'long')}"


def write_scatter(body: Body, kernel: Kernel) -> None:
    """Each work item owns some columns of the table, and goes through all the indices in turn."""
    node = kernel.first
    (_, indices, rows, *excesses), combine = node.operands, node.attrs["combine"]
    count, size = indices.size, math.prod(node.shape[1:])
    vectors, lane = _columns(body, size)
    with each_step(body, vectors, count * lane.width) as step:
        column = step * lane.width + lane
        with body.loop(0, body.argument(count)) as i:
            index = body.value(indices, variable(i, count))
            with body.block(f"if ({_in_table(body, node, index)})"):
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


def write_scatter_sorted(body: Body, kernel: Kernel) -> None:
    """Among equal indices, the work item of the first combines them all. For `set`, the last."""
    node = kernel.first
    (_, indices, rows, *totals), combine = node.operands, node.attrs["combine"]
    count, size = rows.shape
    vectors, lane = _columns(body, size)
    with each_step(body, count * vectors, lane.width) as step:
        row, column = divmod(step, vectors)
        column = column * lane.width + lane
        index, end = body.value(indices, row), body.argument(count)
        i = body.integer(body.text(row))

        def has_index(place: str) -> str:
            clamped = body.variable(f"clamp({place}, ({INDEX})0, {end} - 1)", count)
            return f"({place} >= 0 && {place} < {end} && {body.value(indices, clamped)} == {index})"

        rival = has_index(f"{i} + 1" if combine == "set" else f"{i} - 1")
        with body.block(f"if (!{rival} && {_in_table(body, node, index)})"):
            at = body.variable(index, node.shape[0]) * size + column
            if combine == "set":
                body.store(node, at, body.value(rows, row * size + column))
                return
            old = widen(body.load(node, at), node.dtype, lane.width)
            total = body.declare(register(node.dtype, lane.width), old, lane.width)
            kind = register(rows.dtype)
            is_long_sum = combine == "add" and kind == "float" and count > LONGEST_SUM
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
