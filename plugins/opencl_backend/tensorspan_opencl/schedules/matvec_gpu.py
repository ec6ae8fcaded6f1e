"""The GPU's schedule for `matvec`, in which a work group computes a strip of one matrix's columns.

The group's items form *teams*. A team has a few of the strip's columns, and its members take turns
along the depth. Neighbouring items read neighbouring weights, 16 bytes each. The strips are narrow,
so that they fill the device, and no second kernel has to add up parts of the depth.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensorspan.backend import Array, is_float
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import INDEX, Term, literal, vector, widen
from tensorspan_opencl.codegen.indexing import LANE, Index, variable
from tensorspan_opencl.codegen.writer import BARRIER
from tensorspan_opencl.extents import ceil_div, floor_power_of_two
from tensorspan_opencl.schedules import chunks
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import sum_of_lanes
from tensorspan_opencl.schedules.maps import write_roots
from tensorspan_opencl.schedules.matvec import (
    PIECE_BYTES,
    Matrix,
    matrices_of,
    statistics_of,
    vector_at,
)
from tensorspan_opencl.schedules.sums import add_products
from tensorspan_opencl.target import Target

# A member has this many reads under way at once.
_READS = 8
_MOST_MEMBERS, _MOST_TEAMS = 128, 16
_ADDED_AT_ONCE = 16
# Each group prepares the vector for itself, so there are few groups, which take several strips.
_GROUPS_PER_UNIT = 4
_TABLE_BYTES = 14 * 2**10


def can_prepare(depth: int, target: Target) -> bool:
    """Whether local memory has room for a vector, beside the tables in which sums are added up."""
    return 4 * (depth + depth // 8) + _TABLE_BYTES <= target.local_bytes


def write_matvec_gpu(body: Body, kernel: Kernel) -> None:
    """Write a `matvec` kernel for a GPU."""
    _Strip(body, kernel).write()


class _Strip:
    """The state of the kernel while it is written. Each team has `own` columns."""

    def __init__(self, body: Body, kernel: Kernel) -> None:
        self.body, self.kernel, self.node = body, kernel, kernel.first
        self.x, self.bits, items = self.node.operands[0], self.node.attrs["bits"], body.group_size
        self.is_by_depth = self.node.attrs["layout"] == "by depth"
        most, units = PIECE_BYTES // self.x.dtype.itemsize, body.target.units
        if self.is_by_depth:
            self.own = math.gcd(most, *self.node.attrs["widths"])
            # Wide strips suit the memory best, but only while there are enough of them.
            for_all_units = floor_power_of_two(int(self.node.size / self.own / units * 1.25))
            self.teams = min(max(for_all_units, 2), _MOST_TEAMS, items // self.own)
            self.members = items // self.teams
            self.team, self.member = f"item % {self.teams}", f"item / {self.teams}"
        else:
            self.lanes = PIECE_BYTES * 8 // self.bits if self.bits else most
            reads, members = _READS, _MOST_MEMBERS
            if self.bits:
                # Unpacking takes registers, and small teams spend less on adding up their sums.
                reads = _READS // 2
                members = max(floor_power_of_two(5 * units * items * reads // self.node.size), 32)
            pieces = floor_power_of_two(self.x.size // self.lanes)
            self.members = min(pieces, members, _MOST_MEMBERS, items)
            self.own, self.teams = min(reads, self.members), items // self.members
            self.team, self.member = f"item / {self.members}", f"item % {self.members}"
        self.width = self.teams * self.own
        self.prepared = ""
        """The array in local memory that holds the vector, if the kernel computes that."""

    def write(self) -> None:
        """Write the kernel, and set the size of the launch."""
        body, matrices = self.body, matrices_of(self.node)
        strips = sum(ceil_div(matrix.columns, self.width) for matrix in matrices)
        is_computed = chunks.source_of(self.x) not in self.kernel.reads
        is_computed &= can_prepare(self.x.size, body.target)
        turns = ceil_div(strips, _GROUPS_PER_UNIT * body.target.units) if is_computed else 1
        body.groups = ceil_div(strips, turns)
        if is_computed:
            self._prepare()
        with body.loop("group", strips, body.groups) as strip:
            self._write_strip(matrices, strip)

    def _prepare(self) -> None:
        """Compute the vector into local memory, after any statistics that it needs."""
        body, x = self.body, self.x

        def vectors(node: Array) -> Iterator[tuple[str, Term]]:
            lanes = math.gcd(node.size, 4)
            with body.shared_loop(node.size // lanes, unroll=node.size <= 4096) as i:
                term = body.value(node, vector_at(i, node.size, lanes))
                yield i, Term(widen(term, node.dtype, lanes), lanes)

        for node in statistics_of(self.kernel):
            total = body.declare("float", 0)
            for _, term in vectors(node.operands[0]):
                body.line(f"{total} += {sum_of_lanes(body, term)};")
            body.held[node] = _added_up(body, [total.text], "item", "0", 1)
        self.prepared = body.local_array("float4", "vector", (x.size + x.size // 8) // 4 + 1)
        for i, term in vectors(x):
            body.line(f"{self._prepared_at(f'{i} * {term.width}', term.width)} = {term};")
        body.line(BARRIER)

    def _prepared_at(self, first: str, lanes: int) -> str:
        """Return the C for some elements of the prepared vector.

        A gap after each 32 puts the pieces of neighbouring members into different banks.
        """
        at = f"(__local float *){self.prepared} + ({first}) + ({first}) / 32 * 4"
        return f"(*(__local {vector('float', lanes)} *)({at}))"

    def _factors(self, first: Index, count: int) -> list[str]:
        """Return the C for each of `count` elements of the vector, from `first` on."""
        body, found = self.body, list[str]()
        lanes = min(count, 4 if self.prepared else PIECE_BYTES // self.x.dtype.itemsize)
        for start in (first + i for i in range(0, count, lanes)):
            if self.prepared:
                text = self._prepared_at(body.text(start), lanes)
                text = body.declare(vector("float", lanes), text).text
            else:
                text = widen(body.value(self.x, start + variable(LANE, lanes)), self.x.dtype, lanes)
            found += [f"{text}.s{i}" for i in range(lanes)] if lanes > 1 else [text]
        return found

    def _write_strip(self, matrices: Sequence[Matrix], strip: str) -> None:
        """Compute and store the results of one strip."""
        body = self.body
        sums = [body.declare("float", 0).text for _ in range(self.own)]
        start, stop, end = body.integer(0), body.integer(0), 0
        for matrix in matrices:
            first, end = end, end + ceil_div(matrix.columns, self.width)
            with body.block(f"{'else ' * bool(first)}if ({strip} < {end})"):
                left = body.integer(f"({strip} - {first}) * {self.width}")
                body.line(f"{start} = {matrix.start} + {left};")
                body.line(f"{stop} = {matrix.start + matrix.columns};")
                multiply = self._multiply_rows if self.is_by_depth else self._multiply_columns
                multiply(matrix, body.integer(f"{left} + {self.team} * {self.own}"), sums)
        column = f"{self.team} * {self.own}"
        body.held[self.node] = _added_up(body, sums, self.member, column, self.width)
        with body.block(f"if (item < {self.width} && {start} + item < {stop})"):
            write_roots(body, self.kernel, body.variable(f"{start} + item", self.node.size))
        body.line(BARRIER)

    def _multiply_rows(self, matrix: Matrix, left: str, sums: Sequence[str]) -> None:
        """Find a member's `sums` for the columns from `left`, which are neighbours in memory."""
        body, own, depth = self.body, self.own, self.x.size
        last = matrix.columns // own - 1
        step = body.integer(f"min({left} / {own}, ({INDEX}){last})")
        columns = vector_at(step, matrix.columns, own)
        total = body.declare(vector("float", own), 0)

        def add(first: object, turns: int) -> None:
            terms = []
            for turn in range(turns):
                k = f"{first} + {turn * self.members} + {self.member}"
                row = body.variable(k, depth)
                terms.append((total, matrix.read(body, row, columns), self._factors(row, 1)[0]))
            body.finish_reads()
            add_products(body, *terms)

        turns, rest = divmod(depth, self.members)
        each = ceil_div(turns, ceil_div(turns, _READS)) if turns else 1
        whole = turns // each * each * self.members
        if whole:
            with body.loop(0, whole, each * self.members) as first:
                add(first, each)
        add(whole, turns % each)
        if rest:
            with body.block(f"if ({self.member} < {rest})"):
                add(depth - rest, 1)
        body.line(*(f"{x} = {total}.s{i};" for i, x in enumerate(sums)))

    def _multiply_columns(self, matrix: Matrix, left: str, sums: Sequence[str]) -> None:
        """Find a member's `sums` for the columns from `left`, each of which lies in one run."""
        body, lanes, depth, last = self.body, self.lanes, self.x.size, matrix.columns - 1
        columns = [
            body.variable(f"min({left} + {j}, ({INDEX}){last})", matrix.columns)
            for j in range(self.own)
        ]
        with body.loop(self.member, depth // lanes, self.members) as step:
            if self.bits:
                self._add_pieces(matrix, columns, variable(step, depth // lanes), sums)
                return
            deep = vector_at(step, depth, lanes)
            factors = self._factors(variable(step, depth // lanes) * lanes, lanes)
            reads = [matrix.read(body, x, deep) for x in columns]
            body.finish_reads()
            for total, weights in zip(sums, reads, strict=True):
                terms = ((total, x, f"{weights}.s{i}") for i, x in enumerate(factors))
                add_products(body, *terms)

    def _add_pieces(
        self, matrix: Matrix, columns: Sequence[Index], number: Index, sums: Sequence[str]
    ) -> None:
        """Add to `sums` the products for the piece `number` of each of the packed `columns`."""
        body, bits, x = self.body, self.bits, self.x
        pieces = []
        for column in columns:
            address, zero, scale = matrix.piece(body, column, number, bits)
            words = body.declare("uint4", f"*(__global const uint4 *)({address})")
            pieces.append((words, zero, scale))
        factors = self._factors(number * self.lanes, self.lanes)
        body.finish_reads()
        is_whole = not any(is_float(y.dtype) for y in matrix.operands[2:])
        for total, (words, zero, scale) in zip(sums, pieces, strict=True):
            steps = [_field(body, words, i, bits, zero, is_whole) for i in range(self.lanes)]
            if x.dtype == np.float16:
                # These products cannot overflow, so the scale can wait until they are added up.
                part = body.declare("float", 0)
                add_products(body, *((part, a, b) for a, b in zip(factors, steps, strict=True)))
                add_products(body, (total, part, scale))
            else:
                weights = (f"({step} * {scale})" for step in steps)
                add_products(body, *((total, a, b) for a, b in zip(factors, weights, strict=True)))


def _field(body: Body, words: Term, number: int, bits: int, zero: str, is_whole: bool) -> str:
    """Return the C for field `number` of four words, as a float, less its zero point.

    A conversion is slow, and a shift costs as much as the product. So the field stays where it is
    in a half of its word, and gets the exponent at which its lowest bit counts 1. That adds a power
    of two to it, which can be added to the zero point too if that `is_whole`.
    """
    word, place = divmod(number * bits, 32)
    half, shift = divmod(place, 16)
    field = f"({words}.s{word} >> {16 * half} & {(2**bits - 1) << shift}u)"
    # An instruction has room for one number. With this one in a register, `&` and `|` are one.
    exponent = body.argument((150 - shift) << 23, "uint", key=f"exponent{shift}")
    bias = literal("float", 2 ** (23 - shift))
    lowered = f"({bias} + {zero})" if is_whole else f"{bias} - {zero}"
    return f"(as_float({field} | {exponent}) - {lowered})"


def _added_up(body: Body, sums: Sequence[str], row: str, column: str, width: int) -> Term:
    """Add up the rows of a table that is `width` wide, and return column `item % width`.

    Each item gives the `sums` that lie in its `row`, from its `column` on.
    """
    # An odd pitch spreads a column over the banks of local memory.
    rows, pitch = body.group_size * len(sums) // width, width | 1
    table = body.local_array("float", body.fresh("table"), rows * pitch)
    body.line(*(f"{table}[{row} * {pitch} + {column} + {j}] = {x};" for j, x in enumerate(sums)))
    body.line(BARRIER)
    while True:
        count = min(rows, _ADDED_AT_ONCE)
        rows //= count
        place = body.integer(f"item / {width} % {rows} * {pitch} + item % {width}")
        terms = " + ".join(f"{table}[{place} + {i * rows * pitch}]" for i in range(count))
        if rows == 1:
            return body.declare("float", terms)
        body.line(f"if (item < {rows * width}) {table}[{place}] = {terms};", BARRIER)
