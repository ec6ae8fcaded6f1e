"""Reading back the ref variables that `refs_as_resources.py` had to write as resource variables.

Such a variable becomes a ref variable again, together with its snapshot and its initializer, so
`w:0` is once more a tensor of the value's dtype. The file's functions and other nodes still take
a handle, and they get it from an `AsResource` node.
"""

from __future__ import annotations

from collections.abc import Iterator

from tensorspan._engine.formats import schema
from tensorspan._engine.formats.graphdef.attributes import PIN, WAS_REF
from tensorspan._engine.formats.graphdef.output_names import Names
from tensorspan._engine.formats.graphdef.variable_identity import written_by_0_1
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.ops.state.handles import AsResource


def former_refs(graph_def: Proto) -> set[str]:
    """The names of the resource variables that were ref variables before they were written."""
    reads = {node.name for node in graph_def.node if node.op == "ReadVariableOp"}

    def was_ref(node: Proto) -> bool:
        # Release 0.1 did not mark them, but each kind of variable names its snapshot differently.
        return WAS_REF in node.attr or (
            written_by_0_1(node, graph_def)
            and f"{node.name}/read" in reads
            and f"{node.name}/Read/ReadVariableOp" not in reads
        )

    return {node.name for node in graph_def.node if node.op == "VarHandleOp" and was_ref(node)}


def with_refs_restored(graph_def: Proto) -> Iterator[Proto]:
    """The nodes of the graph itself, with its former ref variables made refs again.

    Only the nodes that change are copied, and `graph_def` stays as it is.
    """
    names = Names(node.name for node in graph_def.node)
    # The planner lets a node stand for a ref variable if the node's name ends in "/read".
    handles = {name: f"{names.fresh(f'{name}/handle')}/read" for name in former_refs(graph_def)}
    for node in graph_def.node:
        sources = [source.removesuffix(":0") for source in node.input]
        if node.name in handles:
            yield _as_op(node, "VariableV2")
            yield _handle(node, handles[node.name])
        elif handles.keys().isdisjoint(sources):
            yield node
        elif node.op == "ReadVariableOp":
            yield _as_op(node, "Identity")
        elif node.op == "AssignVariableOp" and node.name == f"{sources[0]}/Assign":
            yield _as_op(node, "Assign")
        else:
            consumer = _as_op(node, node.op)
            consumer.input[:] = [handles.get(source, source) for source in sources]
            yield consumer


def _as_op(node: Proto, op: str) -> Proto:
    """A copy of `node` with another op. Ops that take a ref follow its dtype, and state none."""
    copy = schema.NodeDef()
    copy.CopyFrom(node)
    copy.op = op
    if op != node.op and node.input:
        copy.attr.pop("dtype", None)
    elif op != node.op:
        copy.attr.pop("_output_shapes", None)  # TensorFlow records a handle as a scalar.
    return copy


def _handle(variable: Proto, name: str) -> Proto:
    attributes = {key: variable.attr[key] for key in ("dtype", PIN) if key in variable.attr}
    return schema.NodeDef(
        name=name,
        op=AsResource.__name__,
        input=[variable.name],
        device=variable.device,
        attr=attributes,
    )
