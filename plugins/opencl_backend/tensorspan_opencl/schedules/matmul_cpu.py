"""The CPU's schedule for matmul, in which a work item computes one block of the result.

A block is a few vectors wide. The item copies a *panel* of the right operand, which is small enough
to stay in the cache. It multiplies the panel by one *strip* of the left operand's rows at a time,
with the sums in registers. After the last panel, it computes the tail of each strip while the strip
is still in the first-level cache.
"""

from __future__ import annotations

from collections.abc import Callable

from tensorspan.backend.sizes import identical, maximum, minimum
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import INDEX, vector, widen
from tensorspan_opencl.codegen.indexing import LANE, Index, variable
from tensorspan_opencl.codegen.writer import constant
from tensorspan_opencl.extents import ceil_div, common_factor, is_symbolic, stays_within, typical
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import Lanes, widest
from tensorspan_opencl.schedules.matmul import Operand, Problem, accumulator, write_tail
from tensorspan_opencl.schedules.sums import LONGEST_SUM
from tensorspan_opencl.target import Target

_STRIP_ROWS = 6
_BLOCK_ROWS = 32 * _STRIP_ROWS
_PANEL_DEPTH = 128
_CACHE_LINE = 64
_LEAST_PART = 4096


def choose_parts(problem: Problem, target: Target) -> int:
    """Return how many parts to cut the depth into, so that a small result still uses every core."""
    usual = problem.typical()
    if usual.batch * usual.rows * usual.columns > 8192:
        return 1
    if usual.depth < 2 * _LEAST_PART and stays_within(problem.depth, LONGEST_SUM):
        return 1
    return maximum(minimum(2 * target.units, problem.depth // _LEAST_PART), 1)


def write_matmul_cpu(body: Body, kernel: Kernel) -> None:
    """Write a matmul kernel for a CPU."""
    _Block(body, kernel).write()


class _Block:
    """The block of one work item, with the code that computes it.

    Making a block sets the size of the launch and writes the block's bounds. The block has `height`
    rows from `top`, and `vectors` vectors of columns from `first_vector`. Its part of the depth
    goes from `start` to `stop`.
    """

    def __init__(self, body: Body, kernel: Kernel) -> None:
        self.body, self.kernel = body, kernel
        self.problem = problem = Problem.of(kernel.first)
        self.left, self.right = (Operand(kernel, side, body.target) for side in (0, 1))
        self.kind = accumulator(problem.dtype)
        lanes = body.target.width * 4 // max(problem.dtype.itemsize, 4)
        self.columns = Lanes.along(problem.columns, lanes)
        self.wide = vector(self.kind, self.columns.width)
        # Processors with 16 lanes have 32 registers, and most others have 16.
        most = 4 if body.target.width == 16 else 2
        across = ceil_div(self.columns.steps, most)
        self.vectors = most if is_symbolic(across) else ceil_div(self.columns.steps, across)

        # Along the depth, the left operand has runs of neighbours, such as a pixel's channels.
        run = common_factor(self.left.depth_run, problem.depth) if self.left.along_depth else 1
        self.run = 3 if identical(run, 3) else common_factor(run, 64)
        self.panel_depth = _PANEL_DEPTH // self.run * self.run

        parts = kernel.first.attrs["parts"]
        matrices = parts * problem.batch
        wanted = ceil_div(2 * body.target.units, typical(matrices * across))
        height = ceil_div(problem.rows, maximum(ceil_div(problem.rows, _BLOCK_ROWS), wanted))
        height = ceil_div(height, _STRIP_ROWS) * _STRIP_ROWS
        down = ceil_div(problem.rows, height)
        body.groups, body.group_size = matrices * down * across, 1

        blocks = body.argument(across), body.argument(down)
        each, rows = body.argument(height), body.argument(problem.rows)
        self.first_vector = body.integer(f"group % {blocks[0]} * {self.vectors}")
        self.top = body.integer(f"group / {blocks[0]} % {blocks[1]} * {each}")
        self.height = body.integer(f"min({each}, {rows} - {self.top})")
        self.matrix = body.variable(f"group / {blocks[0]} / {blocks[1]}", matrices)
        part, self.batch = divmod(self.matrix, problem.batch)
        # The first `spare` parts take one run more. An empty part would never write its result.
        share, spare = map(body.argument, divmod(problem.depth // self.run, parts))
        self.start, self.stop = (
            body.integer(f"({n} * {share} + min({n}, {spare})) * {self.run}")
            for n in (body.integer(body.text(part)), body.integer(body.text(part + 1)))
        )

    def write(self) -> None:
        """Write the loops over panels and strips."""
        body, vectors, deepest = self.body, self.vectors, self.panel_depth
        body.line(
            f"{self.wide} sums[{_BLOCK_ROWS}][{vectors}], panel[{deepest}][{vectors}];",
            f"{self.kind} strip[{_STRIP_ROWS}][{deepest}] __attribute__((aligned({_CACHE_LINE})));",
        )
        with body.loop(self.start, self.stop, deepest) as first:
            depth = body.integer(f"min({self.stop} - {first}, ({INDEX}){deepest})")
            is_last = body.integer(f"{first} + {depth} == {self.stop}")
            self._copy_panel(first, depth)
            with body.loop(0, self.height, _STRIP_ROWS) as row:
                with body.block(f"if ({is_last})"):
                    self._prefetch_tail(row)
                self._prefetch_strip(f"{row} + {_STRIP_ROWS}", first, depth)
                # With the last panel, every strip puts its sums in the first strip's place, which
                # is free and cached.
                self._multiply(row, first, depth, body.integer(f"{is_last} ? 0 : {row}"))
                with body.block(f"if ({is_last})"):
                    self._finish(row)

    def _vector(self, j: str) -> Index:
        """Return the number of the block's vector `j`. Past the edge, the last is repeated."""
        body, steps = self.body, self.columns.steps
        return body.variable(f"min({self.first_vector} + {j}, {body.argument(steps - 1)})", steps)

    def _column(self, j: str) -> Index:
        """Return the columns of the block's vector `j`."""
        return self.columns.at(self.body, self._vector(j))[0]

    def _first_column(self, j: str) -> Index:
        return self._column(j) - variable(LANE, self.columns.width)

    def _row(self, offset: str) -> Index:
        """Return the block's row number `offset`. Past the edge, the last row is repeated."""
        text = f"{self.top} + min({offset}, {self.height} - 1)"
        return self.body.variable(text, self.problem.rows)

    def _deep(self, first: str, offset: str) -> Index:
        """Return the depth of step `offset` in the panel that starts at `first`."""
        return self.body.variable(f"{first} + {offset}", self.problem.depth)

    def _copy_panel(self, first: str, depth: str) -> None:
        """Copy `depth` rows of the right operand, from row `first`, into the array `panel`."""
        body, columns = self.body, self.problem.columns
        if not self.columns.may_be_short:
            self._copy_vectors(first, depth)
            return
        with body.block(f"if ({constant(columns)} >= {self.columns.width})"):
            self._copy_vectors(first, depth)
        with body.block("else"), body.loop(0, depth) as k:
            body.line(*(f"panel[{k}][{j}] = 0;" for j in range(self.vectors)))
            with body.loop(0, constant(columns)) as lane:
                column = variable(lane, columns)
                value = self.right.value(body, self.batch, column, self._deep(first, k))
                body.line(f"(({self.kind} *)&panel[{k}][0])[{lane}] = as_{self.kind}({value});")

    def _copy_vectors(self, first: str, depth: str) -> None:
        """Fill the panel, if the right operand is at least one vector wide."""
        body, width = self.body, self.columns.width
        if self.right.along_depth:
            # Read each column in order. The writes jump instead, which is cheap because the panel
            # is cached.
            with body.loop(0, self.vectors) as j, body.loop(0, width) as lane:
                column = self._first_column(j) + variable(lane, width)
                with body.loop(0, depth) as k:
                    value = self.right.value(body, self.batch, column, self._deep(first, k))
                    place = f"(({self.kind} *)&panel[{k}][{j}])[{lane}]"
                    body.line(f"{place} = as_{self.kind}({value});")
            return
        with body.loop(0, depth) as k, body.loop(0, self.vectors, unroll=True) as j:
            value = self.right.value(body, self.batch, self._column(j), self._deep(first, k))
            text = widen(value, self.problem.dtype, width)
            body.line(f"panel[{k}][{j}] = as_{self.wide}({text});")

    def _left_rows(self, row: str, first: str, depth: str) -> Callable[[int, str], str]:
        """Prepare a strip of the left operand. Return a function from (i, k) to an element's C.

        A simple operand is read where it is. Any other is first computed into the array `strip`.
        """
        body, left, problem = self.body, self.left, self.problem
        if left.is_linear and problem.dtype.itemsize != 2:
            rows = [self._row(f"{row} + {i}") for i in range(_STRIP_ROWS)]
            return lambda i, k: (
                f"as_{self.kind}({left.value(body, self.batch, rows[i], self._deep(first, k))})"
            )

        run, width = self.run, widest(min(self.run, body.target.width))
        with body.loop(0, _STRIP_ROWS) as i, body.loop(0, f"{depth} / {run}") as k:
            outer = self._row(f"{row} + {i}")
            start = body.variable(f"{first} / {run} + {k}", problem.depth // run) * run
            with body.loop(0, run // width, unroll=True) as j:
                deep = start + variable(j, run // width) * width + variable(LANE, width)
                value = widen(left.value(body, self.batch, outer, deep), problem.dtype, width)
                text = f"as_{vector(self.kind, width)}({value})"
                place = f"strip[{i}][{k} * {run} + {j} * {width}]"
                store = f"vstore{width}({text}, 0, &{place})" if width > 1 else f"{place} = {text}"
                body.line(f"{store};")
        return lambda i, k: f"strip[{i}][{k}]"

    def _multiply(self, row: str, first: str, depth: str, place: str) -> None:
        """Add the strip at `row` times the panel to the strip's sums, and put those at `place`."""
        body, left = self.body, self._left_rows(row, first, depth)
        tile = [(i, j) for i in range(_STRIP_ROWS) for j in range(self.vectors)]
        sums = {at: body.declare(self.wide, 0) for at in tile}
        with body.block(f"if ({first} > {self.start})"):
            body.line(*(f"{x} = sums[{row} + {i}][{j}];" for (i, j), x in sums.items()))
        # Each of the first strips prefetches one vector of columns of the next panel.
        coming = self._first_column(f"min({row} / {_STRIP_ROWS}, ({INDEX}){self.vectors - 1})")
        with body.loop(0, depth) as k:
            if self.right.is_linear and not self.right.along_depth:
                self._prefetch_operand(self.right, coming, self._deep(f"{first} + {depth}", k))
            factors = [body.declare(self.kind, left(i, k)) for i in range(_STRIP_ROWS)]
            with body.block():
                body.line("#pragma OPENCL FP_CONTRACT ON")
                body.line(
                    *(f"{x} += {factors[i]} * panel[{k}][{j}];" for (i, j), x in sums.items())
                )
        body.line(*(f"sums[{place} + {i}][{j}] = {x};" for (i, j), x in sums.items()))

    def _finish(self, row: str) -> None:
        """Compute the tail of the strip at `row`, and store its results."""
        body = self.body
        count = body.integer(f"min({self.height} - {row}, ({INDEX}){_STRIP_ROWS})")
        with body.loop(0, self.vectors) as j:
            for column, _ in self.columns.each(body, self._vector(j)):
                with body.loop(0, count) as i:
                    at = body.variable(f"{self.top} + {row} + {i}", self.problem.rows)
                    sums = f"sums[{i}][{j}]"
                    if column.width < self.columns.width:
                        sums = f"(({self.kind} *)&sums[{i}][0])[{body.text(column)}]"
                    write_tail(body, self.kernel, self.matrix, at, column, sums)

    # The reads below are short pieces of long rows, which a processor does not prefetch by itself.

    def _prefetch_strip(self, row: str, first: str, depth: str) -> None:
        if self.left.along_depth and self.left.is_linear:
            body, apart = self.body, _CACHE_LINE // self.problem.dtype.itemsize
            with body.loop(0, _STRIP_ROWS) as i, body.loop(0, depth, apart) as k:
                self._prefetch_operand(self.left, self._row(f"{row} + {i}"), self._deep(first, k))

    def _prefetch_operand(self, operand: Operand, outer: Index, deep: Index) -> None:
        probe = Body(self.body.target, self.kernel.reads)
        operand.value(probe, self.batch, outer, deep)
        self.body.prefetch(*probe.reads[0])

    def _prefetch_tail(self, row: str) -> None:
        body, kernel, problem = self.body, self.kernel, self.problem
        _, *tail = kernel.roots.values()
        arrays = [x for reads in tail for x in reads if x in kernel.reads] + kernel.writes
        with body.loop(0, _STRIP_ROWS) as i, body.loop(0, self.vectors) as j:
            start = (self.matrix * problem.rows + self._row(f"{row} + {i}")) * problem.columns
            position = start + self._first_column(j)
            for array in dict.fromkeys(arrays):
                if identical(array.size, kernel.first.size):
                    body.prefetch(array, position)
