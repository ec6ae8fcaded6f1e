"""ONNX models as graphs. Importing this package imports `onnx`, which is an extra.

`files` and `tensors` read a model, `building` walks its nodes, and `table` gives the function that
builds graph ops for each node. Those functions are in `ops/`, one file for each family.
"""

from tensorspan.errors import UnavailableError

try:
    import onnx  # noqa: F401
except ModuleNotFoundError:
    raise UnavailableError("ONNX models need the package onnx; run: pip install onnx") from None

from tensorspan._engine.formats.onnx.model import OnnxModel, Port, ReadOptions, read_onnx

__all__ = ["OnnxModel", "Port", "ReadOptions", "read_onnx"]
