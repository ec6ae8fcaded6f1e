"""Weights in the block formats of GGUF, which the package `onnx` decodes with its own codebooks."""

from __future__ import annotations

from onnx import helper
from onnx.reference import ReferenceEvaluator

from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.formats.onnx.types import dtype_for
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.debug.callbacks import PyFunc
from tensorspan._engine.ops.sources import constant, static_value
from tensorspan.dtypes import NDArray
from tensorspan.errors import InvalidValueError


@builds("DequantizePacked")
def _dequantize_packed(node: Node, x: Tensor) -> Tensor:
    """Constant weights are decoded once, as the model loads. Others are decoded on the host."""
    attributes = {name: node[name] for name in ("format", "shape", "output_dtype")}
    alone = helper.make_node("DequantizePacked", ["x"], ["y"])
    alone.attribute.extend(helper.make_attribute(*item) for item in attributes.items())

    def decode(payload: NDArray) -> NDArray:
        try:
            decoded: NDArray = ReferenceEvaluator(alone).run(None, {"x": payload})[0]  # type: ignore[index]
        except (ValueError, TypeError, NotImplementedError) as error:
            raise InvalidValueError(f"its blocks cannot be decoded: {error}") from None
        return decoded

    if (payload := static_value(x)) is not None:
        return constant(decode(payload))
    dtype = dtype_for(attributes["output_dtype"])
    return array.reshape(PyFunc(func=decode, Tout=(dtype,))(x), [*attributes["shape"]])
