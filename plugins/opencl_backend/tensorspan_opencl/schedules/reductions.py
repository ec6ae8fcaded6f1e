"""The schedule for reductions, with the elementwise work that comes before, between and after them.

The kernel makes one more pass over a row whenever a value needs the result of a reduction, so a
softmax takes three passes. The lanes of a vector lie along the row if the row is contiguous, and
across neighbouring rows if it is not.

On a GPU, a team of work items shares a long row, and keeps it in registers between passes if it
fits. A CPU keeps only the terms that are costly to compute again, such as a softmax's exponentials.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tensorspan.backend import Array, is_bool, is_integer, primitives
from tensorspan.backend.sizes import identical, surely_at_most
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import INDEX, Term, convert, literal, register, vector, widen
from tensorspan_opencl.codegen.functions import SCALED_ONE
from tensorspan_opencl.codegen.indexing import LANE, Index, variable
from tensorspan_opencl.codegen.operations import COSTLY
from tensorspan_opencl.codegen.views import VIEWS
from tensorspan_opencl.codegen.writer import BARRIER, constant
from tensorspan_opencl.extents import ceil_div, is_symbolic, stays_within, typical
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import Lanes, each_step, run_length
from tensorspan_opencl.schedules.reduction_split import team_size
from tensorspan_opencl.schedules.rows import Rows

# The width of a strip in vectors, chosen so that its totals fit in the first-level cache.
_STRIP = 256
_LONGEST_KEPT_ROW, _LONG_RUN = 4096, 256
_ELEMENTS_IN_REGISTERS, _STEPS_WRITTEN_OUT = 128, 64


def write_reduction(body: Body, kernel: Kernel) -> None:
    """Write a kernel whose roots are reductions of the same rows, and maps that go with them."""
    _Reduction(body, kernel).write()


class _Reduction:
    """The state of a reduction kernel while it is written.

    A *task* is one part of one row, or of one vector of rows. `team` work items share a task, and a
    group has `abreast` teams. `member` is the C for an item's number in its team. `across` divides
    the rows into vectors and `along` divides one row; at most one of the two has more than one
    lane.
    """

    def __init__(self, body: Body, kernel: Kernel) -> None:
        self.body, self.kernel = body, kernel
        self.reductions = [root for root in kernel.roots if root.op == "reduce"]
        self.rows = rows = Rows.of_node(self.reductions[0])
        self.team = team_size(rows, body.target)
        self.abreast = body.target.group_size // self.team
        self.member = "0"
        self.kept: dict[Array, str] = {}
        """For each term that an earlier pass kept, the private array that holds its value at each
        step.
        """
        self.has_fixed_steps = not (rows.is_split or is_symbolic(rows.length))
        self.across, self.along = self._choose_lanes()
        self.width = self.across.width * self.along.width
        self.in_16_bits = {root for root in self.reductions if self._fits_in_16_bits(root)}

    def _fits_in_16_bits(self, root: Array) -> bool:
        """Whether `root` sums so few bytes that each lane's total fits in 16 bits.

        A CPU adds twice as many 16-bit numbers at a time as 32-bit ones.
        """
        term = root.operands[0]
        while term not in self.kernel.reads and (
            term.op in VIEWS
            or (term.op == "cast" and is_integer(term.dtype) and term.dtype.itemsize > 1)
        ):
            term = term.operands[0]
        sums_bytes = root.attrs["combine"] == "add" and term.dtype == np.uint8
        if not sums_bytes or root.dtype.itemsize <= 2 or self.body.target.gpu:
            return False
        most = 255 * ceil_div(self.along.steps, self.rows.parts)
        return not is_symbolic(most) and most < 2**16

    def _is_per_row(self, root: Array) -> bool:
        """Whether `root` has one value for each row, and not one for each element."""
        return root.op == "reduce" or identical(root.size, self.rows.count)

    def _choose_lanes(self) -> tuple[Lanes, Lanes]:
        """Return the vectors across the rows, and the vectors along a row."""
        rows, probe = self.rows, Body(self.body.target, self.kernel.reads)
        row = variable("row", rows.count)
        position = rows.position(row, variable("step", rows.length))
        probe.text(position)
        for root in self.kernel.roots:
            if root.op == "reduce":
                probe.held[root] = probe.value(root.operands[0], position)
            else:
                probe.value(root, row if self._is_per_row(root) else position)
        if rows.is_contiguous:
            along = Lanes.choose(self.body, rows.length, run_length(probe, "step"))
            if (
                not self.body.target.gpu
                and along.width == 8
                and surely_at_most(_LONG_RUN, along.run)
            ):
                along = replace(along, width=16)  # With two registers, a total waits half as long.
            if self.team > 1 and along.may_overlap:
                # The members read side by side, so narrow vectors without overlap fill a memory
                # transaction too.
                along = replace(along, width=math.gcd(along.run, along.width))
            return Lanes.scalar(rows.count), along
        across = Lanes.choose(self.body, rows.count, run_length(probe, "row"))
        return across, Lanes.scalar(rows.length)

    def write(self) -> None:
        """Write the kernel: share out the tasks, and write the code for one."""
        body, tasks = self.body, self.across.steps * self.rows.parts
        if not body.target.gpu and self.rows.is_split and self._is_wide:
            self._write_strips()
            return
        if self.team == 1:
            elements = self.across.width * ceil_div(self.rows.length, self.rows.parts)
            with each_step(body, tasks, elements) as task:
                self._write_task(task)
            return
        body.groups = ceil_div(tasks, self.abreast)
        if self.rows.is_contiguous:
            self.member, place = body.integer(f"item % {self.team}"), f"item / {self.team}"
        else:
            self.member, place = body.integer(f"item / {self.abreast}"), f"item % {self.abreast}"
        # Every item must reach the barriers, so those past the end repeat the last task.
        last = body.argument(tasks - 1)
        self._write_task(body.variable(f"min(group * {self.abreast} + {place}, {last})", tasks))

    @property
    def _is_wide(self) -> bool:
        """Whether the reduction goes down the columns of a matrix that is many vectors wide."""
        is_wide = typical(self.rows.sizes[-1]) >= 16 * self.across.width
        return is_wide and not self.rows.is_contiguous and not self.across.may_be_short

    def _write_strips(self) -> None:
        """Reduce a strip of neighbouring columns together, so that a CPU reads memory in order."""
        body, rows, steps = self.body, self.rows, self.across.steps
        strips = ceil_div(steps, _STRIP)
        elements = _STRIP * self.across.width * ceil_div(rows.length, rows.parts)
        stores = [x for x in self.kernel.writes if not self._is_per_row(x)]
        with each_step(body, rows.parts * strips, elements) as task:
            part, strip = divmod(task, strips)
            first = body.integer(f"({body.text(strip)}) * {_STRIP}")
            count = body.integer(f"min({body.argument(steps)} - {first}, ({INDEX}){_STRIP})")
            names = {root: body.fresh("totals") for root in self.reductions}

            def columns() -> Iterator[tuple[Index, dict[Array, Term]]]:
                run = math.gcd(self.across.steps_in_a_row, _STRIP)
                with body.loop(0, count, run) as i, body.loop(0, run) as j:
                    start = body.variable(f"(u{INDEX})({first} + {i}) / {run}", steps // run) * run
                    row, _ = self.across.at(body, start + variable(j, run))
                    yield row, {x: Term(f"{y}[{i} + {j}]", row.width) for x, y in names.items()}

            for root, name in names.items():
                body.line(f"{self._total_type(root)} {name}[{_STRIP}];")
            for _, totals in columns():
                body.line(*(f"{total} = {self._empty(root)};" for root, total in totals.items()))
            for _, along, _ in self._steps(part):
                for row, totals in columns():
                    self._visit(rows.position(row, along), None, None, totals, stores)
            for row, totals in columns():
                body.held |= {root: self._finish(root, total) for root, total in totals.items()}
                body.save(filter(self._is_per_row, self.kernel.writes), part * rows.count + row)

    def _write_task(self, task: Index) -> None:
        """Write all the passes of one task, and store its results."""
        part, step = divmod(task, self.across.steps)
        for row, _ in self.across.each(self.body, step):
            self.width, self.kept, self.body.held = row.width * self.along.width, {}, {}
            self._write_passes(part, row)

    def _write_passes(self, part: Index, row: Index) -> None:
        body, rows = self.body, self.rows
        # Find the pass that computes each root. A per-row value is ready only when its pass has
        # ended, so a root that reads it along the row goes in the next pass.
        passes: dict[Array, int] = {}
        for root, reads in self.kernel.roots.items():
            waits = not self._is_per_row(root) or root.op == "reduce"
            earlier = [passes[x] + (waits and self._is_per_row(x)) for x in reads if x in passes]
            passes[root] = max(earlier, default=0)
        count = max(passes.values()) + 1
        held_steps = self._held_steps(row) if count > 1 else None

        for number in range(count):
            roots = [root for root in passes if passes[root] == number]
            totals = {root: self._start(root) for root in roots if root.op == "reduce"}
            stores = [x for x in roots if x in self.kernel.writes and not self._is_per_row(x)]
            if totals or stores:
                terms = [root.operands[0] for root in totals] if number + 1 < count else []
                for position, is_new, overlap in held_steps or self._loop(part, row, terms):
                    self._visit(position, is_new, overlap, totals, stores)
            for root in filter(self._is_per_row, roots):
                is_total = root in totals
                body.held[root] = (
                    self._finish(root, totals[root]) if is_total else body.value(root, row)
                )
        with body.block(f"if ({self.member} == 0)"):
            body.save(filter(self._is_per_row, self.kernel.writes), part * rows.count + row)

    def _held_steps(self, row: Index) -> list[tuple[Index, str | None, str | None]] | None:
        """Unroll a member's steps into one scope, so that later passes find them in registers.

        Each step is given as the first three arguments of `_visit`. The result is None if they do
        not fit.
        """
        if self.team == 1 or not self.has_fixed_steps:
            return None
        body, steps = self.body, self.along.steps
        turns = ceil_div(steps, self.team)
        elements = turns * self.along.width * self.across.width
        if elements > _ELEMENTS_IN_REGISTERS or turns > _STEPS_WRITTEN_OUT:
            return None
        visits = []
        for turn in range(turns):
            step, is_new = f"{self.member} + {turn * self.team}", None
            if (turn + 1) * self.team > steps:
                is_new = f"{step} < {constant(steps)}"
                step = f"{is_new} ? {step} : 0"
            at, overlap = self.along.at(body, body.variable(step, steps))
            visits.append((self.rows.position(row, at), is_new, overlap))
        return visits

    def _loop(
        self, part: Index, row: Index, terms: Sequence[Array]
    ) -> Iterator[tuple[Index, None, str | None]]:
        """Write the loop of one pass, and keep the costly ones of `terms` for later passes."""
        body, width = self.body, self.width
        room = _LONGEST_KEPT_ROW // width
        costly = [x for x in terms if x.op in COSTLY and x not in self.kernel.reads]
        fits = costly and not body.target.gpu and stays_within(self.along.steps, room)
        keeping = {x: body.fresh("kept") for x in costly if fits}
        for node, array in keeping.items():
            body.line(f"{register(node.dtype, width)} {array}[{room}];")
        for step, elements, overlap in self._steps(part):
            position = self.rows.position(row, elements)
            if position.width < width:  # The row is shorter than a vector.
                yield position, None, overlap
                continue
            for node, array in self.kept.items():
                body.assume(node, position, Term(f"{array}[{step}]", width))
            yield position, None, overlap
            for node, array in keeping.items():
                body.assign(Term(f"{array}[{step}]", width), node, position)
            if keeping and self.rows.is_contiguous:
                self._prefetch_coming(position)
        self.kept |= keeping

    def _prefetch_coming(self, position: Index) -> None:
        """Prefetch the next row and this row's results, while a costly pass leaves memory idle."""
        kernel, here = self.kernel, position.first_lane()
        whole = self.rows.count * self.rows.length
        for arrays, ahead in (kernel.reads, self.rows.length), (kernel.writes, 0):
            for array in sorted(arrays, key=lambda x: x.id):
                if here is not None and identical(array.size, whole):
                    self.body.prefetch(array, here + ahead, cache_level=1)

    def _steps(self, part: Index) -> Iterator[tuple[str, Index, str | None]]:
        """Write a member's loop over `part` of a row. Give its counter, elements and overlap."""
        body, steps = self.body, self.along.steps
        start, stop = self.member, constant(steps) if self.has_fixed_steps else body.argument(steps)
        if self.rows.is_split:
            share = body.argument(ceil_div(steps, self.rows.parts))
            first = body.integer(f"({body.text(part)}) * {share}")
            start, stop = f"{first} + {start}", body.integer(f"min({first} + {share}, {stop})")
        is_window = self.team == 1 and self.has_fixed_steps and steps <= 9
        # In a sum of bytes, counting the steps would cost as much as the one addition in each.
        pragma = ["#pragma unroll 8"] * bool(self.in_16_bits and self.rows.is_contiguous)
        if self._has_one_overlap:
            # Only the row's last vector overlaps, so the others need no mask.
            last = body.integer(f"min(({INDEX}){stop}, ({INDEX}){body.argument(steps - 1)})")
            lane = variable(LANE, self.along.width)
            body.line(*pragma)
            with body.loop(start, last) as step:
                yield step, variable(step, steps - 1) * lane.width + lane, None
            start = f"max(({INDEX})({start}), {last})"
        elif not is_window:
            body.line(*pragma)
        with body.loop(start, stop, self.team, unroll=is_window) as step:
            for elements, overlap in self.along.each(body, variable(step, steps)):
                yield step, elements, overlap

    @property
    def _has_one_overlap(self) -> bool:
        """Whether a CPU goes along one long run, whose last vector is moved back."""
        along = self.along
        is_long = identical(along.run, along.size) and surely_at_most(_LONG_RUN, along.size)
        return is_long and along.may_overlap and not self.body.target.gpu

    def _start(self, root: Array) -> Term:
        """Declare the running total of `root`."""
        return self.body.declare(self._total_type(root), self._empty(root), self.width)

    def _total_type(self, root: Array) -> str:
        return vector("ushort" if root in self.in_16_bits else register(root.dtype), self.width)

    def _empty(self, root: Array) -> Term:
        return Term("(ushort)0") if root in self.in_16_bits else _identity(root)

    def _visit(
        self,
        position: Index,
        is_new: str | None,
        overlap: str | None,
        totals: dict[Array, Term],
        stores: Sequence[Array],
    ) -> None:
        """Add the elements at `position` to `totals`, and store the roots in `stores` there.

        `is_new` is a C condition that is false for a step past the end of the row. `overlap` is the
        C for how many lanes an earlier step has already counted. Each is None if it cannot happen.
        """
        body = self.body
        values = {root: body.value(root.operands[0], position) for root in totals}
        for root in stores:
            body.value(root, position)
        with body.block(f"if ({is_new})" if is_new else ""):
            body.save(stores, position)
            for root, total in totals.items():
                value, dtype, width = values[root], root.dtype, total.width
                if overlap:
                    lanes = f"({vector('int', width)})({', '.join(map(str, range(width)))})"
                    choices = [widen(x, dtype, width) for x in (value, _identity(root))]
                    fresh = f"({lanes} >= {convert(overlap, 'int', 1)})"
                    text = body.operations.apply("select", dtype, [fresh, *choices], width)
                    value = body.declare(register(dtype, width), text, width)
                if root in self.in_16_bits:
                    body.line(f"{total} += {convert(widen(value, dtype, width), 'ushort', width)};")
                else:
                    body.line(f"{total} = {self._combine(root, total, value)};")

    def _combine(self, root: Array, a: Term, b: Term) -> str:
        return self.body.combine(root.attrs["combine"], root.dtype, a, b)

    def _finish(self, root: Array, total: Term) -> Term:
        """Return a row's result: combine the lanes of `total`, and then the team's totals."""
        body = self.body
        if root in self.in_16_bits:
            whole = convert(total.text, register(root.dtype), total.width)
            total = body.declare(register(root.dtype, total.width), whole, total.width)
        while self.along.width > 1 and total.width > 1:
            if total.width == 3:
                pair = self._combine(root, Term(f"{total}.x"), Term(f"{total}.y"))
                halves = body.declare(register(root.dtype), pair), Term(f"{total}.z")
            else:
                halves = (
                    Term(f"{total}.lo", total.width // 2),
                    Term(f"{total}.hi", total.width // 2),
                )
            width = halves[0].width
            total = body.declare(register(root.dtype, width), self._combine(root, *halves), width)
        if self.team == 1:
            return total

        kind = register(root.dtype, total.width)
        shared = body.local_array(kind, "totals", body.group_size)
        apart = 1 if self.rows.is_contiguous else self.abreast
        body.line(f"{shared}[item] = {total};", BARRIER)
        with body.block(f"for (int reach = {self.team // 2}; reach > 0; reach /= 2)", unroll=True):
            with body.block(f"if ({self.member} < reach)"):
                other = body.declare(kind, f"{shared}[item + reach * {apart}]", total.width)
                body.line(f"{shared}[item] = {total} = {self._combine(root, total, other)};")
            body.line(BARRIER)
        body.line(f"{total} = {shared}[item - {self.member} * {apart}];", BARRIER)
        return total


def _identity(root: Array) -> Term:
    """Return the value that a reduction starts from, which leaves any term unchanged."""
    value = {
        "add": 0,
        "mul": 1,
        "mul_scaled": SCALED_ONE,
        "maximum": primitives.lowest(root.dtype),
        "minimum": primitives.highest(root.dtype),
    }[root.attrs["combine"]]
    return Term(literal(register(root.dtype), -int(value) if is_bool(root.dtype) else value))
