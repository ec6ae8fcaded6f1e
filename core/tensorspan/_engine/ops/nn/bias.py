"""Adding a bias to each channel."""

from __future__ import annotations

from typing import Any

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, linalg
from tensorspan._engine.ops.nn.activations import relu
from tensorspan._engine.ops.nn.arguments import text
from tensorspan._engine.ops.nn.layout import channel_axis, other_axes, per_channel
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require

__all__ = ["bias_add", "relu_layer", "xw_plus_b"]


@register
class BiasAddV1(Op):
    signature = "value: T=number, bias: T -> T"

    @property
    def layout(self) -> str:
        return str(self.attrs.get("data_format", "NHWC"))

    def infer(self, x: Spec, bias: Spec) -> Shape:
        (count,) = bias.with_rank(1, "the bias")
        axis = channel_axis(x, self.layout)
        count = shapes.merge_dims(x.dims[axis], count, "the numbers of channels and of biases")
        return (*x.dims[:axis], count, *x.dims[axis + 1 :])

    def lower(self, x: Array, bias: Array) -> Array:
        return x + per_channel(bias, x, self.layout)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [grad, BiasAddGrad(data_format=self.layout)(grad)]


@register
class BiasAdd(BiasAddV1):
    data_format: str = "NHWC"


@register
class BiasAddGrad(Op):
    signature = "out_backprop: T=number -> T"
    data_format: str = "NHWC"

    def infer(self, grad: Spec) -> Shape:
        return (None if grad.shape is None else grad.dims[channel_axis(grad, self.data_format)],)

    def lower(self, grad: Array) -> Array:
        return p.reduce_sum(grad, other_axes(grad, self.data_format))

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return BiasAdd(data_format=self.data_format)(array.zeros_like(op.inputs[0]), grad)


def bias_add(
    value: Any, bias: Any, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """Add the vector `bias` to `value`, one element to each channel.

    The channels are the last axis, unless `data_format` puts them second, as "NCHW" does.
    """
    layout = text(data_format or "NHWC")
    is_first = layout.startswith("NC")
    require(
        is_first or (layout.startswith("N") and layout.endswith("C")),
        f"data_format must have the form 'N...C' or 'NC...', but is {layout!r}",
    )
    if isinstance(value, Tensor) and isinstance(bias, Tensor):
        bias = convert_to_tensor(bias, value.dtype)  # Here TensorFlow raises ValueError.
    return BiasAdd(data_format="NCHW" if is_first else "NHWC")(value, bias, name=name)


def xw_plus_b(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    """Return `matmul(x, weights) + biases`."""
    with name_scope(name, "xw_plus_b", [x, weights, biases]) as scope:
        return bias_add(linalg.matmul(x, weights), biases, name=scope)


def relu_layer(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    """Return `relu(matmul(x, weights) + biases)`."""
    with name_scope(name, "relu_layer", [x, weights, biases]) as scope:
        return relu(bias_add(linalg.matmul(x, weights), biases), name=scope)
