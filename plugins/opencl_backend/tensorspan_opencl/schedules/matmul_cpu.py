"""The CPU's schedule for matmul. The module `blocking` explains blocks, strips, tiles and panels.

A work item copies each panel of the right operand into an array, unless the operand is packed
weights, which already lie in the order of their use. While it multiplies by one panel, it
prefetches the next. After the last panel, it computes the tail of each tile.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorspan.backend.sizes import identical, surely_at_most
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import INDEX, Term, vector, widen
from tensorspan_opencl.codegen.indexing import LANE, Index, variable
from tensorspan_opencl.codegen.writer import constant
from tensorspan_opencl.extents import ceil_div, is_symbolic, typical
from tensorspan_opencl.schedules.blocking import BLOCK_ROWS, Blocking, column_vectors
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import widest
from tensorspan_opencl.schedules.matmul import Operand, Problem, accumulator, write_tail

_CACHE_LINE = 64
# A processor follows a row by itself once it has read about this many cache lines of it.
_LINES_TO_START = 8
_STEPS_AHEAD = 8

# Gives the C for the left operand's element in a row of a strip, at a step and its depth.
_Factor = Callable[[int, str, Index], str]


def write_matmul_cpu(body: Body, kernel: Kernel) -> None:
    """Write a matmul kernel for a CPU."""
    _Block(body, kernel).write()


class _Block:
    """The block of one work item, with the code that computes it.

    Making a block sets the size of the launch and writes the block's bounds. The block has the rows
    from `top` to `bottom`, and `width` vectors of columns from `first_vector`. Its part of the
    depth goes from `start` to `stop`. While a panel is written, `first` and `depth` are its place.
    """

    first: str
    depth: str

    def __init__(self, body: Body, kernel: Kernel) -> None:
        self.body, self.kernel = body, kernel
        self.problem = problem = Problem.of(kernel.first)
        self.left, self.right = (Operand(kernel, side, body.target) for side in (0, 1))
        self.is_packed = kernel.first.attrs["is_packed"]
        self.kind = accumulator(problem.dtype)
        self.columns = column_vectors(problem, body.target)
        self.wide = vector(self.kind, self.columns.width)

        parts = kernel.first.attrs["parts"]
        matrices = parts * problem.batch
        self.cut = cut = Blocking.choose(problem, self.left, matrices, self.is_packed, body.target)
        self.has_one_panel = surely_at_most(problem.depth, cut.depth)
        self.strips = ceil_div(problem.rows, cut.rows)
        body.groups, body.group_size = matrices * cut.down * cut.across, 1

        across, down = body.argument(cut.across), body.argument(cut.down)
        widest_block, steps = cut.tiles * cut.vectors, body.argument(self.columns.steps)
        self.first_vector = body.integer(f"group % {across} * {widest_block}")
        self.width = body.integer(f"min({steps} - {self.first_vector}, ({INDEX}){widest_block})")
        self.matrix = body.variable(f"group / {across} / {down}", matrices)
        part, self.batch = divmod(self.matrix, problem.batch)
        place = f"group / {across} % {down}"
        self.top, self.bottom = self._share(place, cut.down, self.strips, cut.rows)
        runs = problem.depth // cut.run
        self.start, self.stop = self._share(body.text(part), parts, runs, cut.run)

    def _share(self, number: str, shares: int, count: int, length: int) -> tuple[str, str]:
        """Return where a share of `count` pieces of this `length` starts, and where it stops."""
        body, n = self.body, self.body.integer(number)
        # The first `spare` shares take one piece more. An empty one would never write its result.
        each, spare = map(body.argument, divmod(count, shares))
        start = body.integer(f"({n} * {each} + min({n}, {spare})) * {length}")
        return start, body.integer(f"{start} + ({each} + ({n} < {spare})) * {length}")

    def write(self) -> None:
        """Write the loops over panels, strips and tiles."""
        body, cut = self.body, self.cut
        height = cut.rows if self.has_one_panel else BLOCK_ROWS + cut.rows
        body.line(f"{self.wide} sums[{height}][{cut.vectors}];")
        if not self.is_packed:
            body.line(f"{self.wide} panel[{cut.tiles * cut.vectors}][{cut.depth + 1}];")
        if cut.copies_left:
            aligned = f"__attribute__((aligned({_CACHE_LINE})))"
            body.line(f"{self.kind} strip[{cut.rows}][{cut.depth}] {aligned};")
        with body.loop(self.start, self.stop, cut.depth) as self.first:
            self.depth = body.integer(f"min({self.stop} - {self.first}, ({INDEX}){cut.depth})")
            is_last = "1" if self.has_one_panel else f"{self.first} + {self.depth} == {self.stop}"
            if not self.is_packed:
                self._copy_panel()
            with body.loop(self.top, self.bottom, cut.rows) as row:
                self._prefetch_strip(f"{row} + {cut.rows}")
                top = self._top_of_strip(row)
                left = self._copied_strip(top) if cut.copies_left else self._stored_strip(top)
                with body.loop(0, self.width, cut.vectors) as tile:
                    with body.block(f"if ({is_last})"):
                        self._prefetch_tail(top, tile)
                    self._multiply(row, tile, left, is_last)
                    with body.block(f"if ({is_last})"):
                        self._finish(row, top, tile)

    def _vector(self, j: object) -> Index:
        """Return the number of the block's vector `j`. Past the edge, the last is repeated."""
        text = f"{self.first_vector} + min(({INDEX})({j}), {self.width} - 1)"
        return self.body.variable(text, self.columns.steps)

    def _column(self, j: object) -> Index:
        """Return the columns of the block's vector `j`."""
        return self.columns.at(self.body, self._vector(j))[0]

    def _first_column(self, j: object) -> Index:
        return self._column(j) - variable(LANE, self.columns.width)

    def _top_of_strip(self, row: str) -> str:
        """Return where the strip for `row` starts. The last is moved up to end with the matrix."""
        if is_symbolic(self.problem.rows):
            return row
        last = self.body.argument(self.problem.rows - self.cut.rows)
        return self.body.integer(f"min({row}, {last})")

    def _row(self, top: str, i: object) -> Index:
        """Return row `i` of a strip. If the strip may pass the edge, the last row is repeated."""
        rows = self.problem.rows
        text = f"min({top} + {i}, {constant(rows - 1)})" if is_symbolic(rows) else f"{top} + {i}"
        return self.body.variable(text, rows)

    def _deep(self, offset: str) -> Index:
        """Return the depth of step `offset` in the panel."""
        return self.body.variable(f"{self.first} + {offset}", self.problem.depth)

    def _copy_panel(self) -> None:
        """Copy the panel from the right operand into the array `panel`."""
        body, columns = self.body, self.problem.columns
        if not self.columns.may_be_short:
            self._copy_vectors()
            return
        with body.block(f"if ({constant(columns)} >= {self.columns.width})"):
            self._copy_vectors()
        with body.block("else"), body.loop(0, self.depth) as k:
            body.line(*(f"panel[{j}][{k}] = 0;" for j in range(self.cut.vectors)))
            with body.loop(0, constant(columns)) as lane:
                value = self.right.value(body, self.batch, variable(lane, columns), self._deep(k))
                body.line(f"(({self.kind} *)&panel[0][{k}])[{lane}] = as_{self.kind}({value});")

    def _copy_vectors(self) -> None:
        """Fill the panel, if the right operand is at least one vector wide."""
        body, width, count = self.body, self.columns.width, self.cut.tiles * self.cut.vectors
        if self.right.along_depth:
            # Read each column in order. The writes jump instead, which is cheap because the panel
            # is cached.
            with body.loop(0, count) as j, body.loop(0, width) as lane:
                column = self._first_column(j) + variable(lane, width)
                with body.loop(0, self.depth) as k:
                    value = self.right.value(body, self.batch, column, self._deep(k))
                    place = f"(({self.kind} *)&panel[{j}][{k}])[{lane}]"
                    body.line(f"{place} = as_{self.kind}({value});")
            return
        with body.loop(0, self.depth) as k, body.loop(0, count) as j:
            value = self.right.value(body, self.batch, self._column(j), self._deep(k))
            text = widen(value, self.problem.dtype, width)
            body.line(f"panel[{j}][{k}] = as_{self.wide}({text});")

    def _stored_strip(self, top: str) -> _Factor:
        """Return the reader of a strip of the left operand, straight from its buffer."""
        rows = [self._row(top, i) for i in range(self.cut.rows)]
        return lambda i, k, deep: (
            f"as_{self.kind}({self.left.value(self.body, self.batch, rows[i], deep)})"
        )

    def _copied_strip(self, top: str) -> _Factor:
        """Compute a strip of the left operand into the array `strip`, and return its reader."""
        body, problem, run = self.body, self.problem, self.cut.run
        width = widest(min(run, body.target.width))
        with body.loop(0, self.cut.rows) as i, body.loop(0, f"{self.depth} / {run}") as k:
            outer = self._row(top, i)
            start = body.variable(f"{self.first} / {run} + {k}", problem.depth // run) * run
            with body.loop(0, run // width, unroll=True) as j:
                deep = start + variable(j, run // width) * width + variable(LANE, width)
                value = widen(self.left.value(body, self.batch, outer, deep), problem.dtype, width)
                text = f"as_{vector(self.kind, width)}({value})"
                place = f"strip[{i}][{k} * {run} + {j} * {width}]"
                store = f"vstore{width}({text}, 0, &{place})" if width > 1 else f"{place} = {text}"
                body.line(f"{store};")
        return lambda i, k, deep: f"strip[{i}][{k}]"

    @contextmanager
    def _each_step(self) -> Iterator[tuple[str, Index]]:
        """Open the loop along the panel. Give the C for the step in the panel, and its depth."""
        body, run = self.body, self.cut.run
        if run == 1 or self.cut.copies_left:
            body.line("#pragma unroll 1")
            with body.loop(0, self.depth) as k:
                yield k, self._deep(k)
            return
        with body.loop(0, f"{self.depth} / {run}") as n:
            start = body.variable(f"{self.first} / {run} + {n}", self.problem.depth // run) * run
            body.line("#pragma unroll 1")
            with body.loop(0, run) as k:
                yield body.integer(f"{n} * {run} + {k}"), start + variable(k, run)

    def _multiply(self, row: str, tile: str, left: _Factor, is_last: str) -> None:
        """Add a strip times a tile's columns of the panel to the tile's sums."""
        body, cut, width = self.body, self.cut, self.columns.width
        spots = itertools.product(range(cut.rows), range(cut.vectors))
        sums = {spot: body.declare(self.wide, 0) for spot in spots}
        place = "0"
        if not self.has_one_panel:
            kept = body.integer(f"{row} - {self.top}")
            with body.block(f"if ({self.first} > {self.start})"):
                body.line(*(f"{x} = sums[{kept} + {i}][{j}];" for (i, j), x in sums.items()))
            # With the last panel, each strip takes the first one's place, which is free and cached.
            place = body.integer(f"{is_last} ? 0 : {kept}")
        vectors = [self._vector(f"{tile} + {j}") for j in range(cut.vectors) if self.is_packed]
        prefetch = self._panel_prefetcher(row, tile)

        def right(j: int, k: str, deep: Index) -> Term:
            if not self.is_packed:
                return body.declare(self.wide, f"panel[{tile} + {j}][{k}]")
            columns = vectors[j] * width + variable(LANE, width)
            return self.right.value(body, self.batch, columns, deep)

        def times(a: Term, b: Term) -> str:
            in_pairs = "in_pairs" in self.kernel.first.attrs
            return body.operations.multiply_pairs(a, b, width) if in_pairs else f"{a} * {b}"

        with self._each_step() as (k, deep):
            prefetch(k)
            if self.left.is_linear and not self.left.along_depth:
                self._prefetch(self.left, variable(row, self.problem.rows), deep + _STEPS_AHEAD, 1)
            weights = [right(j, k, deep) for j in range(cut.vectors)]
            for i in range(cut.rows):
                factor = body.declare(self.kind, left(i, k, deep))
                with body.block():
                    body.line("#pragma OPENCL FP_CONTRACT ON")
                    body.line(
                        *(f"{sums[i, j]} += {times(factor, x)};" for j, x in enumerate(weights))
                    )
        body.line(*(f"sums[{place} + {i}][{j}] = {x};" for (i, j), x in sums.items()))

    def _finish(self, row: str, top: str, tile: str) -> None:
        """Compute the tail of a tile, and store its results from `row` on."""
        body, cut, rows = self.body, self.cut, self.problem.rows
        height = body.integer(f"min({body.argument(rows)} - {top}, ({INDEX}){cut.rows})")
        count = body.integer(f"min({self.width} - {tile}, ({INDEX}){cut.vectors})")
        with body.loop(0, count) as j:
            for column, _ in self.columns.each(body, self._vector(f"{tile} + {j}")):
                with body.loop(f"{row} - {top}", height) as i:
                    sums = f"sums[{i}][{j}]"
                    if column.width < self.columns.width:
                        sums = f"(({self.kind} *)&sums[{i}][0])[{body.text(column)}]"
                    at = body.variable(f"{top} + {i}", rows)
                    write_tail(body, self.kernel, self.matrix, at, column, sums)

    # A processor does not prefetch short pieces of long rows by itself, nor far enough ahead.

    def _panel_prefetcher(self, row: str, tile: str) -> Callable[[str], None]:
        """Return a function that writes a step's share of the prefetches for the next panel.

        The block's strips share the work evenly, so that memory is busy all the time.
        """
        body, cut, width = self.body, self.cut, self.columns.width
        if not self.is_packed and (self.right.along_depth or not self.right.is_linear):
            return lambda k: None
        strips = ceil_div(typical(self.strips), typical(cut.down))
        # Either a strip takes several vectors of columns, or several strips share one.
        count, sharing = ceil_div(cut.vectors, strips), max(strips // cut.vectors, 1)
        sharing = 1 << min(sharing.bit_length() - 1, 3 if self.is_packed else 5)
        strip = body.integer(f"({row} - {self.top}) / {cut.rows}")
        is_deeper = body.integer(f"{self.first} + {self.depth} < {self.stop}")
        beside = f"{self.first_vector} + ({is_deeper} ? 0 : {self.width}) + {tile}"
        start = body.integer(f"{is_deeper} ? {self.first} + {self.depth} : {self.start}")
        offset = body.integer(f"{start} + {strip} % {sharing} * {self.depth} / {sharing}")
        steps, columns = self.columns.steps, []
        for n in range(count):
            j = f"min({strip} / {sharing} * {count} + {n}, ({INDEX}){cut.vectors - 1})"
            columns.append(body.variable(f"({beside} + {j}) % {body.argument(steps)}", steps))

        def prefetch(k: str) -> None:
            depth = self.problem.depth
            for column in columns:
                if self.is_packed:  # Moving a part of a cache line at each step needs no division.
                    at = (column * depth + variable(offset, depth)) * width
                    (weights,) = self.right.buffers
                    body.prefetch(weights, at + variable(k, depth) * ceil_div(width, sharing))
                else:
                    deep = body.variable(f"{offset} + {k}", depth)
                    self._prefetch(self.right, column * width, deep)

        if self.is_packed or sharing == 1:
            return prefetch
        # A few rows are asked for at once, since finding one at each step would slow the loop.
        with body.loop(0, f"{self.depth} / {sharing} + 1") as k:
            prefetch(k)
        return lambda k: None

    def _prefetch_strip(self, top: str) -> None:
        if self.left.along_depth and self.left.is_linear:
            body, apart = self.body, _CACHE_LINE // self.problem.dtype.itemsize
            length = f"min({self.depth}, ({INDEX}){_LINES_TO_START * apart})"
            with body.loop(0, self.cut.rows) as i, body.loop(0, length, apart) as k:
                self._prefetch(self.left, self._row(top, i), self._deep(k))

    def _prefetch(self, operand: Operand, outer: Index, deep: Index, cache_level: int = 2) -> None:
        probe = Body(self.body.target, self.kernel.reads)
        operand.value(probe, self.batch, outer, deep)
        self.body.prefetch(*probe.reads[0], cache_level)

    def _prefetch_tail(self, top: str, tile: str) -> None:
        body, kernel, problem = self.body, self.kernel, self.problem
        _, *tail = kernel.roots.values()
        arrays = [x for reads in tail for x in reads if x in kernel.reads] + kernel.writes
        with body.loop(0, self.cut.vectors) as j:
            column = self._first_column(f"{tile} + {j}")
            with body.loop(0, self.cut.rows, unroll=True) as i:
                start = (self.matrix * problem.rows + self._row(top, i)) * problem.columns
                for array in dict.fromkeys(arrays):
                    if identical(array.size, kernel.first.size):
                        body.prefetch(array, start + column)
