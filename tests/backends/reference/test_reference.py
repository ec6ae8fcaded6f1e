"""Answers worked out by hand, or published, for the backend that judges the others."""

from math import e, inf, nan, pi

import numpy as np
import pytest

from tensorspan.backend import PROGRAM_OPS, trace, transformer_ops
from tensorspan.backend import composites as c
from tensorspan.backend import primitives as p
from tensorspan.testing.programs import run_on_reference


def typed(dtype):
    return lambda values: np.array(values, dtype)


f16, f32, f64 = map(typed, ("float16", "float32", "float64"))
i8, i32, i64, u8, u32, bools = map(typed, ("int8", "int32", "int64", "uint8", "uint32", "bool"))

T, F = True, False
MATRIX = i32([[1, 2, 3], [4, 5, 6]])
IMAGE = f32(range(1, 10)).reshape(1, 3, 3, 1)
FILTER = f32([1, 10, 100, 1000]).reshape(2, 2, 1, 1)
PLAIN = {"strides": (1, 1), "dilations": (1, 1), "padding": ((0, 0), (0, 0)), "groups": 1}
POOL = {"window": (2, 2), "strides": (2, 2), "padding": ((0, 1), (0, 1))}


def image(rows):
    return f32(rows)[None, :, :, None]


# A function, its operands, and the answer.
EXACT = [
    (p.copy, [u8([7])], u8([7])),
    (p.neg, [i8([-128, 5])], i8([-128, -5])),
    (p.neg, [u8([1, 0])], u8([255, 0])),
    (p.absolute, [i8([-128, -5])], i8([-128, 5])),
    (p.add, [i8([[127], [1]]), i8([1, 2])], i8([[-128, -127], [2, 3]])),
    (p.add, [f16([2048, 2050, 65504, 65504]), f16([1, 1, 15, 16])], f16([2048, 2052, 65504, inf])),
    (p.sub, [u8(0), u8(1)], u8(255)),
    (p.mul, [i64(2**62 + 1), i64(4)], i64(4)),
    (p.mul, [f32([1e38, -1e38, 0]), f32([10, 10, inf])], f32([inf, -inf, nan])),
    (p.div, [i8([7, -7, 7, 7, -128]), i8([2, 2, -2, 0, -1])], i8([3, -3, -3, 0, -128])),
    (p.div, [f32([1, 1, 0, -1]), f32([0, -0.0, 0, 4])], f32([inf, -inf, nan, -0.25])),
    (p.rem, [i8([7, -7, 7, -128]), i8([-2, 2, 0, -1])], i8([1, -1, 0, 0])),
    (p.rem, [f32([-5.5, 1, inf, 2]), f32([2, 0, 2, inf])], f32([-1.5, nan, nan, 2])),
    (c.floor_div, [i8([7, -7, 7, -6, 7]), i8([2, 2, -2, 2, 0])], i8([3, -4, -4, -3, 0])),
    (c.floor_mod, [i8([-7, 7, -6, 7]), i8([2, -2, 2, 0])], i8([1, -1, 0, 0])),
    (p.power, [i8([2, 2, 1, 0, -3]), i8([7, -1, -1, 0, 3])], i8([-128, 0, 0, 1, -27])),
    (p.power, [f64([-8, -2, 0, -0.0]), f64([0.5, 3, -1, -3])], f64([nan, -8, inf, -inf])),
    (p.power, [f64([nan, 1, -inf, -9]), f64([0, nan, 0.5, 999])], f64([1, 1, inf, -inf])),
    (p.maximum, [f32([nan, 1, 1]), f32([1, nan, 2])], f32([nan, nan, 2])),
    (p.minimum, [f32([nan, 1, 1]), f32([1, nan, 2])], f32([nan, nan, 1])),
    (p.floor, [f32([-0.5, 1.5, inf, nan])], f32([-1, 1, inf, nan])),
    (p.ceil, [f32([-1.5, 0.5, -inf])], f32([-1, 1, -inf])),
    (p.rint, [f32([0.5, 1.5, 2.5, -2.5, 2.6])], f32([0, 2, 2, -2, 3])),
    (p.bit_not, [bools([T, F])], bools([F, T])),
    (p.bit_not, [u8([5])], u8([250])),
    (p.bit_and, [i8(-2), i8(7)], i8(6)),
    (p.bit_or, [i8(5), i8(3)], i8(7)),
    (p.bit_xor, [bools([T, T]), bools([T, F])], bools([F, T])),
    (p.shift_left, [i8(3), i8([-1, 1, 7, 8])], i8([3, 6, -128, -128])),
    (p.shift_right, [i8(-128), i8([-1, 1, 99])], i8([-128, -64, -1])),
    (p.shift_right, [u8(255), u8([1, 99])], u8([127, 1])),
    (p.equal, [f32([nan, 0]), f32([nan, -0.0])], bools([F, T])),
    (p.not_equal, [f32([nan, 1]), f32([nan, 1])], bools([T, F])),
    (p.less, [f32([1, 2, nan]), f32(2)], bools([T, F, F])),
    (p.less_equal, [f32([1, 2, nan]), f32(2)], bools([T, T, F])),
    (p.is_nan, [f16([nan, inf])], bools([T, F])),
    (p.is_inf, [f16([nan, -inf])], bools([F, T])),
    (p.select, [bools([T, F]), f32(1), f32([nan, 3])], f32([1, 3])),
    (lambda x: x.astype("int8"), [f32([-1.9, 300, -inf, nan])], i8([-1, 127, -128, 0])),
    (lambda x: x.astype("int64"), [f32([2.0**63])], i64([2**63 - 1])),
    (lambda x: x.astype("uint8"), [i32([-1, 256])], u8([255, 0])),
    (lambda x: x.astype("bool"), [f32([nan, -0.0, 0.1])], bools([T, F, T])),
    # Each of these is just past a tie, and lands on the tie if it is rounded twice.
    (lambda x: x.astype("float32"), [i64(2**60 + 2**36 + 1)], f32(2.0**60 + 2.0**37)),
    (lambda x: x.astype("float16"), [f64(1 + 2**-11 + 2**-40)], f16(1 + 2**-10)),
    (lambda: p.full([2], 7, "uint8"), [], u8([7, 7])),
    (lambda: p.iota(3), [], i32([0, 1, 2])),
    (lambda x: x.reshape([3, 2]), [MATRIX], i32([[1, 2], [3, 4], [5, 6]])),
    (lambda x: x.transpose([2, 0, 1]), [MATRIX[None]], i32([[[1, 4]], [[2, 5]], [[3, 6]]])),
    (lambda x: x.broadcast_to([2, 2]), [i32([[1], [2]])], i32([[1, 1], [2, 2]])),
    (lambda x: x[1:, ::-2], [MATRIX], i32([[6, 4]])),
    (lambda x: p.concat([x[:, 2:], x], 1), [MATRIX], i32([[3, 1, 2, 3], [6, 4, 5, 6]])),
    (lambda x: p.pad(x, [(1, 2)], 9, [1]), [i32([1, 2])], i32([9, 1, 9, 2, 9, 9])),
    (lambda x, y: p.gather(x, y, 1), [MATRIX, i32([-1, 1, 7])], MATRIX),
    (p.scatter, [i32([0, 0]), i32([1, -1, 1, 2]), i32([5, 6, 7, 8])], i32([0, 7])),
    (lambda *x: p.scatter(*x, "add"), [i32([1, 1]), i32([1, 1]), i32([5, 7])], i32([1, 13])),
    (lambda *x: p.scatter(*x, "min"), [i32([6, 6]), i32([1, 1]), i32([5, 7])], i32([6, 5])),
    (lambda x: p.reduce_sum(x, [0]), [MATRIX], i32([5, 7, 9])),
    (p.reduce_sum, [f16([2048, 1, 1])], f16(2050)),
    (lambda x: p.reduce_prod(x, [1]), [MATRIX], i32([6, 120])),
    (lambda x: p.reduce_max(x, [1]), [f32([[1, nan, 2], [-3, -1, -2]])], f32([nan, -1])),
    (p.reduce_min, [bools([T, F])], bools(F)),
    (lambda x: p.argmax(x, 1), [f32([[1, 3, 3], [9, nan, nan]])], i64([1, 1])),
    (lambda x: p.argmin(x, 1), [f32([[3, 1, 1], [0, 1, nan]])], i64([1, 2])),
    (lambda x: p.cumsum(x, 0), [MATRIX], i32([[1, 2, 3], [5, 7, 9]])),
    (lambda x: p.cumprod(x, 0), [i8([-2, 64, 3])], i8([-2, -128, -128])),
    (p.argsort, [f32([2, nan, 1, 2, inf])], i32([2, 0, 3, 4, 1])),
    (lambda x: p.argsort(x, True), [f32([2, nan, 1, 2, inf])], i32([1, 4, 0, 3, 2])),
    (p.matmul, [MATRIX, i32([[[1], [0], [1]], [[0], [2], [0]]])], i32([[[4], [10]], [[4], [10]]])),
    (
        lambda x: p.unfold(x, (1, 2), (2, 1), (1, 2)),
        [IMAGE],
        f32([1, 3, 7, 9]).reshape(1, 2, 1, 1, 2, 1),
    ),
    (
        lambda x: p.fold(x, (1, 4), (1, 1)),
        [f32([1, 2, 3, 4, 5, 6]).reshape(1, 1, 3, 1, 2, 1)],
        image([[1, 5, 9, 6]]),
    ),
    (lambda *x: c.conv2d(*x, **PLAIN), [IMAGE, FILTER], image([[5421, 6532], [8754, 9865]])),
    (
        lambda *x: c.conv2d_input_grad(*x, size=(2, 3), **PLAIN),
        [image([[1, 2]]), FILTER],
        image([[1, 12, 20], [100, 1200, 2000]]),
    ),
    (
        lambda *x: c.conv2d_filter_grad(*x, window=(2, 2), **PLAIN),
        [IMAGE, image([[1, 0], [0, 10]])],
        f32([51, 62, 84, 95]).reshape(2, 2, 1, 1),
    ),
    (lambda x: c.max_pool(x, **POOL), [-IMAGE], image([[-1, -3], [-7, -9]])),
    (lambda x: c.sum_pool(x, **POOL), [IMAGE], image([[12, 9], [15, 9]])),
    (
        lambda *x: c.max_pool_grad(*x, **POOL),
        [image([[0, 5, 1], [5, 0, 2]]), image([[7, 8]])],
        image([[0, 7, 0], [0, 0, 8]]),
    ),
    (
        c.bilinear,
        [image([[0, 8], [16, 24]]), f32([[0], [1], [0.25]]), f32([[0, 1], [1, 2], [0.5, 0.5]])],
        image([[8, 12]]),
    ),
    (c.softmax, [f32([1000, 1000, -inf])], f32([0.5, 0.5, 0])),
    (lambda x: c.sort(x, descending=True), [f32([2, nan, 1, inf])], f32([nan, inf, 2, 1])),
    (
        # The queries see no key, then the first, then both equally.
        lambda *x: transformer_ops.attention(*x, scale=1, causal=True),
        [f32([[[[0]] * 3]]), f32([[[[1], [2]]]]), f32([[[[4], [8]]]]), np.int32([-1])],
        f32([[[[0], [4], [6]]]]),
    ),
    (
        lambda *x: transformer_ops.packed_matmul(*x, bits=4),
        [f32([[1, 100]]), np.uint8([[[0xB9]]]), f32([[0.5]])],
        f32([[150.5]]),
    ),
    (c.sigmoid, [f32([0, -inf, 1000])], f32([0.5, 0, 1])),
]

