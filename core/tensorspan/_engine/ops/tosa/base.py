"""What TOSA's operators share: their type rules, and the ERROR_IF conditions that many have."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.ops import checks
from tensorspan._engine.ops.sources import holds_tensors
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dim, Dims
from tensorspan.backend.spec import NotKnown, Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, float16, float32, int8, int16, int32
from tensorspan.dtypes import bool as boolean
from tensorspan.errors import InvalidTypeError, InvalidValueError, require

_Function = TypeVar("_Function", bound=Callable[..., Any])

BOOL = (boolean,)
FLOATS = (float16, float32)
INTEGERS = (int8, int16, int32)
NARROW_OR_FLOAT = (int8, int16, *FLOATS)
INT32_OR_FLOAT = (int32, *FLOATS)
NUMBERS = INTEGERS + FLOATS
ALL = BOOL + NUMBERS


class Operator(Op):
    """A TOSA operator. Its class has the specification's name, behind `TOSA_`."""

    types: ClassVar[Sequence[DType]]
    """What the specification allows for the signature's `T`."""

    def output_dtypes(self, inputs: Sequence[DType]) -> list[DType]:
        self.check_types(self._parsed_signature.bind(self.attrs, inputs)["T"])
        return super().output_dtypes(inputs)

    def check_types(self, dtype: DType) -> None:
        check_type(dtype, self.types, "the input")

    def apply(self, *inputs: Any, name: str | None = None) -> Operation:
        operation = super().apply(*inputs, name=name)
        # The graph shows shape rules no float constant, so a float zero point is checked here.
        operands = [
            Spec(x.dtype.numpy, x.spec.shape, x.op.get_attr("value"))
            if x.op.type == "Const"
            else x.spec
            for x in operation.inputs
        ]
        try:
            self.infer(*operands)
        except NotKnown:
            pass
        except InvalidValueError as error:
            raise InvalidValueError(f"{operation.label}: {error}") from None
        return operation


class Converting(Operator):
    """An operator whose result need not have the type of its input."""

    out_type: DType
    out_types: ClassVar[Mapping[DType, Sequence[DType]]]
    """For each input type, the result types. The first is the default."""

    @classmethod
    def default_out_type(cls, dtype: DType) -> DType:
        return cls.out_types.get(dtype, [dtype])[0]

    def check_types(self, dtype: DType) -> None:
        check_type(dtype, list(self.out_types), "the input")
        check_type(self.out_type, self.out_types[dtype], f"the result for {dtype.name}")


def check_type(dtype: DType, allowed: Sequence[DType], what: str) -> None:
    if dtype not in allowed:
        names = " or ".join(each.name for each in allowed)
        raise InvalidTypeError(f"{what} must be {names}, but is {dtype.name}")


def refuse_int48(dtype: DType) -> None:
    """For an operator that the specification widens from int16 to int48."""
    if dtype is int16:
        raise InvalidTypeError("an int16 input gives an int48 result, and int48 is not supported")


def check_choice(value: str, choices: Sequence[str], what: str) -> None:
    require(value in choices, f"{what} must be {' or '.join(choices)}, but is {value!r}")


def check_axis(axis: int, x: Spec) -> None:
    require(axis >= 0, f"axis must not be negative, but is {axis}")
    require(axis < x.rank, f"axis must be below the rank {x.rank}, but is {axis}")


def check_sizes(values: Sequence[int], count: int, lowest: int | None, what: str) -> None:
    require(len(values) == count, f"{what} must hold {count} values, but is {list(values)}")
    if lowest is not None and min(values, default=lowest) < lowest:
        raise InvalidValueError(f"{what} must not be below {lowest}, but is {list(values)}")


def shape_operand(operand: Spec, count: int, lowest: int | None, what: str) -> tuple[int, ...]:
    """The values of an operand of the specification's type `shape_t`."""
    check_length(operand, count, what)
    check_sizes(operand.ints(), count, lowest, what)
    return operand.ints()


def check_length(operand: Spec, length: Dim, what: str) -> None:
    (found,) = operand.with_rank(1, what)
    if not shapes.compatible([found], [length]):
        raise InvalidValueError(f"{what} must have shape [{length}], but has shape [{found}]")


def check_zero_point(zero_point: Spec, what: str, is_unsigned: bool = False) -> None:
    """Only 8-bit data has a free zero point. One that is fed is checked when it arrives."""
    check_length(zero_point, 1, what)
    if zero_point.dtype == np.int8:
        return
    allowed = (0, -32768) if is_unsigned else (0,)
    rule = "0 or 32768 for uint16" if is_unsigned else f"0 for {zero_point.dtype}"

    def describe(value: Any) -> str:
        return f"{what} must be {rule}, but is {value.item() % 65536 if is_unsigned else value[0]}"

    if zero_point.is_known:
        require(zero_point.item() in allowed, describe(zero_point.value()))
    elif isinstance(zero_point, Array):
        holds = functools.reduce(operator.or_, (p.equal(zero_point, each) for each in allowed))
        checks.check(holds, describe, zero_point)


def broadcast_shape(*operands: Spec) -> Dims:
    """TOSA broadcasts sizes of 1, but never adds an axis."""
    ranks = [x.rank for x in operands]
    require(len(set(ranks)) == 1, f"the inputs must have equal ranks, but have {ranks}")
    return shapes.broadcast(*(x.dims for x in operands))


def window_count(size: Dim, padding: Sequence[int], extent: Dim, stride: int) -> Dim:
    """How many windows of this extent cover a padded axis. They must cover it exactly."""
    if size is None or extent is None:
        return None
    padded = size + sum(padding)
    require(padded >= extent, f"a window of {extent} does not fit in the padded size {padded}")
    require(
        (padded - extent) % stride == 0,
        f"the stride {stride} must divide the padded size {padded} less the window's {extent}",
    )
    return (padded - extent) // stride + 1


def pairs(values: Sequence[int]) -> Any:
    """(top, bottom, left, right) as ((top, bottom), (left, right))."""
    return tuple(zip(values[::2], values[1::2], strict=True))


def ints(values: Any) -> tuple[int, ...]:
    """A list argument as an attribute."""
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise InvalidTypeError(f"expected a list of integers, but got {values!r:.80}") from None


def vector(value: Any) -> Any:
    """An argument that TOSA takes as a vector, for which users may give one number.

    Plain data becomes a list, since an array would be cast to the operand's type unchecked.
    """
    return value if holds_tensors(value) else np.atleast_1d(value).tolist()


def named_after(op: type[Operator], function: _Function, result: str) -> _Function:
    """Give the Python function of an operator its name and its description."""
    operator_name = op.__name__.removeprefix("TOSA_")
    function.__name__ = function.__qualname__ = operator_name.lower()
    function.__doc__ = f"Return {result}, element by element, as TOSA's {operator_name} does."
    return function
