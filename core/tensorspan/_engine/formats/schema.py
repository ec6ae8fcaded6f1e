"""Protobuf classes for TensorFlow's files, as `schema.proto` describes them.

They live in a pool of their own, so TensorFlow's classes of the same names can share the process.
"""

from __future__ import annotations

from importlib import resources
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tensorspan.errors import InvalidTypeError

# A message of one of the classes below. They are made at run time, so types cannot describe them.
Proto: TypeAlias = Any

REF_OFFSET = 100
"""What the number of a ref dtype adds to that of the dtype."""

_compiled = (resources.files("tensorspan._engine.formats") / "schema.binpb").read_bytes()
_pool: Any = descriptor_pool.DescriptorPool()
_pool.Add(descriptor_pb2.FileDescriptorSet.FromString(_compiled).file[0])


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"tensorflow.{name}"))


DataType = _pool.FindEnumTypeByName("tensorflow.DataType")
AssetFileDef = _message("AssetFileDef")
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
SignatureDef = _message("SignatureDef")
TensorInfo = _message("TensorInfo")
VariableDef = _message("VariableDef")


def as_own(message: Proto, kind: Any) -> Proto:
    """`message`, which may be an instance of TensorFlow's own class, as an instance of ours."""
    if isinstance(message, kind):
        return message
    name = kind.DESCRIPTOR.name
    if getattr(getattr(message, "DESCRIPTOR", None), "name", None) != name:
        raise InvalidTypeError(f"expected a {name}, but got {type(message).__name__}")
    return kind.FromString(message.SerializeToString())
