"""Matmul on a GPU: a group computes a tile from slices that it stages in local memory.

While the group multiplies one pair of slices, the next pair is on its way into registers, so one
barrier a step is enough. An operand is whatever was fused into it: for a convolution, the windows
of a padded image.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import vector, widen
from tensorspan_opencl.codegen.indexing import LANE, Index, variable
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.matmul import Operand, Problem, Tile, accumulator, write_tail
from tensorspan_opencl.target import ceil_div

BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"


class Place:
    """The tile and the range of slices that a group works on."""

    def __init__(self, body: Body, kernel: Kernel, tile: Tile) -> None:
        problem, parts = Problem.of(kernel.first), kernel.first.attrs["parts"]
        body.groups, body.group_size = tile.count(problem) * parts, tile.items
        across = body.argument(ceil_div(problem.columns, tile.columns))
        down = body.argument(ceil_div(problem.rows, tile.rows))
        self.left = body.integer(f"group % {across} * {tile.columns}")
        self.top = body.integer(f"group / {across} % {down} * {tile.rows}")
        self.matrix = body.variable(f"group / {across} / {down}", parts * problem.batch)
        part, self.batch = divmod(self.matrix, problem.batch)
        slices = ceil_div(problem.depth, tile.depth)
        share = body.argument(ceil_div(slices, parts))
        self.start = body.integer(f"({body.text(part)}) * {share}")
        self.stop = body.integer(f"min({self.start} + {share}, {body.argument(slices)})")


class Fetch:
    """How the items of a group share the reading of one operand's slices, `extent` wide."""

    def __init__(
        self, body: Body, operand: Operand, start: str, extent: int, depth: int, widest: int
    ) -> None:
        self._body, self._operand, self._depth = body, operand, depth
        sizes = (operand.depth, operand.depth_run, depth)
        run = math.gcd(*sizes if operand.along_depth else (operand.size, operand.outer_run))
        self.width = widest if run % widest == 0 else 1
        while extent * depth < self.width * body.group_size:
            self.width //= 2
        self._lane = variable(LANE, self.width)
        self._end = body.argument(operand.depth)

        self.spots: list[tuple[str, str]] = []
        """For each of an item's vectors, its outer and its depth coordinate within a slice."""
        self._outers: list[Index] = []
        abreast = (depth if operand.along_depth else extent) // self.width
        outer_width = 1 if operand.along_depth else self.width
        last = body.argument(operand.size // outer_width - 1)
        for first in range(0, extent * depth // self.width, body.group_size):
            fast = f"(item + {first}) % {abreast} * {self.width}"
            slow = f"((item + {first}) / {abreast})"
            outer, deep = (slow, fast) if operand.along_depth else (fast, slow)
            self.spots.append((outer, deep))
            # Past the edge any element will do, since those sums are never stored.
            clamped = f"min(({start} + {outer}) / {outer_width}, {last})"
            index = body.variable(clamped, operand.size // outer_width) * outer_width
            self._outers.append(index if operand.along_depth else index + self._lane)

    @contextmanager
    def inside(self, spot: int, batch: Index, number: str, stop: str) -> Iterator[Index]:
        """A block that runs if a spot of slice `number` exists, and its position in the operand."""
        body, operand, deep = self._body, self._operand, self.spots[spot][1]
        width = self.width if operand.along_depth else 1
        # If a slice lies within one run, such as one tap of a window, the algebra should see that.
        is_whole = (
            operand.depth_run and math.gcd(operand.depth_run, operand.depth) % self._depth == 0
        )
        exists = "" if is_whole else f" && {number} * {self._depth} + {deep} < {self._end}"
        with body.block(f"if ({number} < {stop}{exists})"):
            if is_whole:
                depth = body.variable(number, operand.depth // self._depth) * self._depth
                depth += body.variable(f"{deep} / {width}", self._depth // width) * width
            else:
                text = f"{number} * {self._depth // width} + {deep} / {width}"
                depth = body.variable(text, operand.depth // width) * width
            lane = self._lane if operand.along_depth else Index()
            yield operand.position(batch, self._outers[spot], depth + lane)


class _Slices:
    """One operand's way from global memory, through registers, into [depth, outer] local memory."""

    def __init__(
        self, body: Body, operand: Operand, name: str, start: str, extent: int, depth: int
    ) -> None:
        self._body, self._operand, self._name = body, operand, name
        self._fetch = Fetch(body, operand, start, extent, depth, widest=4)
        self._kind = accumulator(operand.node.dtype)
        self._pitch, self._depth = extent + 4, depth
        size = 2 * depth * self._pitch
        body.local_arrays[f"__local {self._kind}4 {name}_slices[{size // 4}];"] = None
        body.line(f"__local {self._kind} *{name} = (__local {self._kind} *){name}_slices;")
        kind = vector(self._kind, self._fetch.width)
        self._registers = [body.declare(kind, 0).text for _ in self._fetch.spots]

    def fetch(self, place: Place, number: str) -> None:
        body, node, width = self._body, self._operand.node, self._fetch.width
        for spot, name in enumerate(self._registers):
            body.line(f"{name} = 0;")
            with self._fetch.inside(spot, place.batch, number, place.stop) as position:
                text = widen(body.value(node, position), node.dtype, width)
                body.line(f"{name} = as_{vector(self._kind, width)}({text});")

    def stage(self, side: str) -> None:
        width = self._fetch.width
        for name, (outer, deep) in zip(self._registers, self._fetch.spots, strict=True):
            at = f"({side} * {self._depth} + {deep}) * {self._pitch} + {outer}"
            if width > 1 and self._operand.along_depth:
                lanes = (f"[{at} + {i * self._pitch}] = {name}.s{i};" for i in range(width))
                self._body.line(*(self._name + lane for lane in lanes))
            else:
                kind = vector(self._kind, width)
                self._body.line(f"*(__local {kind} *)({self._name} + {at}) = {name};")

    def read(self, k: str, quad: str, count: int, apart: int) -> list[str]:
        """An item's `count` elements at depth `k`: fours that are `apart` fours from each other."""
        row = f"(side * {self._depth} + {k}) * {self._pitch // 4} + {quad}"
        texts = (f"{self._name}_slices[{row} + {i * apart}]" for i in range(count // 4))
        return [self._body.declare(f"{self._kind}4", text).text for text in texts]


def write_matmul_gpu(body: Body, kernel: Kernel, tile: Tile) -> None:
    problem, place = Problem.of(kernel.first), Place(body, kernel, tile)
    kind = accumulator(problem.dtype)
    left, right = (Operand(kernel, side, body.target) for side in (0, 1))
    a = _Slices(body, left, "a", place.top, tile.rows, tile.depth)
    b = _Slices(body, right, "b", place.left, tile.columns, tile.depth)

    # 32 neighbouring items form a block of 4 by 8, which reads local memory in few transactions.
    down, across = tile.rows // tile.item_rows, tile.columns // tile.item_columns
    y = body.integer(f"item / {4 * across} * 4 + item / 8 % 4")
    x = body.integer(f"item / 32 % {across // 8} * 8 + item % 8")
    quads = tile.item_columns // 4
    body.line(f"{kind}4 sums[{tile.item_rows * quads}];", "int side = 0;")
    with body.loop(0, tile.item_rows * quads, unroll=True) as i:
        body.line(f"sums[{i}] = 0;")

    for slices in (a, b):
        slices.fetch(place, place.start)
    for slices in (a, b):
        slices.stage("0")
    with body.loop(place.start, place.stop) as number:
        body.line(BARRIER)
        for slices in (a, b):
            slices.fetch(place, f"({number} + 1)")
        with body.loop(0, tile.depth, unroll=True) as k:
            column, row = (
                a.read(k, y, tile.item_rows, down),
                b.read(k, x, tile.item_columns, across),
            )
            for i in range(tile.item_rows):
                for j, quad in enumerate(row):
                    total, factor = (
                        f"sums[{i * quads + j}]",
                        f"({kind}4)({column[i // 4]}.s{i % 4})",
                    )
                    if problem.dtype.kind == "f":
                        body.line(f"{total} = fma({factor}, {quad}, {total});")
                    else:
                        body.line(f"{total} += {factor} * {quad};")
        body.line("side ^= 1;")
        for slices in (a, b):
            slices.stage("side")

    with body.loop(0, tile.item_rows * quads, unroll=True) as i:
        top = f"{place.top} + ({i} / {4 * quads} * {down} + {y}) * 4 + {i} / {quads} % 4"
        first = f"{place.left} + ({i} % {quads} * {across} + {x}) * 4"
        write_vector_tail(body, kernel, place, top, first, f"sums[{i}]", 4)


def write_vector_tail(
    body: Body, kernel: Kernel, place: Place, top: str, first: str, sums: str, width: int
) -> None:
    """Finish `width` neighbours of a row, leaving out those that are past an edge."""
    problem = Problem.of(kernel.first)
    row, column = body.integer(top), body.integer(first)
    rows, columns = body.argument(problem.rows), body.argument(problem.columns)

    def finish(start: str, lanes: int, text: str) -> None:
        with body.block(f"if ({row} < {rows} && {start} < {columns})"):
            index = body.variable(f"({start}) / {lanes}", problem.columns // lanes) * lanes
            index += variable(LANE, lanes)
            write_tail(body, kernel, place.matrix, variable(row, problem.rows), index, text)

    if problem.columns % width == 0:
        finish(column, width, sums)
        return
    with body.loop(0, width, unroll=True) as i:
        choice = "".join(f"{i} == {lane} ? {sums}.s{lane} : " for lane in range(1, width))
        finish(f"{column} + {i}", 1, f"{choice}{sums}.s0")
