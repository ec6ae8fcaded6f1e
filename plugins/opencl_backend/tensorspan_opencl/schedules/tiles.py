"""Chooses the tile of a matmul on a GPU: the block of the result that one work group computes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tensorspan.backend import is_half
from tensorspan.backend.sizes import maximum, minimum, surely_at_most
from tensorspan_opencl.extents import ceil_div, is_symbolic, stays_within
from tensorspan_opencl.schedules.matmul import Problem
from tensorspan_opencl.target import Target


@dataclass(frozen=True)
class Tile:
    """A block of `rows` by `columns` results. A work item has `item_rows` by `item_columns`.

    The group goes through the operands in *slices*, each of which is `depth` deep.
    """

    rows: int
    columns: int
    depth: int
    item_rows: int
    item_columns: int
    ring: int = 0
    """For tensor cores, the number of slices that local memory has room for. It is 0 for any other
    tile.
    """
    uses_double_cores: bool = False
    """Whether the tile is for the schedule in `matmul_double`."""

    @property
    def uses_tensor_cores(self) -> bool:
        """Whether the tile is for the schedule in `matmul_tensor`."""
        return self.ring > 0

    @property
    def items(self) -> int:
        """The number of work items in the group."""
        return self.rows * self.columns // (self.item_rows * self.item_columns)

    @property
    def is_light(self) -> bool:
        """Whether the tile needs few registers. Such tiles are chosen for small products."""
        return (
            not self.uses_tensor_cores
            and self.item_rows * self.item_columns <= 16
            and self.items <= 128
        )

    def count(self, problem: Problem) -> int:
        """Return how many tiles cover the results of `problem`."""
        across = ceil_div(problem.columns, self.columns)
        return problem.batch * ceil_div(problem.rows, self.rows) * across

    def local_bytes(self, problem: Problem) -> int:
        """Return the local memory that two slices of each operand take, with their rows padded."""
        return 2 * self.depth * (self.rows + self.columns + 8) * max(problem.dtype.itemsize, 4)


_LARGE = Tile(128, 128, 16, 8, 8)
_TALL = Tile(128, 64, 8, 8, 8)
_NARROW = Tile(128, 32, 16, 8, 4)
_MIDDLING = Tile(64, 64, 16, 8, 4)
_SQUARE = Tile(64, 64, 16, 4, 4)
_SMALL = Tile(32, 64, 32, 4, 4)
_SMALLEST = Tile(32, 32, 32, 4, 4)
# For some sizes, one of these tiles for `wgmma` shares out the work most evenly.
_OTHER_WIDTHS = (
    Tile(128, 128, 64, 2, 32, 3),
    Tile(256, 176, 64, 4, 44, 4),
    Tile(256, 192, 64, 4, 48, 4),
)

# From this depth on, a second kernel that adds up parts can pay for itself.
_DEEP, _DEEP_FOR_ONE_GROUP = 512, 4096
_LEAST_PART, _MOST_PARTS = 64, 256
_ROOM_TO_DEEPEN = 8
_FEW_ROWS = 32
_LAUNCH_CYCLES = 8000
# With fewer multiplications than this for each row, tensor cores save less than preparing their
# operands costs.
_TENSOR_WORK = 1024

_Plan = tuple[Tile, int]


def choose(problem: Problem, target: Target) -> _Plan | None:
    """Return the quickest tile, and how many parts to cut the depth into.

    The result is None if the target should use the CPU's schedule.
    If the problem has symbolic sizes, the number of parts may be a formula.
    """
    if not target.gpu or target.group_size < _SMALLEST.items or target.local_bytes < 2**14:
        return None
    usual = problem.typical()
    tile, parts = _quickest(usual, target, problem.rows)
    tiles, depth = tile.count(problem), problem.depth
    if not is_symbolic(tiles * depth):
        return tile, parts
    if parts == 1 and stays_within(depth, _ROOM_TO_DEEPEN * max(usual.depth, _DEEP)):
        return tile, 1
    # The parts get fewer as the tiles get more, and none is shallower than in the typical case.
    groups = max(tile.count(usual) * parts, 2 * target.units if is_symbolic(depth) else 0)
    most = depth // max(usual.depth // parts, _LEAST_PART)
    return tile, maximum(minimum(groups // tiles, most), 1)


def _quickest(problem: Problem, target: Target, rows: int) -> _Plan:
    """Return the plan with the lowest estimate, for a problem without symbolic sizes.

    `rows` is the true number of rows. If it is symbolic it may grow, so it never counts as few.
    """
    cuts = range(2, min(problem.depth // _LEAST_PART, _MOST_PARTS) + 1)
    splits = cuts if problem.depth >= _DEEP else [1]
    is_worth_it = problem.columns * problem.depth >= _TENSOR_WORK and target.group_size >= 256
    if target.tensor_cores and is_half(problem.dtype) and is_worth_it:
        small, large = _tensor_tiles(problem, target)
        is_alone = small.count(problem) <= target.units and problem.depth <= _DEEP_FOR_ONE_GROUP
        if surely_at_most(rows, _FEW_ROWS):
            # Reading the right operand takes all the time, so a deep ring matters most.
            height = 16 if problem.rows <= 16 else _FEW_ROWS
            small = large = Tile(height, 64, 64, height // 8, 4, 6 if target.warp_groups else 3)
            splits = splits if small.count(problem) < target.units else [1]
        elif target.warp_groups and not is_symbolic(rows) and is_alone:
            # A group that has a compute unit to itself can fill it with slices. That hides its
            # waits so well that a second launch, to add up parts, pays only for great depths.
            return replace(small, ring=8), 1
        plans = [(large, 1), (small, 1), *((small, parts) for parts in splits)]
        if large.columns == 256:
            plans += ((tile, 1) for tile in _OTHER_WIDTHS)
    elif target.warp_groups and problem.dtype == np.float64 and target.group_size >= 256:
        small, large = _double_tiles()
        plans = [(large, 1), *((small, parts) for parts in {1, *splits})]
    else:
        small, medium, large = (_fitted(x, problem, target) for x in _plain_tiles(problem))
        plans = [(large, 1), *((tile, parts) for tile in (small, medium) for parts in splits)]
        if problem.depth >= _DEEP and (problem.depth % 4 or problem.columns % 4):
            # Operands that are read element by element do better in deeper slices.
            plans.append((_fitted(_MIDDLING, problem, target), 1))
    tile, parts = min(plans, key=lambda plan: _cycles(problem, target, *plan))
    if target.warp_groups and tile.rows == 128 and tile.columns <= 128 and tile.uses_tensor_cores:
        # With a short ring, two groups fit a compute unit, and each works while the other waits.
        tile = replace(tile, ring=3 if tile.count(problem) > target.units else 6)
    return tile, parts


def _tensor_tiles(problem: Problem, target: Target) -> tuple[Tile, Tile]:
    """Return a small and a large tile for tensor cores."""
    columns = 64 if problem.columns <= 64 else 128 if problem.columns <= 128 else 256
    if target.warp_groups:
        item_rows = 4 if columns == 64 else 2
        return Tile(64, 64, 64, 2, 16, 4), Tile(128, columns, 64, item_rows, columns // 4, 4)
    columns = min(columns, 128)
    return Tile(64, 64, 32, 4, 8, 4), Tile(128, columns, 32, 8, columns // 8, 3)


def _double_tiles() -> tuple[Tile, Tile]:
    """Return a small and a large tile for float64 on tensor cores."""
    small = Tile(64, 64, 16, 4, 8, uses_double_cores=True)
    return small, replace(small, rows=128, depth=8, item_rows=8)


def _plain_tiles(problem: Problem) -> tuple[Tile, Tile, Tile]:
    """Return a small, a medium and a large tile for ordinary arithmetic."""
    # Wider tiles are quicker, but at these widths too much of them would be empty.
    if problem.columns <= 32 or (64 < problem.columns <= 96 and problem.depth % 4 == 0):
        narrow = _NARROW if problem.dtype.itemsize < 8 else _SMALLEST
        return _SMALLEST, narrow, narrow
    if problem.dtype.itemsize == 8:
        return _SMALL, _SQUARE, _SQUARE
    return _SMALL, _TALL, _LARGE if problem.columns >= 1024 else _TALL


def _fitted(tile: Tile, problem: Problem, target: Target) -> Tile:
    """Return `tile`, or a smaller one if the target's groups or local memory cannot hold it."""
    if tile.items > target.group_size:
        tile = _SMALLEST
    while tile.local_bytes(problem) > target.local_bytes:
        tile = replace(tile, depth=tile.depth // 2)
    return tile


def _cycles(problem: Problem, target: Target, tile: Tile, parts: int) -> float:
    """Estimate the cycles of the busiest compute unit, taken to run 128 items at a time."""
    groups = ceil_div(tile.count(problem) * parts, target.units)
    # A lone group cannot hide its waits, and each group spends a while starting and finishing.
    turns = ceil_div(groups * tile.items, 128) + 0.6
    steps = ceil_div(problem.depth, parts * tile.depth) * tile.depth + 32
    arithmetic = 1 / 16 if tile.uses_tensor_cores else 1
    each = max(arithmetic + 16 / tile.rows + 16 / tile.columns, 1 / 4)
    step = tile.item_rows * tile.item_columns * each
    results = problem.batch * problem.rows * problem.columns / target.units
    adding_up = _LAUNCH_CYCLES + parts * (0.3 * results + 40) if parts > 1 else 0
    return turns * steps * step * (0.4 if tile.uses_tensor_cores else 1) + adding_up
