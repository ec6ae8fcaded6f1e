"""Turning a file's bytes into a message, or into an error that says what the file is instead."""

from __future__ import annotations

import io
import re
from typing import Any

from google.protobuf import message, text_format

from tensorspan._engine.formats import limits, schema
from tensorspan._engine.formats.schema import Proto
from tensorspan.errors import DataLossError, ResourceExhaustedError

# Every binary graph holds some of these bytes as field tags, and no text does.
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_OP_TYPE = re.compile(r"[\w>./-]+")

_OUR_KINDS = {
    schema.GraphDef: "a GraphDef; load it with ts.load_graph",
    schema.SavedModel: "part of a SavedModel; give its folder to ts.saved_model.load or a command",
    schema.MetaGraphDef: "a MetaGraphDef; load it with ts.train.import_meta_graph",
}
_OTHER_KINDS = {
    rb"\s*\Z": "empty",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text; save it as UTF-8",
    rb"....TFL3": "a TensorFlow Lite model; use the model that it was converted from",
    rb"....ORTM": "in onnxruntime's own format; use the ONNX model that it was converted from",
    rb"\x89HDF": "an HDF5 file, as Keras writes; export the model as a SavedModel",
    rb"PK\x03\x04": "a zip archive, such as a .keras or PyTorch file; unpack or export it",
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb"\x80[\x02-\x05]": "a Python pickle, which is never loaded",
    rb"\s*<": "HTML or XML, perhaps a page saved in place of a download",
    rb'\s*\{\s*"': "JSON",
    rb'....\0\0\0\0\{"': "a safetensors checkpoint; restore it with ts.train.Saver",
    rb".*\x57\xfb\x80\x8b\x24\x75\x47\xdb\Z": "a checkpoint's index; restore it with a Saver",
    rb"model_checkpoint_path:": "a list of checkpoints; see ts.train.latest_checkpoint",
}


def parse_text(text: str, kind: Any, source: str) -> Proto:
    """The message of this kind that `text` spells out. `source` names the text in errors."""
    try:
        parsed = text_format.Parse(text.removeprefix("\ufeff"), kind())
    except RecursionError:
        raise _too_deep(source) from None
    except (text_format.ParseError, ValueError) as error:
        raise DataLossError(f"{source}:{_explain(error)}") from None
    # Protobuf limits the depth only of binary messages, and it copies messages in that form.
    try:
        return kind.FromString(parsed.SerializeToString())
    except (message.DecodeError, message.EncodeError):
        raise _too_deep(source) from None


def _too_deep(source: str) -> ResourceExhaustedError:
    return ResourceExhaustedError(
        f"{source} nests its messages too deeply, above the limit of {limits.NESTING}"
    )


def _explain(error: Exception) -> str:
    """`line:column: problem`, without the line itself, which protobuf quotes and may be huge."""
    problem = re.sub(r"^(\d+:\d+) : (?:'.*?': )?", r"\1: ", str(error), flags=re.DOTALL)
    return f"{problem:.300}"


def decode_text(data: bytes, source: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataLossError(f"{source}:{line}: this is not UTF-8; save the file as UTF-8") from None


def parse_binary(data: bytes, kind: Any, source: str) -> Proto:
    try:
        return kind.FromString(data)
    except (message.DecodeError, UnicodeDecodeError):
        name = kind.DESCRIPTOR.name
        raise DataLossError(
            f"{source} is cut short, damaged or not a {name}, "
            f"or it nests its messages more than {limits.NESTING} deep"
        ) from None


def parse_model(data: bytes, kind: Any, source: str) -> Proto:
    """The `GraphDef`, `MetaGraphDef` or `SavedModel` in a binary or text file."""
    try:
        return _parse_as(data, kind, source)
    except DataLossError:
        if actual := _recognise(data, kind):
            raise DataLossError(f"{source} is {actual}") from None
        raise


def _parse_as(data: bytes, kind: Any, source: str) -> Proto:
    if _CONTROL_BYTE.search(data):
        parsed = parse_binary(data, kind, source)
    else:
        parsed = parse_text(decode_text(data, source), kind, source)
    # Protobuf skips what it does not know, so many files of other kinds parse without complaint.
    metas = parsed.meta_graphs if kind is schema.SavedModel else [parsed]
    graphs = [parsed] if kind is schema.GraphDef else [meta.graph_def for meta in metas]
    if not graphs or not all(graph.node or graph.HasField("versions") for graph in graphs):
        raise DataLossError(f"{source} is not a {kind.DESCRIPTOR.name}: it holds no graph")
    for node in (node for graph in graphs for node in graph.node):
        if not node.name or not _OP_TYPE.fullmatch(node.op):
            raise DataLossError(f"{source}: the node {node.name!r:.80} lacks a name or an op type")
    return parsed


def other_kind(data: bytes) -> str | None:
    """Describe a file that holds no protobuf model, if its bytes show what it is."""
    found = (kind for pattern, kind in _OTHER_KINDS.items() if re.match(pattern, data, re.DOTALL))
    return next(found, None)


def _recognise(data: bytes, expected: Any) -> str | None:
    if description := other_kind(data):
        return description
    if re.match(rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a]", data):
        return "an ONNX model; open it with ts.load_graph"
    for kind, description in _OUR_KINDS.items():
        try:
            if kind is not expected and _parse_as(data, kind, ""):
                return description
        except DataLossError:
            continue
    return None
