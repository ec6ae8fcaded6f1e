"""Protobuf classes for TensorFlow's files, built from `schema.txt`.

They live in a pool of their own, so TensorFlow's classes of the same names can share the process.
"""

from __future__ import annotations

import re
from importlib import resources
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tensorspan.errors import InvalidTypeError

# A message of one of the classes below. They are made at run time, so types cannot describe them.
Proto: TypeAlias = Any

REF_OFFSET = 100
"""What the number of a ref dtype adds to that of the dtype."""

_Field: Any = descriptor_pb2.FieldDescriptorProto
_FIELD = re.compile(r"(\d+) (\w+) (?:(\w+)->)?(\w+)(\[\])?(?: \|(\w+))?")


def _describe(schema: str) -> Proto:
    file = descriptor_pb2.FileDescriptorProto(name="schema", package="tensorflow", syntax="proto3")
    for is_enum, name, body in re.findall(r"^(enum )?(\w+):(.*(?:\n .*)*)", schema, re.MULTILINE):
        if is_enum:
            _describe_enum(file.enum_type.add(name=name), body)
        else:
            _describe_message(file.message_type.add(name=name), body)
    return file


def _describe_enum(enum: Proto, body: str) -> None:
    number = -1
    for name, given in re.findall(r"(\w+)(?:=(\d+))?", body):
        number = int(given) if given else number + 1
        enum.value.add(name=name, number=number)
    if enum.name == "DataType":
        for value in enum.value[1:]:
            enum.value.add(name=f"{value.name}_REF", number=value.number + REF_OFFSET)


def _describe_message(message: Proto, body: str) -> None:
    groups: dict[str, int] = {}
    for number, name, key, kind, repeats, group in _FIELD.findall(body):
        if key:
            entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
            entry.options.map_entry = True
            _add_field(entry, 1, "key", key)
            _add_field(entry, 2, "value", kind)
            kind = f"{message.name}.{entry.name}"
        field = _add_field(message, int(number), name, kind)
        if key or repeats:
            field.label = _Field.LABEL_REPEATED
        if group:
            field.oneof_index = groups.setdefault(group, len(groups))
    for group in groups:
        message.oneof_decl.add(name=group)


def _add_field(message: Proto, number: int, name: str, kind: str) -> Proto:
    field = message.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
    if kind.islower():
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    else:
        field.type_name = f".tensorflow.{kind}"
    return field


_pool: Any = descriptor_pool.DescriptorPool()
_pool.Add(_describe((resources.files("tensorspan.formats") / "schema.txt").read_text("utf-8")))


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"tensorflow.{name}"))


DataType = _pool.FindEnumTypeByName("tensorflow.DataType")
BundleEntryProto = _message("BundleEntryProto")
BundleHeaderProto = _message("BundleHeaderProto")
CheckpointState = _message("CheckpointState")
GraphDef = _message("GraphDef")
MetaGraphDef = _message("MetaGraphDef")
NodeDef = _message("NodeDef")
OpList = _message("OpList")
SavedModel = _message("SavedModel")
SavedTensorSlices = _message("SavedTensorSlices")
SaverDef = _message("SaverDef")
VariableDef = _message("VariableDef")


def as_own(message: Proto, kind: Any) -> Proto:
    """`message`, which may be an instance of TensorFlow's own class, as an instance of ours."""
    if isinstance(message, kind):
        return message
    name = kind.DESCRIPTOR.name
    if getattr(getattr(message, "DESCRIPTOR", None), "name", None) != name:
        raise InvalidTypeError(f"expected a {name}, but got {type(message).__name__}")
    return kind.FromString(message.SerializeToString())
