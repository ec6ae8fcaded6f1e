"""Parsing a model's file, while its weights go straight into arrays.

Parsing the whole file at once would hold each weight three times: as bytes, in the message, and in
an array. So this module walks protobuf's outer fields itself, and takes out the raw weights.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from tensorspan._engine.formats import limits, messages
from tensorspan.dtypes import NDArray
from tensorspan.errors import DataLossError

_VARINT, _SIZED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
_TENSOR_NAMES = [onnx.TensorProto.DESCRIPTOR.fields_by_name[x] for x in ("name", "external_data")]
# A message with more fields than this is left to protobuf, which is far quicker at walking them.
_MOST_FIELDS = 200_000


class _Span(NamedTuple):
    start: int
    end: int


def parse_model(file: BinaryIO) -> tuple[onnx.ModelProto, dict[int, NDArray]]:
    """Return the model, and the bytes taken out of each initializer, by its place in the graph."""
    size = file.seek(0, io.SEEK_END)
    limits.check(size, limits.FILE_BYTES, "the size in bytes of the file")
    model, weights = onnx.ModelProto(), {}
    try:
        for graph in _merge_except(_GRAPH, model, file, _Span(0, size)):
            model.graph.SetInParent()
            for initializer in _merge_except(_INITIALIZER, model.graph, file, graph):
                tensor = model.graph.initializer.add()
                for raw in _merge_except(_RAW_DATA, tensor, file, initializer):
                    weights[len(model.graph.initializer) - 1] = read_bytes(file, *raw)
        if not model.HasField("graph"):
            raise DecodeError
        _require_text(model)
    except DecodeError:
        file.seek(0)
        if kind := messages.other_kind(file.read(1024)):
            raise DataLossError(f"it is {kind}") from None
        raise DataLossError("it is no ONNX model, or it is damaged or cut short") from None
    return model, weights


def _require_text(message: Message) -> None:
    """Refuse a name that is not UTF-8, for which protobuf would hand out bytes."""
    if isinstance(message, onnx.TensorProto):  # Listing all its fields would copy its data.
        fields = [(field, getattr(message, field.name)) for field in _TENSOR_NAMES]
    else:
        fields = list(message.ListFields())
    for field, value in fields:
        if field.type == field.TYPE_MESSAGE:
            for part in [value] if isinstance(value, Message) else value:
                _require_text(part)
        elif field.type == field.TYPE_STRING and field.name != "doc_string":
            texts = [value] if isinstance(value, str | bytes) else value
            if bytes in map(type, texts):
                raise DecodeError


def read_bytes(file: BinaryIO, start: int, end: int) -> NDArray:
    """Read a part of a file into a new array of bytes."""
    data = np.empty(end - start, np.uint8)
    file.seek(start)
    if file.readinto(data) != data.size:  # type: ignore[attr-defined]
        raise DataLossError("the file was cut short while it was read")
    return data


def _merge_except(number: int, message: Message, file: BinaryIO, span: _Span) -> Iterator[_Span]:
    """Parse `span` into `message`, except for the field `number`, whose spans are yielded."""
    unparsed = position = span.start

    def parse_up_to(end: int) -> None:
        file.seek(unparsed)
        message.MergeFromString(file.read(end - unparsed))

    for _ in range(_MOST_FIELDS):
        if position == span.end:
            break
        file.seek(position)
        field, wire_type = divmod(_read_varint(file), 8)
        if wire_type in _FIXED_WIDTHS:
            length = _FIXED_WIDTHS[wire_type]
        elif field and wire_type in (_VARINT, _SIZED):
            length = _read_varint(file) * (wire_type == _SIZED)
        else:
            raise DecodeError
        content = _Span(file.tell(), file.tell() + length)
        if content.end > span.end:
            raise DecodeError
        if (field, wire_type) == (number, _SIZED):
            parse_up_to(position)
            unparsed = content.end
            yield content
        position = content.end
    parse_up_to(span.end)


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError
