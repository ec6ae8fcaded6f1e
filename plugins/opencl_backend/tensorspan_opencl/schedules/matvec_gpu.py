"""The GPU's schedule for `matvec`, in which a work group computes a strip of one matrix's columns.

The group's items form *teams*. A team has a few of the strip's columns, and its members take turns
along the depth. Neighbouring items read neighbouring weights, 16 bytes each. The strips are narrow,
so that they fill the device, and no second kernel has to add up parts of the depth.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorspan.backend import is_float
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import INDEX, Term, literal, vector, widen
from tensorspan_opencl.codegen.indexing import LANE, Index, variable
from tensorspan_opencl.codegen.writer import BARRIER
from tensorspan_opencl.extents import ceil_div, floor_power_of_two
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.maps import write_roots
from tensorspan_opencl.schedules.matvec import (
    PIECE_BYTES,
    Matrix,
    add_products,
    matrices_of,
    statistics_of,
    vector_at,
)

# A member has this many reads under way at once.
_READS = 8
_MOST_MEMBERS = 128
_ADDED_AT_ONCE = 16


def write_matvec_gpu(body: Body, kernel: Kernel) -> None:
    """Write a `matvec` kernel for a GPU."""
    _Strip(body, kernel).write()


class _Strip:
    """The state of the kernel while it is written. Each team has `own` columns."""

    def __init__(self, body: Body, kernel: Kernel) -> None:
        self.body, self.kernel, self.node = body, kernel, kernel.first
        self.x, self.bits, items = self.node.operands[0], self.node.attrs["bits"], body.group_size
        self.is_by_depth = self.node.attrs["layout"] == "by depth"
        most = PIECE_BYTES // self.x.dtype.itemsize
        if self.is_by_depth:
            self.own = math.gcd(most, *self.node.attrs["widths"])
            # Wide strips suit the memory best, but only while there are enough of them.
            strips = self.node.size / self.own / body.target.units
            self.teams = 8 if strips >= 16 else 4 if strips >= 3 else 2
            self.members = items // self.teams
            self.team, self.member = f"item % {self.teams}", f"item / {self.teams}"
        else:
            self.lanes = PIECE_BYTES * 8 // self.bits if self.bits else most
            self.members = min(floor_power_of_two(self.x.size // self.lanes), _MOST_MEMBERS, items)
            self.own, self.teams = min(_READS, self.members), items // self.members
            self.team, self.member = f"item / {self.members}", f"item % {self.members}"
        self.width = self.teams * self.own

    def write(self) -> None:
        """Write the kernel, and set the size of the launch."""
        body = self.body
        for node in statistics_of(self.kernel):
            terms, total = node.operands[0], body.declare("float", 0)
            with body.loop("item", terms.size, body.group_size) as i:
                body.line(f"{total} += {body.value(terms, variable(i, terms.size))};")
            body.held[node] = _added_up(body, [total.text], "item", "0", 1)

        sums = [body.declare("float", 0).text for _ in range(self.own)]
        start, stop, body.groups = body.integer(0), body.integer(0), 0
        for matrix in matrices_of(self.node):
            first, body.groups = body.groups, body.groups + ceil_div(matrix.columns, self.width)
            with body.block(f"{'else ' * bool(first)}if (group < {body.groups})"):
                left = body.integer(f"(group - {first}) * {self.width}")
                body.line(f"{start} = {matrix.start} + {left};")
                body.line(f"{stop} = {matrix.start + matrix.columns};")
                multiply = self._multiply_rows if self.is_by_depth else self._multiply_columns
                multiply(matrix, body.integer(f"{left} + {self.team} * {self.own}"), sums)
        column = f"{self.team} * {self.own}"
        body.held[self.node] = _added_up(body, sums, self.member, column, self.width)
        with body.block(f"if (item < {self.width} && {start} + item < {stop})"):
            write_roots(body, self.kernel, body.variable(f"{start} + item", self.node.size))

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
                terms.append((total, body.value(self.x, row), matrix.read(body, row, columns)))
            add_products(body, *terms)

        # All the reads of a round are written before its products, so that they overlap.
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
            factors = widen(body.value(self.x, deep), self.x.dtype, lanes)
            reads = [matrix.read(body, x, deep) for x in columns]
            for total, weights in zip(sums, reads, strict=True):
                terms = ((total, f"{factors}.s{i}", f"{weights}.s{i}") for i in range(lanes))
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
        lanes = PIECE_BYTES // x.dtype.itemsize
        factors: list[str] = []
        for first in range(0, self.lanes, lanes):
            term = body.value(x, number * self.lanes + first + variable(LANE, lanes))
            factors += (f"{widen(term, x.dtype, lanes)}.s{i}" for i in range(lanes))
        is_whole = not any(is_float(y.dtype) for y in matrix.operands[2:])
        for total, (words, zero, scale) in zip(sums, pieces, strict=True):
            steps = [_field(words, i, bits, zero, is_whole) for i in range(self.lanes)]
            if x.dtype == np.float16:
                # These products cannot overflow, so the scale can wait until they are added up.
                part = body.declare("float", 0)
                add_products(body, *((part, a, b) for a, b in zip(factors, steps, strict=True)))
                add_products(body, (total, part, scale))
            else:
                weights = (f"({step} * {scale})" for step in steps)
                add_products(body, *((total, a, b) for a, b in zip(factors, weights, strict=True)))


def _field(words: Term, number: int, bits: int, zero: str, is_whole: bool) -> str:
    """Return the C for field `number` of four words, as a float, less its zero point.

    A conversion is slow, and a shift costs as much as the product. So the field stays where it is
    in a half of its word, and gets the exponent at which its lowest bit counts 1. That adds a power
    of two to it, which can be added to the zero point too if that `is_whole`.
    """
    word, place = divmod(number * bits, 32)
    half, shift = divmod(place, 16)
    field = f"({words}.s{word} >> {16 * half} & {(2**bits - 1) << shift}u)"
    exponent, bias = (150 - shift) << 23, literal("float", 2 ** (23 - shift))
    lowered = f"({bias} + {zero})" if is_whole else f"{bias} - {zero}"
    return f"(as_float({field} | {exponent}u) - {lowered})"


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
