"""Reductions, scans, sorting and segments. Expected values come from numpy or from TensorFlow."""

from functools import partial

import numpy as np
import pytest

import tensorspan as ts
from tests.ops import rows
from tests.ops.rows import f16, f32, i8, i32, i64, inf, nan, u8

CUBE = np.random.default_rng(0).standard_normal((2, 3, 4)).astype(f32)
TIES = i32([3, 1, 3, 1, 2])
PAIRS = f32([[1, 2], [3, 4], [5, 0]])
NOTHING = np.zeros((0, 2), f32)
LARGEST = np.finfo(f32).max

ROWS = {}
for name, oracle in {
    **{name: getattr(np, name) for name in "sum mean prod max min std".split()},
    "variance": np.var,
    "logsumexp": lambda x, **where: np.log(np.sum(np.exp(x), **where)),
    "euclidean_norm": lambda x, **where: np.sqrt(np.sum(x * x, **where)),
}.items():
    reducer = getattr(ts.math, f"reduce_{name}")
    ROWS[f"{name}_of_all"] = (reducer, [CUBE], oracle(CUBE))
    ROWS[f"{name}_of_fed_axes"] = (
        partial(reducer, keepdims=True),
        [CUBE, i32([-1, 0])],
        oracle(CUBE, axis=(0, 2), keepdims=True),
    )

ROWS |= {
    "no_axes": (partial(ts.reduce_sum, axis=[]), [CUBE], CUBE),
    "old_names": (
        partial(ts.reduce_sum, reduction_indices=1, keep_dims=True),
        [PAIRS],
        f32([[3], [7], [5]]),
    ),
    "of_nothing": (
        lambda x: [f(x, 0) for f in (ts.reduce_sum, ts.reduce_prod, ts.reduce_max, ts.reduce_mean)],
        [NOTHING],
        tuple(f32([[0, 0], [1, 1], [-inf, -inf], [nan, nan]])),
    ),
    "integer_mean_truncates": (
        partial(ts.reduce_mean, axis=1),
        [i32([[1, 2], [-1, -2], [2**31 - 1] * 2])],
        i32([1, -1, 2**31 - 1]),
    ),
    "sum_wraps": (ts.reduce_sum, [u8([200, 100])], u8(44)),
    "float16_sum_is_wide": (ts.reduce_sum, [np.ones(5000, f16)], f16(5000)),
    "nan_wins": (lambda x: (ts.reduce_max(x), ts.reduce_min(x)), [f32([1, nan])], (f32(nan),) * 2),
    "large_logsumexp": (
        partial(ts.reduce_logsumexp, axis=1),
        [f32([[1000, 1000], [-inf, -inf]])],
        f32([1000 + np.log(2), -inf]),
    ),
    "any_and_all": (
        lambda x: (ts.reduce_any(x, 1), ts.reduce_all(x, 1)),
        [PAIRS > 3],
        ([False, True, True], [False] * 3),
    ),
    "count_nonzero": (ts.count_nonzero, [f32([0, -0.0, nan, 2])], i64(2)),
    "first_extreme": (lambda x: (ts.argmax(x), ts.argmin(x)), [TIES], (i64(0), i64(1))),
    "argmax_passes_nan": (partial(ts.argmax, output_type=ts.int32), [f32([1, nan, 3])], i32(2)),
    "argmin_of_fed_axis": (ts.argmin, [CUBE, i32(-2)], CUBE.argmin(1)),
    "cumsum": (partial(ts.cumsum, axis=1), [CUBE], CUBE.cumsum(1)),
    "cumsum_of_later": (
        partial(ts.cumsum, exclusive=True, reverse=True),
        [TIES],
        i32([7, 6, 3, 2, 0]),
    ),
    "cumprod_of_earlier": (partial(ts.cumprod, exclusive=True), [TIES], i32([1, 3, 3, 9, 9])),
    "top_k": (ts.math.top_k, [TIES, i32(3)], (i32([3, 3, 2]), i32([0, 2, 4]))),
    "top_1": (ts.math.top_k, [PAIRS], (f32([[2], [4], [5]]), i32([[1], [1], [0]]))),
    "sort": (partial(ts.sort, axis=1), [CUBE], np.sort(CUBE, 1)),
    "sort_extremes": (ts.sort, [i8([127, -128, 0])], i8([-128, 0, 127])),
    "nan_sorts_last": (ts.sort, [f32([1, nan, 0])], f32([0, 1, nan])),
    "ties_keep_order": (
        lambda x: (ts.argsort(x), ts.argsort(x, direction="DESCENDING")),
        [TIES],
        (i32([1, 3, 4, 0, 2]), i32([0, 2, 4, 1, 3])),
    ),
    "segment_sum": (ts.segment_sum, [PAIRS, i32([0, 0, 2])], f32([[4, 6], [0, 0], [5, 0]])),
    "segment_mean": (ts.segment_mean, [PAIRS, i32([0, 0, 2])], f32([[2, 3], [0, 0], [5, 0]])),
    "segment_max": (ts.segment_max, [-PAIRS, i32([0, 0, 2])], -f32([[1, 2], [0, 0], [5, 0]])),
    "negative_ids_are_dropped": (
        ts.unsorted_segment_sum,
        [PAIRS, i32([1, -1, 1]), i32(2)],
        f32([[0, 0], [6, 2]]),
    ),
    "empty_unsorted_segment": (
        ts.unsorted_segment_min,
        [PAIRS, i64([1, 1, 1]), i32(2)],
        f32([[LARGEST] * 2, [1, 0]]),
    ),
    "unsorted_segment_mean": (
        ts.unsorted_segment_mean,
        [PAIRS, i32([2, 0, 2]), i32(3)],
        f32([[3, 4], [0, 0], [3, 1]]),
    ),
    "bincount": (ts.bincount, [TIES], i32([0, 2, 1, 2])),
    "weighted_bincount": (
        partial(ts.bincount, maxlength=3),
        [TIES, f32([1, 2, 3, 4, 5])],
        f32([0, 6, 5]),
    ),
    "confusion_matrix": (
        ts.confusion_matrix,
        [i32([1, 0, 1]), i32([0, 0, 0])],
        i32([[1, 0], [2, 0]]),
    ),
    "cumprod_gradient_at_zeros": (
        lambda x: ts.gradients(ts.cumprod(x), x),
        [f32([2, 0, 3, 0])],
        f32([1, 8, 0, 0]),
    ),
    "tied_max_gradient": (
        lambda x: ts.gradients(ts.reduce_max(x), x),
        [f32(TIES)],
        f32([0.5, 0, 0.5, 0, 0]),
    ),
}

