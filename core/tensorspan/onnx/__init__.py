"""ONNX models on any device, through the interfaces of onnxruntime and of `onnx.backend`.

After `sys.modules["onnxruntime"] = tensorspan.onnx`, a program written for onnxruntime uses this.
"""

# This comes first, because it explains what to install if the package onnx is missing.
import tensorspan._engine.formats.onnx  # noqa: F401

# isort: split
from tensorspan.onnx import capi  # noqa: F401
from tensorspan.onnx.backend import Backend
from tensorspan.onnx.binding import IOBinding
from tensorspan.onnx.description import ModelMetadata, NodeArg
from tensorspan.onnx.environment import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from tensorspan.onnx.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from tensorspan.onnx.ort_value import OrtValue
from tensorspan.onnx.providers import get_all_providers, get_available_providers, get_device
from tensorspan.onnx.session import InferenceSession

__version__ = get_version_string()

__all__ = [
    "Backend",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
