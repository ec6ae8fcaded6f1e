"""The ways in which a graph becomes a GraphDef."""

from __future__ import annotations

from typing import Any

from tensorspan.formats import disk
from tensorspan.formats.schema import Proto
from tensorspan.graph.graph import Graph

_PRODUCER = 1286
"""The version of the format that TensorFlow 2.11 wrote. No op has changed its meaning since."""


def export_graph(graph: Graph, add_shapes: bool = False) -> Proto:
    raise NotImplementedError


def write_graph(
    graph_or_graph_def: Any, logdir: disk.PathLike, name: disk.PathLike, as_text: bool = True
) -> str:
    raise NotImplementedError
