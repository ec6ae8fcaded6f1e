"""Random ops that are pure functions of a seed tensor.

TensorFlow's later forms take the seed as a uint64 key and counter.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import math
from tensorspan._engine.ops.random import distributions, sampling
from tensorspan._engine.ops.random.choices import samples_shape
from tensorspan.backend import composites
from tensorspan.backend import primitives as p
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, as_dtype
from tensorspan.errors import require

_PHILOX = 1
_SCRAMBLING_KEY = (0x3EC8F720, 0x02461E29)


def _check_seed(seed: Spec) -> None:
    (length,) = seed.with_rank(1, "the seed")
    require(length in (2, None), f"the seed must hold two integers, not {length}")


def _state(*seed_parts: Array) -> Array:
    """The Philox state for two integers."""
    seed = p.concat(seed_parts, 0).astype(np.int64)[:, None]
    return p.concat([seed, seed >> 32], 1).astype(np.uint32).reshape([4])


def _scrambled(seed: Array) -> Array:
    """The Philox state that TensorFlow derives from a seed, so that similar seeds are unrelated."""
    key, words = [p.full([1], word, np.uint32) for word in _SCRAMBLING_KEY], _state(seed)
    return p.concat(composites.philox(key, [words[i : i + 1] for i in range(4)]), 0)


class _Stateless(Op):
    differentiable = False


@register
class StatelessRandomGetKeyCounter(_Stateless):
    signature = "seed: Tseed=index -> key: uint64, counter: uint64"

    def infer(self, seed: Spec) -> list[Shape]:
        _check_seed(seed)
        return [(1,), (2,)]

    def lower(self, seed: Array) -> Sequence[Array]:
        words = _scrambled(seed).astype(np.int64)
        joined = (words[1::2] << 32 | words[::2]).astype(np.uint64)
        return joined[:1], p.pad(joined[1:], [(1, 0)])


@register
class StatelessRandomGetAlg(_Stateless):
    signature = "-> alg: int32"

    def infer(self) -> Shape:
        return ()

    def lower(self) -> Array:
        return p.full((), _PHILOX, np.int32)


@register
class StatelessRandomGetKeyCounterAlg(StatelessRandomGetKeyCounter):
    signature = "seed: Tseed=index -> key: uint64, counter: uint64, alg: int32"

    def infer(self, seed: Spec) -> list[Shape]:
        return [*super().infer(seed), ()]

    def lower(self, seed: Array) -> Sequence[Array]:
        return *super().lower(seed), StatelessRandomGetAlg().lower()


class _Seeded(_Stateless):
    signature = "shape: T=index, seed: Tseed=index -> dtype=float"
    sample: ClassVar[Callable[..., Array]]
    dtype: DType = dtypes.float32

    def infer(self, shape: Spec, seed: Spec) -> Shape:
        _check_seed(seed)
        return distributions.drawn_shape(shape)

    def lower(self, shape: Array, seed: Array) -> Array:
        return type(self).sample(_scrambled(seed), shape.ints(), self.dtype.numpy)


class _Keyed(_Stateless):
    signature = "shape: Tshape=index, key: uint64, counter: uint64, alg: int32 -> dtype=float"
    sample: ClassVar[Callable[..., Array]]
    dtype: DType = dtypes.float32

    def infer(self, shape: Spec, *_: Spec) -> Shape:
        return distributions.drawn_shape(shape)

    def lower(self, shape: Array, key: Array, counter: Array, alg: Array) -> Array:
        return type(self).sample(_state(key, counter[-1:]), shape.ints(), self.dtype.numpy)


@register
class StatelessRandomUniform(_Seeded):
    sample = sampling.uniform


@register
class StatelessRandomNormal(_Seeded):
    sample = sampling.normal


@register
class StatelessTruncatedNormal(_Seeded):
    sample = sampling.truncated_normal


@register
class StatelessRandomUniformV2(_Keyed):
    sample = sampling.uniform


@register
class StatelessRandomNormalV2(_Keyed):
    sample = sampling.normal


@register
class StatelessTruncatedNormalV2(_Keyed):
    sample = sampling.truncated_normal


@register
class StatelessRandomUniformFullInt(_Seeded):
    signature = _Seeded.signature.replace("=float", "=integer")
    sample = sampling.any_integers
    dtype: DType = dtypes.uint64


@register
class StatelessRandomUniformFullIntV2(_Keyed):
    signature = _Keyed.signature.replace("=float", "=integer")
    sample = sampling.any_integers
    dtype: DType = dtypes.uint64


@register
class StatelessRandomUniformInt(_Stateless):
    signature = "shape: T=index, seed: Tseed=index, minval: dtype=index, maxval: dtype -> dtype"

    def infer(self, shape: Spec, seed: Spec, minval: Spec, maxval: Spec) -> Shape:
        _check_seed(seed)
        return distributions.integers_shape(shape, minval, maxval)

    def lower(self, shape: Array, seed: Array, minval: Array, maxval: Array) -> Array:
        return distributions.checked_integers(_scrambled(seed), shape, minval, maxval)


@register
class StatelessRandomUniformIntV2(_Stateless):
    signature = (
        "shape: Tshape=index, key: uint64, counter: uint64, alg: int32, "
        "minval: dtype=index, maxval: dtype -> dtype"
    )

    def infer(self, shape: Spec, key: Spec, counter: Spec, alg: Spec, *limits: Spec) -> Shape:
        return distributions.integers_shape(shape, *limits)

    def lower(self, shape: Array, key: Array, counter: Array, alg: Array, *limits: Array) -> Array:
        return distributions.checked_integers(_state(key, counter[-1:]), shape, *limits)


@register
class StatelessMultinomial(_Stateless):
    signature = "logits: T=float, num_samples: int32, seed: Tseed=index -> output_dtype=index"
    output_dtype: DType = dtypes.int64

    def infer(self, logits: Spec, num_samples: Spec, seed: Spec) -> Shape:
        _check_seed(seed)
        return samples_shape(logits, num_samples)

    def lower(self, logits: Array, num_samples: Array, seed: Array) -> Array:
        drawn = sampling.categories(_scrambled(seed), logits, num_samples.item())
        return drawn.astype(self.output_dtype.numpy)


def stateless_uniform(
    shape: Any,
    seed: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Like `random_uniform`, but the two integers `seed` decide the values.

    For integers, None as both limits gives the dtype's whole range.
    """
    dtype = as_dtype(dtype)
    with name_scope(name, "stateless_random_uniform", [shape, seed, minval, maxval]) as scope:
        if dtype.is_integer and minval is None and maxval is None:
            return StatelessRandomUniformFullInt(dtype=dtype)(shape, seed, name=scope)
        low, high = distributions.uniform_limits(minval, maxval, dtype)
        if dtype.is_integer:
            return StatelessRandomUniformInt()(shape, seed, low, high, name=scope)
        unit = StatelessRandomUniform(dtype=dtype)(shape, seed)
        return math.add(unit * (high - low), low, name=scope)


def _normal(op: type[_Seeded], default_name: str, like: str) -> Callable[..., Tensor]:
    def function(
        shape: Any,
        seed: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        name: str | None = None,
    ) -> Tensor:
        unit = op(dtype=as_dtype(dtype))
        with name_scope(name, default_name, [shape, seed, mean, stddev]) as scope:
            return distributions.scaled_normal(
                lambda shape: unit(shape, seed), shape, mean, stddev, dtype, scope
            )

    function.__doc__ = f"Like `{like}`, but the two integers `seed` decide the values."
    return function


stateless_normal = _normal(StatelessRandomNormal, "stateless_random_normal", "random_normal")
stateless_truncated_normal = _normal(
    StatelessTruncatedNormal, "stateless_truncated_normal", "truncated_normal"
)


def stateless_categorical(
    logits: Any, num_samples: Any, seed: Any, dtype: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """Like `categorical`, but the two integers `seed` decide the values."""
    op = StatelessMultinomial(output_dtype=as_dtype(dtype))
    return op(logits, num_samples, seed, name=name or "stateless_categorical")
