"""Initialisers: callables from a shape and a dtype to a variable's initial value."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.graph.tensor_shape import as_shape
from tensorspan._engine.ops import array, linalg, random
from tensorspan._engine.ops.linalg.solvers import Qr
from tensorspan._engine.ops.math import sign
from tensorspan._engine.ops.sources import constant, holds_tensors
from tensorspan.dtypes import DType, as_dtype
from tensorspan.errors import InvalidTypeError, require

__all__ = [
    "constant_initializer",
    "glorot_normal_initializer",
    "glorot_uniform_initializer",
    "ones_initializer",
    "orthogonal_initializer",
    "random_normal_initializer",
    "random_uniform_initializer",
    "truncated_normal_initializer",
    "variance_scaling_initializer",
    "zeros_initializer",
]

# The standard deviation of a unit normal that is cut off at ±2.
_TRUNCATED_STDDEV = 0.8796256610342398


class Initializer:
    def __init__(self, dtype: Any = dtypes.float32) -> None:
        self.dtype = as_dtype(dtype)

    def __call__(self, shape: Any, dtype: Any = None, partition_info: None = None) -> Tensor:
        return self.make(shape, self.dtype if dtype is None else as_dtype(dtype))

    def make(self, shape: Any, dtype: DType) -> Tensor:
        """Return an initial value with this `shape` and `dtype`. Each subclass defines how."""
        raise NotImplementedError


class Zeros(Initializer):
    """An initialiser that fills a variable with zeros."""

    def make(self, shape: Any, dtype: DType) -> Tensor:
        return array.zeros(shape, dtype)


class Ones(Initializer):
    """An initialiser that fills a variable with ones."""

    def make(self, shape: Any, dtype: DType) -> Tensor:
        return array.ones(shape, dtype)


class Constant(Initializer):
    """An initialiser that gives `value`, reshaped. With too few elements, the last is repeated."""

    def __init__(
        self, value: Any = 0, dtype: Any = dtypes.float32, verify_shape: bool = False
    ) -> None:
        if holds_tensors(value):
            raise InvalidTypeError("constant_initializer takes plain data; pass a tensor by itself")
        super().__init__(dtype)
        self.value, self.verify_shape = value, verify_shape

    def make(self, shape: Any, dtype: DType) -> Tensor:
        return constant(self.value, dtype, shape, verify_shape=self.verify_shape)


class RandomUniform(Initializer):
    """An initialiser that draws values evenly from `minval` up to but not including `maxval`."""

    def __init__(
        self,
        minval: Any = 0.0,
        maxval: Any = None,
        seed: int | None = None,
        dtype: Any = dtypes.float32,
    ) -> None:
        super().__init__(dtype)
        self.minval, self.maxval, self.seed = minval, maxval, seed

    def make(self, shape: Any, dtype: DType) -> Tensor:
        return random.random_uniform(shape, self.minval, self.maxval, dtype, self.seed)


class RandomNormal(Initializer):
    """An initialiser that draws normal values with the given `mean` and `stddev`."""

    def __init__(
        self,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        seed: int | None = None,
        dtype: Any = dtypes.float32,
    ) -> None:
        super().__init__(dtype)
        self.mean, self.stddev, self.seed = mean, stddev, seed

    def make(self, shape: Any, dtype: DType) -> Tensor:
        return random.random_normal(shape, self.mean, self.stddev, dtype, self.seed)


class TruncatedNormal(RandomNormal):
    """An initialiser that draws normal values, but none over two `stddev` from `mean`."""

    def make(self, shape: Any, dtype: DType) -> Tensor:
        return random.truncated_normal(shape, self.mean, self.stddev, dtype, self.seed)


class VarianceScaling(Initializer):
    """An initialiser that draws values with variance `scale / n`, to suit the size of a layer.

    `mode` chooses n: "fan_in" counts the inputs of a unit, "fan_out" counts its outputs, and
    "fan_avg" takes their mean.
    """

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: int | None = None,
        dtype: Any = dtypes.float32,
    ) -> None:
        modes = ("fan_in", "fan_out", "fan_avg")
        distributions = ("normal", "truncated_normal", "untruncated_normal", "uniform")
        require(scale > 0, f"scale must be positive, but is {scale}")
        require(mode in modes, f"mode must be one of {modes}, not {mode!r}")
        require(
            distribution.lower() in distributions,
            f"distribution must be one of {distributions}, not {distribution!r}",
        )
        super().__init__(dtype)
        self.scale, self.mode, self.distribution = scale, mode, distribution.lower()
        self.seed = seed

    def make(self, shape: Any, dtype: DType) -> Tensor:
        sizes = _known_sizes(shape)
        fan_in, fan_out = _fans(sizes)
        fan = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[self.mode]
        stddev = math.sqrt(self.scale / max(fan, 1))
        if self.distribution == "uniform":
            limit = math.sqrt(3) * stddev
            return random.random_uniform(sizes, -limit, limit, dtype, self.seed)
        if self.distribution == "untruncated_normal":
            return random.random_normal(sizes, 0.0, stddev, dtype, self.seed)
        return random.truncated_normal(sizes, 0.0, stddev / _TRUNCATED_STDDEV, dtype, self.seed)


def _known_sizes(shape: Any) -> list[int]:
    sizes = as_shape(shape)
    require(sizes is not None and None not in sizes, f"the shape {shape} is not fully known")
    return [size or 0 for size in sizes or ()]


def _fans(sizes: Sequence[int]) -> tuple[int, int]:
    if len(sizes) < 2:
        return math.prod(sizes), math.prod(sizes)
    window = math.prod(sizes[:-2])
    return sizes[-2] * window, sizes[-1] * window


class GlorotUniform(VarianceScaling):
    """An initialiser that draws uniform values with variance `2 / (fan_in + fan_out)`."""

    def __init__(self, seed: int | None = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "uniform", seed, dtype)


class GlorotNormal(VarianceScaling):
    """An initialiser that draws truncated normal values with variance `2 / (fan_in + fan_out)`."""

    def __init__(self, seed: int | None = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", "truncated_normal", seed, dtype)


def _by_fan_in(scale: float, distribution: str) -> Callable[..., VarianceScaling]:
    def initializer(seed: int | None = None) -> VarianceScaling:
        return VarianceScaling(scale, "fan_in", distribution, seed)

    initializer.__doc__ = (
        f"Return an initialiser that draws {distribution.replace('_', ' ')} values "
        f"with variance `{scale:g} / fan_in`."
    )
    return initializer


he_normal = _by_fan_in(2.0, "truncated_normal")
he_uniform = _by_fan_in(2.0, "uniform")
lecun_normal = _by_fan_in(1.0, "truncated_normal")
lecun_uniform = _by_fan_in(1.0, "uniform")


class Orthogonal(Initializer):
    """An initialiser that draws a random orthogonal matrix, and multiplies it by `gain`."""

    def __init__(
        self, gain: float = 1.0, seed: int | None = None, dtype: Any = dtypes.float32
    ) -> None:
        super().__init__(dtype)
        self.gain, self.seed = gain, seed

    def make(self, shape: Any, dtype: DType) -> Tensor:
        sizes = _known_sizes(shape)
        require(len(sizes) >= 2, f"an orthogonal value needs rank 2 or more, not shape {sizes}")
        rows, columns = math.prod(sizes[:-1]), sizes[-1]
        tall = random.random_normal(
            [max(rows, columns), min(rows, columns)], 0, 1, dtype, self.seed
        )
        q, r = Qr().apply(tall).outputs
        q *= sign(linalg.diag_part(r))  # Without this, QR favours some rotations.
        return array.reshape(array.transpose(q) if rows < columns else q, sizes) * self.gain


constant_initializer = Constant
glorot_normal_initializer = GlorotNormal
glorot_uniform_initializer = GlorotUniform
ones_initializer = Ones
orthogonal_initializer = Orthogonal
random_normal_initializer = RandomNormal
random_uniform_initializer = RandomUniform
truncated_normal_initializer = TruncatedNormal
variance_scaling_initializer = VarianceScaling
zeros_initializer = Zeros
