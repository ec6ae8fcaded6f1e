"""The schedules for running sums and products, along the middle axis of [outer, length, inner]."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tensorspan.backend import Array, is_float
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import Term, register
from tensorspan_opencl.codegen.functions import SCALED_ONE
from tensorspan_opencl.codegen.indexing import Index, variable
from tensorspan_opencl.extents import (
    ceil_div,
    floor_power_of_two,
    is_single,
    is_symbolic,
    typical,
)
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import each_step, whole_vectors
from tensorspan_opencl.target import Target

# The number of neighbours that one member of a team takes in each turn.
_STRETCH = 15
# No total takes more steps than this one after another, which keeps it accurate.
_MOST_STEPS = 1024
_FEW_STEPS = 32


def _has_teams(shape: Sequence[int], target: Target) -> bool:
    """Whether the items of a group share rows. Items side by side then read neighbours."""
    return target.gpu and is_single(shape[2])


def part_length(shape: Sequence[int], target: Target) -> int | None:
    """Return the length of the parts that the middle axis is cut into, or None if it stays whole.

    Cutting costs a second pass over the operand. It is for accuracy, or to fill a GPU.
    """
    outer, length, inner = shape
    if _has_teams(shape, target):
        turn = _STRETCH * target.group_size
        turns = _MOST_STEPS if typical(outer) >= 2 * target.units else 4
        return None if length <= turns * turn else 2 * turn
    is_idle = target.gpu and typical(outer * inner) < 1024 * target.units
    part = _FEW_STEPS if is_idle and not is_symbolic(length) else _MOST_STEPS // 4
    return None if length <= 4 * part else part


def write_scan(body: Body, kernel: Kernel) -> None:
    """Write a scan with the schedule that suits its shape."""
    node = kernel.first
    (_write_in_teams if _has_teams(node.shape, body.target) else _write_walks)(body, node)


def _parts(node: Array) -> int:
    return ceil_div(node.shape[1], node.attrs["part"]) if node.attrs["part"] else 1


def _identity(node: Array) -> object:
    """A sum starts from -0.0, because adding that changes nothing, not even the sign of a zero."""
    zero = "-0.0f" if is_float(node.dtype) else 0
    return {"add": zero, "mul": 1, "mul_scaled": f"{SCALED_ONE}L"}[node.attrs["combine"]]


def _span(body: Body, node: Array, part: Index) -> tuple[str, str]:
    """Return the C for where `part` starts and stops along the axis."""
    end, size = body.argument(node.shape[1]), node.attrs["part"]
    if not size:
        return "0", end
    start = body.integer(f"({body.text(part)}) * {size}")
    return start, body.integer(f"{end} - {start} < {size} ? {end} : {start} + {size}")


def _total_before(body: Body, node: Array, row: Index, part: Index, column: Index) -> Term:
    """Declare a variable that holds the total of the parts before `part`."""
    total = body.declare(register(node.dtype, column.width), _identity(node), column.width)
    for totals in node.operands[1:]:
        _, count, inner = totals.shape
        with body.block(f"if ({body.text(part)} > 0)"):
            previous = body.variable(f"{body.text(part)} - 1", count)
            body.assign(total, totals, (row * count + previous) * inner + column)
    return total


def _write_walks(body: Body, node: Array) -> None:
    """Write a kernel in which each step walks along one part, for one vector of columns."""
    (outer, length, inner), combine = node.shape, node.attrs["combine"]
    (vectors, lane), parts = whole_vectors(body, inner), _parts(node)
    elements = (node.attrs["part"] or length) * lane.width
    with each_step(body, outer * parts * vectors, elements) as step:
        task, column = divmod(step, vectors)
        (row, part), column = divmod(task, parts), column * lane.width + lane
        before = _total_before(body, node, row, part, column)
        # The part has a total of its own, so that small terms are not lost beside the earlier ones.
        total = body.declare(register(node.dtype, lane.width), _identity(node), lane.width)
        with body.loop(*_span(body, node, part)) as i:
            at = (row * length + variable(i, length)) * inner + column
            element = body.value(node.operands[0], at)
            body.line(f"{total} = {body.combine(combine, node.dtype, total, element)};")
            whole = body.combine(combine, node.dtype, before, total)
            body.store(node, at, body.declare(register(node.dtype, lane.width), whole, lane.width))


def _write_in_teams(body: Body, node: Array) -> None:
    """Write a kernel in which a team of items scans one part of a row, in turns.

    In a turn, the group copies a stretch for each item into local memory. Each item scans its
    stretch, and the team scans the stretches' totals. `_STRETCH` is odd to avoid bank conflicts.
    """
    (outer, length, _), kind, items = node.shape, register(node.dtype), body.group_size
    parts, longest = _parts(node), node.attrs["part"] or length
    team = min(floor_power_of_two(2 * ceil_div(typical(longest), _STRETCH) - 1), items)
    team = 1 if node.attrs["in_order"] else items if is_symbolic(longest) else team
    tasks, abreast, turn = outer * parts, items // team, team * _STRETCH
    body.groups, last = ceil_div(tasks, abreast), body.argument(tasks - 1)
    elements = body.local_array(kind, "stretches", items * _STRETCH)
    totals = body.local_array(kind, "totals", items)

    def combined(a: object, b: object) -> str:
        return body.combine(node.attrs["combine"], node.dtype, Term(f"{a}"), Term(f"{b}"))

    def task_of(place: str) -> tuple[Index, Index]:
        # Every item must reach the barriers, so those past the end repeat the last task.
        # The tasks go backwards, since the pass for the totals has left the last in the cache.
        task = f"{last} - min(group * {abreast} + {place}, {last})"
        return divmod(body.variable(task, tasks), parts)

    @contextmanager
    def if_in_part(number: str, done: str) -> Iterator[Index]:
        row, part = task_of(f"{number} / {turn}") if abreast > 1 else own
        start, stop = _span(body, node, part)
        column = body.integer(f"{start} + {done} + {number} % {turn}")
        with body.block(f"if ({column} < {stop})"):
            yield row * length + body.variable(column, length)

    own, member = task_of(f"item / {team}"), body.integer(f"item % {team}")
    before = _total_before(body, node, *own, Index())
    with body.loop(0, body.argument(longest), turn) as done:
        with body.shared_loop(items * _STRETCH, unroll=True) as number:
            element = body.declare(kind, _identity(node))
            with if_in_part(number, done) as position:
                body.assign(element, node.operands[0], position)
            body.line(f"{elements}[{number}] = {element};")
        body.barrier()
        total = body.declare(kind, before if team == 1 else _identity(node))
        with body.loop(0, _STRETCH, unroll=True) as i:
            place = f"{elements}[item * {_STRETCH} + {i}]"
            body.line(f"{place} = {total} = {combined(total, place)};")
        if team > 1:
            body.line(f"{totals}[item] = {total};")
            with body.block(f"for (int reach = 1; reach < {team}; reach *= 2)", unroll=True):
                body.barrier()
                farther = combined(f"{totals}[item - reach]", total)
                body.line(f"if ({member} >= reach) {total} = {farther};")
                body.barrier()
                body.line(f"{totals}[item] = {total};")
            body.barrier()
            earlier = f"{member} ? {combined(before, f'{totals}[item - 1]')} : {before}"
            earlier = body.declare(kind, earlier).text
            with body.loop(0, _STRETCH, unroll=True) as i:
                place = f"{elements}[item * {_STRETCH} + {i}]"
                body.line(f"{place} = {combined(earlier, place)};")
            body.line(f"{total} = {combined(before, f'{totals}[item - {member} + {team - 1}]')};")
        body.line(f"{before} = {total};")
        body.barrier()
        with (
            body.shared_loop(items * _STRETCH, unroll=True) as number,
            if_in_part(number, done) as position,
        ):
            body.store(node, position, Term(f"{elements}[{number}]"))
        body.barrier()
