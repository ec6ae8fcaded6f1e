"""The activations, initializers and regularizers that a layer may be given by name."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from tensorspan import initializers
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import math, reduce
from tensorspan._engine.ops.nn import activations, softmax
from tensorspan.errors import require

_ACTIVATIONS: dict[str, Any] = {
    "linear": lambda x: x,
    "exponential": math.exp,
    "sigmoid": math.sigmoid,
    "softmax": softmax.softmax,
    "tanh": math.tanh,
    **{
        name: getattr(activations, name)
        for name in ("elu", "relu", "selu", "softplus", "softsign", "swish")
    },
}
_INITIALIZERS = {
    "random_normal": functools.partial(initializers.random_normal, 0, 0.05),
    "random_uniform": functools.partial(initializers.random_uniform, -0.05, 0.05),
    "truncated_normal": functools.partial(initializers.truncated_normal, 0, 0.05),
    **{
        name: getattr(initializers, name)
        for name in "glorot_normal glorot_uniform he_normal he_uniform lecun_normal lecun_uniform "
        "ones orthogonal zeros".split()
    },
}
_REGULARIZERS = {
    "l1": lambda x: math.cast(0.01 * reduce.reduce_sum(abs(math.widened(x))), x.dtype),
    "l2": lambda x: math.cast(0.01 * reduce.reduce_sum(math.square(math.widened(x))), x.dtype),
}


def _found(given: Any, table: Mapping[Any, Any], what: str) -> Any:
    if callable(given):
        return given
    names = ", ".join(sorted(table))
    require(given in list(table), f"{what} is a function or one of {names}, not {given!r}")
    return table[given]


def activation(given: Any) -> Callable[[Tensor], Tensor]:
    function: Callable[[Tensor], Tensor] = _found(given or "linear", _ACTIVATIONS, "an activation")
    return function


def regularizer(given: Any) -> Any:
    return _found(given, _REGULARIZERS, "a regularizer")


def initializer(given: Any) -> Any:
    return _found(given, _INITIALIZERS, "an initializer")() if isinstance(given, str) else given
