"""Changes of dtype."""

from __future__ import annotations

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.formats.onnx.types import dtype_for
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import math
from tensorspan._engine.ops.math.conversion import RoundingCast
from tensorspan._engine.ops.math.host_casts import NumberToText, ReinterpretBits, TextToNumber
from tensorspan.dtypes import DType
from tensorspan.errors import UnimplementedError


def cast_as_told(node: Node, x: Tensor, dtype: DType) -> Tensor:
    """Cast numbers to `dtype`. A float8 type heeds the node's `saturate` and `round_mode`."""
    if x.dtype is dtype or not (dtype.is_storage and dtype.bits == 8):
        return math.cast(x, dtype)
    round_mode = node.get("round_mode", "up") if dtype is dtypes.float8_e8m0fnu else "nearest"
    saturate = bool(node.get("saturate", 1))
    return RoundingCast(DstT=dtype, saturate=saturate, round_mode=round_mode)(x)


@builds("Cast", "CastLike")
def _cast(node: Node, x: Tensor, like: Tensor | None = None) -> Tensor:
    dtype = dtype_for(node["to"]) if like is None else like.dtype
    if like in node.scope.model.guessed:
        raise UnimplementedError("a dtype that comes from a missing op")
    if x.dtype is dtype:
        return x
    if dtype is dtypes.string:
        return NumberToText()(x)
    if x.dtype is dtypes.string:
        whole = dtypes.uint64 if dtype is dtypes.uint64 else dtypes.int64
        x = TextToNumber(dtype=whole if dtype.is_integer else dtypes.float64)(x)
    return cast_as_told(node, x, dtype)


@builds("BitCast")
def _bit_cast(node: Node, x: Tensor) -> Tensor:
    dtype = dtype_for(node["to"])
    wraps = x.dtype.is_integer and dtype.is_integer and x.dtype.size == dtype.size
    return math.cast(x, dtype) if wraps or x.dtype is dtype else ReinterpretBits(dtype=dtype)(x)
