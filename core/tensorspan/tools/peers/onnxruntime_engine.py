"""The peer `onnxruntime`, with its default options, on CUDA if it has that and else on the CPU."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

_PROVIDERS = ("CUDAExecutionProvider", "CPUExecutionProvider")


class Engine:
    """An `InferenceSession` that gives the values named in `outputs`."""

    def __init__(self, path: str, outputs: list[str], **_: Any) -> None:
        providers = [x for x in _PROVIDERS if x in onnxruntime.get_available_providers()]
        self._outputs = outputs
        self._session = onnxruntime.InferenceSession(path, providers=providers)
        declared = {output.name for output in self._session.get_outputs()}
        if inner := [name for name in dict.fromkeys(outputs) if name not in declared]:
            import onnx  # onnxruntime gives only what the file declares as an output.

            model = onnx.load(path, format="protobuf", load_external_data=False)
            model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
            options = onnxruntime.SessionOptions()
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path",
                str(Path(path).absolute().parent),
            )
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers
            )
        self.version = f"onnxruntime {onnxruntime.__version__}, {self._session.get_providers()[0]}"

    def run(self, feeds: dict[str, Any]) -> Any:
        """Return the outputs for these feeds."""
        return self._session.run(self._outputs, feeds)
