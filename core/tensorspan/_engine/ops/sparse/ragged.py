"""Ops on ragged tensors, each of which is given as values and one or more levels of splits."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, reduce
from tensorspan._engine.ops.math import unbroadcast
from tensorspan._engine.ops.sparse.layouts import bin_counts, places, row_lengths, splits_of
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import DType, NDArray
from tensorspan.errors import UnimplementedError, require


def _nested_lengths(splits: Sequence[NDArray], count: int) -> list[NDArray]:
    """Return the lengths of the rows at each level, for a tensor with `count` values."""
    counts = [*(x.size - 1 for x in splits[1:]), count]
    return list(map(row_lengths, splits, counts))


def _coordinates(levels: Sequence[NDArray]) -> tuple[NDArray, list[int]]:
    """Return the coordinates of each value, and the smallest shape that holds them all."""
    indices = np.arange(len(levels[0]), dtype=np.int64)[:, None]
    for rows, columns in map(places, levels):
        indices = np.column_stack([indices[rows], columns])
    return indices, [len(levels[0]), *(int(x.max(initial=0)) for x in levels)]


@register
class RaggedTensorToSparse(HostOp):
    signature = (
        "rt_nested_splits: RAGGED_RANK * Tsplits=index, rt_dense_values: T -> "
        "sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64"
    )

    def infer(self, *operands: Spec) -> list[Shape]:
        require(operands[-1].shape != (), "the values must have rank 1 or more")
        rank = None if operands[-1].shape is None else len(operands) - 1 + operands[-1].rank
        return [(None, rank), (None,), (rank,)]

    def run(self, *arrays: NDArray) -> list[NDArray]:
        *splits, values = arrays
        levels = _nested_lengths(splits, len(values))
        for axis in range(1, values.ndim):
            levels.append(np.full(np.prod(values.shape[:axis]), values.shape[axis]))
        indices, shape = _coordinates(levels)
        shape[len(arrays) :] = values.shape[1:]
        return [indices, values.ravel(), np.array(shape, np.int64)]


@register
class RaggedTensorToTensor(HostOp):
    """Pads or cuts the rows to `shape`, in which -1 stands for the longest row's length."""

    signature = (
        "shape: Tshape=index, values: T, default_value: T, "
        "row_partition_tensors: num_row_partition_tensors * Tindex=index -> result: T"
    )
    row_partition_types: tuple[str, ...]

    @property
    def _depth(self) -> int:
        return sum(kind != "FIRST_DIM_SIZE" for kind in self.row_partition_types)

    def infer(self, shape: Spec, values: Spec, default: Spec, *partitions: Spec) -> Shape:
        require(len(partitions) == len(self.row_partition_types), "each partition needs a type")
        if shape.shape == ():
            return (*[None] * (self._depth + 1), *values.dims[1:])
        return tuple(None if size is None or size < 0 else size for size in shape.peek())

    def _levels(self, partitions: Sequence[NDArray], count: int) -> list[NDArray]:
        levels, rows = [], None
        for kind, partition in zip(self.row_partition_types, partitions, strict=True):
            if kind == "FIRST_DIM_SIZE":
                rows = int(partition.item())
                continue
            if kind == "ROW_SPLITS":
                require(partition.size, "the splits are empty")
                levels.append(row_lengths(partition, partition.flat[-1]))
            elif kind == "VALUE_ROWIDS" and rows is not None:
                is_sorted = (np.diff(partition, prepend=0, append=rows - 1) >= 0).all()
                require(is_sorted or not partition.size, "the row ids must be sorted and in range")
                levels.append(np.bincount(partition, minlength=rows))
            else:
                raise UnimplementedError(f"rows that are given by {kind} here")
            require(rows in (None, len(levels[-1])), "the partitions do not fit each other")
            rows = int(levels[-1].sum())
        require(levels and rows == count, f"the rows must hold {count} values")
        return levels

    def run(self, shape: NDArray, values: NDArray, default: NDArray, *parts: NDArray) -> NDArray:
        indices, sizes = _coordinates(self._levels(parts, len(values)))
        sizes += values.shape[1:]
        if shape.ndim:
            require(shape.size == len(sizes), f"the shape must have {len(sizes)} sizes")
            sizes = np.where(shape < 0, sizes, shape).tolist()
        outer, inner = sizes[: self._depth + 1], tuple(sizes[self._depth + 1 :])
        require(inner == values.shape[1:], "only the ragged axes can be padded or cut")
        pairs = zip(default.shape[::-1], inner[::-1], strict=False)
        fits = default.ndim <= len(inner) and all(a in (1, b) for a, b in pairs)
        require(fits, "the default must broadcast to the shape of one value")
        dense, kept = np.full(sizes, default), (indices < outer).all(1)
        dense[tuple(indices[kept].T)] = values[kept]
        return dense

    def gradient(self, op: Operation, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        """Running the op on the values' positions tells where each of them went."""
        _, values, default, *partitions = op.inputs
        count, outer = array.shape(values)[0], array.shape(grad)[: self._depth + 1]
        sources = self(outer, array.range(count), count, *partitions)
        sums = reduce.unsorted_segment_sum(grad, sources, count + 1)
        return None, sums[:-1], unbroadcast(sums[-1], default)


@register
class RaggedBincount(HostOp):
    signature = "splits: int64, values: Tidx=index, size: Tidx, weights: T=number -> T"
    differentiable = False
    binary_output: bool = False

    def infer(self, splits: Spec, values: Spec, size: Spec, weights: Spec) -> Shape:
        size.with_rank(0, "the size")
        return (None, *size.peek())

    def run(self, splits: NDArray, values: NDArray, size: NDArray, weights: NDArray) -> NDArray:
        rows, _ = places(row_lengths(splits, values.size))
        shape = (splits.size - 1, size.item())
        return bin_counts(rows, values.ravel(), weights, shape, self.binary_output)


@register
class RaggedRange(HostOp):
    signature = (
        "starts: T=number, limits: T, deltas: T -> rt_nested_splits: Tsplits=index, "
        "rt_dense_values: T"
    )
    differentiable = False
    Tsplits: DType = dtypes.int64

    def infer(self, *operands: Spec) -> list[Shape]:
        shapes.merge((None,), *(x.shape for x in operands if x.shape))
        return [(None,), (None,)]

    def run(self, *arrays: NDArray) -> list[NDArray]:
        starts, limits, deltas = np.broadcast_arrays(*map(np.atleast_1d, arrays))
        require(deltas.all(), "a step must not be 0")
        lengths = np.maximum(np.ceil((limits - starts) / deltas), 0).astype(np.int64)
        rows, columns = places(lengths)
        values = starts[rows] + columns * deltas[rows]
        return [splits_of(lengths, self.Tsplits.numpy), values.astype(starts.dtype)]


@register
class RaggedGather(HostOp):
    signature = (
        "params_nested_splits: PARAMS_RAGGED_RANK * Tsplits=index, params_dense_values: Tvalues, "
        "indices: Tindices=index -> output_nested_splits: OUTPUT_RAGGED_RANK * Tsplits, "
        "output_dense_values: Tvalues"
    )
    OUTPUT_RAGGED_RANK: int

    def infer(self, *operands: Spec) -> list[Shape]:
        *splits, values, indices = operands
        rank = len(splits) + indices.rank - 1
        require(rank == self.OUTPUT_RAGGED_RANK, f"OUTPUT_RAGGED_RANK must be {rank}")
        return [*[(None,)] * rank, (None, *values.dims[1:])]

    def run(self, *arrays: NDArray) -> list[NDArray]:
        *splits, values, indices = arrays
        chosen, count = indices.ravel(), splits[0].size - 1
        require(((chosen >= 0) & (chosen < count)).all(), f"an index is not in [0, {count})")
        sizes = indices.shape
        levels = [np.full(np.prod(sizes[:i]), sizes[i]) for i in range(1, indices.ndim)]
        for starts, lengths in zip(splits, _nested_lengths(splits, len(values)), strict=True):
            levels.append(lengths[chosen])
            rows, columns = places(levels[-1])
            chosen = starts[chosen][rows] + columns
        found = [splits_of(lengths, splits[0].dtype) for lengths in levels]
        return [*found[len(found) - self.OUTPUT_RAGGED_RANK :], values[chosen]]
