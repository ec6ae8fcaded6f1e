"""The elementwise ops. Expected values come from numpy or from TensorFlow."""

import math
from functools import partial

import numpy as np
import pytest

import tensorspan as ts
from tests.ops import rows
from tests.ops.rows import f16, f32, f64, i8, i16, i32, i64, inf, nan, u8

WIDE = f32([0, -0.0, 0.5, -0.5, 1, 2.5, -3.5, 30, -30, inf, -inf, nan])
SIGNS = [i32([7, -7, 7, -7]), i32([2, 2, -2, -2])]
TRUTHS = [np.array([[True], [False]]), np.array([True, False])]

ROWS = {}
with np.errstate(all="ignore"):
    for name, oracle in {
        **{name: getattr(np, name) for name in "abs negative sign square sqrt exp expm1".split()},
        **{name: getattr(np, name) for name in "log log1p sin cos tan asin acos atan".split()},
        **{name: getattr(np, name) for name in "sinh cosh tanh asinh acosh atanh".split()},
        **{name: getattr(np, name) for name in "floor ceil round rint reciprocal".split()},
        "rsqrt": lambda x: 1 / np.sqrt(x),
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "log_sigmoid": lambda x: -np.logaddexp(0, -x),
        "erf": np.vectorize(math.erf),
        "erfc": np.vectorize(math.erfc),
    }.items():
        ROWS[name] = (getattr(ts, name), [WIDE], f32(oracle(f64(WIDE))))
    for name, oracle in {
        **{name: getattr(np, name) for name in "add subtract multiply divide atan2".split()},
        **{name: getattr(np, name) for name in "pow maximum minimum equal not_equal".split()},
        **{name: getattr(np, name) for name in "less less_equal greater greater_equal".split()},
        "squared_difference": lambda x, y: (x - y) ** 2,
    }.items():
        ROWS[name] = (
            getattr(ts, name),
            [WIDE[:, None], WIDE[2:7]],
            oracle(WIDE[:, None], WIDE[2:7]),
        )

