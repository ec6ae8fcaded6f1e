"""onnxruntime's ops on quantised weights, and its fusions of a product with its neighbours."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import (
    rank_of,
    shape_of,
    size_along,
    widened,
)
from tensorspan._engine.formats.onnx.ops.linalg import matmul
from tensorspan._engine.formats.onnx.table import MICROSOFT, builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.array.gathering import GatherV2
from tensorspan._engine.ops.nn.packed_weights import PackedMatMul
from tensorspan.errors import UnimplementedError, require


@builds("MatMulNBits", domain=MICROSOFT)
def _matmul_n_bits(
    node: Node,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    node.refuse_inputs(g_idx=groups)
    node.refuse_attributes(weight_prepacked=0)
    node.get("accuracy_level")  # It allows less precision, but does not ask for it.
    multiply = PackedMatMul(
        depth=node["K"], outputs=node["N"], bits=node.get("bits", 4), block_size=node["block_size"]
    )
    product = multiply(x, packed, scales, *([] if zero_points is None else [zero_points]))
    return product if bias is None else product + bias


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    """Split each byte along the last axis into its fields of `bits` bits, the lowest first."""
    places = 2 ** np.arange(0, 8, bits, dtype=np.int32)
    fields = math.cast(packed, dtypes.int32)[..., None] // places % 2**bits
    sizes = shape_of(packed)
    return array.reshape(fields, array.concat([sizes[:-1], sizes[-1:] * len(places)], 0))


@builds("GatherBlockQuantized", domain=MICROSOFT)
def _gather_block_quantized(
    node: Node, table: Tensor, indices: Tensor, scales: Tensor, zero_points: Tensor | None = None
) -> Tensor:
    """Only the rows that are taken are expanded. An index out of range gives a row of zeros."""
    bits, block_size = node.get("bits", 4), node.get("block_size", 128)
    node.refuse_attributes(gather_axis=0)
    axis = node.get("quantize_axis", 1)
    if axis not in (-1, len(table.spec.shape or (None, None)) - 1) or block_size <= 0:
        raise UnimplementedError("blocks that do not lie along the last axis")
    require(bits in (2, 4, 8), f"weights must have 2, 4 or 8 bits, not {bits}")
    count, indices = size_along(table, 0), math.cast(indices, dtypes.int64)
    is_inside = (indices >= -count) & (indices < count)
    is_packed = table.dtype is dtypes.uint8

    def rows_of(x: Tensor) -> Tensor:
        rows = array.gather(x, indices % count)
        return _unpacked(rows, bits) if x.dtype is dtypes.uint8 else rows

    factors = widened(rows_of(scales))
    rows = math.cast(rows_of(table), factors.dtype)
    blocks = array.range(size_along(rows, -1)) // block_size
    if zero_points is not None:
        rows -= GatherV2()(math.cast(rows_of(zero_points), rows.dtype), blocks, -1)
    elif is_packed:
        rows -= 2 ** (bits - 1)
    rows *= GatherV2()(factors, blocks, -1)
    ones = array.ones_like(shape_of(table)[1:])
    is_inside = array.reshape(is_inside, array.concat([shape_of(indices), ones], 0))
    return math.cast(math.select_v2(is_inside, rows, 0), scales.dtype)


@builds("MatMulIntegerToFloat", domain=MICROSOFT)
def _matmul_integer_to_float(
    node: Node,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    (product,) = node.standard("MatMulInteger", a, b, a_zero, b_zero)
    scaled = math.cast(product, dtypes.float32) * (widened(a_scale) * widened(b_scale))
    return math.cast(scaled if bias is None else scaled + widened(bias), a_scale.dtype)


@builds("DynamicQuantizeMatMul", domain=MICROSOFT)
def _dynamic_quantize_matmul(
    node: Node,
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    a, a_scale, a_zero = node.standard("DynamicQuantizeLinear", a, outputs=3)
    return _matmul_integer_to_float(node, a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _rearranged(x: Tensor, moves_rows: bool, transposes: bool) -> Tensor:
    """With `moves_rows`, the first axis holds the matrices' rows. A vector is never transposed."""
    if not (moves_rows or transposes):
        return x
    axes = array.range(rank_of(x))
    if moves_rows:
        axes = array.concat([axes[1:-1], axes[:1], axes[-1:]], 0)
    return array.transpose(x, array.concat([axes[:-2], axes[:-3:-1]], 0) if transposes else axes)


@builds("FusedMatMul", domain=MICROSOFT)
def _fused_matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    a = _rearranged(a, node.get("transBatchA"), node.get("transA"))
    b = _rearranged(b, node.get("transBatchB"), node.get("transB"))
    # The factor is there to keep the product small, so the product must not overflow before it.
    alpha = node.get("alpha", 1.0)
    if alpha == 1:
        return matmul(a, b)
    return math.cast(matmul(widened(a), widened(b)) * alpha, a.dtype)


def _activated(node: Node, x: Tensor, parameters: Sequence[float | None]) -> Tensor:
    """Apply the activation that the node names. Its `parameters` are in ONNX's order."""
    name = node.get("activation")
    if name == "Clip":
        return math.minimum(math.maximum(x, parameters[0]), parameters[1])
    if name in ("ScaledTanh", "ParametricSoftplus"):
        raise UnimplementedError(f"the activation {name}")
    attributes = dict(zip(["alpha", "beta", "gamma"], parameters, strict=False))
    return node.standard(name, x, outputs=1, **attributes)[0] if name else x


@builds("FusedGemm", domain=MICROSOFT)
def _fused_gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    attributes = {name: node.get(name) for name in ("alpha", "beta", "transA", "transB")}
    (product,) = node.standard("Gemm", a, b, c, **attributes)
    parameters = [node.get(f"activation_{name}") for name in ("alpha", "beta", "gamma")]
    return _activated(node, product, parameters)


@builds("FusedConv", domain=MICROSOFT)
def _fused_conv(
    node: Node, x: Tensor, filters: Tensor, bias: Tensor | None = None, addend: Tensor | None = None
) -> Tensor:
    names = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")
    (y,) = node.standard("Conv", x, filters, bias, **{name: node.get(name) for name in names})
    return _activated(node, y if addend is None else y + addend, node.get("activation_params", ()))
