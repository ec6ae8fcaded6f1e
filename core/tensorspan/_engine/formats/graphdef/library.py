"""What the nodes of one GraphDef share: above all its functions, each built when first needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from tensorspan._engine.formats import limits, schema, tensors
from tensorspan._engine.formats.graphdef.attributes import AttributeReader
from tensorspan._engine.formats.graphdef.node_reader import NodeReader, take_recorded_shapes
from tensorspan._engine.formats.graphdef.output_names import split_reference
from tensorspan._engine.formats.graphdef.unknown_ops import UnknownOp
from tensorspan._engine.formats.graphdef.variable_identity import SharedNames
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.function import Function
from tensorspan._engine.graph.graph import Graph, Scope
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.ops.sources import Placeholder
from tensorspan.errors import InvalidTypeError, InvalidValueError, require


class Library:
    def __init__(
        self, graph_def: Proto, graph: Graph, source: str, keep_devices: bool, prefix: str
    ) -> None:
        self.source = (source, 0)
        self.keep_devices = keep_devices
        self.producer = graph_def.versions.producer
        self.shared_names = SharedNames(graph_def, graph, prefix)
        self.unknown_attributes: list[tuple[Proto, str]] = []
        """Each node that has an attribute which its op does not know, with that attribute."""
        self.attributes = AttributeReader(self.function)
        self.graph = graph
        self._definitions = {each.signature.name: each for each in graph_def.library.function}
        self._built: dict[str, Function] = {}
        self._building: list[str] = []
        self._inlined_sizes = Counter[Graph]()
        self._depths = Counter[Graph]()

    def called_by(self, node: Proto) -> Proto | None:
        """The signature of the function that a node names as its type."""
        definition = self._definitions.get(node.op)
        return None if definition is None else definition.signature

    def as_call(self, node: Proto) -> Proto:
        signature = self._definitions[node.op].signature
        call = schema.NodeDef(name=node.name, op="StatefulPartitionedCall")
        call.attr["f"].func.name = node.op
        call.attr["Tin"].list.type.extend(argument.type for argument in signature.input_arg)
        call.attr["Tout"].list.type.extend(argument.type for argument in signature.output_arg)
        return call

    def functions_of(self, node: Proto) -> dict[str, Function]:
        """The functions that a node's attributes name."""
        return {name: self.function(name) for name in self._named_in(node.attr.values())}

    def _named_in(self, values: Iterable[Proto]) -> list[str]:
        names = [f.name for value in values for f in (value.func, *value.list.func)]
        return [name for name in names if name in self._definitions]

    def _callees(self, definition: Proto) -> Iterator[str]:
        for node in definition.node_def:
            if self.called_by(node):
                yield node.op
            yield from self._named_in(x for key, x in node.attr.items() if key[:1] != "_")

    def count(self, graph: Graph, op: Op) -> None:
        """Refuse a node whose functions nest too deeply, or would grow too large when inlined."""
        bodies = op.functions.values() if isinstance(op, UnknownOp) else op._bodies
        self._inlined_sizes[graph] += 1
        for body in bodies:
            self._inlined_sizes[graph] += self._inlined_sizes[body]
            self._depths[graph] = max(self._depths[graph], self._depths[body] + 1)
        depth = self.graph.depth + self._depths[graph]
        limits.check(depth, limits.FUNCTION_DEPTH, "the depth of nested functions")
        what = "the number of nodes with every call inlined"
        limits.check(self._inlined_sizes[graph], limits.INLINED_NODES, what)

    def function(self, name: str) -> Function:
        if name not in self._built:
            require(name in self._definitions, f"the graph has no function named '{name}'")
            require(name not in self._building, f"the function '{name}' calls itself")
            self._building.append(name)
            depth = len(self._building)
            limits.check(depth, limits.FUNCTION_DEPTH, "the depth of nested functions")
            # With its callees built first, a level of nesting takes one frame of Python's stack.
            for callee in self._callees(self._definitions[name]):
                self.function(callee)
            self._built[name] = self._build(self._definitions[name])
            self._building.pop()
        return self._built[name]

    def _build(self, definition: Proto) -> Function:
        signature = definition.signature
        function = Function(signature.name, self.graph)
        function._scope = Scope(devices=self.graph._scope.devices)
        reader = NodeReader(self, function, definition.node_def)
        taken = {node.name for node in definition.node_def}
        for index, argument in enumerate(signature.input_arg):
            placeholder = Placeholder(dtype=tensors.read_dtype(argument.type))
            name = f"{argument.name}/argument" if argument.name in taken else argument.name
            operation = function._add_operation(placeholder, [], name)
            operation.source = self.source
            if index in definition.arg_attr and "_output_shapes" in definition.arg_attr[index].attr:
                recorded = definition.arg_attr[index].attr["_output_shapes"]
                take_recorded_shapes(operation.outputs, recorded)
            function.inputs += operation.outputs
            reader.replaced[argument.name, "0"] = operation.outputs[0]
            if argument.name not in taken:
                reader.replaced_controls[argument.name] = operation

        results = []
        for result in signature.output_arg:
            if result.name not in definition.ret:
                raise InvalidValueError(f"'{signature.name}' does not return its '{result.name}'")
            reference = split_reference(definition.ret[result.name])
            results.append((reference, tensors.read_dtype(result.type)))
        reader.results = dict(results)
        reader.add_all({})
        for reference, dtype in results:
            function.outputs.append(output := reader.tensor(*reference))
            if output.dtype is not dtype:
                raise InvalidTypeError(f"'{signature.name}' must return {dtype.name} as {output}")

        required = {reader.operation(name) for name in definition.control_ret.values()}
        function.effects = [x for x in function.get_operations() if x in required or _acts(x)]
        return function


def _acts(operation: Operation) -> bool:
    """Whether it must run though nothing depends on it: it writes, or it only checks or prints."""
    definition = operation.definition
    if definition._bodies:
        return any(body.effects for body in definition._bodies)
    return bool(definition.updates or (operation.inputs and not operation.outputs))
