"""The geometry of a reduction: an array seen as rows, each of which gives one result."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorspan.backend import Array
from tensorspan_opencl.codegen.indexing import Index, ravel, unravel


@dataclass(frozen=True)
class Rows:
    """Neighbouring axes of one kind are merged, so that equal reductions compare equal."""

    sizes: tuple[int, ...]
    reduced: tuple[bool, ...]
    parts: int = 1

    @staticmethod
    def of(shape: Sequence[int], axes: Sequence[int], parts: int = 1) -> Rows:
        long_axes = [axis for axis, size in enumerate(shape) if size > 1]
        runs = itertools.groupby(long_axes, lambda axis: axis in axes)
        merged = [(math.prod(shape[axis] for axis in run), reduced) for reduced, run in runs]
        return Rows(tuple(size for size, _ in merged), tuple(flag for _, flag in merged), parts)

    @staticmethod
    def of_node(node: Array) -> Rows:
        return Rows.of(node.operands[0].shape, node.attrs["axes"], node.attrs["parts"])

    @property
    def count(self) -> int:
        return math.prod(self._sizes(reduced=False))

    @property
    def length(self) -> int:
        return math.prod(self._sizes(reduced=True))

    @property
    def is_contiguous(self) -> bool:
        """Whether neighbours in memory are in one row, rather than in neighbouring rows."""
        return self.reduced[-1]

    def position(self, row: Index, step: Index) -> Index:
        kept = iter(unravel(row, self._sizes(reduced=False)))
        along = iter(unravel(step, self._sizes(reduced=True)))
        return ravel([next(along if reduced else kept) for reduced in self.reduced], self.sizes)

    def _sizes(self, reduced: bool) -> list[int]:
        return [n for n, flag in zip(self.sizes, self.reduced, strict=True) if flag == reduced]
