"""The public names that are imported on first use, which keeps `import tensorspan` quick."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from tensorspan.errors import LeftOutError
from tensorspan.graph.upward import upward

NAMESPACES = frozenset(
    "bitwise compat debugging gfile graph_util image initializers io layers linalg logging losses "
    "math metrics nn random saved_model summary testing tosa train".split()
)
# For each name, the module that defines it.
NAMES = {
    "GraphDef": "formats",
    "MetaGraphDef": "formats",
    "NodeDef": "formats",
    "Summary": "summary",
    "compare": "tools",
    "disable_v2_behavior": "compat",
    "import_graph_def": "formats",
    "load_graph": "formats",
    "to_graphml": "formats",
}
_LEFT_OUT = frozenset(
    "app complex64 complex128 contrib data estimator feature_column flags function keras "
    "python_io queue ragged sparse strings tpu FIFOQueue PaddingFIFOQueue RandomShuffleQueue "
    "SparseTensor TFRecordReader FixedLenFeature GradientTape Module RaggedTensor RunMetadata "
    "RunOptions SparseTensorValue TextLineReader WholeFileReader as_string decode_csv decode_raw "
    "distribute distributions lookup parse_single_example sparse_placeholder string_join "
    "string_split".split()
)


def public_names(loaded: Mapping[str, object]) -> list[str]:
    """The package's `__all__`. A submodule that importing has left in it is not public."""
    names = {
        name
        for name, value in loaded.items()
        if not name.startswith("_") and name != "annotations" and not isinstance(value, ModuleType)
    }
    return sorted({*names, *NAMES, *NAMESPACES, "dtypes", "errors"})


def missing(name: str) -> AttributeError:
    if name in _LEFT_OUT:
        return LeftOutError(f"tensorspan leaves out tf.{name} on purpose; see docs/tensorflow.md")
    return AttributeError(f"module 'tensorspan' has no attribute {name!r}")


def _formats() -> Any:
    return importlib.import_module("tensorspan.formats")


upward.as_graph_def = lambda graph, add_shapes: _formats().export_graph(graph, add_shapes)
upward.parse_from_string = lambda text: _formats().parse_graph(text)
