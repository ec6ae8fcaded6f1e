"""Making, rearranging and indexing arrays. Expected values come from numpy or from TensorFlow."""

from functools import partial

import numpy as np
import pytest

import tensorspan as ts
from tests.ops import rows
from tests.ops.rows import f16, f32, i8, i16, i32, i64, inf, u8

CUBE = np.arange(24, dtype=f32).reshape(2, 3, 4)
SMALL = i32([[1, 2, 3], [4, 5, 6]])
IMAGE = np.arange(8, dtype=u8).reshape(1, 2, 4, 1)
WIDTHS = [[1, 0], [2, 1]]

ROWS = {
    "measures": (
        lambda x: (ts.shape(x), ts.size(x), ts.rank(x), ts.shape(x, out_type=ts.int64)),
        [CUBE],
        (i32([2, 3, 4]), i32(24), i32(3), i64([2, 3, 4])),
    ),
    "empty_zeros": (lambda: ts.zeros([0, 2]), [], np.zeros((0, 2), f32)),
    "ones_of_fed_shape": (partial(ts.ones, dtype=ts.int8), [i32([1, 2])], i8([[1, 1]])),
    "like": (
        lambda x: (ts.zeros_like(x), ts.ones_like(x, ts.bool)),
        [SMALL],
        (0 * SMALL, SMALL > 0),
    ),
    "fill": (ts.fill, [i32([2]), f16(1.5)], f16([1.5, 1.5])),
    "range_down": (ts.range, [i32(5), i32(0), i32(-2)], i32([5, 3, 1])),
    "float_range": (lambda stop: ts.range(1, stop, 0.25), [f32(1.6)], f32([1, 1.25, 1.5])),
    "linspace": (ts.linspace, [f32(0), f32(1), i32(5)], f32([0, 0.25, 0.5, 0.75, 1])),
    "linspace_of_one": (ts.linspace, [f32(2), f32(3), i32(1)], f32([2])),
    "linspace_keeps_its_ends": (partial(ts.linspace, num=2), [f32(0), f32(inf)], f32([0, inf])),
    "eye": (lambda rows: ts.eye(rows, 3, [1]), [i32(2)], np.eye(2, 3, dtype=f32)[None]),
    "one_hot": (
        partial(ts.one_hot, depth=2, on_value=5, off_value=-1, axis=0),
        [i64([1, -1, 2])],
        i32([[-1, -1, -1], [5, -1, -1]]),
    ),
    "sequence_mask": (
        ts.sequence_mask,
        [i32([1, 2, 0])],
        [[True, False], [True, True], [False, False]],
    ),
    "meshgrid": (ts.meshgrid, [SMALL[0], SMALL[1, :2]], tuple(np.meshgrid(SMALL[0], SMALL[1, :2]))),
    "band_part": (ts.matrix_band_part, [CUBE, i32(-1), i32(1)], np.tril(CUBE, 1)),
    "reshape": (ts.reshape, [CUBE, i32([-1, 6])], CUBE.reshape(4, 6)),
    "reshape_by_own_shape": (
        lambda x: ts.reshape(x, [ts.shape(x)[0], -1]),
        [CUBE],
        CUBE.reshape(2, 12),
    ),
    "reshape_nothing": (partial(ts.reshape, shape=[-1, 2]), [CUBE[:0]], np.zeros((0, 2), f32)),
    "expand_dims": (ts.expand_dims, [SMALL, i32(-2)], SMALL[:, None]),
    "squeeze": (
        lambda x: (ts.squeeze(x), ts.squeeze(x, [-1])),
        [IMAGE],
        (IMAGE[0, ..., 0], IMAGE[..., 0]),
    ),
    "transpose": (
        lambda x, order: (ts.transpose(x), ts.transpose(x, order)),
        [CUBE, i32([1, 2, 0])],
        (CUBE.T, CUBE.transpose(1, 2, 0)),
    ),
    "broadcast_to": (ts.broadcast_to, [SMALL[:, :1], i32([1, 2, 2])], i32([[[1, 1], [4, 4]]])),
    "tile": (ts.tile, [SMALL, i32([2, 2])], np.tile(SMALL, 2 * [2])),
    "repeat": (
        lambda x: (ts.repeat(x, 2), ts.repeat(x, [1, 0, 2], 1)),
        [SMALL],
        (SMALL.repeat(2), SMALL.repeat([1, 0, 2], 1)),
    ),
    "concat": (
        lambda x, y: ts.concat([x, y, x], -1),
        [SMALL, SMALL[:, :0]],
        np.hstack([SMALL] * 2),
    ),
    "stack": (lambda x: ts.stack([x, -x], 1), [SMALL], np.stack([SMALL, -SMALL], 1)),
    "unstack": (partial(ts.unstack, num=3, axis=1), [SMALL], tuple(SMALL.T)),
    "split_evenly": (lambda x: ts.split(x, 2, -1), [CUBE], tuple(np.split(CUBE, 2, -1))),
    "split_by_sizes": (
        lambda x: ts.split(x, [0, -1, 1], 1),
        [SMALL],
        tuple(np.split(SMALL, [0, 2], 1)),
    ),
    "slice": (ts.slice, [CUBE, i32([1, 0, 1]), i32([1, -1, 2])], CUBE[1:, :, 1:3]),
    "fed_index": (
        lambda x, i: (x[:, i], x[..., i:]),
        [CUBE, i32(-1)],
        (CUBE[:, -1], CUBE[..., -1:]),
    ),
    "own_size_as_bound": (lambda x: x[1 : x.shape[0]], [CUBE], CUBE[1:]),
    "mask_as_index": (lambda x: x[x > 4], [SMALL], i32([5, 6])),
    "pad": (
        partial(ts.pad, constant_values=9),
        [SMALL, i32(WIDTHS)],
        np.pad(SMALL, WIDTHS, constant_values=9),
    ),
    "reflect": (
        partial(ts.pad, paddings=WIDTHS, mode="REFLECT"),
        [SMALL],
        np.pad(SMALL, WIDTHS, "reflect"),
    ),
    "symmetric": (
        partial(ts.pad, paddings=WIDTHS, mode="SYMMETRIC"),
        [SMALL],
        np.pad(SMALL, WIDTHS, "symmetric"),
    ),
    "reverse": (ts.reverse, [CUBE, i32([0, -1])], CUBE[::-1, :, ::-1]),
    "reverse_sequence": (
        partial(ts.reverse_sequence, seq_axis=1),
        [SMALL, i32([2, 3])],
        i32([[2, 1, 3], [6, 5, 4]]),
    ),
    "roll": (partial(ts.roll, axis=[1, 2]), [CUBE, i32([1, -5])], np.roll(CUBE, (1, -5), (1, 2))),
    "invert_permutation": (ts.invert_permutation, [i32([2, 0, 1])], i32([1, 2, 0])),
    "gather": (partial(ts.gather, axis=-1), [CUBE, i64([[3], [0]])], CUBE[..., [[3], [0]]]),
    "gather_in_batches": (
        partial(ts.gather, batch_dims=1),
        [SMALL, i32([[2, 2], [0, 1]])],
        i32([[3, 3], [4, 5]]),
    ),
    "gather_nd": (ts.gather_nd, [CUBE, i32([[1, 2], [0, 0]])], CUBE[[1, 0], [2, 0]]),
    "scatter_nd_adds": (
        ts.scatter_nd,
        [i32([[2], [2]]), SMALL, i32([3, 3])],
        i32([[0] * 3, [0] * 3, [5, 7, 9]]),
    ),
    "tensor_scatter": (
        ts.tensor_scatter_update,
        [SMALL, i32([[1, 0]]), i32([9])],
        i32([[1, 2, 3], [9, 5, 6]]),
    ),
    "where": (lambda x: ts.where(x > 4), [SMALL], i64([[1, 1], [1, 2]])),
    "boolean_mask": (partial(ts.boolean_mask, axis=1), [CUBE, SMALL[0] != 2], CUBE[:, ::2]),
    "unique": (ts.unique_with_counts, [i16([7, 2, 7])], (i16([7, 2]), i32([0, 1, 0]), i32([2, 1]))),
    "setdiff1d": (ts.setdiff1d, [i32([5, 1, 5, 2]), i32([1])], (i32([5, 5, 2]), i32([0, 2, 3]))),
    "dynamic_partition": (
        partial(ts.dynamic_partition, num_partitions=3),
        [SMALL, i32([2, 0])],
        (SMALL[1:], SMALL[:0], SMALL[:1]),
    ),
    "last_stitch_stays": (
        lambda x, y: ts.dynamic_stitch([[1, 0], [0]], [x, y]),
        [f32([1, 2]), f32([3])],
        f32([3, 1]),
    ),
    "space_to_depth": (
        partial(ts.space_to_depth, block_size=2),
        [IMAGE],
        u8([[[[0, 1, 4, 5], [2, 3, 6, 7]]]]),
    ),
    "depth_to_space": (
        partial(ts.depth_to_space, block_size=2),
        [u8([[[[0, 1, 4, 5], [2, 3, 6, 7]]]])],
        IMAGE,
    ),
    "space_to_batch": (
        lambda x: ts.space_to_batch_nd(x, [2], [[1, 0]]),
        [SMALL],
        i32([[0, 2], [0, 5], [1, 3], [4, 6]]),
    ),
    "batch_to_space": (
        lambda x: ts.batch_to_space_nd(x, [2], [[1, 0]]),
        [i32([[0, 2], [0, 5], [1, 3], [4, 6]])],
        SMALL,
    ),
}
for key in np.s_[-1], np.s_[:, ::-2], np.s_[None, ..., 1], np.s_[5:], np.s_[1, -9:9, 2:0:-1], ():
    ROWS[f"index_{key}"] = (lambda x, key=key: x[key], [CUBE], CUBE[key])

