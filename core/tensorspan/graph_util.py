"""`ts.graph_util`: new GraphDefs from old ones."""

from tensorspan._engine.formats.graphdef.freezing import (
    convert_variables_to_constants as convert_variables_to_constants,
)
from tensorspan._engine.formats.graphdef.freezing import extract_sub_graph as extract_sub_graph
from tensorspan._engine.formats.graphdef.importing import import_graph_def as import_graph_def
