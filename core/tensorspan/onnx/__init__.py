"""ONNX models on any device, through the interfaces of onnxruntime and of `onnx.backend`."""

from tensorspan.onnx.session import InferenceSession, NodeArg

# isort: split
# The import above explains what to install if the package onnx is missing.
from tensorspan.onnx.backend import Backend

__all__ = ["Backend", "InferenceSession", "NodeArg"]