REFUSED = {
    "negative_size": (lambda: ts.zeros([-1]), [], ValueError, "negative size"),
    "endless_range": (lambda: ts.range(5, 0), [], ValueError, "never ends"),
    "reshape": (partial(ts.reshape, shape=[5, -1]), [CUBE], ValueError, "same number of elements"),
    "squeeze": (partial(ts.squeeze, axis=1), [CUBE], ValueError, "size is 3, not 1"),
    "transpose": (partial(ts.transpose, perm=[0, 0]), [SMALL], ValueError, "twice"),
    "concat": (lambda x: ts.concat([x, x[:, :1]], 0), [SMALL], ValueError, "must be equal"),
    "split": (lambda x: ts.split(x, 2, 1), [SMALL], ValueError, "evenly"),
    "index": (lambda x: x[2], [SMALL], ValueError, r"not in \[-2, 2\)"),
    "float_index": (lambda x: x[1.0], [SMALL], TypeError, "an index must be"),
    "too_many_indices": (lambda x: x[0, 0, 0], [SMALL], ValueError, "too many"),
    "negative_padding": (lambda x: ts.pad(x, [[-1, 0], [0, 0]]), [SMALL], ValueError, "negative"),
    "long_reflection": (
        lambda x: ts.pad(x, [[2, 0], [0, 0]], "REFLECT"),
        [SMALL],
        ValueError,
        "too short",
    ),
    "one_hot_values": (lambda i: ts.one_hot(i, 2, 1.0, 0), [i32(0)], TypeError, "must agree"),
}

