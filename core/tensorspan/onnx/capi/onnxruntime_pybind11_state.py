"""The names that onnxruntime defines in its compiled module."""

# ruff: noqa: F401, F403
from tensorspan.onnx.description import ModelMetadata, NodeArg
from tensorspan.onnx.environment import (
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from tensorspan.onnx.errors import *
from tensorspan.onnx.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from tensorspan.onnx.providers import get_all_providers, get_available_providers, get_device
