"""The inner modules of onnxruntime from which programs import its errors and classes.

When this package stands in for onnxruntime, Python loads these files a second time under that name.
So they define nothing themselves, and both copies hold the same classes.
"""

from tensorspan.onnx.capi import (  # noqa: F401
    _pybind_state,
    onnxruntime_inference_collection,
    onnxruntime_pybind11_state,
)