# Philox4x32-10's known answers, from the Random123 library: a counter, a key, and the words.
PHILOX = [
    ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]

# A function of float64, and pairs of an argument and the value there.
CLOSE = [
    (p.exp, [(1, e), (1000, inf), (-inf, 0)]),
    (p.expm1, [(1e-20, 1e-20), (1000, inf), (-inf, -1)]),
    (p.log, [(e, 1), (0, -inf), (-1, nan)]),
    (p.log1p, [(1e-20, 1e-20), (-1, -inf), (-2, nan)]),
    (p.sqrt, [(9, 3), (-1, nan), (inf, inf)]),
    (p.rsqrt, [(4, 0.5), (0, inf), (-0.0, -inf), (-1, nan), (inf, 0)]),
    (p.sin, [(pi / 6, 0.5), (inf, nan)]),
    (p.cos, [(pi / 3, 0.5), (inf, nan)]),
    (p.tan, [(pi / 4, 1), (inf, nan)]),
    (p.asin, [(0.5, pi / 6), (2, nan)]),
    (p.acos, [(0.5, pi / 3), (2, nan)]),
    (p.atan, [(1, pi / 4), (-inf, -pi / 2)]),
    (lambda x: p.atan2(x, -1), [(1, 3 * pi / 4), (0, pi), (-0.0, -pi)]),
    (p.sinh, [(np.log(2), 0.75), (-1000, -inf)]),
    (p.cosh, [(np.log(2), 1.25), (-1000, inf)]),
    (p.tanh, [(np.log(2), 0.6), (-1000, -1)]),
    (p.asinh, [(0.75, np.log(2)), (-inf, -inf)]),
    (p.acosh, [(1.25, np.log(2)), (0, nan)]),
    (p.atanh, [(0.6, np.log(2)), (-1, -inf), (2, nan)]),
    (p.erf, [(1, 0.8427007929497149), (-inf, -1)]),
    (p.erfc, [(10, 2.0884875837625448e-45), (-inf, 2)]),
]


