"""The CPU's schedule for `matvec`, in which each core takes an equal share of every matrix.

A work item first computes the vector into an array of its own. It then reads its weights in the
order in which they lie, and asks for them well before it needs them.
"""

from __future__ import annotations

import math

from tensorspan.backend import Array
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import INDEX, Term, vector
from tensorspan_opencl.codegen.indexing import LANE, Index, variable
from tensorspan_opencl.extents import ceil_div
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import Lanes, sum_of_lanes
from tensorspan_opencl.schedules.maps import write_roots
from tensorspan_opencl.schedules.matvec import (
    PIECE_BYTES,
    Matrix,
    matrices_of,
    statistics_of,
    vector_at,
)
from tensorspan_opencl.schedules.sums import add_products

# A share has at most this many columns, so that its sums stay in the first-level cache. It has at
# least this many weights, so that it is worth a thread.
_WIDEST_SHARE, _LEAST_SHARE = 4096, 2**15
_ROWS_TOGETHER, _COLUMNS_TOGETHER = 8, 4
_BYTES_AHEAD, _CACHE_LINE = 4096, 64


def write_matvec_cpu(body: Body, kernel: Kernel) -> None:
    """Write a `matvec` kernel for a CPU."""
    _Share(body, kernel).write()


class _Share:
    """The state of the kernel while it is written. The array `x` holds the vector."""

    def __init__(self, body: Body, kernel: Kernel) -> None:
        self.body, self.kernel, self.node = body, kernel, kernel.first
        self.layout, self.bits = self.node.attrs["layout"], self.node.attrs["bits"]
        self.depth, units = self.node.operands[0].size, body.target.units
        self.lanes = math.gcd(self.depth, 16 if self.bits else body.target.width)
        rounds = ceil_div(max(self.node.attrs["widths"]), units * _WIDEST_SHARE)
        worthwhile = max(self.depth * self.node.size // _LEAST_SHARE, 1)
        body.groups, body.group_size = min(rounds * units, worthwhile), 1

    def write(self) -> None:
        """Write the kernel."""
        body = self.body
        self._prepare_vector()
        for matrix in matrices_of(self.node):
            columns = Lanes.along(matrix.columns, body.target.width)
            share = ceil_div(columns.steps, body.groups)
            first = body.integer(f"group * {share}")
            count = body.integer(f"min({first} + {share}, ({INDEX}){columns.steps}) - {first}")

            def at(j: str, columns: Lanes = columns, first: str = first) -> Index:
                return columns.at(body, body.variable(f"{first} + {j}", columns.steps))[0]

            with body.block():
                body.line(f"{vector('float', columns.width)} sums[{share}];")
                if self.layout == "by depth":
                    with body.loop(0, count) as j:
                        body.line(f"sums[{j}] = 0;")
                    whole = self.depth - self.depth % _ROWS_TOGETHER
                    for start, stop in (0, whole), (whole, self.depth):
                        rows = min(stop - start, _ROWS_TOGETHER)
                        if rows:
                            with body.loop(start, stop, rows) as k, body.loop(0, count) as j:
                                self._add_rows(matrix, k, rows, at(j), f"sums[{j}]")
                else:
                    with body.loop(0, count) as j:
                        self._find_sums(matrix, at(j), f"sums[{j}]")
                with body.loop(0, count) as j:
                    body.held[self.node] = Term(f"sums[{j}]", columns.width)
                    write_roots(body, self.kernel, at(j) + matrix.start)

    def _prepare_vector(self) -> None:
        """Compute the statistics, and then fill the array `x`."""
        body, source = self.body, self.node.operands[0]
        for node in statistics_of(self.kernel):
            terms = node.operands[0]
            lanes = math.gcd(terms.size, body.target.width)
            total = body.declare(vector("float", lanes), 0, lanes)
            with body.loop(0, terms.size // lanes) as i:
                body.line(f"{total} += {body.value(terms, vector_at(i, terms.size, lanes))};")
            body.held[node] = Term(sum_of_lanes(body, total))
        steps = self.depth // self.lanes
        body.line(f"{vector('float', self.lanes)} x[{steps}];")
        with body.loop(0, steps) as i:
            body.assign(Term(f"x[{i}]", self.lanes), source, vector_at(i, self.depth, self.lanes))
        if self.bits:
            self._shrink_if_huge(steps)
        if self.bits == 4:
            # The low halves of a piece's bytes hold its even weights, and the high halves the rest.
            with body.loop(0, steps, 2) as i:
                a, b = (body.declare("float16", f"x[{i} + {n}]") for n in (0, 1))
                body.line(f"x[{i}] = (float16)({a}.even, {b}.even);")
                body.line(f"x[{i} + 1] = (float16)({a}.odd, {b}.odd);")

    def _shrink_if_huge(self, steps: int) -> None:
        """Multiply `x` by `shrink`, so that no product overflows before its scale is applied."""
        body, huge = self.body, self.body.declare("int16", 0)
        with body.loop(0, steps) as i:
            body.line(f"{huge} |= fabs(x[{i}]) > 0x1p100f;")
        body.line(f"float shrink = any({huge}) ? 0x1p-24f : 1;")
        with body.loop(0, steps) as i:
            body.line(f"x[{i}] *= shrink;")

    def _add_rows(self, matrix: Matrix, first: str, rows: int, columns: Index, sums: str) -> None:
        """Add to `sums` the products for `rows` rows of weights, from the row `first`."""
        body, (weights,) = self.body, matrix.operands
        total = body.declare(vector("float", columns.width), sums)
        for i in range(rows):
            row = variable(first, self.depth - rows + 1) + i
            ahead = (row + rows) * matrix.columns + columns - variable(LANE, columns.width)
            self._prefetch(weights, ahead)
            factor = f"((float *)x)[{first} + {i}]"
            add_products(body, (total, factor, matrix.read(body, row, columns)))
        body.line(f"{sums} = {total};")

    def _find_sums(self, matrix: Matrix, columns: Index, sums: str) -> None:
        """Set the vector `sums` to the dot products for `columns`, a few of them at a time."""
        body, lanes, together = self.body, self.lanes, _COLUMNS_TOGETHER
        fields = 8 // (self.bits or 8)
        left, steps = columns - variable(LANE, columns.width), self.depth // lanes // fields
        weights = matrix.operands[0]
        length = weights.size // matrix.columns
        with body.loop(0, columns.width // together) as n:
            first = left + variable(n, columns.width // together) * together
            totals = [body.declare(vector("float", lanes), 0, lanes) for _ in range(together)]
            body.line("#pragma unroll 2")
            with body.loop(0, steps) as i:
                taken, size = together * length // steps, weights.dtype.itemsize
                for ahead in range(_BYTES_AHEAD, _BYTES_AHEAD + taken * size, _CACHE_LINE):
                    self._prefetch(
                        weights, first * length + variable(i, steps) * taken + ahead // size
                    )
                for j, total in enumerate(totals):
                    add_products(body, (total, *self._factors(matrix, first + j, i)))
            for j, total in enumerate(totals):
                whole = sum_of_lanes(body, total) + " / shrink" * bool(self.bits)
                body.line(f"((float *)&{sums})[{n} * {together} + {j}] = {whole};")

    def _factors(self, matrix: Matrix, column: Index, step: str) -> tuple[str, str]:
        """Return the C for two factors, whose product one step adds to the sums of `column`."""
        body = self.body
        if not self.bits:
            return f"x[{step}]", matrix.read(body, column, vector_at(step, self.depth, self.lanes))
        number = variable(step, self.depth * self.bits // 8 // PIECE_BYTES)
        address, zero, scale = matrix.piece(body, column, number, self.bits)
        fields = body.declare("int16", f"CONVERT(int16, vload16(0, {address}))")
        halves = [fields.text] if self.bits == 8 else [f"{fields} & 15", f"{fields} >> 4"]
        first, *rest = (f"(CONVERT(float16, {x}) - {zero})" for x in halves)
        unscaled = body.declare("float16", f"x[{step} * {len(halves)}] * {first}")
        add_products(body, *((unscaled, f"x[{step} * 2 + 1]", x) for x in rest))
        return unscaled.text, scale

    def _prefetch(self, weights: Array, position: Index) -> None:
        """Ask for weights that lie in a buffer as they are. Others are left to the processor."""
        while weights.op == "reshape" and weights not in self.kernel.reads:
            weights = weights.operands[0]
        if weights in self.kernel.reads:
            self.body.prefetch(weights, position, cache_level=1)
