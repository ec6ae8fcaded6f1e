"""Drawing a graph as GraphML, with the labels and groups that yEd shows."""

from __future__ import annotations

import re
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from tensorspan._engine.formats import disk
from tensorspan._engine.formats.graphdef.traversal import ancestors
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import TensorLike
from tensorspan._engine.runtime.session import Session
from tensorspan.backend import shapes
from tensorspan.errors import InvalidStateError, InvalidTypeError

_FIELDS = ("name", "op", "formula", "value")
_DEEPEST_GROUP = 32
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def to_graphml(
    fetches: Any, path: disk.PathLike | None = None, session: Session | None = None
) -> str:
    """The GraphML of a graph, or of what a tensor or a list of them needs, grouped by name scope.

    It is also written to `path`. With `session`, nodes show the values that its last run logged.
    """
    values = {} if session is None else _logged_values(session)
    operations = sorted(_operations(fetches), key=lambda operation: operation.position)
    root = Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns")
    root.set("xmlns:y", "http://www.yworks.com/xml/graphml")
    for field, owner in [*((field, "node") for field in _FIELDS), ("tensor", "edge")]:
        key = {"id": field, "for": owner, "attr.name": field, "attr.type": "string"}
        SubElement(root, "key", key)
    SubElement(root, "key", {"id": "look", "for": "node", "yfiles.type": "nodegraphics"})

    groups: dict[tuple[str, ...], Element] = {(): SubElement(root, "graph", edgedefault="directed")}
    for operation in operations:
        _add_node(_group_of(operation, groups), operation, values)
    for operation in operations:
        edges = [(x.op, f"{x.dtype.name}{shapes.show(x.spec.shape)}") for x in operation.inputs]
        for source, label in edges + [(other, "control") for other in operation.control_inputs]:
            edge = SubElement(groups[()], "edge", source=_id(source), target=_id(operation))
            _add_text(edge, "data", label, key="tensor")

    text = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    if path is not None:
        disk.write_bytes(path, text)
    return str(text.decode())


def _logged_values(session: Session) -> dict[str, Any]:
    if not session.last_run.intermediates:
        raise InvalidStateError("the last run kept no values; run it with log_intermediates=True")
    return {logged.name: logged.value for logged in session.last_run.intermediates}


def _operations(fetches: Any) -> set[Operation]:
    if isinstance(fetches, Graph):
        return set(fetches.get_operations())
    listed = fetches if isinstance(fetches, list | tuple) else [fetches]
    if not all(isinstance(x, TensorLike | Operation) for x in listed):
        raise InvalidTypeError(f"expected a graph, tensors or operations, but got {fetches!r:.80}")
    elements = [listed[0].graph.as_graph_element(x) for x in listed]
    return ancestors(x if isinstance(x, Operation) else x.op for x in elements)


def _id(operation: Operation) -> str:
    return f"n{operation.position}"


def _group_of(operation: Operation, groups: dict[tuple[str, ...], Element]) -> Element:
    scopes = tuple(operation.name.split("/")[:-1][:_DEEPEST_GROUP])
    for depth in range(len(scopes)):
        if (scope := scopes[: depth + 1]) not in groups:
            attributes = {"id": f"g{len(groups)}", "yfiles.foldertype": "group"}
            node = SubElement(groups[scope[:-1]], "node", attributes)
            look = SubElement(SubElement(node, "data", key="look"), "y:GroupNode")
            _add_text(look, "y:NodeLabel", scope[-1], modelName="internal", modelPosition="t")
            groups[scope] = SubElement(node, "graph", edgedefault="directed")
    return groups[scopes]


def _add_node(group: Element, operation: Operation, values: dict[str, Any]) -> None:
    outputs = operation.outputs
    with np.printoptions(threshold=20, precision=6):
        value = "\n".join(str(values[x.name]) for x in outputs if x.name in values)
    formula = outputs[0].to_math() if outputs else ""
    node = SubElement(group, "node", id=_id(operation))
    for field, text in zip(_FIELDS, (operation.name, operation.type, formula, value), strict=True):
        if text:
            _add_text(node, "data", text, key=field)
    lines = [operation.name.rpartition("/")[2], formula or operation.type, *value.splitlines()]
    look = SubElement(SubElement(node, "data", key="look"), "y:ShapeNode")
    width, height = 20 + 7 * max(map(len, lines)), 12 + 16 * len(lines)
    SubElement(look, "y:Geometry", width=str(width), height=str(height))
    _add_text(look, "y:NodeLabel", "\n".join(lines))


def _add_text(parent: Element, tag: str, text: str, **attributes: str) -> None:
    # yEd would render a label that starts with <html>, and fetch its images.
    text = f" {text}" if tag == "y:NodeLabel" and text.startswith("<") else text
    SubElement(parent, tag, attributes).text = _NOT_IN_XML.sub("\ufffd", text)
