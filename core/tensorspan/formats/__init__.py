"""Files: graphs, checkpoints and SavedModels, read and written."""

from tensorspan.formats.graphdef.importing import import_graph_def, load_graph, parse_graph
from tensorspan.formats.graphdef.unknown import UnknownOp, unknown_operations
from tensorspan.formats.schema import GraphDef

__all__ = [
    "GraphDef",
    "UnknownOp",
    "import_graph_def",
    "load_graph",
    "parse_graph",
    "unknown_operations",
]
