"""Activations and the softmaxes. Those that are missing here expand into ONNX's definitions."""

from __future__ import annotations

from collections.abc import Callable

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import (
    is_last,
    shape_of,
    size_along,
    swap_with_last,
    widened,
)
from tensorspan._engine.formats.onnx.table import MICROSOFT, builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.array.rank_dependent import FlattenToMatrix
from tensorspan._engine.ops.math import powers, sigmoids
from tensorspan._engine.ops.nn import activations
from tensorspan._engine.ops.nn.precise_softmax import PreciseLogSoftmax, StepwiseSoftmax
from tensorspan._engine.ops.nn.softmax import Softmax

_SAME: dict[str, Callable[[Tensor], Tensor]] = {
    "Relu": activations.relu,
    "Sigmoid": math.sigmoid,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "Tanh": math.tanh,
}


@builds(*_SAME)
def _same(node: Node, x: Tensor) -> Tensor:
    return _SAME[node.op_type](x)


@builds("LeakyRelu")
def _leaky_relu(node: Node, x: Tensor) -> Tensor:
    return activations.LeakyRelu(alpha=node["alpha"])(x)


@builds("PRelu")
def _prelu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    return math.select_v2(x < 0, x * slope, x)


def _hard_sigmoid(x: Tensor, alpha: float, beta: float) -> Tensor:
    return math.minimum(math.maximum(x * alpha + beta, 0), 1)


def _elu(x: Tensor, alpha: float, stretch: float = 1) -> Tensor:
    # The minimum keeps the branch that is not chosen finite, and with it the gradient.
    negative = math.minimum(x, 0)
    curve = powers.expm1(negative if stretch == 1 else negative / stretch)
    return math.select_v2(x < 0, curve * alpha, x)


def _gelu(x: Tensor, by_tanh: bool) -> Tensor:
    if by_tanh:
        root_of_two_over_pi = 0.7978845608028654
        return 0.5 * x * (1 + math.tanh(root_of_two_over_pi * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + sigmoids.erf(x * 0.5**0.5))


def _shrink(node: Node, x: Tensor) -> Tensor:
    bias, limit = node["bias"], node["lambd"]
    return math.select_v2(x < -limit, x + bias, math.select_v2(x > limit, x - bias, 0))


# Each of these takes several steps, so it is computed in a wide dtype.
_FORMULAS: dict[str, Callable[[Node, Tensor], Tensor]] = {
    "Celu": lambda node, x: _elu(x, node["alpha"], node["alpha"]),
    "Elu": lambda node, x: _elu(x, node["alpha"]),
    "Gelu": lambda node, x: _gelu(x, node.choose("approximate", {"none": False, "tanh": True})),
    "HardSigmoid": lambda node, x: _hard_sigmoid(x, node["alpha"], node["beta"]),
    "HardSwish": lambda node, x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "Mish": lambda node, x: x * math.tanh(activations.softplus(x)),
    "Selu": lambda node, x: _elu(x, node["alpha"]) * node["gamma"],
    "Shrink": _shrink,
    "Swish": lambda node, x: x * math.sigmoid(x * node["alpha"]),
    "ThresholdedRelu": lambda node, x: math.select_v2(x > node["alpha"], x, 0),
}


@builds(*_FORMULAS)
def _formula(node: Node, x: Tensor) -> Tensor:
    return math.cast(_FORMULAS[node.op_type](node, widened(x)), x.dtype)


@builds("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def _biased_gelu(node: Node, x: Tensor, bias: Tensor | None = None) -> Tensor:
    biased = widened(x) if bias is None else widened(x) + widened(bias)
    return math.cast(_gelu(biased, by_tanh=node.op_type == "FastGelu"), x.dtype)


@builds("QuickGelu", domain=MICROSOFT)
def _quick_gelu(node: Node, x: Tensor) -> Tensor:
    wide = widened(x)
    return math.cast(wide * math.sigmoid(wide * node.get("alpha", 1.702)), x.dtype)


def _softmax(x: Tensor) -> Tensor:
    """ONNX defines Softmax as several ops, and in float16 their roundings show in the result."""
    return (StepwiseSoftmax() if x.dtype is dtypes.float16 else Softmax())(x)


def _hardmax(x: Tensor) -> Tensor:
    is_first_largest = math.equal(array.range(size_along(x, -1)), reduce.argmax(x, -1)[..., None])
    return math.cast(is_first_largest, x.dtype)


_OVER_LAST_AXIS: dict[str, Callable[[Tensor], Tensor]] = {
    "Hardmax": _hardmax,
    "LogSoftmax": PreciseLogSoftmax(),
    "Softmax": _softmax,
}


@builds(*_OVER_LAST_AXIS)
def _over_trailing_axes(node: Node, x: Tensor) -> Tensor:
    """Before opset 13, all the axes from `axis` on count as one."""
    op, axis = _OVER_LAST_AXIS[node.op_type], node["axis"]
    if is_last(x, axis):
        return op(x)
    return array.reshape(op(FlattenToMatrix(axis=axis)(x)), shape_of(x))


@builds(*_OVER_LAST_AXIS, since=13)
def _over_one_axis(node: Node, x: Tensor) -> Tensor:
    op, axis = _OVER_LAST_AXIS[node.op_type], node["axis"]
    return swap_with_last(op(swap_with_last(x, axis)), axis)
