"""What a workload is: a function of random inputs and weights."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from tensorspan.dtypes import NDArray

LEARNING_RATE = 1e-3


class Input(NamedTuple):
    """Standard normal values or, with `classes`, labels below that number."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    classes: int = 0


class Weights(Protocol):
    def __call__(self, name: str, shape: tuple[int, ...], spread: float, mean: float = 0) -> Any:
        """The weight of that name, drawn as `drawn_weight` does."""


@dataclass(frozen=True)
class Workload:
    """`compute(library, weights, **inputs)` gives one tensor. With an `optimizer`, that tensor is
    a loss, and each run also takes one step on the weights."""

    name: str
    title: str
    inputs: Mapping[str, Input]
    compute: Callable[..., Any]
    optimizer: Literal["adam", "descent"] | None = None

    def drawn_inputs(self) -> dict[str, NDArray]:
        return {
            name: np.asarray(
                _generator(name).integers(classes, size=shape)
                if classes
                else _generator(name).standard_normal(shape, np.float32),
                dtype,
            )
            for name, (shape, dtype, classes) in self.inputs.items()
        }


def drawn_weight(name: str, shape: tuple[int, ...], spread: float, mean: float = 0) -> NDArray:
    """Uniform values with this mean and standard deviation, the same ones for the same name."""
    unit = _generator(name).random(shape, np.float32)
    return np.asarray((unit - 0.5) * (12**0.5 * spread) + mean, np.float32)


def _generator(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))
