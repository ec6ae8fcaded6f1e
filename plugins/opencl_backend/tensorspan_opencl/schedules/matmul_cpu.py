"""Matmul on a CPU: a work item computes a block of the result that is a few vectors wide.

It copies a panel of the right operand, small enough for the first cache, and multiplies it by six
rows of the left at a time, with the sums in registers.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import INDEX, vector, widen
from tensorspan_opencl.codegen.indexing import LANE, Index, variable
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import Lanes, widest
from tensorspan_opencl.schedules.matmul import Operand, Problem, accumulator, write_tail
from tensorspan_opencl.target import ceil_div

_ROWS = 6
_BLOCK_ROWS = 32 * _ROWS
_PANEL_DEPTH = 96  # A multiple of every vector width.


def write_matmul_cpu(body: Body, kernel: Kernel) -> None:
    _Block(body, kernel).write()


class _Block:
    def __init__(self, body: Body, kernel: Kernel) -> None:
        self.body, self.kernel = body, kernel
        self.problem = problem = Problem.of(kernel.first)
        self.left, self.right = (Operand(kernel, side, body.target) for side in (0, 1))
        self.kind = accumulator(problem.dtype)
        width = widest(
            min(body.target.width * 4 // max(problem.dtype.itemsize, 4), problem.columns)
        )
        self.columns = Lanes(problem.columns, problem.columns, width, problem.columns % width > 0)
        self.wide = vector(self.kind, width)
        # Processors with 16 lanes have 32 registers, and most others have 16.
        most = 4 if body.target.width == 16 else 2
        across = ceil_div(self.columns.steps, most)
        self.vectors = ceil_div(self.columns.steps, across)

        parts = kernel.first.attrs["parts"]
        matrices = parts * problem.batch
        wanted = ceil_div(2 * body.target.units, matrices * across)
        height = ceil_div(problem.rows, max(ceil_div(problem.rows, _BLOCK_ROWS), wanted))
        height = ceil_div(height, _ROWS) * _ROWS
        down = ceil_div(problem.rows, height)
        body.groups, body.group_size = matrices * down * across, 1

        blocks = body.argument(across), body.argument(down)
        each, rows = body.argument(height), body.argument(problem.rows)
        self.first_vector = body.integer(f"group % {blocks[0]} * {self.vectors}")
        self.top = body.integer(f"group / {blocks[0]} % {blocks[1]} * {each}")
        self.height = body.integer(f"min({each}, {rows} - {self.top})")
        self.matrix = body.variable(f"group / {blocks[0]} / {blocks[1]}", matrices)
        part, self.batch = divmod(self.matrix, problem.batch)
        share = body.argument(ceil_div(problem.depth, parts * _PANEL_DEPTH) * _PANEL_DEPTH)
        self.start = body.integer(f"({body.text(part)}) * {share}")
        self.stop = body.integer(f"min({self.start} + {share}, {body.argument(problem.depth)})")

    def write(self) -> None:
        body, vectors = self.body, self.vectors
        body.line(
            f"{self.wide} sums[{_BLOCK_ROWS}][{vectors}], panel[{_PANEL_DEPTH}][{vectors}];",
            f"{self.kind} strip[{_ROWS}][{_PANEL_DEPTH}];",
        )
        with body.loop(0, f"({self.height} + {_ROWS - 1}) / {_ROWS} * {_ROWS}") as i:
            body.line(*(f"sums[{i}][{j}] = 0;" for j in range(vectors)))
        with body.loop(self.start, self.stop, _PANEL_DEPTH) as first:
            depth = body.integer(f"min({self.stop} - {first}, ({INDEX}){_PANEL_DEPTH})")
            self._copy_panel(first, depth)
            with body.loop(0, self.height, _ROWS) as row:
                self._multiply(row, depth, self._left_rows(row, first, depth))
        with body.loop(0, self.height) as i, body.loop(0, vectors) as j:
            row_index = body.variable(f"{self.top} + {i}", self.problem.rows)
            column = self._column(j)
            write_tail(body, self.kernel, self.matrix, row_index, column, f"sums[{i}][{j}]")

    def _column(self, j: str) -> Index:
        """The columns of the block's vector `j`. Past the edge, the last vector is repeated."""
        body, steps = self.body, self.columns.steps
        step = body.variable(f"min({self.first_vector} + {j}, {body.argument(steps - 1)})", steps)
        return self.columns.at(body, step)[0]

    def _row(self, offset: str) -> Index:
        text = f"{self.top} + min({offset}, {self.height} - 1)"
        return self.body.variable(text, self.problem.rows)

    def _copy_panel(self, first: str, depth: str) -> None:
        body = self.body
        with body.loop(0, depth) as k, body.loop(0, self.vectors, unroll=True) as j:
            deep = body.variable(f"{first} + {k}", self.problem.depth)
            value = self.right.value(body, self.batch, self._column(j), deep)
            text = widen(value, self.problem.dtype, self.columns.width)
            body.line(f"panel[{k}][{j}] = as_{self.wide}({text});")

    def _left_rows(self, row: str, first: str, depth: str) -> Callable[[int, str], str]:
        """Make six rows of the left operand cheap to read. Returns the text of element (i, k)."""
        body, left, problem = self.body, self.left, self.problem
        if left.is_plain and not left.depth_run and problem.dtype.itemsize != 2:
            rows = [self._row(f"{row} + {i}") for i in range(_ROWS)]

            def in_place(i: int, k: str) -> str:
                deep = body.variable(f"{first} + {k}", problem.depth)
                return f"as_{self.kind}({left.value(body, self.batch, rows[i], deep)})"

            return in_place

        run = math.gcd(left.depth_run, problem.depth) if left.along_depth else 1
        width = 3 if run == 3 else math.gcd(run, body.target.width)
        with body.loop(0, _ROWS) as i:
            outer = self._row(f"{row} + {i}")
            with body.loop(0, f"{depth} / {width}") as k:
                step = body.variable(f"{first} / {width} + {k}", problem.depth // width)
                value = left.value(body, self.batch, outer, step * width + variable(LANE, width))
                text = f"as_{vector(self.kind, width)}({widen(value, problem.dtype, width)})"
                if width == 1:
                    body.line(f"strip[{i}][{k}] = {text};")
                else:
                    body.line(f"vstore{width}({text}, {k}, strip[{i}]);")
        return lambda i, k: f"strip[{i}][{k}]"

    def _multiply(self, row: str, depth: str, left: Callable[[int, str], str]) -> None:
        body = self.body
        places = {
            (i, j): f"sums[{row} + {i}][{j}]" for i in range(_ROWS) for j in range(self.vectors)
        }
        sums = {at: body.declare(self.wide, place) for at, place in places.items()}
        with body.loop(0, depth) as k:
            factors = [body.declare(self.kind, left(i, k)) for i in range(_ROWS)]
            with body.block():
                body.line("#pragma OPENCL FP_CONTRACT ON")
                body.line(
                    *(f"{x} += {factors[i]} * panel[{k}][{j}];" for (i, j), x in sums.items())
                )
        body.line(*(f"{places[at]} = {total};" for at, total in sums.items()))
