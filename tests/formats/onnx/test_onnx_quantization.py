"""ONNX's casts, narrow types and quantization ops."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tensorspan as ts
from tensorspan.onnx import InferenceSession
from tests.formats.onnx.models import declared, model_of, run_node, session_for

f32, i8, u8, i32 = np.float32, np.int8, np.uint8, np.int32
INF, NAN = np.inf, np.nan


def e4m3(values):
    return np.array(values, ml_dtypes.float8_e4m3fn)


def e8m0(values):
    return np.array(values, ml_dtypes.float8_e8m0fnu)


def int4(values):
    return np.array(values, ml_dtypes.int4)


def text(*values):
    return np.array(values, object)


TO_E4M3, TO_E8M0 = {"to": TensorProto.FLOAT8E4M3FN}, {"to": TensorProto.FLOAT8E8M0}
BETWEEN = [f32([1, 1.1, 1.5, 3.9])]
IMAGE, FILTERS = u8([[[[1, 2], [3, 4]]]]), i8([[[[1, 2]]], [[[3, 5]]]])

# Each case has an op, its inputs, its attributes and its outputs.
CASES = {
    "saturating": ("Cast", [f32([1e3, -INF, NAN, 17])], TO_E4M3, [e4m3([448, -448, NAN, 16])]),
    "overflowing": ("Cast", [f32([464, 465])], {**TO_E4M3, "saturate": 0}, [e4m3([448, NAN])]),
    "scales, up": ("Cast", BETWEEN, TO_E8M0, [e8m0([1, 2, 2, 4])]),
    "scales, down": ("Cast", BETWEEN, {**TO_E8M0, "round_mode": "down"}, [e8m0([1, 1, 1, 2])]),
    "scales, near": ("Cast", BETWEEN, {**TO_E8M0, "round_mode": "nearest"}, [e8m0([1, 1, 2, 4])]),
    "scales, at the ends": ("Cast", [f32([0, INF])], TO_E8M0, [e8m0([2.0**-127, 2.0**127])]),
    "narrow to narrow": ("CastLike", [int4([-8, 7]), e4m3([0])], {}, [e4m3([-8, 7])]),
    "an integer wraps": ("Cast", [i32([9, -1])], {"to": TensorProto.INT4}, [int4([-7, -1])]),
    "to text": (
        "Cast", [f32([0.1, 100, -INF, NAN])], {"to": TensorProto.STRING},
        [text("0.1", "100", "-INF", "NaN")],
    ),
    "from text": (
        "Cast", [text("1e-2", "+INF", "nan")], {"to": TensorProto.FLOAT}, [f32([0.01, INF, NAN])]
    ),
    "long integers from text": (
        "Cast", [text(str(2**62 + 1), "100.5")], {"to": TensorProto.INT64},
        [np.int64([2**62 + 1, 100])],
    ),
    "bits of floats": ("BitCast", [f32([1, -0.0])], {"to": 6}, [i32([0x3F800000, -(2**31)])]),
    "bits of integers": ("BitCast", [i8([-1])], {"to": TensorProto.UINT8}, [u8([255])]),
    "quantizing rounds to even before the zero point": (
        "QuantizeLinear", [f32([1, 3, 1e10, -1e10]), f32(2), u8(1)], {}, [u8([1, 3, 255, 0])]
    ),
    "quantizing rows": (
        "QuantizeLinear", [f32([[2, 90], [8, -90]]), f32([1, 4]), int4([0, 1])], {"axis": 0},
        [int4([[2, 7], [3, -8]])],
    ),
    "quantizing to float8": (
        "QuantizeLinear", [f32([3, 1e4]), f32(2)], {"output_dtype": TO_E4M3["to"]},
        [e4m3([1.5, 448])],
    ),
    "blocks, the last one short": (
        "DequantizeLinear", [int4([[1, 2, 3]]), f32([[2, 10]]), int4([[0, -1]])],
        {"block_size": 2}, [f32([[2, 4, 40]])],
    ),
    "dequantizing to the scale's type": (
        "DequantizeLinear", [u8([0, 255]), np.float16([0.5]), u8([128])], {},
        [np.float16([-64, 63.5])],
    ),
    "a range found in the run": (
        "DynamicQuantizeLinear", [f32([-10, 3, 500])], {}, [u8([0, 7, 255]), f32(2), u8(5)]
    ),
    "an empty range": ("DynamicQuantizeLinear", [f32([0, 0])], {}, [u8([0, 0]), f32(1), u8(0)]),
    "zero points for rows and columns": (
        "MatMulInteger", [u8([[1, 2], [3, 4]]), i8([[1, 0], [0, 1]]), u8([1, 2]), i8([0, -1])], {},
        [i32([[0, 2], [1, 5]])],
    ),
    "a product of vectors": ("MatMulInteger", [u8([255, 2]), i8([-128, 3])], {}, [i32(-32634)]),
    "scales for rows": (
        "QLinearMatMul",
        [u8([[2], [2]]), f32([1, 100]), u8([0, 0]), i8([[3, 5]]), f32(1), i8(1), f32(2), u8(10)],
        {}, [u8([[12, 14], [210, 255]])],
    ),
    "padding is the zero point": (
        "ConvInteger", [IMAGE, FILTERS, u8(1), i8([0, 3])], {"pads": [0, 1, 0, 0]},
        [i32([[[[0, 2], [4, 8]], [[0, 2], [4, 6]]]])],
    ),
    "scales for filters, and a bias": (
        "QLinearConv",
        [IMAGE, f32(1), u8(0), FILTERS, f32([2, 10]), i8([0, 0]), f32(1), u8(1), i32([1, -1])],
        {"kernel_shape": [1, 2]}, [u8([[[[13], [25]], [[121], [255]]]])],
    ),
}  # fmt: skip


@pytest.mark.parametrize("given_as", ["constants", "known shape", "unknown rank"])
@pytest.mark.parametrize("name", CASES)
def test_an_op_gives_the_answer_worked_by_hand(name, given_as):
    op_type, inputs, attributes, outputs = CASES[name]
    results = run_node(op_type, 26, inputs, attributes, len(outputs), given_as)
    for got, want in zip(results, outputs, strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_equal(got.tolist(), want.tolist())


@pytest.mark.parametrize(("dtype", "batch"), [(i8, ()), (u8, (2,))])
def test_a_long_product_of_bytes_is_exact(device, dtype, batch):
    random = np.random.default_rng(0)
    a = random.integers(250, 256, (2, 3, 1031)).astype(u8)
    b = (np.iinfo(dtype).max - random.integers(0, 6, (*batch, 1031, 2))).astype(dtype)
    node = helper.make_node("MatMulInteger", ["a", "b"], ["y"])
    model = model_of([node], [declared("a", a)], ["y"], {"b": b})
    (got,) = session_for(model, device).run(None, {"a": a})
    assert got.min() > 2**24
    np.testing.assert_array_equal(got, a.astype(i32) @ b.astype(i32))


@pytest.mark.parametrize("outside", [False, True])
@pytest.mark.parametrize("dtype", ts.dtypes.EXTRA, ids=repr)
def test_packed_weights_are_unpacked(tmp_path, dtype, outside):
    bits = np.arange(3, 108, 5) % 2 ** min(dtype.bits, 6)
    weights = bits.astype(f"u{dtype.size}").view(dtype.numpy).reshape(3, 7)
    model = model_of([helper.make_node("Identity", ["w"], ["y"])], [], ["y"], {"w": weights}, 25)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=outside, size_threshold=0)
    (got,) = InferenceSession(tmp_path / "m.onnx", devices=["numpy"]).run(None, {})
    assert (got.dtype, got.shape, got.tobytes()) == (weights.dtype, (3, 7), weights.tobytes())


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("Cast", [text("twelve")], {"to": TensorProto.INT32}, "'twelve' is no"),
        ("BitCast", [f32([1])], {"to": TensorProto.INT64}, "32 bits"),
        ("DequantizeLinear", [u8([[1, 2, 3]]), f32([1, 2])], {}, r"must have shape \[3\]"),
    ],
)
def test_bad_input_is_named(op_type, inputs, attributes, message):
    with pytest.raises(ts.errors.Error, match=message):
        run_node(op_type, 26, inputs, attributes, 1, "unknown rank")
