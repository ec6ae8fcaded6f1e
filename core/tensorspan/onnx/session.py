"""A session for one ONNX model, which is used as onnxruntime's is."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorspan._engine.formats.onnx import Port, read_onnx, types
from tensorspan._engine.planner.placement.policy import DeviceList
from tensorspan._engine.runtime.session import Session
from tensorspan.errors import InvalidTypeError, InvalidValueError
from tensorspan.onnx.values import from_result, to_feed


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. Each size in `shape` is a number, a symbolic name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """Runs an ONNX model, given its path or the bytes of its file.

    `devices` is as in `ts.Session`, and `session` is the `ts.Session` that does the work.
    """

    def __init__(
        self, path_or_bytes: str | os.PathLike[str] | bytes, *, devices: DeviceList | None = None
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            kind = type(path_or_bytes).__name__
            raise InvalidTypeError(f"a model is given as a path or as bytes, not as a {kind}")
        self._onnx_model = read_onnx(path_or_bytes)
        self.session = Session(graph=self._onnx_model.graph, devices=devices)

    def get_inputs(self) -> list[NodeArg]:
        """Describe the inputs that must be fed."""
        return _described(self._onnx_model.inputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Describe the inputs that may be fed, and otherwise have a value from the model."""
        return _described(self._onnx_model.overridable)

    def get_outputs(self) -> list[NodeArg]:
        """Describe the outputs."""
        return _described(self._onnx_model.outputs)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """Return the outputs that have these names, or all of them if none is named."""
        model = self._onnx_model
        outputs = [_port(name, "output", model.outputs) for name in output_names or model.outputs]
        feeds = {}
        for name, value in input_feed.items():
            port = _port(name, "input", model.inputs, model.overridable)
            feeds[port.tensor] = to_feed(value, port.type)
        results = self.session.run([port.tensor for port in outputs], feeds)
        return [from_result(x, port.type) for x, port in zip(results, outputs, strict=True)]


def _described(ports: Mapping[str, Port]) -> list[NodeArg]:
    return [
        NodeArg(name, types.describe(port.type), types.named_dims(port.type) or [])
        for name, port in ports.items()
    ]


def _port(name: str, role: str, *groups: Mapping[str, Port]) -> Port:
    for ports in groups:
        if name in ports:
            return ports[name]
    raise InvalidValueError(f"the model has no {role} '{name}'; it has {list(groups[0])}")
