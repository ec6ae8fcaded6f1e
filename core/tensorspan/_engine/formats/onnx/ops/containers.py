"""Sequences and optionals. Both are lists in a run, and an optional holds at most one element."""

from __future__ import annotations

import functools

from onnx import TensorProto, TypeProto, helper

from tensorspan import dtypes
from tensorspan._engine.formats.onnx import types
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import integers
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import math
from tensorspan._engine.ops.lists import element_ops, optionals, positional
from tensorspan._engine.ops.sources import constant
from tensorspan.dtypes import DType
from tensorspan.errors import require


def _sequence_of(node: Node, dtype: DType, sequence: Tensor) -> Tensor:
    return node.typed(sequence, helper.make_sequence_type_proto(types.tensor_type(dtype)))


def _element_dtype(node: Node, sequence: Tensor) -> DType:
    declared = node.type_of(sequence)
    require(declared.HasField("sequence_type"), "its input must be a sequence")
    return types.dtype_and_shape(declared.sequence_type.elem_type)[0]


@builds("SequenceEmpty")
def _sequence_empty(node: Node) -> Tensor:
    dtype = types.dtype_for(node.get("dtype", TensorProto.FLOAT))
    return _sequence_of(node, dtype, element_ops.empty_list(dtype))


@builds("SequenceConstruct")
def _sequence_construct(node: Node, *elements: Tensor) -> Tensor:
    dtype = elements[0].dtype
    filled = functools.reduce(
        element_ops.TensorListPushBack(), elements, element_ops.empty_list(dtype)
    )
    return _sequence_of(node, dtype, filled)


@builds("SequenceInsert")
def _sequence_insert(node: Node, sequence: Tensor, x: Tensor, at: Tensor | None = None) -> Tensor:
    if at is None:
        return _sequence_of(node, x.dtype, element_ops.TensorListPushBack()(sequence, x))
    return _sequence_of(node, x.dtype, positional.ListInsert()(sequence, x, at))


@builds("SequenceErase")
def _sequence_erase(node: Node, sequence: Tensor, at: Tensor | None = None) -> Tensor:
    shorter = positional.ListErase()(sequence, integers(-1) if at is None else at)
    return node.typed(shorter, node.type_of(sequence))


@builds("SequenceAt")
def _sequence_at(node: Node, sequence: Tensor, at: Tensor) -> Tensor:
    return positional.ListAt(element_dtype=_element_dtype(node, sequence))(sequence, at)


@builds("SequenceLength")
def _sequence_length(node: Node, sequence: Tensor) -> Tensor:
    return math.cast(element_ops.TensorListLength()(sequence), dtypes.int64)


@builds("ConcatFromSequence")
def _concat_from_sequence(node: Node, sequence: Tensor) -> Tensor:
    dtype, stacks = _element_dtype(node, sequence), bool(node["new_axis"])
    return positional.ListJoin(element_dtype=dtype, axis=node["axis"], stacks=stacks)(sequence)


@builds("SplitToSequence")
def _split_to_sequence(node: Node, x: Tensor, lengths: Tensor | None = None) -> Tensor:
    keeps_axis = lengths is not None or bool(node["keepdims"])
    split = positional.ListFromPieces(axis=node["axis"], keeps_axis=keeps_axis)
    return _sequence_of(node, x.dtype, split(x, integers(1) if lengths is None else lengths))


def is_optional(node: Node, value: Tensor) -> bool:
    """Tell whether a value is an optional."""
    return bool(node.type_of(value).HasField("optional_type"))


@builds("Optional")
def optional(node: Node, value: Tensor | None = None) -> Tensor:
    """Wrap a value in an optional. Without a value, the node's attribute gives the type."""
    held: TypeProto = node["type"] if value is None else node.type_of(value)
    made = optionals.OptionalNone()() if value is None else optionals.OptionalFromValue()(value)
    return node.typed(made, helper.make_optional_type_proto(held))


@builds("OptionalHasElement")
def _optional_has_element(node: Node, value: Tensor | None = None) -> Tensor:
    if value is not None and is_optional(node, value):
        return optionals.OptionalHasValue()(value)
    return constant(value is not None)


@builds("OptionalGetElement")
def element_of(node: Node, value: Tensor) -> Tensor:
    """Return what an optional holds. Any other value is returned as it is."""
    if not is_optional(node, value):
        return value
    held = node.type_of(value).optional_type.elem_type
    dtype, _ = types.dtype_and_shape(held)
    shape = () if dtype is dtypes.variant else None
    get = optionals.OptionalGetValue(output_types=(dtype,), output_shapes=(shape,))
    return node.typed(get(value), held)
