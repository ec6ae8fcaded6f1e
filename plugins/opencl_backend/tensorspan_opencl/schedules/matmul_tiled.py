"""The parts that both GPU matmul schedules share.

They place a group's tile, read the operands' slices, and store the results. Where a tile reaches
past the edge of the result, it repeats the last rows or columns. Those sums are computed and stored
more than once, and in return no load or store needs a branch for the edge.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorspan.backend.sizes import identical
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.indexing import LANE, Index, variable
from tensorspan_opencl.codegen.writer import constant
from tensorspan_opencl.extents import ceil_div, common_factor, is_multiple
from tensorspan_opencl.schedules.chunks import CHUNK, lies_in_chunks
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.matmul import Operand, Problem, write_tail
from tensorspan_opencl.schedules.tiles import Tile

# Tensor cores keep a slice in panels of this many rows or columns.
_PANEL = 64


class TilePlace:
    """The tile that a work group computes, and its part of the depth.

    `corner` is the tile's first row and column in result number `matrix`. The group multiplies the
    slices from `start` to `stop`, and its part of the depth ends at the element `end`.
    """

    def __init__(self, body: Body, kernel: Kernel, tile: Tile, band: int = 1) -> None:
        """Set the size of the launch, and write the code with which a group finds its place.

        Groups go down a `band` of tiles before they go across, so that they share more data in the
        cache.
        """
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


class SliceReader:
    """The way in which the work items of a group share the reading of one operand's slices."""

    def __init__(self, body: Body, kernel: Kernel, place: TilePlace, tile: Tile, side: int) -> None:
        self.operand = operand = Operand(kernel, side, body.target)
        extent, depth = (tile.rows, tile.columns)[side], tile.depth
        if tile.uses_tensor_cores and extent > _PANEL:
            extent += -extent % _PANEL
        self.extent, self.depth = extent, depth
        self._body, self._place, self._corner = body, place, place.corner[side]
        if tile.uses_tensor_cores:
            along_depth, width = lies_in_chunks(operand.node, -1 - side), CHUNK
        elif along_depth := operand.along_depth:
            width = common_factor(operand.depth, operand.depth_run, 4)
        else:
            width = common_factor(operand.size, operand.outer_run, 4)
        self.along_depth, self.width = along_depth, min(width, extent * depth // tile.items)
        self.unit = common_factor(operand.size, 4) if side else 1
        """How many neighbouring rows or columns are repeated together past the edge."""
        if not along_depth:
            self.unit = max(self.unit, self.width)
        self._last = body.argument(operand.size // self.unit - 1)

        fast, slow = (depth, extent) if along_depth else (extent, depth)
        abreast = math.gcd(fast // self.width, tile.items)
        if along_depth and not tile.uses_tensor_cores:
            # With few items to a row, they use different banks of local memory, and each still has
            # few rows.
            abreast = min(max(8 // self.width, tile.items // extent), abreast)
        row, column = divmod(variable("item", tile.items), abreast)
        rows = [row + down for down in range(0, slow, tile.items // abreast)]
        columns = [(column + n) * self.width for n in range(0, fast // self.width, abreast)]
        self.outers, self.deeps = (rows, columns) if along_depth else (columns, rows)
        """An item reads one vector of a slice at each pair of an outer and a depth coordinate from
        these.
        """
        outer_width = 1 if along_depth else self.width
        self._outers = {x: self.clamped(body.text(x), outer_width) for x in self.outers}

    def clamped(self, offset: str, width: int) -> Index:
        """Return the first of `width` rows or columns at `offset` in the tile, clamped."""
        body, units = self._body, self.unit // width
        wanted = body.integer(f"({self._corner} + {offset}) / {width}")
        text = f"min({wanted} / {units}, {self._last}) * {units} + {wanted} % {units}"
        return body.variable(text, self.operand.size // width) * width

    def exists(self, deep: Index, number: str) -> str:
        """Return the C for whether depth `deep` of slice `number` is inside the group's part."""
        return f"{number} * {self.depth} + {self._body.text(deep)} < {self._place.end}"

    def positions(self, deep: Index, number: str) -> dict[Index, Index]:
        """Map each of `outers` to the position of its vector at depth `deep` of slice `number`.

        The positions are valid only where `exists` holds.
        """
        body, operand, lane = self._body, self.operand, variable(LANE, self.width)
        outer_lane, depth_lane = (Index(), lane) if self.along_depth else (lane, Index())
        # If every slice lies within one run, such as one tap of a window, write the depth so that
        # the index algebra can see that.
        run = common_factor(operand.depth_run, operand.depth)
        if not identical(operand.depth_run, 0) and is_multiple(run, self.depth):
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
    place: TilePlace,
    readers: list[SliceReader],
    count: int,
    quad: Callable[[str], tuple[str, str, str]],
) -> None:
    """Compute the tail of a work item's sums, and store the results.

    The item has `count` *quads*, which are four sums that are neighbours in a row. `quad(i)`
    returns the C for the row and first column of quad `i` in the tile, and for its sums.
    """
    left, right = readers
    width = min(right.unit, 4)
    with body.loop(0, count, unroll=True) as i:
        top, first, sums = quad(i)
        matrix, row = place.matrix, left.clamped(top, 1)
        with body.loop(0, 4, width, unroll=True) as j:
            column = right.clamped(f"{first} + {j}", width) + variable(LANE, width)
            pieces = {4: [""], 2: [".lo", ".hi"], 1: [".x", ".y", ".z", ".w"]}[width]
            later = (f"{j} == {n * width} ? {sums}{x} : " for n, x in enumerate(pieces) if n)
            write_tail(body, kernel, matrix, row, column, "".join(later) + sums + pieces[0])
