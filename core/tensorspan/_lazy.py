"""The public names that are imported on first use, which keeps `import tensorspan` quick."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from tensorspan._engine.graph.upward import upward
from tensorspan.errors import LeftOutError

NAMESPACES = frozenset(
    "bitwise compat config debugging gfile graph_util image initializers io layers linalg logging "
    "losses math metrics nest nn onnx random saved_model summary test testing tosa train".split()
)
_DEFINED_IN = {
    "compat": "disable_v2_behavior",
    "_engine.formats": "GraphDef MetaGraphDef NodeDef import_graph_def load_graph to_graphml",
    "_engine.formats.file_contents": "read_file",
    "_engine.runtime.config": "ConfigProto GPUOptions GraphOptions OptimizerOptions",
    "_engine.runtime.eager": "disable_eager_execution enable_eager_execution executing_eagerly",
    "_engine.runtime.resident": "Resident",
    "_engine.runtime.session": "InteractiveSession Session get_default_session",
    "summary": "Summary",
    "tools": "compare",
}
NAMES = {name: module for module, names in _DEFINED_IN.items() for name in names.split()}
# `python -m tests.docs` lists these names in docs/tensorflow.md, to which their error points.
_LEFT_OUT = frozenset(
    "app complex64 complex128 contrib data estimator feature_column flags function keras "
    "python_io queue ragged sparse strings tpu FIFOQueue PaddingFIFOQueue RandomShuffleQueue "
    "SparseTensor TFRecordReader FixedLenFeature GradientTape Module RaggedTensor RunMetadata "
    "RunOptions SparseTensorValue TextLineReader WholeFileReader as_string decode_csv decode_raw "
    "distribute distributions lookup parse_single_example sparse_placeholder string_join "
    "string_split".split()
)


def public_names(loaded: Mapping[str, object]) -> list[str]:
    """The package's `__all__`, without the internal submodules that imports have added to it."""
    names = {
        name
        for name, value in loaded.items()
        if not name.startswith("_") and name != "annotations" and not isinstance(value, ModuleType)
    }
    # `from tensorspan import *` must work without the extras that `onnx` and `Summary` need.
    return sorted({*names, *NAMES, *NAMESPACES, "dtypes", "errors"} - {"onnx", "Summary"})


def missing(name: str) -> AttributeError:
    """The error for a name that the package lacks, which says so if it is left out on purpose."""
    if name in _LEFT_OUT:
        return LeftOutError(f"tensorspan leaves out tf.{name} on purpose; see docs/tensorflow.md")
    return AttributeError(f"module 'tensorspan' has no attribute {name!r}")


def _on_first_call(module: str, name: str) -> Callable[..., Any]:
    return lambda *args: getattr(importlib.import_module(f"tensorspan.{module}"), name)(*args)


def _load_ops() -> None:
    for family in ("image", "linalg.fourier", "linalg.spectra", "nn", "sparse", "text", "tosa"):
        importlib.import_module(f"tensorspan._engine.ops.{family}")


upward.load_ops = _load_ops
upward.as_graph_def = _on_first_call("_engine.formats", "export_graph")
upward.evaluate = _on_first_call("_engine.runtime.session", "evaluate")
upward.parse_from_string = _on_first_call("_engine.formats", "parse_graph")
upward.replace_loops = _on_first_call("_engine.planner.loops_for_gradients", "replace_loops")
upward.write_bytes = _on_first_call("_engine.formats.disk", "write_bytes")
