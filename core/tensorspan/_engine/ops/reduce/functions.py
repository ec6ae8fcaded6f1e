"""The Python functions for reductions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol

from tensorspan import dtypes
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math
from tensorspan._engine.ops.argument_aliases import either
from tensorspan._engine.ops.identity import stop_gradient
from tensorspan._engine.ops.reduce import reductions
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.errors import InvalidTypeError

__all__ = [
    "count_nonzero",
    "reduce_all",
    "reduce_any",
    "reduce_logsumexp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
]


class _Reducer(Protocol):
    def __call__(
        self,
        input_tensor: Any,
        axis: Any = None,
        keepdims: bool | None = None,
        name: str | None = None,
        reduction_indices: Any = None,
        keep_dims: bool | None = None,
    ) -> Tensor: ...


def _reducer(
    public_name: str,
    build: Callable[[Any, Any, bool, str | None], Tensor],
    result: str,
    example: str = "",
) -> _Reducer:
    """A function with the arguments that all of TensorFlow's reductions take."""

    def reducer(
        input_tensor: Any,
        axis: Any = None,
        keepdims: bool | None = None,
        name: str | None = None,
        reduction_indices: Any = None,
        keep_dims: bool | None = None,
    ) -> Tensor:
        axis = either(axis=axis, reduction_indices=reduction_indices)
        keep = bool(either(keepdims=keepdims, keep_dims=keep_dims))
        return build(input_tensor, axis, keep, name)

    reducer.__name__ = reducer.__qualname__ = public_name
    reducer.__doc__ = (
        f"Return {result} along `axis`.\n\n"
        "`axis` is one axis, a list of them, or None for all. Those axes are removed from the\n"
        f"result, or stay with size 1 if `keepdims` is true.{example}"
    )
    return reducer


def _apply(
    op: type[reductions.Reduction], x: Any, axis: Any, keep: bool, name: str | None
) -> Tensor:
    if axis is not None:
        return op(keep_dims=keep)(x, list(axis) if isinstance(axis, range) else axis, name=name)
    with name_scope(name, op.__name__, [x]) as scope:
        x = convert_to_tensor(x, name="input")
        every = array.range(array.rank(x)) if x.spec.shape is None else list(range(x.spec.rank))
        result = op(keep_dims=keep)(x, every, name=scope)
    if not keep:
        result.set_shape(())
    return result


def _logsumexp(x: Any, axis: Any, keep: bool, name: str | None) -> Tensor:
    with name_scope(name, "ReduceLogSumExp", [x]):
        x = convert_to_tensor(x, name="input_tensor")
        wide = math.widened(x)
        # The shift keeps exp() finite and cancels out, so it needs no gradient.
        largest = reduce_max(wide, axis, keepdims=True)
        shift = stop_gradient(math.select_v2(math.is_finite(largest), largest, 0))
        total = reduce_sum(math.exp(wide - shift), axis, keep)
        return math.cast(math.log(total) + (shift if keep else reduce_max(shift, axis)), x.dtype)


def _variance(x: Any, axis: Any, keep: bool, name: str | None) -> Tensor:
    with name_scope(name, "reduce_variance", [x]):
        x = convert_to_tensor(x, name="input_tensor")
        if not x.dtype.is_floating:
            raise InvalidTypeError(f"a variance needs floats, but {x.op.label} is {x.dtype.name}")
        wide = math.widened(x)
        squares = math.square(wide - reduce_mean(wide, axis, keepdims=True))
        return math.cast(reduce_mean(squares, axis, keep), x.dtype)


def _deviation(x: Any, axis: Any, keep: bool, name: str | None) -> Tensor:
    with name_scope(name, "reduce_std", [x]):
        x = convert_to_tensor(x, name="input_tensor")
        return math.cast(math.sqrt(_variance(math.widened(x), axis, keep, None)), x.dtype)


_SUM_EXAMPLE = """

Example:
    >>> ts.Session().run(ts.reduce_sum([[1, 2], [3, 4]], axis=1)).tolist()
    [3, 7]
"""
reduce_sum = _reducer(
    "reduce_sum", functools.partial(_apply, reductions.Sum), "the sum of the elements", _SUM_EXAMPLE
)
reduce_mean = _reducer(
    "reduce_mean", functools.partial(_apply, reductions.Mean), "the mean of the elements"
)
reduce_prod = _reducer(
    "reduce_prod", functools.partial(_apply, reductions.Prod), "the product of the elements"
)
reduce_max = _reducer(
    "reduce_max", functools.partial(_apply, reductions.Max), "the largest element"
)
reduce_min = _reducer(
    "reduce_min", functools.partial(_apply, reductions.Min), "the smallest element"
)
reduce_all = _reducer(
    "reduce_all", functools.partial(_apply, reductions.All), "whether all the elements are true"
)
reduce_any = _reducer(
    "reduce_any", functools.partial(_apply, reductions.Any), "whether any element is true"
)
reduce_euclidean_norm = _reducer(
    "reduce_euclidean_norm",
    functools.partial(_apply, reductions.EuclideanNorm),
    "the root of the sum of squares",
)
reduce_logsumexp = _reducer("reduce_logsumexp", _logsumexp, "`log(sum(exp(x)))`, without overflow,")
reduce_variance = _reducer("reduce_variance", _variance, "the mean squared distance from the mean")
reduce_std = _reducer("reduce_std", _deviation, "the square root of `reduce_variance`")


def count_nonzero(
    input_tensor: Any = None,
    axis: Any = None,
    keepdims: bool | None = None,
    dtype: Any = dtypes.int64,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
    input: Any = None,
) -> Tensor:
    """Count the elements that are not zero along `axis`, or by default in the whole tensor."""
    x = either(input=input, input_tensor=input_tensor)
    with name_scope(name, "count_nonzero", [x]):
        ones = math.cast(math.cast(x, dtypes.bool), dtypes.int64)
        count = reduce_sum(ones, axis, keepdims, None, reduction_indices, keep_dims)
        return math.cast(count, dtype)
