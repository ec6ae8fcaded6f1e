"""What the tiled matmuls share: a group's place, the reading of slices, and the result's way out.

Past the edge of the result, a tile repeats the last rows or columns. Their sums are computed and
stored twice, and in return no load or store there needs a branch.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.indexing import LANE, Index, variable
from tensorspan_opencl.codegen.writer import constant
from tensorspan_opencl.schedules.chunks import CHUNK, lies_in_chunks
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.matmul import Operand, Problem, write_tail
from tensorspan_opencl.schedules.tiles import Tile
from tensorspan_opencl.target import ceil_div


class Place:
    """The tile and the range of slices that a group works on."""

    def __init__(self, body: Body, kernel: Kernel, tile: Tile, band: int = 1) -> None:
        """Groups go down a `band` of tiles before they go across, which spares the cache."""
        problem, parts = Problem.of(kernel.first), kernel.first.attrs["parts"]
        body.groups, body.group_size = tile.count(problem) * parts, tile.items
        across, down = ceil_div(problem.columns, tile.columns), ceil_div(problem.rows, tile.rows)
        across_text, down_text = constant(across), body.argument(down)
        matrices = parts * problem.batch
        self.matrix = body.variable(f"group / {across_text} / {down_text}", matrices)
        own = body.integer(f"group - ({body.text(self.matrix)}) * {across_text} * {down_text}")
        first = body.integer(f"{own} / {across_text} / {band} * {band}")
        height = body.integer(f"{down_text} - {first} < {band} ? {down_text} - {first} : {band}")
        body.line(f"{own} -= {first} * {across_text};")
        row, column = (f"{own} % {height}", f"{own} / {height}") if band > 1 else ("0", own)
        self.corner = (
            body.integer(f"({first} + {row}) * {tile.rows}"),
            body.integer(f"{column} * {tile.columns}"),
        )

        part, self.batch = divmod(self.matrix, problem.batch)
        slices = ceil_div(problem.depth, tile.depth)
        share = body.argument(ceil_div(slices, parts))
        self.start = body.integer(f"({body.text(part)}) * {share}")
        self.stop = body.integer(f"min({self.start} + {share}, {body.argument(slices)})")
        self.end = body.integer(f"min({self.stop} * {tile.depth}, {body.argument(problem.depth)})")


class Fetch:
    """How the items of a group share the reading of one operand's slices."""

    def __init__(self, body: Body, kernel: Kernel, place: Place, tile: Tile, side: int) -> None:
        self.operand = operand = Operand(kernel, side, body.target)
        self.extent, self.depth = extent, depth = (tile.rows, tile.columns)[side], tile.depth
        self._body, self._place, self._corner = body, place, place.corner[side]
        if tile.stages:
            along_depth, width = lies_in_chunks(operand.node, -1 - side), CHUNK
        elif along_depth := operand.along_depth:
            width = math.gcd(operand.depth, operand.depth_run, 4)
        else:
            width = math.gcd(operand.size, operand.outer_run, 4)
        self.along_depth, self.width = along_depth, min(width, extent * depth // tile.items)
        self.unit = math.gcd(operand.size, 4) if side else 1
        """How many neighbours are repeated together past the edge."""
        if not along_depth:
            self.unit = max(self.unit, self.width)
        self._last = body.argument(operand.size // self.unit - 1)

        fast, slow = (depth, extent) if along_depth else (extent, depth)
        abreast = min(fast // self.width, tile.items)
        if along_depth and not tile.stages:
            # Few items to a row: they meet in no bank of local memory, and each has few rows.
            abreast = min(max(8 // self.width, tile.items // extent), abreast)
        row, column = divmod(variable("item", tile.items), abreast)
        rows = [row + down for down in range(0, slow, tile.items // abreast)]
        columns = [(column + n) * self.width for n in range(0, fast // self.width, abreast)]
        self.outers, self.deeps = (rows, columns) if along_depth else (columns, rows)
        """Within a slice, an item reads a vector at each pairing of these coordinates."""
        outer_width = 1 if along_depth else self.width
        self._outers = {x: self.clamped(body.text(x), outer_width) for x in self.outers}

    def clamped(self, offset: str, width: int) -> Index:
        """The first of `width` rows or columns, from their offset within the tile."""
        body, units = self._body, self.unit // width
        wanted = body.integer(f"({self._corner} + {offset}) / {width}")
        text = f"min({wanted} / {units}, {self._last}) * {units} + {wanted} % {units}"
        return body.variable(text, self.operand.size // width) * width

    def exists(self, deep: Index, number: str) -> str:
        """Whether `deep` of slice `number` is within the group's part of the depth."""
        return f"{number} * {self.depth} + {self._body.text(deep)} < {self._place.end}"

    def positions(self, deep: Index, number: str) -> dict[Index, Index]:
        """For each of `outers`, where its vector is in the operand, if it exists."""
        body, operand, lane = self._body, self.operand, variable(LANE, self.width)
        outer_lane, depth_lane = (Index(), lane) if self.along_depth else (lane, Index())
        # If a slice lies within one run, such as one tap of a window, the algebra should see that.
        if operand.depth_run and math.gcd(operand.depth_run, operand.depth) % self.depth == 0:
            depth = body.variable(number, operand.depth // self.depth) * self.depth + deep
        else:
            width = depth_lane.width
            text = f"{number} * {self.depth // width} + {body.text(deep // width)}"
            depth = body.variable(text, operand.depth // width) * width
        return {
            outer: operand.position(self._place.batch, at + outer_lane, depth + depth_lane)
            for outer, at in self._outers.items()
        }


def write_quads(
    body: Body,
    kernel: Kernel,
    place: Place,
    fetches: list[Fetch],
    count: int,
    quad: Callable[[str], tuple[str, str, str]],
) -> None:
    """Finish an item's sums. `quad(i)` is a row, a column, and the four sums that start there."""
    left, right = fetches
    width = min(right.unit, 4)
    with body.loop(0, count, unroll=True) as i:
        top, first, sums = quad(i)
        matrix, row = place.matrix, left.clamped(top, 1)
        if kernel.first.attrs["parts"] > 1:
            # The distance between parts follows the batch size, so it is not compiled in.
            rows = left.operand.size
            stacked = f"({body.text(matrix)}) * {body.argument(rows)} + {body.text(row)}"
            matrix, row = Index(), body.variable(stacked, (matrix.bounds[1] + 1) * rows)
        with body.loop(0, 4, width, unroll=True) as j:
            column = right.clamped(f"{first} + {j}", width) + variable(LANE, width)
            pieces = {4: [""], 2: [".lo", ".hi"], 1: [".x", ".y", ".z", ".w"]}[width]
            later = (f"{j} == {n * width} ? {sums}{x} : " for n, x in enumerate(pieces) if n)
            write_tail(body, kernel, matrix, row, column, "".join(later) + sums + pieces[0])
