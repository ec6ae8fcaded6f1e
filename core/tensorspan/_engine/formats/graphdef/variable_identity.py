"""Deciding which of a file's nodes are the same variable, and keeping that variable to itself.

A session knows a variable by its shared name, or by its node if it has none. In a file, nodes are
one variable if they agree in kind, container and shared name. Each import gives its variables
shared names that are new to the graph, so that two imported models never share their weights.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.ops.state.variable import claim_shared_name

_VARIABLE_OPS = ("VarHandleOp", "Variable", "VariableV2")
_DEFAULT_CONTAINER = "localhost"
# TensorFlow gives this shared name to every resource variable that must not be shared.
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
_PRODUCERS_OF_0_1 = (6, 8, 1286)


class _Identity(NamedTuple):
    is_resource: bool
    container: str
    name: str


def written_by_0_1(variable: Proto, graph_def: Proto) -> bool:
    """Whether tensorspan 0.1 wrote this variable's node.

    That release left no mark of its own, but it never wrote a container or a `min_consumer`.
    Later releases always write the container. TensorFlow leaves it out only of a SavedModel,
    and gives a `min_consumer` to every graph that has functions.
    """
    versions = graph_def.versions
    return (
        versions.producer in _PRODUCERS_OF_0_1
        and not versions.min_consumer
        and "container" not in variable.attr
    )


class SharedNames:
    """The shared names that the variables of one GraphDef get in `graph`, under a name prefix."""

    def __init__(self, graph_def: Proto, graph: Graph, prefix: str) -> None:
        self._graph_def = graph_def
        self._graph = graph
        self._prefix = prefix
        self._claimed: dict[_Identity, str] = {}
        self._outermost = {
            node.name: self._identity(node, node.name)
            for node in graph_def.node
            if node.op in _VARIABLE_OPS
        }
        in_functions = [
            self._identity(node, "")
            for function in graph_def.library.function
            for node in function.node_def
            if node.op in _VARIABLE_OPS
        ]
        self._node_counts = Counter([*self._outermost.values(), *in_functions])

    def of_outermost(self, node: Proto, new_name: str) -> str:
        """The shared name for a node of the graph itself, which is added as `new_name`."""
        identity = self._outermost[node.name]
        shared_name = self._claim(identity)
        is_alone = self._node_counts[identity] == 1 and shared_name == new_name
        return "" if is_alone and node.op != "VarHandleOp" else shared_name

    def of_inner(self, node: Proto) -> str:
        """The shared name for a node of a function. One that names no variable is its own."""
        identity = self._identity(node, "")
        return identity.name and self._claim(identity)

    def of_table(self, node: Proto, own_name: str) -> str:
        """The shared name for a lookup table, which is empty if the node has one to itself."""
        identity = self._identity(node, own_name)._replace(is_resource=True)
        return identity.name and self._claim(identity)

    def _claim(self, identity: _Identity) -> str:
        if identity not in self._claimed:
            self._claimed[identity] = claim_shared_name(self._graph, self._prefix + identity.name)
        return self._claimed[identity]

    def _identity(self, node: Proto, own_name: str) -> _Identity:
        name = _text(node, "shared_name")
        # Release 0.1 kept a variable's shared name when an import renamed its node. So in its
        # files, `teacher/w` and `w_1` may both claim to be `w`, though each has its own weights.
        was_renamed = written_by_0_1(node, self._graph_def) and re.fullmatch(
            rf"(.*/)?{re.escape(name)}(_\d+)*", own_name
        )
        return _Identity(
            is_resource=node.op == "VarHandleOp",
            container=_text(node, "container") or _DEFAULT_CONTAINER,
            name=own_name if was_renamed or name in ("", _ANONYMOUS) else name,
        )


def _text(node: Proto, attribute: str) -> str:
    return node.attr[attribute].s.decode(errors="replace") if attribute in node.attr else ""
