"""The parts that the schedules for `matvec` share.

A `matvec` multiplies one vector by one or more matrices, and lays the results end to end. It reads
each weight once, so memory limits its speed. A model that generates a token does little else.

If the node `prepares` its vector, each work group computes the vector for itself, to save a launch.
That may take *statistics*, which are sums of the whole vector, such as the mean in a layer norm.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tensorspan.backend import Array
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import widen
from tensorspan_opencl.codegen.choices import zero_point
from tensorspan_opencl.codegen.indexing import LANE, Index, ravel, variable
from tensorspan_opencl.extents import is_single, is_symbolic
from tensorspan_opencl.schedules.kernel import Kernel

Layout = Literal["by depth", "by column", "packed"]
"""How the weights lie in memory: as [depth, columns], as [columns, depth], or as those of a
`packed_matmul`.
"""
LONGEST_VECTOR = 2**14
PIECE_BYTES = 16
"""How many bytes of packed weights are read at once. A block must have a multiple of this."""


@dataclass(frozen=True)
class Matrix:
    """One matrix of a `matvec`, whose results begin at `start`.

    `operands` has the weights, and then their scales and zero points if they are packed.
    """

    operands: tuple[Array, ...]
    start: int
    columns: int

    def read(self, body: Body, outer: Index, inner: Index) -> str:
        """Return the C for the weights at these coordinates, if they are not packed."""
        (weights,) = self.operands
        term = body.value(weights, ravel([outer, inner], weights.shape))
        return widen(term, weights.dtype, inner.width)

    def piece(self, body: Body, column: Index, number: Index, bits: int) -> tuple[str, str, str]:
        """Return the C for the address, the zero point and the scale of some packed weights."""
        packed, scales, *zero_points = self.operands
        _, blocks, block_bytes = packed.shape
        block = number // (block_bytes // PIECE_BYTES)
        position = column * (blocks * block_bytes) + number * PIECE_BYTES
        return (
            f"{body.buffer(packed)} + ({body.text(position)})",
            zero_point(body, zero_points, bits, column, block),
            body.value(scales, ravel([column, block], scales.shape)).text,
        )


def matrices_of(node: Array) -> list[Matrix]:
    """Return the matrices of a `matvec` node."""
    widths, weights = node.attrs["widths"], node.operands[1:]
    each, starts = len(weights) // len(widths), [0, *itertools.accumulate(widths)]
    return [Matrix(weights[i * each :][:each], starts[i], n) for i, n in enumerate(widths)]


def is_statistic(node: Array) -> bool:
    """Whether a work group can compute `node` by itself, as one short sum."""
    if node.op != "reduce" or node.attrs["combine"] != "add" or node.dtype != np.float32:
        return False
    terms = node.operands[0].size
    return is_single(node.size) and not is_symbolic(terms) and 0 < terms <= LONGEST_VECTOR


def statistics_of(kernel: Kernel) -> list[Array]:
    """Return the sums that each work group must compute first, in the order in which it can."""
    return sorted({x for x in kernel.nodes if x.op == "reduce"}, key=lambda x: x.id)


def vector_at(step: str, size: int, lanes: int) -> Index:
    """Return the elements of vector number `step`, along an axis that `lanes` divides."""
    return variable(step, size // lanes) * lanes + variable(LANE, lanes)
