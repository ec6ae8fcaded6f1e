"""The parts that all matmul schedules share: the sizes, the operands and the tail.

The *tail* is the elementwise work that fusion has put after the product, such as a bias and a ReLU.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np

from tensorspan.backend import Array, is_float
from tensorspan.backend.sizes import identical, surely_at_most
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import DType, Term, register
from tensorspan_opencl.codegen.indexing import Division, Index, ravel, unravel, variable
from tensorspan_opencl.extents import is_multiple, is_single, is_symbolic, typical
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import run_length
from tensorspan_opencl.schedules.maps import write_roots
from tensorspan_opencl.target import Target


@dataclass(frozen=True)
class Problem:
    """The sizes of a matmul: `batch` products of a [rows, depth] and a [depth, columns] matrix."""

    batch: int
    rows: int
    columns: int
    depth: int
    dtype: DType

    @staticmethod
    def of(node: Array) -> Problem:
        """Return the sizes of a lowered `matmul` node."""
        a, (*batch, rows, columns) = node.operands[0], node.shape[1:]
        return Problem(math.prod(batch), rows, columns, a.shape[-1], a.dtype)

    def is_thin(self, target: Target) -> bool:
        """Whether most of any tile would be empty, so that a plain reduction is quicker."""
        is_small = not is_single(self.batch) and surely_at_most(self.rows * self.columns, 64)
        is_narrow = is_single(self.rows) or surely_at_most(self.columns, 7 if target.gpu else 2)
        return is_small or is_narrow or is_single(self.depth)

    def typical(self) -> Problem:
        """Return the problem without symbolic sizes for which a kernel should be tuned."""
        batch, rows, columns, depth = map(
            typical, (self.batch, self.rows, self.columns, self.depth)
        )
        if is_symbolic(self.depth):
            depth |= not is_multiple(self.depth, 4)  # An odd size tells that vectors do not fit.
        return Problem(batch, rows, columns, depth, self.dtype)


class Operand:
    """One operand of a matmul, with the way in which it lies in memory.

    `side` is 0 for the left operand and 1 for the right. The *outer* axis is the one that is not
    the depth: the rows of the left operand, or the columns of the right.
    """

    def __init__(self, kernel: Kernel, side: int, target: Target) -> None:
        product = kernel.first
        self.node, self._is_left = product.operands[side], side == 0
        self._batch_shape = product.shape[1:-2]
        self.size, self.depth = self.node.shape[-2:][:: 1 if self._is_left else -1]

        self._new_probe = functools.partial(Body, target, kernel.reads)
        probe = self._new_probe()
        batch = variable("batch", math.prod(self._batch_shape))
        self.value(probe, batch, variable("outer", self.size), variable("depth", self.depth))
        self.outer_run, self.depth_run = run_length(probe, "outer"), run_length(probe, "depth")
        """How many steps each axis takes before the reads jump, or 0 if they never do."""
        largest = max(probe.reads, key=lambda read: typical(read[0].size), default=(None, Index()))[
            1
        ]
        self.along_depth = not _is_unit_step(largest, "outer")
        """Whether neighbours in memory are neighbours along the depth, and not along the outer
        axis.
        """
        self.buffers = [array for array, _ in probe.reads]
        self.is_plain = len(probe.reads) == 1 and not any("if" in line for line in probe.lines)
        """Whether each element is one unconditional read of one buffer."""
        self.is_linear = self.is_plain and identical(self.depth_run, 0)
        """Whether those reads are also evenly spaced along the depth."""

    def is_even_within(self, run: int) -> bool:
        """Whether reading each `run` steps of the depth, one after another, needs no division."""
        probe, batch = self._new_probe(), variable("batch", math.prod(self._batch_shape))
        deep = variable("run", self.depth // run) * run + variable("step", run)
        self.value(probe, batch, variable("outer", self.size), deep)
        return identical(run_length(probe, "step"), 0)

    def position(self, batch: Index, outer: Index, depth: Index) -> Index:
        """Return the position of an element in the operand, whose batch axes may be broadcast."""
        matrix = [outer, depth] if self._is_left else [depth, outer]
        return ravel([*unravel(batch, self._batch_shape), *matrix], self.node.shape)

    def value(self, body: Body, batch: Index, outer: Index, depth: Index) -> Term:
        """Write the code for an element of the operand, and return its value."""
        return body.value(self.node, self.position(batch, outer, depth))


def _is_unit_step(position: Index, name: str) -> bool:
    """Whether `position` moves to the next element when the variable `name` grows by one."""
    return any(
        identical(factor, 1) and unknown.name == name + "%" * isinstance(unknown, Division)
        for unknown, factor in position.terms
    )


def accumulator(dtype: DType) -> str:
    """Return the C type of the sums for `dtype`. Integers use an unsigned type, which wraps."""
    return register(dtype) if is_float(dtype) else "ulong" if dtype.itemsize == 8 else "uint"


def write_tail(
    body: Body, kernel: Kernel, matrix: Index, row: Index, column: Index, sums: str
) -> None:
    """Compute and store the kernel's roots for the product's elements whose C is `sums`.

    `matrix` numbers the result matrices of all parts and batches.
    """
    product, width = kernel.first, column.width
    rows, columns = product.shape[-2:]
    if not is_float(product.dtype):
        wide = np.dtype(np.int64 if product.dtype.itemsize == 8 else np.uint32)
        sums = f"as_{register(wide, width)}({sums})"
        sums = body.operations.cast(sums, wide, product.dtype, width)
    body.held[product] = body.declare(register(product.dtype, width), sums, width)
    write_roots(body, kernel, (matrix * rows + row) * columns + column)
