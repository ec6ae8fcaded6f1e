"""`tensorspan freeze`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from tensorspan import graph_util
from tensorspan._engine import formats
from tensorspan._engine.formats import disk
from tensorspan._engine.formats.checkpoints.lookup import checkpoint_exists, prefix_of
from tensorspan._engine.formats.filesystems import Location, locate
from tensorspan._engine.formats.saved_model import FILE_NAMES
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.runtime.session import Session
from tensorspan.cli import options, terminal
from tensorspan.errors import require
from tensorspan.tools.requests import require_trained


def freeze(
    model: Annotated[
        str, typer.Argument(help="A checkpoint (its prefix or folder), a SavedModel or a graph.")
    ],
    destination: Annotated[
        str, typer.Argument(help="The file to write. It is text if its name ends in .pbtxt.")
    ],
    fetch: options.Fetches = None,
    checkpoint: options.Checkpoint = None,
    untrained: options.Untrained = False,
    signature: options.Signature = None,
    as_json: options.Json = False,
) -> None:
    """Write a model as one graph file, with constants in place of its variables."""
    require(_identity(destination) != _identity(model), "the destination is the model itself")
    is_part = disk.split(destination)[1] in FILE_NAMES or prefix_of(destination) != destination
    require(
        not ((is_part or checkpoint_exists(destination)) and disk.exists(destination)),
        f"{destination} is part of a SavedModel or a checkpoint; name another file",
    )
    opened = formats.open_model(model, signature, checkpoint=checkpoint)
    require(
        opened.onnx is None,
        f"{model} is an ONNX model, which has no variables to freeze; run it as it is",
    )
    outputs = {name: _output(opened, name) for name in fetch or opened.outputs}
    require(outputs, f"{model} has no outputs; name the nodes to keep with --fetch")
    if not untrained:
        require_trained(opened, outputs.values())
    with Session(graph=opened.graph, devices=["numpy"]) as session:
        opened.restore(session)
        frozen = graph_util.convert_variables_to_constants(
            session, opened.graph.as_graph_def(), [x.op.name for x in outputs.values()]
        )
    formats.write_graph(frozen, "", destination, destination.endswith((".pbtxt", ".pbtext")))

    names = {tensor: name for name, tensor in opened.inputs.items()}
    placeholders = [f"{node.name}:0" for node in frozen.node if node.op == "Placeholder"]
    inputs = map(opened.graph.get_tensor_by_name, placeholders)
    summary = {
        "file": destination,
        "bytes": disk.size_of(destination),
        "nodes": len(frozen.node),
    }
    ends = {
        "inputs": {names.get(x, x.op.name): x.name for x in inputs},
        "outputs": {name: x.name for name, x in outputs.items()},
    }
    if as_json:
        terminal.print_json(summary | ends)
    else:
        terminal.say("Wrote {file}: {nodes:,} nodes, {bytes:,} bytes.".format_map(summary))
        rows = [(end[:-1], *item) for end, tensors in ends.items() for item in tensors.items()]
        terminal.table(["", "name", "tensor"], rows)


def _identity(path: str) -> Location:
    """The same for all spellings of a path, and for all links to it."""
    found = locate(path)
    return locate(Path(found.path).resolve()) if found.is_local else found


def _output(model: formats.Model, name: str) -> Tensor:
    if name in model.outputs:
        return model.outputs[name]
    return model.graph.get_tensor_by_name(name if ":" in name else f"{name}:0")
