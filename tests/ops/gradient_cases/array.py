"""Gradient rows for the ops that rearrange, index and pass on arrays."""

from functools import partial

import numpy as np

import tensorspan as ts
from tests.ops.gradient_cases.math import normal, op

WIDTHS = [[1, 0], [2, 1]]
EDGES = [[1, 0], [0, 0]]
COORDINATES = np.int32([[1, 2], [0, 0], [1, 2]])

CASES = {
    "identity_n": (lambda x, y: ts.identity_n([x, y]), [normal(2), normal(3)]),
    "default": (partial(ts.placeholder_with_default, shape=None), [normal(2)]),
    "fill": (partial(ts.fill, [2, 3]), [normal()]),
    "linspace": (partial(ts.linspace, num=4), [normal(2), normal()]),
    "band_part": (lambda x: ts.matrix_band_part(x, 1, 0), [normal(2, 3, 3)]),
    "reshape": (lambda x: ts.squeeze(ts.expand_dims(ts.reshape(x, [-1]), 0), 0), [normal(2, 3)]),
    "ensure_shape": (partial(ts.ensure_shape, shape=[2]), [normal(2)]),
    "broadcast_to": (partial(ts.broadcast_to, shape=[2, 3, 2]), [normal(3, 1)]),
    "broadcast_to_fed_shape": (ts.broadcast_to, [normal(3, 1), np.int64([2, 3, 2])]),
    "tile": (partial(ts.tile, multiples=[2, 3]), [normal(2, 2)]),
    "repeat": (partial(ts.repeat, repeats=[2, 0, 1], axis=1), [normal(2, 3)]),
    "transpose": (partial(ts.transpose, perm=[2, 0, 1]), [normal(2, 3, 4)]),
    "transpose_fed": (ts.transpose, [normal(2, 3, 4), np.int32([-1, 0, 1])]),
    "reverse": (partial(ts.reverse, axis=[-1]), [normal(2, 3)]),
    "reverse_sequence": (
        partial(ts.reverse_sequence, seq_axis=1),
        [normal(2, 3), np.int32([2, 3])],
    ),
    "roll": (partial(ts.roll, shift=1, axis=1), [normal(2, 3)]),
    "concat": (lambda x, y: ts.concat([x, y], -1), [normal(2, 3), normal(2, 1)]),
    "concat_v1": (op("Concat"), [np.int32(1), normal(2, 3), normal(2, 1)]),
    "stack": (lambda x, y: ts.stack([x, y], -1), [normal(3), normal(3)]),
    "unstack": (lambda x: ts.unstack(x, 3, 1)[::2], [normal(2, 3)]),
    "split": (lambda x: ts.split(x, 2, 1)[1], [normal(2, 4)]),
    "split_by_sizes": (lambda x: ts.split(x, [1, -1], -1), [normal(2, 4)]),
    "slice": (lambda x: ts.slice(x, [1, 1], [-1, 2]), [normal(3, 4)]),
    "slice_at_fed_start": (partial(ts.slice, size=[1, 2]), [normal(3, 4), np.int32([2, 1])]),
    "strided_slice": (lambda x: x[::-2, None, 1], [normal(5, 3)]),
    "fed_index": (lambda x, i: x[1:, i], [normal(3, 4), np.int32(-2)]),
    "pad": (partial(ts.pad, paddings=WIDTHS), [normal(2, 3)]),
    "pad_with_value": (partial(ts.pad, paddings=WIDTHS, constant_values=2), [normal(2, 3)]),
    "reflect": (partial(ts.pad, paddings=WIDTHS, mode="REFLECT"), [normal(2, 3)]),
    "symmetric": (partial(ts.pad, paddings=WIDTHS, mode="SYMMETRIC"), [normal(2, 3)]),
    "gather_rows": (ts.gather, [normal(3, 2), COORDINATES]),
    "gather_columns": (partial(ts.gather, axis=-1), [normal(2, 3), COORDINATES]),
    "gather_in_batches": (partial(ts.gather, axis=2, batch_dims=1), [normal(3, 2, 3), COORDINATES]),
    "gather_nd": (ts.gather_nd, [normal(2, 3, 2), COORDINATES]),
    "gather_nd_rows": (ts.gather_nd, [normal(2, 3), COORDINATES[:, :1]]),
    "scatter_nd": (partial(ts.scatter_nd, shape=[2, 3]), [COORDINATES, normal(3)]),
    "tensor_scatter_update": (ts.tensor_scatter_update, [normal(2, 3), COORDINATES[:2], normal(2)]),
    "tensor_scatter_add": (ts.tensor_scatter_add, [normal(2, 3), COORDINATES, normal(3)]),
    "tensor_scatter_sub": (ts.tensor_scatter_sub, [normal(2, 3), COORDINATES, normal(3)]),
    "boolean_mask": (ts.boolean_mask, [normal(3, 2), np.array([True, False, True])]),
    "dynamic_partition": (
        partial(ts.dynamic_partition, num_partitions=3),
        [normal(3, 2, 2), COORDINATES],
    ),
    "overwritten_stitch": (
        lambda x, y: ts.dynamic_stitch([[1, 0, 1], 0], [x, y]),
        [normal(3, 2), normal(2)],
    ),
    "space_to_depth": (partial(ts.space_to_depth, block_size=2), [normal(1, 2, 4, 2)]),
    "depth_to_space": (partial(ts.depth_to_space, block_size=2), [normal(1, 1, 2, 8)]),
    "space_to_batch": (lambda x: ts.space_to_batch(x, EDGES, 2), [normal(1, 3, 2, 1)]),
    "batch_to_space": (lambda x: ts.batch_to_space(x, EDGES, 2), [normal(4, 2, 1, 1)]),
    "space_to_batch_v1": (op("SpaceToBatch", block_size=2), [normal(1, 3, 2, 1), np.int32(EDGES)]),
    "batch_to_space_v1": (op("BatchToSpace", block_size=2), [normal(4, 2, 1, 1), np.int32(EDGES)]),
}