REFUSED = {
    "axis_too_large": (partial(ts.reduce_sum, axis=3), [CUBE], ValueError, r"outside \[-3, 3\)"),
    "axis_twice": (partial(ts.reduce_sum, axis=[1, -2]), [CUBE], ValueError, "twice"),
    "both_names": (
        partial(ts.reduce_sum, axis=0, reduction_indices=0),
        [CUBE],
        ValueError,
        "only one",
    ),
    "sum_of_bools": (ts.reduce_sum, [PAIRS > 0], TypeError, "is bool"),
    "k_too_large": (partial(ts.math.top_k, k=6), [TIES], ValueError, "k is 6"),
    "direction": (partial(ts.sort, direction="UP"), [TIES], ValueError, "ASCENDING or DESCENDING"),
}

FAILING = {
    "argmax_of_nothing": (ts.argmax, [NOTHING], "is empty"),
    "unsorted_ids": (ts.segment_sum, [PAIRS, i32([1, 0, 1])], "must be sorted"),
    "id_too_large": (
        ts.unsorted_segment_sum,
        [PAIRS, i32([0, 2, 0]), i32(2)],
        r"segment_ids\[1\] = 2",
    ),
    "negative_count": (ts.bincount, [i32([1, -1])], "must not be negative"),
    "label_too_large": (ts.confusion_matrix, [i32([2]), i32([0]), i32(2)], "outside the shape"),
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


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_top_k_of_long_rows_agrees_with_a_stable_sort(dtype):
    """Such rows are cut into groups. These have ties, the best at the end, one value, and NaN."""
    x = np.random.default_rng(0).integers(-500, 500, (4, 5003)).astype(dtype)
    x[1, -3:] = 900
    x[2] = -inf if dtype == np.float32 else np.iinfo(dtype).min
    x[3, 77] = nan if dtype == np.float32 else 1000
    keys = np.nan_to_num(x.astype(np.float64), nan=1000)
    expected = np.argsort(-keys, kind="stable")[:, :20]
    fed = ts.placeholder(dtype, x.shape)
    values, indices = ts.Session(devices="numpy").run(ts.nn.top_k(fed, 20), {fed: x})
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_array_equal(values, np.take_along_axis(x, expected, 1))
