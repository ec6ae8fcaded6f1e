"""Assertions. They are checks on the device, so one that holds copies none of its data."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.checks import check
from tensorspan._engine.ops.debug import display
from tensorspan._engine.ops.identity import no_op
from tensorspan._engine.ops.sources import convert_to_tensor, static_value
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray, as_dtype, finfo
from tensorspan.errors import InvalidArgumentError, InvalidTypeError, require

__all__ = [
    "Assert",
    "assert_equal",
    "assert_greater",
    "assert_greater_equal",
    "assert_integer",
    "assert_less",
    "assert_less_equal",
    "assert_near",
    "assert_negative",
    "assert_non_negative",
    "assert_non_positive",
    "assert_none_equal",
    "assert_positive",
    "assert_rank",
    "assert_rank_at_least",
    "assert_rank_in",
    "assert_scalar",
    "assert_type",
]


class _Assert(Op):
    signature = "condition: bool, data: *T ->"
    differentiable = False
    summarize: int = 3

    def infer(self, condition: Spec, *data: Spec) -> None:
        if condition.shape != (1,):
            condition.with_rank(0, "the condition")

    def lower(self, condition: Array, *data: Array) -> Sequence[Array]:
        if condition.is_known and condition.item():
            return ()
        computed = [x for x in data if not x.is_known]

        def describe(*witnessed: NDArray) -> str:
            values = iter(witnessed)
            flat = [(x.value() if x.is_known else next(values)).ravel() for x in data]
            shown = (
                display.beginning(elements[: display.shown_count(self.summarize, x.size)], x.shape)
                for elements, x in zip(flat, data, strict=True)
            )
            return f"assertion failed: {' '.join(shown)}"

        # A failed assertion about shapes must speak before the op that it protects is planned.
        if condition.is_known and not computed:
            raise InvalidArgumentError(describe())
        check(condition, describe, *map(self._witness, computed))
        return ()

    def _witness(self, x: Array) -> Array:
        if x.dtype == object:
            return x
        return p.copy(x.reshape([x.size])[: display.shown_count(self.summarize, x.size)])


_Assert.__name__ = "Assert"  # TensorFlow gives the op's name to the function too.
register(_Assert)


def Assert(
    condition: Any, data: Sequence[Any], summarize: int | None = None, name: str | None = None
) -> Operation:
    """Return an operation that fails the run unless `condition` is true.

    The error shows the first `summarize` elements of each tensor in `data`.
    """
    with name_scope(name, "Assert", [condition, data]):
        return _Assert(summarize=3 if summarize is None else summarize).apply(condition, *data)


def _labelled(message: str | None, claim: str, **tensors: Tensor) -> list[Any]:
    labelled = [part for key, x in tensors.items() for part in (f"{key} ({x.name}) = ", x)]
    return [*[message] * bool(message), f"Condition {claim} did not hold element-wise:", *labelled]


def _all(holds: Tensor, data: Sequence[Any], summarize: int | None) -> Operation:
    return Assert(reduce.reduce_all(holds), data, summarize)


def _comparison(
    default_name: str, symbol: str, compare: Callable[..., Tensor], now: Callable[..., Any]
) -> Callable[..., Operation]:
    def assertion(
        x: Any,
        y: Any,
        data: Sequence[Any] | None = None,
        summarize: int | None = None,
        message: str | None = None,
        name: str | None = None,
    ) -> Operation:
        with name_scope(name, default_name, [x, y]):
            holds = compare(x, y)
            x, y = holds.op.inputs
            first, second = static_value(x), static_value(y)
            if first is not None and second is not None and not now(first, second).all():
                raise InvalidArgumentError(
                    f"{message or ''} Condition x {symbol} y did not hold element-wise: "
                    f"x = {display.summary(first, 3)}, y = {display.summary(second, 3)}".lstrip()
                )
            return _all(holds, data or _labelled(message, f"x {symbol} y", x=x, y=y), summarize)

    assertion.__doc__ = (
        f"Return an operation that fails the run unless `x {symbol} y` holds for every element.\n\n"
        "If both are constants, they are checked at once."
    )
    return assertion


assert_equal = _comparison("assert_equal", "==", math.equal, np.equal)
assert_none_equal = _comparison("assert_none_equal", "!=", math.not_equal, np.not_equal)
assert_less = _comparison("assert_less", "<", math.less, np.less)
assert_less_equal = _comparison("assert_less_equal", "<=", math.less_equal, np.less_equal)
assert_greater = _comparison("assert_greater", ">", math.greater, np.greater)
assert_greater_equal = _comparison(
    "assert_greater_equal", ">=", math.greater_equal, np.greater_equal
)


def _sign(
    default_name: str, compare: Callable[..., Operation], sign: str
) -> Callable[..., Operation]:
    def assertion(
        x: Any,
        data: Sequence[Any] | None = None,
        summarize: int | None = None,
        message: str | None = None,
        name: str | None = None,
    ) -> Operation:
        return compare(x, 0, data, summarize, message, name or default_name)

    assertion.__doc__ = f"Return an operation that fails the run unless all of `x` is {sign}."
    return assertion


assert_positive = _sign("assert_positive", assert_greater, "above 0")
assert_negative = _sign("assert_negative", assert_less, "below 0")
assert_non_negative = _sign("assert_non_negative", assert_greater_equal, "0 or more")
assert_non_positive = _sign("assert_non_positive", assert_less_equal, "0 or less")


def assert_near(
    x: Any,
    y: Any,
    rtol: Any = None,
    atol: Any = None,
    data: Sequence[Any] | None = None,
    summarize: int | None = None,
    message: str | None = None,
    name: str | None = None,
) -> Operation:
    """Return an operation that fails the run unless `|x - y| <= atol + rtol * |y|` everywhere.

    Both tolerances default to 10 times the machine epsilon of the dtype.
    """
    with name_scope(name, "assert_near", [x, y]):
        x = convert_to_tensor(x, name="x")
        y = convert_to_tensor(y, x.dtype, "y")
        require(x.dtype.is_floating, f"assert_near needs floats, but x is {x.dtype.name}")
        default = 10 * float(finfo(x.dtype.numpy).eps)
        rtol, atol = (default if given is None else given for given in (rtol, atol))
        holds = abs(x - y) <= atol + rtol * abs(y)
        return _all(holds, data or _labelled(message, "x close to y", x=x, y=y), summarize)


def _rank(
    default_name: str, phrase: str, holds: Callable[[Any, Any], Any]
) -> Callable[..., Operation]:
    def assertion(
        x: Any,
        rank: Any,
        data: Sequence[Any] | None = None,
        summarize: int | None = None,
        message: str | None = None,
        name: str | None = None,
    ) -> Operation:
        with name_scope(name, default_name, [x, rank]):
            x, known = convert_to_tensor(x, name="x"), static_value(rank)
            claim = f"{message or ''} Tensor {x.name} must have {phrase}".lstrip()
            if known is not None and x.spec.shape is not None:
                shown = shapes.show(x.spec.shape)
                require(holds(x.spec.rank, known).any(), f"{claim} {known}, but has shape {shown}")
                return no_op("static_checks_determined_all_ok")
            data = data or [claim, rank, "Received shape: ", array.shape(x)]
            return Assert(reduce.reduce_any(holds(array.rank(x), rank)), data, summarize)

    assertion.__doc__ = (
        f"Return an operation that fails the run unless `x` has {phrase} `rank`.\n\n"
        "If the rank is known already, it is checked at once."
    )
    return assertion


def _equals(rank: Any, wanted: Any) -> Any:
    return (rank >= wanted) & (rank <= wanted)  # A tensor's == is identity.


assert_rank = _rank("assert_rank", "rank", _equals)
assert_rank_at_least = _rank("assert_rank_at_least", "a rank of at least", operator.ge)
_assert_rank_in = _rank("assert_rank_in", "a rank in", _equals)


def assert_rank_in(x: Any, ranks: Sequence[Any], *args: Any, **kwargs: Any) -> Operation:
    """Like `assert_rank`, but accept any one of `ranks`."""
    return _assert_rank_in(x, list(ranks), *args, **kwargs)


def assert_scalar(tensor: Any, name: str | None = None, message: str | None = None) -> Tensor:
    """Return `tensor`, or raise an error now unless it is known to be a scalar."""
    x = convert_to_tensor(tensor, name=name)
    shown = shapes.show(x.spec.shape)
    require(x.spec.shape == (), f"{message or ''} {x.name} has shape {shown}, not []".lstrip())
    return x


def _assert_dtype(x: Tensor, holds: bool, wanted: str, message: str | None) -> Operation:
    if not holds:
        raise InvalidTypeError(f"{message or ''} {x.name} is {x.dtype.name}, not {wanted}".lstrip())
    return no_op("statically_determined_correct_type")


def assert_type(
    tensor: Any, tf_type: Any, message: str | None = None, name: str | None = None
) -> Operation:
    """Raise an error now unless `tensor` has the dtype `tf_type`."""
    x, wanted = convert_to_tensor(tensor), as_dtype(tf_type)
    return _assert_dtype(x, x.dtype is wanted, wanted.name, message)


def assert_integer(x: Any, message: str | None = None, name: str | None = None) -> Operation:
    """Raise an error now unless `x` has an integer dtype."""
    x = convert_to_tensor(x)
    return _assert_dtype(x, x.dtype.is_integer, "an integer", message)
