"""The geometry of a reduction, which sees an array as rows that each give one result."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorspan.backend import Array
from tensorspan.backend.sizes import identical
from tensorspan_opencl.codegen.indexing import Index, ravel, unravel
from tensorspan_opencl.extents import is_single


@dataclass(frozen=True, eq=False)
class Rows:
    """The shape of a reduction's operand, with flags that say which axes are reduced.

    Neighbouring axes with the same flag are merged, so that equal reductions `match`. Each
    row is cut into `parts`, which are reduced in parallel.
    """

    sizes: tuple[int, ...]
    reduced: tuple[bool, ...]
    parts: int = 1

    @staticmethod
    def of(shape: Sequence[int], axes: Sequence[int], parts: int = 1) -> Rows:
        """Describe the reduction of `axes` in an array of `shape`."""
        long_axes = [axis for axis, size in enumerate(shape) if not is_single(size)]
        runs = itertools.groupby(long_axes, lambda axis: axis in axes)
        merged = [(math.prod(shape[axis] for axis in run), reduced) for reduced, run in runs]
        return Rows(tuple(size for size, _ in merged), tuple(flag for _, flag in merged), parts)

    @staticmethod
    def of_node(node: Array) -> Rows:
        """Describe a `reduce` node."""
        return Rows.of(node.operands[0].shape, node.attrs["axes"], node.attrs["parts"])

    def match(self, other: Rows) -> bool:
        """Whether `other` describes the same rows, for all sizes."""
        is_alike = self.reduced == other.reduced and identical(self.parts, other.parts)
        return is_alike and identical(self.sizes, other.sizes)

    @property
    def is_split(self) -> bool:
        """Whether a row may have several parts, whose results a later kernel combines."""
        return not is_single(self.parts)

    @property
    def count(self) -> int:
        """The number of rows."""
        return math.prod(self._sizes(reduced=False))

    @property
    def length(self) -> int:
        """The number of elements in a row."""
        return math.prod(self._sizes(reduced=True))

    @property
    def is_contiguous(self) -> bool:
        """Whether neighbours in memory belong to the same row, and not to neighbouring rows."""
        return self.reduced[-1]

    def position(self, row: Index, step: Index) -> Index:
        """Return the position in the operand of element number `step` of `row`."""
        kept = iter(unravel(row, self._sizes(reduced=False)))
        along = iter(unravel(step, self._sizes(reduced=True)))
        return ravel([next(along if reduced else kept) for reduced in self.reduced], self.sizes)

    def _sizes(self, reduced: bool) -> list[int]:
        return [n for n, flag in zip(self.sizes, self.reduced, strict=True) if flag == reduced]
