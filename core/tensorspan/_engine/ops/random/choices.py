"""Random choices among given things: rows, classes and crops."""

from __future__ import annotations

from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.array.operands import scalar
from tensorspan._engine.ops.random import sampling
from tensorspan._engine.ops.random.distributions import random_uniform
from tensorspan._engine.ops.random.seeds import RandomOp, seed_attributes
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import primitives as p
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, as_dtype
from tensorspan.errors import require

__all__ = ["multinomial", "random_crop", "random_shuffle"]


@register
class RandomShuffle(RandomOp):
    signature = "value: T -> T"

    def infer(self, value: Spec) -> Shape:
        return value.shape

    def draw(self, state: Array, value: Array) -> Array:
        if not value.rank or value.shape[0] < 2:
            return value
        return p.gather(value, sampling.permutation(state, value.shape[0]))


def samples_shape(logits: Spec, num_samples: Spec) -> Shape:
    rows, classes = logits.with_rank(2, "the logits")
    count = scalar(num_samples, "num_samples")
    require(classes != 0, "there must be at least one class")
    require((count or 0) >= 0, f"num_samples must not be negative, but is {count}")
    return rows, count


@register
class Multinomial(RandomOp):
    signature = "logits: T=float, num_samples: int32 -> output_dtype=index"
    output_dtype: DType = dtypes.int64

    def infer(self, logits: Spec, num_samples: Spec) -> Shape:
        return samples_shape(logits, num_samples)

    def draw(self, state: Array, logits: Array, num_samples: Array) -> Array:
        drawn = sampling.categories(state, logits, num_samples.item())
        return drawn.astype(self.output_dtype.numpy)


def random_shuffle(value: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """Return the rows of `value` in a random order."""
    return RandomShuffle(**seed_attributes(seed))(value, name=name)


def multinomial(
    logits: Any,
    num_samples: Any,
    seed: int | None = None,
    name: str | None = None,
    output_dtype: Any = None,
) -> Tensor:
    """Draw `num_samples` class indices for each row of `logits` [batch, classes].

    The classes have the probabilities `softmax(logits)`.
    """
    with name_scope(name, "multinomial", [logits]):
        logits = convert_to_tensor(logits, name="logits")
        dtype = as_dtype(output_dtype or dtypes.int64)
        return Multinomial(output_dtype=dtype, **seed_attributes(seed))(logits, num_samples)


def categorical(
    logits: Any,
    num_samples: Any,
    dtype: Any = None,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Draw class indices as `multinomial` does.

    Only the order and names of the arguments differ.
    """
    return multinomial(logits, num_samples, seed, name or "categorical", dtype)


def random_crop(value: Any, size: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """Return a block of shape `size` from a random place in `value`."""
    with name_scope(name, "random_crop", [value, size]) as scope:
        value, size = convert_to_tensor(value), convert_to_tensor(size, dtypes.int32, "size")
        # A size that is too large gets the offset 0, and the slice then refuses it.
        places = math.maximum(array.shape(value) - size, 0) + 1
        offsets = random_uniform(array.shape(size), 0, dtypes.int32.max, dtypes.int32, seed)
        return array.slice(value, offsets % places, size, name=scope)