FAILING = {
    "gather": (ts.gather, [SMALL, i32([0, -1])], r"indices\[1\] = -1 is not in \[0, 2\)"),
    "gather_nd": (ts.gather_nd, [SMALL, i32([[0, 3]])], "outside the shape"),
    "scatter_nd": (ts.scatter_nd, [i32([[2]]), f32([1]), i32([2])], "outside the shape"),
    "index": (lambda x, i: x[i], [SMALL, i32(2)], r"not in \[-2, 2\)"),
    "slice": (lambda x, at: ts.slice(x, at, [1, 2]), [SMALL, i32([0, 2])], "not inside"),
    "permutation": (ts.invert_permutation, [i32([0, 0])], "twice"),
    "partition": (
        partial(ts.dynamic_partition, num_partitions=2),
        [SMALL, i32([0, 2])],
        r"partitions\[1\] = 2",
    ),
}

# From a [None, 3, 4] tensor.
STATIC_SHAPES = {
    "flattened": (lambda x: ts.reshape(x, [ts.shape(x)[0], 12]), [None, 12]),
    "rebuilt": (lambda x: ts.zeros(ts.shape(x)[::-1]), [4, 3, None]),
    "sliced": (lambda x: x[:, 1:, None, ::3], [None, 2, 1, 2]),
    "joined": (lambda x: ts.concat([x, ts.ones([5, 1, 4])], 1), [5, 4, 4]),
    "gathered": (lambda x: ts.gather(x, [[0, 1]]), [1, 2, 3, 4]),
    "masked": (lambda x: ts.boolean_mask(x, x[..., 0] > 0), [None, 4]),
}


@pytest.mark.parametrize("name", ROWS)
def test_result(name):
    rows.assert_row(name, ROWS[name])


@pytest.mark.slow
def test_results_on_opencl():
    rows.assert_rows_on_opencl(ROWS)


@pytest.mark.parametrize("name", REFUSED)
def test_refused_when_built(name):
    rows.assert_refused_when_built(*REFUSED[name])


@pytest.mark.parametrize("device", ["numpy", "reference"])
@pytest.mark.parametrize("name", FAILING)
def test_run_fails(name, session):
    rows.assert_run_fails(session, *FAILING[name])


@pytest.mark.parametrize("name", STATIC_SHAPES)
def test_static_shape(name):
    function, shape = STATIC_SHAPES[name]
    assert function(ts.placeholder(ts.float32, [None, 3, 4])).shape.as_list() == shape


def test_fed_shape_and_axis_may_change_between_runs(session):
    shape, axis = ts.placeholder(ts.int32, [None]), ts.placeholder(ts.int32, [])
    total = ts.reduce_sum(ts.reshape(CUBE, shape), axis)
    for sizes, at in ([4, 6], 0), ([4, 6], 1), ([2, 2, 6], 1), ([4, 6], 0):
        rows.assert_same(session.run(total, {shape: sizes, axis: at}), CUBE.reshape(sizes).sum(at))
