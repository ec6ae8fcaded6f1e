"""onnxruntime's other name for its compiled module."""

from tensorspan.onnx.capi.onnxruntime_pybind11_state import *  # noqa: F403
