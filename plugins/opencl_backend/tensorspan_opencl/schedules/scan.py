"""The schedules for running sums and products, along the middle axis of [outer, length, inner]."""

from __future__ import annotations

from collections.abc import Sequence

from tensorspan.backend import Array, is_float
from tensorspan.backend.sizes import surely_at_most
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
from tensorspan_opencl.schedules.maps import write_roots
from tensorspan_opencl.target import Target

_LONGEST_STRETCH = 17
# No total takes more steps than this one after another, which keeps it accurate.
_MOST_STEPS = 1024
_FEW_STEPS = 32
# Looking back takes work that grows with the square of a row's parts.
_MOST_PARTS_LOOKED_AT = 8192


def _has_teams(shape: Sequence[int], target: Target) -> bool:
    """Whether the items of a group share rows. Items side by side then read neighbours."""
    return target.gpu and is_single(shape[2])


def _stretch(rows: Array, target: Target) -> int:
    """Return the number of neighbours that one member of a team takes in each turn.

    It is odd, to avoid bank conflicts. Local memory holds each member's stretch and its total.
    """
    room = (target.local_bytes - 1) // (target.group_size * max(rows.dtype.itemsize, 4))
    return min(_LONGEST_STRETCH, max(room // 2 * 2 - 1, 1))


def part_length(rows: Array, target: Target) -> int | None:
    """Return the length of the parts that the middle axis is cut into, or None if it stays whole.

    Cutting is for accuracy, or to fill a GPU. Unless the scan `looks_back`, it costs a second pass.
    """
    outer, length, inner = rows.shape
    if _has_teams(rows.shape, target):
        turn = _stretch(rows, target) * target.group_size
        turns = _MOST_STEPS if typical(outer) >= 2 * target.units else 4
        return None if length <= turns * turn else turn
    is_idle = target.gpu and typical(outer * inner) < 1024 * target.units
    part = _FEW_STEPS if is_idle and not is_symbolic(length) else _MOST_STEPS // 4
    return None if length <= 4 * part else part


def looks_back(rows: Array, target: Target) -> bool:
    """Whether a scan in parts should take one pass, in which each part waits for the earlier ones.

    A part adds up all their totals itself, so the order of that sum is the same in every run.
    """
    longest = _MOST_PARTS_LOOKED_AT * _stretch(rows, target) * target.group_size
    is_short = surely_at_most(rows.shape[1], longest)
    can_wait = target.starts_in_order and target.group_size > 1 and _has_teams(rows.shape, target)
    return can_wait and is_short and rows.dtype.itemsize == 4


def write_scan(body: Body, kernel: Kernel) -> None:
    """Write a scan and the maps that follow from it, with the schedule that suits its shape."""
    if _has_teams(kernel.first.shape, body.target):
        _Teams(body, kernel).write()
    else:
        _write_walks(body, kernel)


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


def _write_walks(body: Body, kernel: Kernel) -> None:
    """Write a kernel in which each step walks along one part, for one vector of columns."""
    node = kernel.first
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
            body.held[node] = body.declare(register(node.dtype, lane.width), whole, lane.width)
            write_roots(body, kernel, at)


class _Teams:
    """A kernel in which a team of items scans one part of a row, in turns.

    In a turn, the group copies a stretch for each item into local memory. Each item scans its
    stretch, and the team scans the stretches' totals.
    """

    def __init__(self, body: Body, kernel: Kernel) -> None:
        self.body, self.kernel, self.node = body, kernel, kernel.first
        node, items = self.node, body.group_size
        self.kind, self.longest = register(node.dtype), node.attrs["part"] or node.shape[1]
        self.stretch = _stretch(node, body.target)
        team = min(floor_power_of_two(2 * ceil_div(typical(self.longest), self.stretch) - 1), items)
        self.team = 1 if node.attrs["in_order"] else items if is_symbolic(self.longest) else team
        self.tasks, self.abreast = node.shape[0] * _parts(node), items // self.team
        body.groups = ceil_div(self.tasks, self.abreast)
        self.last = body.argument(self.tasks - 1)
        self.elements = body.local_array(self.kind, "stretches", items * self.stretch)
        self.own = self._task(f"item / {self.team}")
        """The row and the part of the item's own team."""

    def write(self) -> None:
        """Write the kernel."""
        body, node = self.body, self.node
        if node.attrs["looks_back"]:
            before = body.declare(self.kind, _identity(node))
        else:
            before = _total_before(body, node, *self.own, Index())
        with body.loop(0, body.argument(self.longest), self.team * self.stretch) as done:
            with body.shared_loop(body.group_size * self.stretch, unroll=True) as number:
                position, _ = self._place(number, done)
                body.assign(Term(f"{self.elements}[{number}]"), node.operands[0], position)
            body.barrier()
            self._scan_stretches(before)
            with body.shared_loop(body.group_size * self.stretch, unroll=True) as number:
                position, exists = self._place(number, done)
                body.held[node] = body.declare(self.kind, f"{self.elements}[{number}]")
                for root in self.kernel.roots:
                    body.value(root, position)
                with body.block(f"if ({exists})"):
                    body.save(self.kernel.writes, position)
            body.barrier()

    def _combined(self, a: object, b: object) -> str:
        node = self.node
        return self.body.combine(node.attrs["combine"], node.dtype, Term(f"{a}"), Term(f"{b}"))

    def _task(self, team: str) -> tuple[Index, Index]:
        """Return the row and the part of the group's team number `team`."""
        # Every item must reach the barriers, so those past the end repeat the last task.
        task = f"min(group * {self.abreast} + {team}, {self.last})"
        if not self.node.attrs["looks_back"]:
            # The tasks go backwards, since the pass for the totals has left the last in the cache.
            task = f"{self.last} - {task}"
        return divmod(self.body.variable(task, self.tasks), _parts(self.node))

    def _place(self, number: str, done: str) -> tuple[Index, str]:
        """Return the position of a turn's element `number`, and the C for whether it exists.

        Past the part's end, the last element is repeated. It affects no result that is stored.
        """
        body, turn, length = self.body, self.team * self.stretch, self.node.shape[1]
        row, part = self._task(f"{number} / {turn}") if self.abreast > 1 else self.own
        start, stop = _span(body, self.node, part)
        within = f"{number} % {turn}" if self.abreast > 1 else number
        column = body.integer(f"{start} + {done} + {within}")
        clamped = body.variable(f"min({column}, {stop} - 1)", length)
        return row * length + clamped, f"{column} < {stop}"

    def _scan_stretches(self, before: Term) -> None:
        """Turn the elements in local memory into results, and add their total to `before`."""
        body, is_alone = self.body, self.team == 1
        body.line(f"{self.kind} held[{self.stretch}];")
        total = body.declare(self.kind, before if is_alone else _identity(self.node))
        with body.loop(0, self.stretch, unroll=True) as i:
            element = f"{self.elements}[item * {self.stretch} + {i}]"
            body.line(f"held[{i}] = {total} = {self._combined(total, element)};")
        if not is_alone:
            earlier, whole = self._across_team(total)
            if self.node.attrs["looks_back"]:
                body.line(f"{before} = {self._look_back(whole)};")
            start = body.declare(self.kind, self._combined(before, earlier))
            body.line(f"{total} = {self._combined(before, whole)};")
        with body.loop(0, self.stretch, unroll=True) as i:
            result = f"held[{i}]" if is_alone else self._combined(start, f"held[{i}]")
            body.line(f"{self.elements}[item * {self.stretch} + {i}] = {result};")
        body.line(f"{before} = {total};")
        body.barrier()

    def _across_team(self, total: Term) -> tuple[Term, Term]:
        """Scan the members' `total`. Return the total of the earlier members, and that of all."""
        body, member = self.body, f"item % {self.team}"
        totals = body.local_array(self.kind, "totals", body.group_size)
        body.line(f"{totals}[item] = {total};")
        with body.block(f"for (int reach = 1; reach < {self.team}; reach *= 2)", unroll=True):
            body.barrier()
            farther = self._combined(f"{totals}[item - reach]", total)
            body.line(f"if ({member} >= reach) {total} = {farther};")
            body.barrier()
            body.line(f"{totals}[item] = {total};")
        body.barrier()
        earlier = f"{member} ? {totals}[item - 1] : {_identity(self.node)}"
        whole = f"{totals}[item - {member} + {self.team - 1}]"
        return body.declare(self.kind, earlier), body.declare(self.kind, whole)

    def _look_back(self, own: Term) -> Term:
        """Post this part's `own` total for the later parts, and return that of the earlier ones.

        A posted word has the total in its lower half and 1 in its upper half, so it is never 0.
        """
        body, board, (row, part) = self.body, self.node.operands[1], self.own
        body.written.add(board)
        start = f"{body.buffer(board)} + {body.text(row * _parts(self.node))}"
        words = body.declare("volatile __global long *", start)
        body.line(f"if (item == 0) {words}[{body.text(part)}] = 1L << 32 | as_uint({own});")
        total = body.declare(self.kind, _identity(self.node))
        with body.loop("item", body.text(part), body.group_size) as i:
            word = body.declare("long", 0)
            body.line(f"while (!{word}) {word} = {words}[{i}];")
            body.line(f"{total} = {self._combined(total, f'as_{self.kind}((uint){word})')};")
        body.barrier()
        return self._across_team(total)[1]