def evaluate(function, *arrays):
    (result,) = run_on_reference(trace(function, *arrays), arrays)
    return result


@pytest.mark.parametrize(("function", "operands", "answer"), EXACT)
def test_exact_answers(function, operands, answer):
    np.testing.assert_array_equal(evaluate(function, *operands), answer, strict=True)


@pytest.mark.parametrize(("function", "pairs"), CLOSE)
def test_functions(function, pairs):
    arguments, values = f64(pairs).T
    np.testing.assert_allclose(evaluate(function, arguments), values, rtol=1e-15)


@pytest.mark.parametrize(("counter", "key", "words"), PHILOX)
def test_philox(counter, key, words, monkeypatch):
    """The definition starts the counter's first two words at 0, so they are swapped in here."""
    real_full = p.full
    monkeypatch.setattr(p, "iota", lambda size, dtype: real_full([size], counter[0], dtype))
    monkeypatch.setattr(p, "full", lambda shape, _, dtype: real_full(shape, counter[1], dtype))
    definition = PROGRAM_OPS["random_bits"].definition
    result = evaluate(lambda state: definition(state, blocks=1), u32(key + counter[2:]))
    assert result.tolist() == [words]


def test_random_bits_count_from_zero():
    rows = evaluate(lambda state: c.random_bits(state, blocks=2), u32([0] * 4)).tolist()
    assert rows[0] == PHILOX[0][2] != rows[1]


def test_every_op_has_a_known_answer():
    programs = [trace(function, *operands) for function, operands, _ in EXACT]
    programs += [trace(function, f64([0])) for function, _ in CLOSE]
    covered = {node.op for program in programs for node in program.nodes}
    assert covered | {"random_bits"} == set(PROGRAM_OPS)
