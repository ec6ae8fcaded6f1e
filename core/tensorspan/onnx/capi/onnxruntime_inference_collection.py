"""The classes that onnxruntime defines in Python."""

# ruff: noqa: F401
from tensorspan.onnx.binding import IOBinding
from tensorspan.onnx.ort_value import OrtValue
from tensorspan.onnx.session import InferenceSession
