"""Chooses how a CPU cuts a matmul into pieces that fit its cores, its caches and its registers.

A work item computes one *block* of the result. It goes down the block one *strip* of rows at a
time, and across a strip one *tile* at a time. A tile's sums fill the registers. The piece of the
right operand that all the strips of a block use in turn is a *panel*, which stays in the cache.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from tensorspan.backend import is_float
from tensorspan.backend.sizes import identical, maximum, minimum, surely_at_most
from tensorspan_opencl.extents import (
    ceil_div,
    common_factor,
    fixed_factor,
    is_symbolic,
    stays_within,
    typical,
)
from tensorspan_opencl.schedules.lanes import Lanes
from tensorspan_opencl.schedules.matmul import Operand, Problem
from tensorspan_opencl.schedules.sums import LONGEST_SUM
from tensorspan_opencl.target import Target

BLOCK_ROWS = 256
"""A block has at most this many rows, and those that complete its last strip."""

_LEAST_PART = 4096
# A panel has up to this many vectors, which fill a quarter of a second-level cache or less.
_PANEL_VECTORS = 4096
_COPIED_DEPTH, _LONGEST_RUN = 256, 512
# A tile with more rows than this has no registers for an address in each row.
_ADDRESSED_ROWS, _MOST_ROWS = 8, 14
_MANY_STRIPS = 16


def choose_parts(problem: Problem, target: Target) -> int:
    """Return how many parts to cut the depth into, so that a small result still uses every core."""
    usual = problem.typical()
    if usual.batch * usual.rows * usual.columns > 8192:
        return 1
    if usual.depth < 2 * _LEAST_PART and stays_within(problem.depth, LONGEST_SUM):
        return 1
    return maximum(minimum(2 * target.units, problem.depth // _LEAST_PART), 1)


def column_vectors(problem: Problem, target: Target) -> Lanes:
    """Return the vectors that cover a row of the result."""
    return Lanes.along(problem.columns, target.width * 4 // max(problem.dtype.itemsize, 4))


@dataclass(frozen=True, kw_only=True)
class Blocking:
    """The sizes of the pieces of one matmul."""

    rows: int
    """The height of a strip, and so of a tile."""
    vectors: int
    """The width of a tile."""
    tiles: int
    """How many tiles a block has side by side."""
    run: int
    """The depth is taken in runs of this length, in which the left operand does not jump."""
    depth: int
    """The greatest depth of a panel, which is a whole number of runs."""
    across: int
    down: int
    """How many blocks a matrix has in each direction."""
    copies_left: bool
    """Whether each strip of the left operand is computed into an array before it is used."""

    @staticmethod
    def choose(
        problem: Problem, left: Operand, matrices: int, is_packed: bool, target: Target
    ) -> Blocking:
        """Cut up `matrices` products like `problem`, whose right operand may be packed weights."""
        is_stored = left.is_plain and problem.dtype.itemsize != 2
        run = 1 if is_stored and left.is_linear else _run(left)
        copies_left = not is_stored or (run == 1 and not left.is_linear)
        if copies_left and run != 3:
            run = common_factor(run, 64)

        steps = column_vectors(problem, target).steps
        is_regular = identical(left.outer_run, 0) and not is_symbolic(problem.rows * problem.depth)
        most_rows = _MOST_ROWS if is_regular and not copies_left else _ADDRESSED_ROWS
        rows, vectors = _tile(problem, steps, most_rows, target)

        deepest = _PANEL_VECTORS // vectors if is_packed and not copies_left else _COPIED_DEPTH
        depth, runs = max(deepest // run, 1), problem.depth // run
        depth = run * (depth if is_symbolic(runs) else ceil_div(runs, ceil_div(runs, depth)))

        strips, tiles = ceil_div(problem.rows, rows), 1
        row_of_tiles = ceil_div(steps, vectors)
        if typical(strips) >= _MANY_STRIPS and surely_at_most(problem.depth, depth):
            # Wide blocks write longer pieces of the result's rows, and read the left operand less.
            fitting = max(_PANEL_VECTORS // 4 // (depth * vectors), 1)
            usual = typical(row_of_tiles)
            tiles = ceil_div(usual, ceil_div(usual, fitting))
        across = ceil_div(row_of_tiles, tiles)

        least = ceil_div(strips, ceil_div(BLOCK_ROWS, rows))
        wanted = _evenly(typical(least), typical(matrices * across), target.units)
        return Blocking(
            rows=rows,
            vectors=vectors,
            tiles=tiles,
            run=run,
            depth=depth,
            across=across,
            down=minimum(maximum(least, wanted), strips),
            copies_left=copies_left,
        )


def _run(left: Operand) -> int:
    """Return the length of the left operand's runs of even steps, such as a pixel's channels."""
    run = (
        fixed_factor(common_factor(left.depth_run, left.depth))
        if left.along_depth or left.is_plain
        else 1
    )
    divisors = (n for n in range(min(run, _LONGEST_RUN), 1, -1) if run % n == 0)
    return next(filter(left.is_even_within, divisors), 1)


def _tile(problem: Problem, steps: int, most_rows: int, target: Target) -> tuple[int, int]:
    """Return the rows and vectors of the tile that covers the rows by `steps` vectors soonest."""
    # Processors with 16 lanes have 32 registers, and most others have 16.
    rows, registers = problem.rows, 32 if target.width == 16 else 16
    if not is_float(problem.dtype):
        registers -= 1  # A product of integers needs one until it is added.

    def cost(tile: tuple[int, int]) -> float:
        height, width = tile
        # A step along the depth is bound by its multiplications, by its loads, or by the wait for
        # the step before it. A load also costs a little in any case, and more for the panel.
        step = max(height * width, height + width, 8) + (height + 2 * width) / 4
        pairs = (rows, height), (steps, width)
        down, across = (1 / n if is_symbolic(size) else ceil_div(size, n) for size, n in pairs)
        return down * across * step

    heights = range(1, min(most_rows, most_rows if is_symbolic(rows) else rows) + 1)
    tiles = itertools.product(heights, range(1, 6))
    return min(((n, m) for n, m in tiles if (n + 1) * m < registers), key=cost)


def _evenly(least: int, others: int, units: int) -> int:
    """Return a count from `least` on, whose product with `others` shares out well among `units`."""
    return next(
        count
        for count in itertools.count(max(least, ceil_div(2 * units, others)))
        if -count * others % units * 12 <= count * others
    )
