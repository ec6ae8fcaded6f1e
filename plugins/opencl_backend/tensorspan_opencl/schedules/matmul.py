"""What the schedules of a matmul share: its sizes, its operands and the choice of a tile."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from tensorspan.backend import Array
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import DType, Term, register
from tensorspan_opencl.codegen.indexing import Division, Index, ravel, unravel, variable
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import run_length
from tensorspan_opencl.schedules.maps import write_roots
from tensorspan_opencl.target import Target, ceil_div


@dataclass(frozen=True)
class Problem:
    """`batch` products of a [rows, depth] matrix and a [depth, columns] matrix."""

    batch: int
    rows: int
    columns: int
    depth: int
    dtype: DType

    @staticmethod
    def of(node: Array) -> Problem:
        a, (*batch, rows, columns) = node.operands[0], node.shape[1:]
        return Problem(math.prod(batch), rows, columns, a.shape[-1], a.dtype)

    @property
    def is_thin(self) -> bool:
        """Whether most of any tile would be wasted, so that a plain reduction is quicker."""
        is_small = self.batch > 1 and self.rows * self.columns <= 64
        return is_small or self.rows == 1 or self.columns < 8 or self.depth == 1


@dataclass(frozen=True)
class Tile:
    """The block of the result that a group computes on a GPU, and the share of each item."""

    rows: int
    columns: int
    depth: int
    item_rows: int
    item_columns: int

    @property
    def items(self) -> int:
        return self.rows * self.columns // (self.item_rows * self.item_columns)

    def count(self, problem: Problem) -> int:
        across = ceil_div(problem.columns, self.columns)
        return problem.batch * ceil_div(problem.rows, self.rows) * across

    def local_elements(self) -> int:
        """Two copies of each operand's slice, with padded rows."""
        return 2 * self.depth * (self.rows + self.columns + 8)


_LARGE = Tile(128, 128, 8, 8, 8)
_TALL = Tile(128, 64, 8, 8, 8)
_SQUARE = Tile(64, 64, 16, 4, 4)
_FLAT = Tile(32, 128, 16, 4, 4)
_NARROW = Tile(128, 32, 16, 4, 4)
_SMALL = Tile(32, 32, 16, 4, 4)


def choose_tile(problem: Problem, target: Target) -> Tile | None:
    """None if the device should use the CPU's schedule."""
    if not target.gpu or target.group_size < _SMALL.items:
        return None
    large = _TALL if problem.columns % 128 in range(1, 65) else _LARGE
    if target.group_size < _LARGE.items or max(problem.rows, problem.columns) <= 32:
        tile = _SMALL
    elif problem.columns <= 32:
        tile = _NARROW
    elif problem.rows <= 64:
        tile = _FLAT if problem.columns > 64 else _SQUARE
    elif problem.dtype.itemsize <= 4 and large.count(problem) * large.items >= 256 * target.units:
        tile = large
    else:
        tile = _SQUARE
    while tile.local_elements() * max(problem.dtype.itemsize, 4) > target.local_bytes:
        tile = replace(tile, depth=tile.depth // 2)
    return tile


def parts(problem: Problem, target: Target) -> int:
    """Into how many parts to cut the depth, when there are too few tiles to fill the device."""
    tile = choose_tile(problem, target)
    if tile is None:
        few = problem.batch * problem.rows * problem.columns <= 8192
        return min(2 * target.units, problem.depth // 4096) or 1 if few else 1
    wanted = min(2 * target.units // tile.count(problem), problem.depth // 128)
    return max(wanted, 1)


class Operand:
    """One side of a matmul. Its `outer` axis is the rows of the left or the columns of the right."""

    def __init__(self, kernel: Kernel, side: int, target: Target) -> None:
        product = kernel.first
        self.node, self._is_left = product.operands[side], side == 0
        self._batch_shape = product.shape[1:-2]
        self.size, self.depth = self.node.shape[-2:][:: 1 if self._is_left else -1]

        trial = Body(target, kernel.reads)
        batch = variable("batch", math.prod(self._batch_shape))
        self.value(trial, batch, variable("outer", self.size), variable("depth", self.depth))
        self.outer_run, self.depth_run = run_length(trial, "outer"), run_length(trial, "depth")
        """How far each axis goes before the reads jump, or 0 if they never do."""
        largest = max(trial.reads, key=lambda read: read[0].size, default=(None, Index()))[1]
        self.along_depth = not _is_unit_step(largest, "outer")
        """Whether neighbours in memory are neighbours in depth."""
        self.is_plain = len(trial.reads) == 1 and not any("if" in line for line in trial.lines)
        self.source = trial.reads[0] if self.is_plain else None

    def position(self, batch: Index, outer: Index, depth: Index) -> Index:
        matrix = [outer, depth] if self._is_left else [depth, outer]
        return ravel([*unravel(batch, self._batch_shape), *matrix], self.node.shape)

    def value(self, body: Body, batch: Index, outer: Index, depth: Index) -> Term:
        return body.value(self.node, self.position(batch, outer, depth))


def _is_unit_step(position: Index, name: str) -> bool:
    return any(
        factor == 1 and unknown.name == name + "%" * isinstance(unknown, Division)
        for unknown, factor in position.terms
    )


def accumulator(dtype: DType) -> str:
    """The C type of the sums. Integers are unsigned, so that they wrap."""
    return register(dtype) if dtype.kind == "f" else "ulong" if dtype.itemsize == 8 else "uint"


def write_tail(
    body: Body, kernel: Kernel, matrix: Index, row: Index, column: Index, sums: str
) -> None:
    """Finish the elements whose sums are `sums`. `matrix` counts over parts and batch."""
    product, width = kernel.first, column.width
    rows, columns = product.shape[-2:]
    if product.dtype.kind != "f":
        wide = np.dtype(np.int64 if product.dtype.itemsize == 8 else np.uint32)
        sums = f"as_{register(wide, width)}({sums})"
        sums = body.operations.cast(sums, wide, product.dtype, width)
    body.held[product] = body.declare(register(product.dtype, width), sums, width)
    write_roots(body, kernel, (matrix * rows + row) * columns + column)
