"""What the schedules of a matmul share: its sizes, its operands and its tail."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tensorspan.backend import Array
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import DType, Term, register
from tensorspan_opencl.codegen.indexing import Division, Index, ravel, unravel, variable
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import run_length
from tensorspan_opencl.schedules.maps import write_roots
from tensorspan_opencl.target import Target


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


def parts(problem: Problem, target: Target) -> int:
    """Into how many parts a CPU cuts the depth, when the result is too small to share out."""
    few = problem.batch * problem.rows * problem.columns <= 8192
    return min(2 * target.units, problem.depth // 4096) or 1 if few else 1


class Operand:
    """One side of a matmul. Its `outer` axis is the left's rows or the right's columns."""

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
        is_plain = len(trial.reads) == 1 and not any("if" in line for line in trial.lines)
        self.is_linear = is_plain and not self.depth_run
        """Whether it is always one read of one buffer, at even steps along the depth."""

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
