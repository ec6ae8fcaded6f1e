"""Layers that multiply by a kernel and add a bias."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.graph.tensor_shape import TensorShape
from tensorspan._engine.ops import linalg, math
from tensorspan._engine.ops.nn.bias import bias_add
from tensorspan._engine.ops.state import Variable
from tensorspan.errors import require
from tensorspan.layers import by_name
from tensorspan.layers.base import Declared


class Affine(Declared):
    """It ends with the fields `use_bias` and `activation` applied."""

    activation: Any
    use_bias: bool
    bias: Variable | None

    def _declared_weight(self, name: str, *shape: int) -> Variable:
        """A variable, made as the fields that begin with its name say."""
        prefix = name.removesuffix("_kernel")
        options = ("initializer", "regularizer", "constraint")
        return self.add_weight(name, shape, **{x: getattr(self, f"{prefix}_{x}") for x in options})

    def _add_bias(self, count: int) -> None:
        self.bias = self._declared_weight("bias", count) if self.use_bias else None

    def _finished(self, x: Tensor, layout: str | None = None) -> Tensor:
        biased = x if self.bias is None else bias_add(x, self.bias, layout)
        return by_name.activation(self.activation)(biased)


@dataclass(eq=False, repr=False)
class Dense(Affine):
    """A fully connected layer: `activation(inputs @ kernel + bias)`.

    It acts on the last axis, whose size becomes `units`.
    """

    units: int
    activation: Any = None
    use_bias: bool = True
    kernel_initializer: Any = None
    bias_initializer: Any = "zeros"
    kernel_regularizer: Any = None
    bias_regularizer: Any = None
    activity_regularizer: Any = None
    kernel_constraint: Any = None
    bias_constraint: Any = None
    trainable: bool = True
    name: Any = None

    def build(self, input_shape: TensorShape) -> None:
        self._require_floats()
        self.units = int(self.units)
        require(self.units >= 0, f"units must not be negative, but is {self.units}")
        require(
            (input_shape.ndims or 0) >= 2,
            f"'{self.scope_name}' takes an input of rank 2 or more, not of shape {input_shape}",
        )
        self.kernel = self._declared_weight("kernel", self._known_size(input_shape, -1), self.units)
        self._add_bias(self.units)
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        x = math.cast(inputs, self.kernel.dtype)
        if x.shape.ndims in (2, None):
            return self._finished(linalg.matmul(x, self.kernel))
        product = linalg.tensordot(x, self.kernel, 1)
        product.set_shape([*x.shape.as_list()[:-1], self.units])
        return self._finished(product)
