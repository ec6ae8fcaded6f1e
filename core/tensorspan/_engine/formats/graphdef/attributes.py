"""An op's attributes, to and from `AttrValue`s, as its annotated fields describe them."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

from tensorspan._engine.formats import limits, tensors
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.function import Function
from tensorspan._engine.graph.op import Op
from tensorspan.dtypes import QUANTIZED, DType
from tensorspan.errors import InvalidValueError

# For each annotation, the field of an `AttrValue` that holds it.
_FIELDS = {
    "str": "s",
    "int": "i",
    "float": "f",
    "bool": "b",
    "DType": "type",
    "Shape": "shape",
    "NDArray": "tensor",
    "Function": "func",
}
# The annotation for each kind of value that a signature's variable takes.
_BOUND: dict[type, str] = {DType: "DType", int: "int", tuple: "tuple[DType, ...]"}

PIN = "_tensorspan_device"
"""Holds a pin that names a backend, which TensorFlow would refuse as a node's device."""
CUSTOM_GRADIENT = "_gradient_op_type"
"""Names the gradient that TensorFlow uses in place of the op's own."""
COLOCATION = "_class"
"""Lists the nodes whose device a node must share, each as `loc:@NAME`."""
WAS_REF = "_tensorspan_ref"
"""Marks a resource variable that was a ref variable in the graph, and is read back as one."""


@functools.cache
def _stored_as(annotation: str) -> tuple[str, bool]:
    """The field for an annotation, or "" if no file can hold it, and whether it is a list's."""
    match = re.match(r"(tuple\[)?(?:\w+\.)*(\w+)", annotation)
    if match is None or match[2] not in _FIELDS:
        return "", False
    return _FIELDS[match[2]], bool(match[1])


class AttributeReader:
    def __init__(self, function_named: Callable[[str], Function]) -> None:
        self.allowance = limits.Allowance()
        self._readers: dict[str, Callable[[Any], Any]] = {
            "s": lambda text: text.decode(errors="replace"),
            "i": int,
            "f": float,
            "b": bool,
            "type": tensors.read_dtype,
            "shape": tensors.read_shape,
            "tensor": lambda tensor: tensors.read_tensor(tensor, self.allowance),
            "func": lambda function: function_named(function.name),
        }

    def read(self, name: str, value: Proto, annotation: str) -> Any:
        field, is_list = _stored_as(annotation)
        read, held = self._readers[field], value.WhichOneof("value")
        if not is_list and held == field:
            return read(getattr(value, field))
        # Old producers leave an empty list out altogether.
        is_other_list = any(other.name != field for other, _ in value.list.ListFields())
        if is_list and held in ("list", None) and not is_other_list:
            return tuple(map(read, getattr(value.list, field)))
        raise InvalidValueError(f"the attribute '{name}' must hold a value of type {annotation}")


def can_store(annotation: str) -> bool:
    return _stored_as(annotation)[0] != ""


def write(name: str, value: Any, op: Op, node: Proto, name_of: Callable[[Function], str]) -> None:
    """Give `node` one of the op's attributes, or a variable of its signature."""
    kind = DType if isinstance(value, DType) else type(value)
    field, is_list = _stored_as(op._attribute_types.get(name) or _BOUND[kind])
    if not field or (value is None and field != "shape"):
        return
    into = node.attr[name]
    if is_list:
        into.list.SetInParent()
    for item in value if is_list else [value]:
        if field in ("shape", "tensor", "func"):
            message = getattr(into.list, field).add() if is_list else getattr(into, field)
            if field == "func":
                message.name = name_of(item)
            else:
                (tensors.write_shape if field == "shape" else tensors.write_tensor)(item, message)
            if field == "tensor" and op.attrs.get("dtype") in QUANTIZED:
                message.dtype = op.attrs["dtype"].as_datatype_enum  # The array has plain integers.
        elif is_list:
            getattr(into.list, field).append(_plain(item, field))
        else:
            setattr(into, field, _plain(item, field))


def _plain(item: Any, field: str) -> Any:
    if field == "type":
        return item.as_datatype_enum
    return item.encode() if field == "s" else {"i": int, "f": float, "b": bool}[field](item)


def dtypes_in(node: Proto, name: str) -> list[DType]:
    """The dtype or dtypes that an attribute holds. There are none if it is absent or no type."""
    if name not in node.attr:
        return []
    value = node.attr[name]
    numbers = [value.type] if value.HasField("type") else value.list.type
    return [tensors.read_dtype(number) for number in numbers if number]
