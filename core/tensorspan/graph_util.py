"""`ts.graph_util`: new GraphDefs from old ones."""

from tensorspan._engine.formats.graphdef.freezing import (
    convert_variables_to_constants,
    extract_sub_graph,
)
from tensorspan._engine.formats.graphdef.importing import import_graph_def

__all__ = ["convert_variables_to_constants", "extract_sub_graph", "import_graph_def"]
