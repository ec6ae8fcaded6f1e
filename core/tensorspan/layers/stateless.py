"""Layers that have neither variables nor a window."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, control
from tensorspan._engine.ops.identity import identity
from tensorspan._engine.ops.nn.dropout import dropout
from tensorspan._engine.ops.sources import static_value
from tensorspan.backend import shapes
from tensorspan.errors import require
from tensorspan.layers.base import Declared
from tensorspan.layers.spatial import channels_are_first


def by_phase(training: Any, in_training: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """One of the two results. Both are built only if `training` is left to the run."""
    known = static_value(False if training is None else training)
    if known is None:
        return control.cond(training, in_training, otherwise)
    return in_training() if known else otherwise()


@dataclass(eq=False, repr=False)
class Dropout(Declared):
    """In training, zeroes each element with the probability `rate` and scales up the rest."""

    rate: Any = 0.5
    noise_shape: Any = None
    seed: int | None = None
    name: Any = None

    def call(self, inputs: Tensor, training: Any = False) -> Any:
        rate = static_value(self.rate)
        require(rate is None or 0 <= rate <= 1, f"the rate must be in [0, 1], but is {self.rate}")
        return by_phase(
            training,
            lambda: dropout(inputs, None, self.noise_shape, self.seed, rate=self.rate),
            lambda: identity(inputs),
        )


@dataclass(eq=False, repr=False)
class Flatten(Declared):
    """A layer that turns each example into one row, with its channels varying fastest."""

    data_format: str | None = "channels_last"
    name: Any = None

    def call(self, inputs: Tensor) -> Tensor:
        if channels_are_first(self.data_format) and inputs.shape.ndims not in (1, 2):
            require(inputs.shape.ndims, f"'{self.scope_name}' needs an input of known rank")
            inputs = array.transpose(inputs, [0, *range(2, inputs.spec.rank), 1])
        dims = inputs.spec.shape
        width = shapes.product(dims[1:]) if dims else None
        return array.reshape(inputs, [-1, width] if width else [array.shape(inputs)[0], -1])


def flatten(inputs: Any, name: Any = None, data_format: str = "channels_last") -> Any:
    """Turn each example in `inputs` into one row, with its channels varying fastest."""
    return Flatten(data_format, name)(inputs)
