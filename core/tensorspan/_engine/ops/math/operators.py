"""Python's operators on tensors, which name their nodes as TensorFlow's do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorspan._engine.graph.tensor import Tensor, TensorLike
from tensorspan._engine.graph.upward import upward
from tensorspan._engine.ops import linalg, math


def _are_bool(*operands: Any) -> bool:
    tensor: Any = next(x for x in operands if isinstance(x, TensorLike))
    return bool(tensor.dtype.is_bool)


_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "add": lambda x, y: math.add(x, y, "add"),
    "sub": lambda x, y: math.subtract(x, y, "sub"),
    "mul": lambda x, y: math.multiply(x, y, "mul"),
    "truediv": lambda x, y: math.truediv(x, y),
    "floordiv": lambda x, y: math.floordiv(x, y),
    "mod": lambda x, y: math.floormod(x, y, "mod"),
    "pow": lambda x, y: math.pow(x, y, "pow"),
    "matmul": lambda x, y: linalg.matmul(x, y, name="matmul"),
    "and": lambda x, y: (math.logical_and if _are_bool(x, y) else math.bitwise_and)(x, y, "and"),
    "or": lambda x, y: (math.logical_or if _are_bool(x, y) else math.bitwise_or)(x, y, "or"),
    "xor": lambda x, y: (math.logical_xor if _are_bool(x, y) else math.bitwise_xor)(x, y, "xor"),
    "invert": lambda x: (math.logical_not if _are_bool(x) else math.invert)(x),
    "lt": lambda x, y: math.less(x, y),
    "le": lambda x, y: math.less_equal(x, y),
    "gt": lambda x, y: math.greater(x, y),
    "ge": lambda x, y: math.greater_equal(x, y),
    "neg": lambda x: math.negative(x),
    "abs": lambda x: math.abs(x),
}
upward.operators.update(_OPERATORS)
