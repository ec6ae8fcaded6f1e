"""`ts.tosa`, with values worked out from the specification. Arm's own are in tests/formats."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tensorspan as ts
from tensorspan import tosa
from tests.ops import rows
from tests.ops.rows import f16, f32, i8, i16, i32, inf, nan

MIN, MAX = -(2**31), 2**31 - 1
HALF = {"multiplier": 1 << 30, "shift": 31}
SMALL = i8([[1, 2, 3], [4, 5, 6]])
NANS = f32([[nan, 1, 2], [nan, nan, nan], [nan, -inf, nan]])


def image(values, dtype=i8):
    return np.array(values, dtype)[None, ..., None]


def count_down(n, total):
    return tosa.while_loop(
        [n, total],
        lambda n, _: tosa.greater(n, [0]),
        lambda n, total: [tosa.sub(n, [1]), tosa.add(total, n)],
    )


ROWS = {
    "intdiv_truncates": (tosa.intdiv, [i32([7, -7, MIN]), i32([2, 2, 1])], i32([3, -3, MIN])),
    "shift_rounds_down": (
        tosa.arithmetic_right_shift,
        [i8([7, -7, -128]), i8([1, 1, 7])],
        i8([3, -4, -1]),
    ),
    "shift_rounds_half_up": (
        partial(tosa.arithmetic_right_shift, round=True),
        [i32([7, -7, MAX, 5]), i32([1, 1, 1, 0])],
        i32([4, -3, 2**30, 5]),
    ),
    "logical_shifts": (
        lambda x, n: (tosa.logical_left_shift(x, n), tosa.logical_right_shift(x, n)),
        [i8([-1, 65]), i8([1])],
        (i8([-2, -126]), i8([127, 32])),
    ),
    "clz": (tosa.clz, [i32([0, 1, 255, 256, MAX, -1])], i32([32, 31, 24, 23, 1, 0])),
    "mul_widens": (tosa.mul, [i8([-128]), i8([-128])], i32([16384])),
    "mul_wraps_without_shift": (tosa.mul, [i32([MAX]), i32([2])], i32([-2])),
    "mul_by_fed_shift": (tosa.mul, [i32([3, -3]), i32([1]), i8([1])], i32([2, -1])),
    "mul_by_largest_shift": (
        partial(tosa.mul, shift=63),
        [i32([MIN, MAX]), i32([MIN])],
        i32([1, 0]),
    ),
    "negate_saturates": (
        partial(tosa.negate, input1_zp=2, output_zp=3),
        [i8([-128, 10])],
        i8([127, -5]),
    ),
    "int8_table": (
        partial(tosa.table, table=i8(np.arange(127, -129, -1))),
        [i8([-128, 0, 127])],
        i8([127, -1, -128]),
    ),
    "int16_table_blends": (
        partial(tosa.table, table=i16(3 * np.arange(513))),
        [i16([-32768, -32767, 32767])],
        i32([0, 3, 3 * 65535]),
    ),
    "cast_rounds_to_even": (
        partial(tosa.cast, out_type=ts.int8),
        [f32([0.5, 1.5, -2.5, 300, -inf])],
        i8([0, 2, -2, 127, -128]),
    ),
    "cast_wraps": (partial(tosa.cast, out_type=ts.int8), [i32([257])], i8([1])),
    "rescale": (
        partial(tosa.rescale, out_type=ts.int8, output_zp=1, **HALF),
        [i32([3, -3, 1000])],
        i8([3, 0, 127]),
    ),
    "rescale_rounds_twice": (
        lambda x: [
            tosa.rescale(x, 1 << 30, 32, ts.int32, rounding_mode=mode)
            for mode in ("SINGLE_ROUND", "DOUBLE_ROUND")
        ],
        [i32([1, -2])],
        (i32([0, 0]), i32([1, -1])),
    ),
    "rescale_per_channel": (
        partial(
            tosa.rescale,
            multiplier=[4, 8, 16],
            shift=[2, 2, 5],
            out_type=ts.int16,
            scale32=False,
            per_channel=True,
        ),
        [SMALL],
        i16([[1, 4, 2], [4, 10, 3]]),
    ),
    "rescale_from_uint8": (
        partial(tosa.rescale, out_type=ts.int8, input_zp=200, input_unsigned=True, **HALF),
        [i8([-2, 0])],
        i8([27, -100]),
    ),
    "rescale_to_uint16": (
        partial(tosa.rescale, out_type=ts.int16, output_zp=32768, output_unsigned=True, **HALF),
        [i8([2, -2])],
        i16([-32767, 32767]),
    ),
    "maximum": (
        lambda x, y: (tosa.maximum(x, y), tosa.maximum(x, y, "IGNORE")),
        [f16([nan, 1, nan]), f16([2, nan, nan])],
        (f16([nan] * 3), f16([2, 1, nan])),
    ),
    "clamp": (
        lambda x: (tosa.clamp(x, 0, 1), tosa.clamp(x, 0, 1, "IGNORE")),
        [f32([nan, 2])],
        (f32([nan, 1]), f32([0, 1])),
    ),
    "reduce_ignores_nan": (
        lambda x: (tosa.reduce_max(x, 1, "IGNORE"), tosa.reduce_min(x, 1, "IGNORE")),
        [NANS],
        (f32([[2], [nan], [-inf]]), f32([[1], [nan], [-inf]])),
    ),
    "argmax": (
        lambda x: (tosa.argmax(x, 1), tosa.argmax(x, 1, "IGNORE")),
        [NANS],
        (i32([0, 0, 0]), i32([2, 0, 1])),
    ),
    "padding_is_no_number": (
        partial(tosa.max_pool2d, kernel=(1, 2), pad=(0, 0, 1, 0), nan_mode="IGNORE"),
        [image([[nan, -1]], f32)],
        image([[nan, -1]], f32),
    ),
    "mean_leaves_padding_out": (
        partial(tosa.avg_pool2d, kernel=(1, 2), pad=(0, 0, 0, 1), input_zp=1, output_zp=10),
        [image([[2, 3, -4]])],
        image([[12, 8, 5]]),
    ),
    "padding_is_the_zero_point": (
        partial(tosa.conv2d, bias=100, pad=(0, 0, 1, 0), input_zp=1, weight_zp=-1),
        [image([[2, 4]]), image([[1, 2]])],
        image([[103, 111]], i32),
    ),
    "depthwise_conv2d": (
        tosa.depthwise_conv2d,
        [f32([[[[1, 10]]]]), f32([[[[1, 2], [3, 4]]]])],
        f32([[[[1, 2, 30, 40]]]]),
    ),
    "conv3d": (
        partial(tosa.conv3d, pad=(1, 0, 0, 0, 0, 0), dilation=(2, 1, 1)),
        [image([[[1]], [[2]], [[3]]]), image([[[10]], [[1]]])],
        image([[[2]], [[13]]], i32),
    ),
    "transpose_conv2d": (
        partial(tosa.transpose_conv2d, bias=1, out_pad=(0, 0, -1, 1), stride=(1, 2)),
        [image([[1, 10]]), image([[1, 2, 3]])],
        image([[3, 14, 21, 31, 1]], i32),
    ),
    "matmul": (
        partial(tosa.matmul, a_zp=1, b_zp=-128),
        [SMALL[None], np.full((1, 3, 1), 127, i8)],
        i32([[[3 * 255], [12 * 255]]]),
    ),
    "matmul_to_float32": (
        partial(tosa.matmul, out_type=ts.float32),
        [f16([[[300]]]), f16([[[301]]])],
        f32([[[90300]]]),
    ),
    "nearest_rounds_half_up": (
        partial(tosa.resize, scale=(1, 1, 2, 1), mode="NEAREST"),
        [image([[1, 5]])],
        image([[1, 5, 5]]),
    ),
    "bilinear_stays_scaled": (
        partial(tosa.resize, scale=(3, 1, 2, 1), offset=(0, -1), border=(0, 1)),
        [image([[1, 5]])],
        image([[6, 6, 18, 30, 30]], i32),
    ),
    "pad": (
        lambda x: (tosa.pad(x, [0, 1]), tosa.pad(x, [1, 0], True)),
        [np.array([True])],
        ([True, False], [True, True]),
    ),
    "layout": (
        lambda x: (
            tosa.reverse(x, 1),
            tosa.slice(x, [1, 1], [1, 2]),
            tosa.tile(x, [1, 2]),
            tosa.transpose(x, [1, 0]),
            tosa.reshape(x, [6]),
            tosa.concat([x, x], 0),
        ),
        [SMALL],
        (
            SMALL[:, ::-1],
            SMALL[1:, 1:],
            np.hstack([SMALL] * 2),
            SMALL.T,
            SMALL.ravel(),
            np.vstack([SMALL] * 2),
        ),
    ),
    "gather": (tosa.gather, [SMALL[..., None], i32([[2], [0]])], i8([[[3]], [[4]]])),
    "scatter": (
        tosa.scatter,
        [SMALL[..., None], i32([[2], [0]]), i8([[[8]], [[9]]])],
        i8([[1, 2, 8], [9, 5, 6]])[..., None],
    ),
    "cond_if": (
        lambda c, x: tosa.cond_if(c, tosa.identity, tosa.negate, [x]),
        [np.array([[False]]), SMALL],
        -SMALL,
    ),
    "while_loop": (count_down, [i32([4]), i32([0])], (i32([0]), i32([10]))),
}

PIXELS = np.ones((1, 4, 4, 1), f32)
RESCALE = partial(tosa.rescale, out_type=ts.int8, **HALF)
ERROR_IF = {
    "ranks": (tosa.add, [i32([1]), i32(1)], ValueError, "TOSA_ADD.*equal ranks"),
    "type": (tosa.add, [SMALL, SMALL], TypeError, "TOSA_ADD.*but is int8"),
    "axis": (partial(tosa.reverse, axis=-1), [SMALL], ValueError, "axis must not be negative"),
    "nan_mode": (
        partial(tosa.argmax, axis=0, nan_mode="SKIP"),
        [SMALL],
        ValueError,
        "PROPAGATE or IGNORE",
    ),
    "bounds": (lambda x: tosa.clamp(x, 2, 1), [SMALL], ValueError, "max_val must not be below"),
    "wide_bound": (lambda x: tosa.clamp(x, 0, 200), [SMALL], ValueError, "200 is not an int8"),
    "float_zero_point": (
        partial(tosa.conv2d, input_zp=1),
        [PIXELS, PIXELS],
        ValueError,
        "TOSA_CONV2D.*input_zp must be 0 for float32",
    ),
    "wide_zero_point": (
        partial(tosa.negate, output_zp=200),
        [SMALL],
        TypeError,
        "does not fit in int8",
    ),
    "stride": (
        partial(tosa.max_pool2d, kernel=(2, 2), stride=(3, 1)),
        [PIXELS],
        ValueError,
        "stride 3 must divide",
    ),
    "accumulator": (
        partial(tosa.avg_pool2d, kernel=(1, 1), acc_type=ts.float16),
        [PIXELS],
        TypeError,
        "acc_type for float32",
    ),
    "double_round": (
        partial(RESCALE, multiplier=1, scale32=False, rounding_mode="DOUBLE_ROUND"),
        [SMALL],
        ValueError,
        "needs scale32",
    ),
    "resize_length": (
        partial(tosa.resize, scale=(1, 2, 1, 1)),
        [PIXELS],
        ValueError,
        "multiple of",
    ),
    "table_length": (tosa.table, [SMALL, SMALL[0]], ValueError, r"must have shape \[256\]"),
    "int48_convolution": (tosa.conv2d, [i16(PIXELS), i8(PIXELS)], TypeError, "int48"),
    "int48_matmul": (tosa.matmul, [i16(PIXELS[0]), i16(PIXELS[0])], TypeError, "int48"),
    "int48_resize": (partial(tosa.resize, scale=(1, 1, 1, 1)), [i16(PIXELS)], TypeError, "int48"),
    "condition": (
        lambda x: tosa.cond_if(x > 0, lambda: x, lambda: x),
        [SMALL],
        ValueError,
        "COND_IF.*one bool element",
    ),
    "branches": (
        lambda x: tosa.cond_if(True, lambda: x, lambda: x[0]),
        [SMALL],
        ValueError,
        "both branches",
    ),
    "body": (
        lambda x: tosa.while_loop([x], lambda x: True, lambda x: x[0]),
        [SMALL],
        ValueError,
        "WHILE_LOOP.*the body",
    ),
}

LONG = np.full((1, 1, 33100), 127, i8)
REQUIRE = {
    "add": (
        tosa.add,
        [i32([0, MAX]), i32([1])],
        rf"TOSA_ADD.*index \[1\] input1 = {MAX}, input2 = 1, sum = {MAX + 1}",
    ),
    "sub": (tosa.sub, [i32(MIN), i32(1)], "difference fits in int32"),
    "abs": (tosa.abs, [i32([MIN])], "result fits in int32"),
    "negate": (tosa.negate, [i32([MIN])], "result fits in int32"),
    "zero_divisor": (tosa.intdiv, [i32([1]), i32([0])], "input2 != 0"),
    "quotient": (tosa.intdiv, [i32([MIN]), i32([-1])], "quotient fits in int32"),
    "shift": (tosa.logical_left_shift, [i8([1]), i8([8])], "0 <= input2 <= 7"),
    "product": (partial(tosa.mul, shift=1), [i32([MAX]), i32([4])], "result fits in int32"),
    "narrow_shift": (partial(tosa.mul, shift=1), [SMALL, SMALL], "shift == 0 for int8"),
    "pow": (tosa.pow, [f32([-1]), f32([2])], "input1 >= 0"),
    "partial_sum": (partial(tosa.reduce_sum, axis=0), [i32([MAX, 1, -1])], r"index \[1\]"),
    "long_dot_product": (
        partial(tosa.matmul, a_zp=-128, b_zp=-128),
        [LONG, LONG.mT],
        "sum fits in int32",
    ),
    "rescale_shift": (partial(RESCALE, shift=1), [SMALL], "2 <= shift <= 62"),
    "rescale_value": (partial(RESCALE, shift=3), [SMALL], r"index \[1, 0\] value = 4"),
    "slope": (tosa.table, [i16([-32768]), i16([-32768] + [32767] * 512)], "slope fits in int16"),
    "gather": (tosa.gather, [SMALL[..., None], i32([[0], [MAX]])], "0 <= indices <= 2"),
    "scatter": (
        tosa.scatter,
        [SMALL[:1, :, None], i32([[1, 1]]), i8([[[8], [9]]])],
        "no index repeats",
    ),
}


@pytest.mark.parametrize("name", ROWS)
def test_result(name):
    rows.assert_row(name, ROWS[name])


@pytest.mark.slow
def test_results_on_opencl():
    rows.assert_rows_on_opencl(ROWS)


@pytest.mark.parametrize("name", ERROR_IF)
def test_error_if_raises_when_built(name):
    rows.assert_refused_when_built(*ERROR_IF[name])


@pytest.mark.parametrize("name", REQUIRE)
def test_only_the_reference_backend_reports_a_broken_require(name):
    function, arrays, message = REQUIRE[name]
    with ts.Session(devices=["reference"]) as session:
        rows.assert_run_fails(session, function, arrays, message)
    (output,), feeds = rows.build(function, arrays, "known_shapes")
    with ts.Session(devices=["numpy"]) as session:
        assert list(session.run(output, feeds).shape) == output.shape.as_list()


@pytest.mark.parametrize("device", ["numpy", "reference"])
def test_a_fed_zero_point_is_checked_in_the_run(session):
    rows.assert_run_fails(session, tosa.negate, [i16([1]), i16([3])], "must be 0 for int16")


@pytest.mark.parametrize(
    "devices", [["numpy", "reference"], pytest.param([], marks=pytest.mark.slow)]
)
def test_the_quantized_example_gives_the_same_bits_everywhere(devices):
    example = Path(__file__).parents[2] / "examples" / "quantized_tosa.py"
    printed = subprocess.check_output([sys.executable, example, *devices], encoding="utf-8")
    *results, verdict = printed.splitlines()
    assert len(results) >= 2 and len({line.split()[-1] for line in results}) == 1
    assert verdict == "Every device gives the same bits."
