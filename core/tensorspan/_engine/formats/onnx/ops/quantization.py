"""Linear quantization, where a number is `(code - zero_point) * scale`, and products of codes."""

from __future__ import annotations

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops import convolution
from tensorspan._engine.formats.onnx.ops.casts import cast_as_told
from tensorspan._engine.formats.onnx.ops.common import as_scalar, widened
from tensorspan._engine.formats.onnx.ops.linalg import matmul
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.formats.onnx.types import dtype_for
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.nn.linear_quantization import ByteMatMul, SpreadOverAxis
from tensorspan._engine.ops.sources import static_value
from tensorspan.dtypes import DType
from tensorspan.errors import require


def _spread(values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Shape scales or zero points so that they broadcast against `x`."""
    if values.spec.shape == ():
        return values
    return SpreadOverAxis(axis=axis, block_size=block_size)(values, x)


def _spread_as_told(node: Node, values: Tensor, x: Tensor, dtype: DType) -> Tensor:
    """Cast scales or zero points to `dtype`, and `_spread` them by the node's attributes."""
    return _spread(math.cast(values, dtype), x, node.get("axis", 1), node.get("block_size", 0))


def _named_dtype(node: Node, attribute: str, default: DType) -> DType:
    number = node.get(attribute)
    return dtype_for(number) if number else default


def _is_all_zeros(x: Tensor) -> bool:
    value = static_value(x)
    return value is not None and not value.any()


def _codes(node: Node, steps: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    """Return the codes of `dtype` for numbers that are already divided by their scale."""
    is_whole = dtype.is_integer or dtype in dtypes.STORAGE_INTEGERS
    steps = math.rint(steps) if is_whole else steps
    if zero is not None:
        steps += math.cast(zero, steps.dtype)
    if dtype in dtypes.STORAGE_INTEGERS:  # A cast to any wider integer saturates by itself.
        steps = math.minimum(math.maximum(steps, int(dtype.min)), int(dtype.max))
    return cast_as_told(node, steps, dtype)


@builds("QuantizeLinear")
def _quantize(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = _named_dtype(node, "output_dtype", dtypes.uint8 if zero is None else zero.dtype)
    require(zero is None or zero.dtype is dtype, f"the zero point must be {dtype.name}")
    precision = _named_dtype(node, "precision", scale.dtype)
    if not precision.is_floating:
        precision = dtypes.float64 if precision.is_integer else dtypes.float32
    steps = widened(math.cast(x, precision) / _spread_as_told(node, scale, x, precision))
    if zero is not None:
        zero = _spread_as_told(node, zero, x, steps.dtype)
    return _codes(node, steps, zero, dtype)


@builds("DequantizeLinear")
def _dequantize(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = _named_dtype(node, "output_dtype", scale.dtype)
    steps = math.cast(x, dtypes.float32)
    # Weights are dequantized in every run, and their zero points are usually all 0.
    if zero is not None and not _is_all_zeros(zero):
        steps -= _spread_as_told(node, zero, x, dtypes.float32)
    return math.cast(steps * _spread_as_told(node, scale, x, dtypes.float32), dtype)


@builds("DynamicQuantizeLinear")
def _quantize_to_fit(node: Node, x: Tensor) -> list[Tensor]:
    lowest = math.minimum(reduce.reduce_min(x), 0)
    span = math.maximum(reduce.reduce_max(x), 0) - lowest
    scale = math.select_v2(math.equal(span, 0), 1.0, span / 255)
    zero = _codes(node, -lowest / scale, None, dtypes.uint8)
    return [_codes(node, x / scale, zero, dtypes.uint8), scale, zero]


@builds("MatMulInteger")
def _matmul_integer(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a_zero = array.zeros([], a.dtype) if a_zero is None else a_zero
    b_zero = array.zeros([], b.dtype) if b_zero is None else b_zero
    return matmul(a, b, lambda left, right: ByteMatMul()(left, right, a_zero, b_zero))


def _for_rows(values: Tensor, matrices: Tensor) -> Tensor:
    """Turn a vector with an element for each row into a column. Other shapes broadcast already."""
    return values if len(values.spec.shape or ()) > 1 else _spread(values, matrices, -2)


@builds("QLinearMatMul")
def _quantized_matmul(node: Node, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    a_scale, b_scale, y_scale = (math.to_float(x) for x in (a_scale, b_scale, y_scale))
    if a.dtype.is_integer and b.dtype.is_integer:
        product = math.to_float(_matmul_integer(node, a, b, a_zero, b_zero))
    else:
        left = math.to_float(a) - _for_rows(math.to_float(a_zero), a)
        product = matmul(left, math.to_float(b) - math.to_float(b_zero))
    factor = _for_rows(a_scale, product) * b_scale / _for_rows(y_scale, product)
    return _codes(node, product * factor, _for_rows(y_zero, product), y_zero.dtype)


@builds("ConvInteger")
def _conv_integer(
    node: Node, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    images, weights = math.to_int32(x), math.to_int32(w)
    if x_zero is not None:
        images -= math.to_int32(as_scalar(x_zero))
    if w_zero is not None:
        weights -= _spread(math.to_int32(w_zero), w, 0)
    return convolution.convolve(node, images, weights)


@builds("QLinearConv")
def _quantized_conv(node: Node, *inputs: Tensor) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *rest = inputs
    sums = _conv_integer(node, x, w, x_zero, w_zero)
    if rest and rest[0] is not None:
        sums += _spread(rest[0], sums, 1)
    factor = as_scalar(x_scale) * _spread(w_scale, sums, 1) / as_scalar(y_scale)
    return _codes(node, math.to_float(sums) * factor, as_scalar(y_zero), y_zero.dtype)
