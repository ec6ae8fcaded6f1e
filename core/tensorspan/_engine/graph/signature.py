"""The dtype rule of a graph op, written as one line.

    "x: T=float, axis: Tidx=index -> T"
    "values: N * T, axis: int32 -> first: T, rest: num * T"
    "ref: &T, value: T -> &T"
    "cond: bool, inputs: *Tin -> *Tout"

A type is a dtype's name or a variable, which is named after TensorFlow's attribute. `=family`
limits a variable. `N * T` is a run of tensors of one dtype, `*Tin` is a run of any dtypes, and `&`
marks a ref variable. A variable that is also a declared attribute of the op takes its value from
there; the others follow from the inputs.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorspan import dtypes
from tensorspan.dtypes import DType
from tensorspan.errors import InvalidTypeError, InvalidValueError

FAMILIES: dict[str, tuple[DType, ...]] = {
    "float": dtypes.FLOATS,
    "integer": dtypes.INTEGERS,
    "signed": dtypes.FLOATS + dtypes.SIGNED_INTEGERS,
    "number": dtypes.NUMBERS,
    "plain": dtypes.PLAIN,
    "castable": dtypes.ON_DEVICE,
    "complex": dtypes.COMPLEX,
    "castable_or_complex": dtypes.ON_DEVICE + dtypes.COMPLEX,
    "float_or_complex": dtypes.FLOATS + dtypes.COMPLEX,
    "number_or_complex": dtypes.NUMBERS + dtypes.COMPLEX,
    "signed_or_complex": dtypes.FLOATS + dtypes.SIGNED_INTEGERS + dtypes.COMPLEX,
    "addable": (*dtypes.NUMBERS, *dtypes.COMPLEX, dtypes.string),
    "quantized": dtypes.QUANTIZED,
    "index": (dtypes.int32, dtypes.int64),
}
_DTYPES = {dtype.name: dtype for dtype in dtypes.ALL}
_PARAMETER = re.compile(r"(?:(\w+): )?(?:(\w+) \* )?([*&]?)(\w+)(?:=(\w+))?")


@dataclass(frozen=True)
class Parameter:
    """An input or output, or a run of them."""

    name: str
    type: str
    count: str | None
    is_mixed: bool
    is_ref: bool
    family: str | None

    @property
    def is_run(self) -> bool:
        return self.is_mixed or self.count is not None


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]

    def parameters(self, count: int) -> list[Parameter]:
        """The parameter that each of `count` inputs belongs to. Runs are equally long."""
        runs = sum(parameter.is_run for parameter in self.inputs)
        spare = count - (len(self.inputs) - runs)
        if spare < 0 or (spare % runs if runs else spare):
            names = ", ".join(p.name + "..." * p.is_run for p in self.inputs)
            raise InvalidValueError(f"it takes the inputs ({names}), but was given {count}")
        return [p for p in self.inputs for _ in range(spare // runs if p.is_run else 1)]

    def bind(self, attrs: Mapping[str, Any], inputs: Sequence[DType]) -> dict[str, Any]:
        """`attrs` with the value of every variable added. Refuses dtypes that do not fit."""
        bound = dict(attrs)
        parameters = self.parameters(len(inputs))
        for run in self.inputs:
            if run.is_run:
                members = tuple(d for p, d in zip(parameters, inputs, strict=True) if p is run)
                bound[run.count or run.type] = len(members) if run.count else members
                if run.count and not members:
                    raise InvalidValueError(f"'{run.name}' must hold at least one tensor")
        for parameter, dtype in zip(parameters, inputs, strict=True):
            wanted = _DTYPES.get(parameter.type) or bound.setdefault(parameter.type, dtype)
            if not parameter.is_mixed and dtype is not wanted:
                raise InvalidTypeError(
                    f"'{parameter.name}' must be {wanted.name}, but is {dtype.name}; cast it"
                )
        for parameter in self.inputs + self.outputs:
            if parameter.family and bound[parameter.type] not in FAMILIES[parameter.family]:
                allowed = ", ".join(dtype.name for dtype in FAMILIES[parameter.family])
                raise InvalidTypeError(
                    f"'{parameter.name}' is {bound[parameter.type].name}, "
                    f"but must be one of {allowed}"
                )
        return bound

    def results(self, bound: Mapping[str, Any]) -> Iterator[tuple[Parameter, DType]]:
        """The parameter and the dtype of each output."""
        for parameter in self.outputs:
            dtype = dtype_of(parameter, bound)
            count = bound[parameter.count] if parameter.count else 1
            for each in dtype if parameter.is_mixed else [dtype] * count:
                yield parameter, each


def dtype_of(parameter: Parameter, bound: Mapping[str, Any]) -> Any:
    """The parameter's dtype (a tuple of them for a mixed run), or None if it is still open."""
    return _DTYPES.get(parameter.type) or bound.get(parameter.type)


@functools.cache
def parse(text: str) -> Signature:
    def side(listed: str, default_name: str) -> Iterator[Parameter]:
        for item in filter(None, map(str.strip, listed.split(","))):
            match = _PARAMETER.fullmatch(item)
            if match is None or match[5] not in (None, *FAMILIES):
                raise InvalidValueError(f"cannot read {item!r} in the signature {text!r}")
            name, count, mark, variable, family = match.groups()
            yield Parameter(name or default_name, variable, count, mark == "*", mark == "&", family)

    inputs, _, outputs = text.partition("->")
    return Signature(tuple(side(inputs, "input")), tuple(side(outputs, "output")))
