"""Files: graphs, checkpoints and SavedModels, read and written."""

from tensorspan._engine.formats.checkpoints.lookup import checkpoint_exists
from tensorspan._engine.formats.checkpoints.lookup import open_checkpoint as NewCheckpointReader
from tensorspan._engine.formats.checkpoints.saver import Saver, import_meta_graph
from tensorspan._engine.formats.checkpoints.state_file import (
    get_checkpoint_state,
    latest_checkpoint,
    list_variables,
    load_checkpoint,
    load_variable,
    update_checkpoint_state,
)
from tensorspan._engine.formats.checkpoints.warm_start import init_from_checkpoint
from tensorspan._engine.formats.graphdef.exporting import export_graph, write_graph
from tensorspan._engine.formats.graphdef.importing import import_graph_def, load_graph, parse_graph
from tensorspan._engine.formats.graphdef.unknown_ops import UnknownOp, unknown_operations
from tensorspan._engine.formats.graphml import to_graphml
from tensorspan._engine.formats.meta_graph import export_meta_graph
from tensorspan._engine.formats.model import Model, open_model
from tensorspan._engine.formats.schema import GraphDef, MetaGraphDef, NodeDef

__all__ = [
    "GraphDef",
    "MetaGraphDef",
    "Model",
    "NewCheckpointReader",
    "NodeDef",
    "Saver",
    "UnknownOp",
    "checkpoint_exists",
    "export_graph",
    "export_meta_graph",
    "get_checkpoint_state",
    "import_graph_def",
    "import_meta_graph",
    "init_from_checkpoint",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_graph",
    "load_variable",
    "open_model",
    "parse_graph",
    "to_graphml",
    "unknown_operations",
    "update_checkpoint_state",
    "write_graph",
]