ROWS |= {
    "float_tests": (
        lambda x: (ts.is_nan(x), ts.is_inf(x), ts.is_finite(x)),
        [WIDE],
        (np.isnan(WIDE), np.isinf(WIDE), np.isfinite(WIDE)),
    ),
    "floor_division": (lambda x, y: (x // y, ts.div(x, y)), SIGNS, (i32([3, -4, -4, 3]),) * 2),
    "floor_remainder": (lambda x, y: x % y, SIGNS, i32([1, 1, -1, -1])),
    "truncated_quotient": (ts.truncatediv, SIGNS, i32([3, -3, -3, 3])),
    "truncated_remainder": (ts.truncatemod, SIGNS, i32([1, -1, 1, -1])),
    "float_floormod": (ts.floormod, [f32([5.5, -5.5]), f32(2)], f32([1.5, 0.5])),
    "int32_truediv": (lambda x, y: x / y, SIGNS, f64([3.5, -3.5, -3.5, 3.5])),
    "uint8_truediv": (lambda x: x / 2, [u8([255])], f32([127.5])),
    "div_no_nan": (ts.div_no_nan, [f32([1, nan, 3]), f32([0, 0, 2])], f32([0, 0, 1.5])),
    "integer_div_no_nan": (ts.div_no_nan, [i16([1, 3]), i16([0, 2])], f32([0, 1.5])),
    "multiply_no_nan": (ts.math.multiply_no_nan, [f32([inf, 2]), f32([0, 3])], f32([0, 6])),
    "xlogy": (ts.math.xlogy, [f32([0, 2]), f32([0, np.e])], f32([0, 2])),
    "xdivy": (ts.math.xdivy, [f32([0, 1]), f32([0, 4])], f32([0, 0.25])),
    "integers_wrap": (lambda x, y: (x + 1, y - 1), [i8([127]), u8([0])], (i8([-128]), u8([255]))),
    "integer_pow": (ts.pow, [i32([2, -3, 0]), i32([10, 3, 0])], i32([1024, -27, 1])),
    "small_powers": (lambda x: (x**2, x**3, 2**x), [f32([-2])], (f32([4]), f32([-8]), f32([0.25]))),
    "numpy_on_the_left": (lambda x: np.arange(2.0) - x, [f32([1, 1])], f32([-1, 0])),
    "float16_overflows": (lambda x: x * x, [f16([255, 256])], f16([65024, inf])),
    "float16_extremes": (
        lambda x: (ts.maximum(x, 1), ts.minimum(x, 1)),
        [f16([0, 2, nan])],
        (f16([1, 2, nan]), f16([0, 1, nan])),
    ),
    "empty": (ts.add, [np.zeros((0, 1), f32), f32([1, 2])], np.zeros((0, 2), f32)),
    "connectives": (
        lambda x, y: (x & y, x | y, x ^ y, ~y),
        TRUTHS,
        (TRUTHS[0] & TRUTHS[1], TRUTHS[0] | TRUTHS[1], TRUTHS[0] ^ TRUTHS[1], ~TRUTHS[1]),
    ),
    "bits": (lambda x: (x & 6, x | 6, x ^ 6, ~x), [u8([3])], tuple(u8([[2], [7], [5], [252]]))),
    "left_shift_is_clamped": (ts.bitwise.left_shift, [i8(1), i8([-1, 3, 9])], i8([1, 8, -128])),
    "right_shift_keeps_sign": (ts.bitwise.right_shift, [i8(-16), i8([2, 9])], i8([-4, -1])),
    "cast_truncates": (ts.to_int32, [f32([1.9, -1.9])], i32([1, -1])),
    "cast_wraps": (partial(ts.cast, dtype=ts.uint8), [i32([-1, 257])], u8([255, 1])),
    "cast_to_bool": (partial(ts.cast, dtype=ts.bool), [f32([0, 0.1, nan])], [False, True, True]),
    "saturate_cast": (
        partial(ts.saturate_cast, dtype=ts.int8),
        [f32([-300, 5.5, inf])],
        i8([-128, 5, 127]),
    ),
    "saturate_infinity": (partial(ts.saturate_cast, dtype=ts.float16), [f16([inf])], f16([65504])),
    "add_n": (lambda x, y: ts.add_n([x, y, x]), SIGNS, i32([16, -12, 12, -16])),
    "where_elements": (lambda x: ts.where(x > 0, x, -2 * x), [f32([1, -1])], f32([1, 2])),
    "where_rows": (
        ts.where,
        [TRUTHS[1], i32([[1, 2], [3, 4]]), i32([[5, 6], [7, 8]])],
        i32([[1, 2], [7, 8]]),
    ),
    "where_broadcasts": (ts.where_v2, [TRUTHS[0], i32([1, 2]), i32(0)], i32([[1, 2], [0, 0]])),
    "clip_by_value": (
        lambda x: ts.clip_by_value(x, 0, 1),
        [f32([-1, 0.5, nan])],
        f32([0, 0.5, nan]),
    ),
    "clip_by_norm": (
        lambda x: ts.clip_by_norm(x, 1, [1]),
        [f32([[3, 4], [0, 0], [0.3, 0.4]])],
        f32([[0.6, 0.8], [0, 0], [0.3, 0.4]]),
    ),
    "clip_by_global_norm": (
        lambda x, y: ts.clip_by_global_norm([x, y], 1)[0],
        [f32([3]), f32(4)],
        (f32([0.6]), f32(0.8)),
    ),
    "infinite_global_norm": (
        lambda x: ts.clip_by_global_norm([x], 1)[0],
        [f32([1, inf])],
        f32([nan, nan]),
    ),
    "tied_maximum_gradient": (
        lambda x, y: ts.gradients(ts.maximum(x, y), [x, y]),
        [f32([1]), f32([1])],
        (f32([1]), f32([0])),
    ),
    "unused_roots_have_no_gradient": (
        lambda x: ts.gradients([f(x)[1] for f in (ts.sqrt, ts.rsqrt, ts.reciprocal)], x),
        [f32([0, 1])],
        f32([0, -1]),
    ),
    "log_sigmoid_gradient_at_0": (lambda x: ts.gradients(ts.log_sigmoid(x), x), [f32(0)], f32(0.5)),
}

REFUSED = {
    "mixed_dtypes": (ts.add, [f32(1), i32(1)], TypeError, "'y' must be float32, but is int32"),
    "fraction_for_integer": (lambda x: x * 0.5, [i32(1)], TypeError, "expected int32"),
    "integer_sqrt": (ts.sqrt, [i32(4)], TypeError, "'x' is int32"),
    "no_broadcast": (ts.add, [f32([1, 2]), f32([1, 2, 3])], ValueError, r"\[2\] and \[3\]"),
    "add_n_shapes": (lambda x: ts.add_n([x, x[:1]]), [f32([1, 2])], ValueError, "must be equal"),
    "add_n_of_nothing": (lambda: ts.add_n([]), [], ValueError, "at least one"),
    "where_without_y": (lambda x: ts.where(x > 0, x), [f32(1)], ValueError, "both x and y"),
}

FAILING = {
    "quotient": (ts.floordiv, [i32([1]), i32([0])], "division by zero"),
    "remainder": (ts.floormod, [i64([1]), i64([0])], "division by zero"),
    "negative_power": (ts.pow, [i32([2]), i32([-1])], "negative integer powers"),
    "no_broadcast": (ts.add, [f32([1, 2]), f32([1, 2, 3])], "cannot be broadcast"),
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
