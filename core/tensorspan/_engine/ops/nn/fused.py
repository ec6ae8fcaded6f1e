"""The ops into which TensorFlow's graph optimizer joins a layer with what follows it.

Each lowers to its parts, and the backends then fuse those as they see fit.
"""

from __future__ import annotations

from collections.abc import Callable
from math import pi, sqrt
from typing import ClassVar

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.linalg.products import BatchMatMulV2, MatMul
from tensorspan._engine.ops.math.base import Unary
from tensorspan._engine.ops.nn import activations
from tensorspan._engine.ops.nn.batch_norm import FusedBatchNormV2, FusedBatchNormV3
from tensorspan._engine.ops.nn.bias import BiasAdd
from tensorspan._engine.ops.nn.convolution_ops import Conv2D, Conv3D, DepthwiseConv2dNative
from tensorspan.backend import composites, shapes
from tensorspan.backend import primitives as p
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import UnimplementedError, require

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": lambda x: x,
    "Relu": activations.Relu().lower,
    "Relu6": activations.Relu6().lower,
    "Elu": activations.Elu().lower,
    "Tanh": p.tanh,
    "Sigmoid": composites.sigmoid,
    "GeluExact": lambda x: 0.5 * x * p.erfc(x * -sqrt(0.5)),
    "GeluApproximate": lambda x: 0.5 * x * (1 + p.tanh(sqrt(2 / pi) * (x + 0.044715 * x * x * x))),
    "_FusedHardSwish": lambda x: x * activations.Relu6().lower(x + 3) / 6,
    "_MklSwish": lambda x: x * composites.sigmoid(x),
    "Mish": lambda x: x * p.tanh(activations.Softplus().lower(x)),
}
# How many of the further inputs each of the other parts takes.
_OPERAND_COUNTS = {"BiasAdd": 1, "Add": 1, "Mul": 1, "FusedBatchNorm": 4, "LeakyRelu": 0}


def _activation(name: str) -> Callable[[Array], Array]:
    if name not in _ACTIVATIONS:
        raise UnimplementedError(f"it is fused with {name}, which is not supported")
    return _ACTIVATIONS[name]


class _Fused(Op):
    """The op `core` on the first two inputs, and then each of `fused_ops` in turn."""

    inert_attributes = frozenset({"use_cudnn_on_gpu"})
    signature = "input: T=float, filter: T, args: *TArgs -> output: T"
    core: ClassVar[type[Op]]
    num_args: int
    fused_ops: tuple[str, ...] = ()
    epsilon: float = 0.0001
    leakyrelu_alpha: float = 0.2

    @property
    def _first(self) -> Op:
        return self.core(**{name: getattr(self, name) for name in self.core._attribute_types})

    def infer(self, x: Spec, weights: Spec, *others: Spec) -> Shape | list[Shape]:
        return self._first.infer(x, weights)

    def lower(self, x: Array, weights: Array, *others: Array) -> Array:
        y, layout = self._first.lower(x, weights), self.attrs.get("data_format", "NHWC")
        assert isinstance(y, Array)
        for name in self.fused_ops:
            count = _OPERAND_COUNTS.get(name, 0)
            require(count <= len(others), f"the inputs for {name} are missing")
            operands, others = others[:count], others[count:]
            if name == "BiasAdd":
                bias = BiasAdd(data_format="NCHW" if layout.startswith("NC") else "NHWC")
                bias.infer(y, *operands)
                y = bias.lower(y, *operands)
            elif name == "Add":
                y = y + operands[0]
            elif name == "Mul":
                y = y * operands[0]
            elif name == "FusedBatchNorm":
                norm = FusedBatchNormV2(epsilon=self.epsilon, data_format=layout, is_training=False)
                norm.infer(y, *operands)
                y = norm.lower(y, *operands)[0]
            elif name == "LeakyRelu":
                y = activations.LeakyRelu(alpha=self.leakyrelu_alpha).lower(y)
            else:
                y = _activation(name)(y)
        require(not others, f"it has more inputs than {list(self.fused_ops)} take")
        return y


@register
class _FusedMatMul(_Fused):
    signature = "a: T=float, b: T, args: num_args * T -> product: T"
    core = MatMul
    transpose_a: bool = False
    transpose_b: bool = False


@register
class _MklFusedBatchMatMulV2(_Fused):
    signature = _FusedMatMul.signature
    core = BatchMatMulV2
    adj_x: bool = False
    adj_y: bool = False


@register
class _MklSwish(Unary):
    def lower(self, x: Array) -> Array:
        return _activation("_MklSwish")(x)


@register
class _MklFusedMish(Unary):
    def lower(self, x: Array) -> Array:
        return _activation("Mish")(x)


class _FusedConvolution(_Fused):
    signature = "input: T=float, filter: T, args: num_args * T -> output: T"
    strides: tuple[int, ...]
    padding: str
    explicit_paddings: tuple[int, ...] = ()
    data_format: str = "NHWC"
    dilations: tuple[int, ...] = (1, 1, 1, 1)


@register
class _FusedConv2D(_FusedConvolution):
    signature = _Fused.signature
    core = Conv2D
    filter_format: str = "HWIO"
    num_host_args: int = 0

    def lower(self, x: Array, weights: Array, *others: Array) -> Array:
        if self.filter_format != "HWIO" or self.num_host_args:
            raise UnimplementedError("the forms for int8 on a GPU are not supported")
        return super().lower(x, weights, *others)


@register
class _FusedDepthwiseConv2dNative(_FusedConvolution):
    core = DepthwiseConv2dNative


@register
class _FusedConv3D(_FusedConvolution):
    core = Conv3D
    data_format: str = "NDHWC"
    dilations: tuple[int, ...] = (1, 1, 1, 1, 1)
    padding_list: tuple[int, ...] = ()

    def lower(self, x: Array, weights: Array, *others: Array) -> Array:
        if self.padding_list:
            raise UnimplementedError("padding_list is not supported")
        return super().lower(x, weights, *others)


@register
class _FusedBatchNormEx(FusedBatchNormV3):
    """A batch normalisation, then the sum with any side input, then an activation."""

    signature = FusedBatchNormV3.signature.replace(" ->", ", side_input: *_sides ->")
    num_side_inputs: int = 0
    activation_mode: str = "Identity"
    gradient = Op.gradient  # type: ignore[assignment]

    def infer(self, *operands: Spec) -> list[Shape]:
        shapes.merge(operands[0].shape, *(side.shape for side in operands[5:]))
        return super().infer(*operands[:5])

    def lower(self, *operands: Array) -> list[Array]:
        y, *statistics = super().lower(*operands[:5])
        return [_activation(self.activation_mode)(sum(operands[5:], y)), *statistics]
