"""Writing the operations of one graph or function as `NodeDef`s.

A subclass may write other nodes in an operation's place. Attributes that give dtypes follow from
the inputs as they are written, so changing one tensor's dtype carries through to its consumers.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from tensorspan._engine.formats import schema, tensors
from tensorspan._engine.formats.graphdef import attributes
from tensorspan._engine.formats.graphdef.output_names import Names, output_names
from tensorspan._engine.formats.graphdef.unknown_ops import UnknownOp
from tensorspan._engine.formats.graphdef.versions import PRODUCER
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.function import Function
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.control.functional import Case, If, While
from tensorspan.backend import queries
from tensorspan.dtypes import DType
from tensorspan.errors import require

# TensorFlow takes these ops only from a file that is as old as they are.
_LAST_PRODUCER = {"BatchNormWithGlobalNormalization": 8, "TopK": 6}


class Written(NamedTuple):
    """A tensor in the file."""

    reference: str
    dtype: DType


class Output:
    """The GraphDef that is being written, which the writers of a graph and its functions share."""

    def __init__(self, add_shapes: bool = False) -> None:
        self.graph_def = schema.GraphDef(versions={"producer": PRODUCER})
        self.add_shapes = add_shapes
        self.functions: dict[tuple[Function, tuple[DType, ...]], Proto] = {}
        """Each function's signature, for each list of dtypes that it is called with."""
        self.function_names = Names(())


class Writer:
    def __init__(self, output: Output, graph: Graph, nodes: Proto) -> None:
        self.output = output
        self.graph = graph
        parameters = {x.op for x in graph.inputs} if isinstance(graph, Function) else set()
        self.names = Names(x.name for x in graph.get_operations() if x not in parameters)
        self.written: dict[Tensor, Written] = {}
        self._nodes = nodes
        self._arguments: dict[Operation, str] = {}

    def for_function(self, function: Function, nodes: Proto) -> Self:
        return type(self)(self.output, function, nodes)

    def write(self, operation: Operation) -> None:
        self.write_as(operation, operation.definition, list(map(self.tensor, operation.inputs)))

    def tensor(self, tensor: Tensor) -> Written:
        if tensor in self.written:
            return self.written[tensor]
        # A back edge, or an input that a gradient added to a loop, comes later in the graph.
        operation = tensor.op
        outputs = self._outputs(operation.name, operation.definition, _dtypes(operation.inputs))
        return outputs[tensor.value_index]

    def result(self, function: Function, position: int, caller: Op) -> Written:
        """What a function returns for one of its outputs."""
        return self.tensor(function.outputs[position])

    def write_as(
        self,
        operation: Operation,
        op: Op,
        inputs: Sequence[Written],
        after: Iterable[str] = (),
    ) -> None:
        """Write a node that has the operation's name and place, and gives its outputs."""
        controls = [*self.controls_of(operation), *after]
        outputs = self.add(operation.name, op, inputs, controls, operation.device)
        if operation.custom_gradient:
            self._nodes[-1].attr[attributes.CUSTOM_GRADIENT].s = operation.custom_gradient.encode()
        self.written.update(zip(operation.outputs, outputs, strict=False))
        if self.output.add_shapes and [x.dtype for x in outputs] == _dtypes(operation.outputs):
            for tensor in operation.outputs:
                shape = tensor.spec.shape if tensors.has_plain_shape(tensor.dtype) else None
                tensors.write_shape(shape, self._nodes[-1].attr["_output_shapes"].list.shape.add())

    def controls_of(self, operation: Operation) -> list[str]:
        return [self._arguments.get(other, other.name) for other in operation.control_inputs]

    def add(
        self,
        name: str,
        op: Op,
        inputs: Sequence[Written],
        controls: Iterable[str] = (),
        device: str = "",
    ) -> list[Written]:
        require(
            ":" not in name and not name.startswith("^"),
            f"cannot export '{name}': in a GraphDef, ':' and a leading '^' refer to other nodes",
        )
        node = self._nodes.add(name=name, op=op.type_name)
        node.input.extend(
            [x.reference for x in inputs] + [f"^{x}" for x in dict.fromkeys(controls)]
        )
        if queries.parse(device).backend:
            node.attr[attributes.PIN].s = device.encode()
        else:
            node.device = device
        self._suit_tensorflow(op, node)
        if isinstance(op, UnknownOp):
            self._keep_attributes(op, node)
            return self._outputs(name, op, [])

        given = _dtypes(inputs)
        called = {
            body: self._function(body, given[len(given) - len(body.inputs) :], op)
            for body in op._bodies
        }
        attrs = (
            _with_results(op.attrs, op._bodies[-1], called[op._bodies[-1]]) if called else op.attrs
        )
        for key, value in op._parsed_signature.bind(attrs, given).items():
            attributes.write(key, value, op, node, lambda function: called[function].name)
        return self._outputs(name, op, given, attrs)

    def _suit_tensorflow(self, op: Op, node: Proto) -> None:
        if last := _LAST_PRODUCER.get(node.op):
            versions = self.output.graph_def.versions
            versions.producer = min(versions.producer, last)
        if isinstance(op, If | Case | While):
            # As its own builders do. Without this, a later run may call the wrong function.
            node.attr["_lower_using_switch_merge"].b = True
        if isinstance(op, While):
            # As here, an iteration's reads must come before the next one's writes.
            node.attr["parallel_iterations"].i = 1

    def _keep_attributes(self, op: UnknownOp, node: Proto) -> None:
        for key, value in op.node.attr.items():
            node.attr[key].CopyFrom(value)
            for named in (node.attr[key].func, *node.attr[key].list.func):
                if function := op.functions.get(named.name):
                    named.name = self._function(function, _dtypes(function.inputs), op).name

    def _outputs(
        self, name: str, op: Op, inputs: Sequence[DType], attrs: Mapping[str, object] | None = None
    ) -> list[Written]:
        outputs = output_names(op, inputs, attrs)
        if isinstance(self.graph, Function):
            return [Written(f"{name}:{key}", dtype) for key, dtype in outputs]
        return [Written(f"{name}:{i}" if i else name, x[1]) for i, x in enumerate(outputs)]

    def _function(self, function: Function, dtypes: Sequence[DType], caller: Op) -> Proto:
        """The signature of `function` in the library, which gains it if need be."""
        key = (function, tuple(dtypes))
        if key not in self.output.functions:
            definition = self.output.graph_def.library.function.add()
            name = re.sub(r"[^A-Za-z0-9_]", "_", function.name)
            # TensorFlow refuses a function that has an op's name, and no op's starts this way.
            name = name if name.startswith("__") else f"__{name}"
            definition.signature.name = self.output.function_names.fresh(name)
            writer = self.for_function(function, definition.node_def)
            writer._define(function, dtypes, caller, definition)
            self.output.functions[key] = definition.signature
        return self.output.functions[key]

    def _define(
        self, function: Function, dtypes: Sequence[DType], caller: Op, definition: Proto
    ) -> None:
        signature = definition.signature
        signature.is_stateful = True
        for index, (parameter, dtype) in enumerate(zip(function.inputs, dtypes, strict=True)):
            name = self._arguments[parameter.op] = self.names.fresh(f"input_{index}")
            signature.input_arg.add(name=name, type=dtype.as_datatype_enum)
            self.written[parameter] = Written(name, dtype)
            if tensors.has_plain_shape(parameter.dtype) and dtype is parameter.dtype:
                recorded = definition.arg_attr[index].attr["_output_shapes"]
                tensors.write_shape(parameter.spec.shape, recorded.list.shape.add())
        for operation in function.get_operations():
            if operation not in self._arguments:
                self.write(operation)
        for index in range(len(function.outputs)):
            result, name = self.result(function, index, caller), self.names.fresh(f"output_{index}")
            signature.output_arg.add(name=name, type=result.dtype.as_datatype_enum)
            definition.ret[name] = result.reference
        for effect in dict.fromkeys(function.effects):
            signature.control_output.append(effect.name)
            definition.control_ret[effect.name] = effect.name


def _with_results(attrs: dict[str, Any], function: Function, signature: Proto) -> dict[str, Any]:
    """A call's attributes, for the dtypes that its function now returns."""
    results = tuple(tensors.read_dtype(result.type) for result in signature.output_arg)
    if "Tout" in attrs:
        attrs["Tout"] = results
    if len(attrs.get("output_shapes", ())) == len(results):
        described = zip(attrs["output_shapes"], function.outputs, results, strict=True)
        attrs["output_shapes"] = tuple(s if x.dtype is now else None for s, x, now in described)
    return attrs


def _dtypes(typed: Iterable[Tensor | Written]) -> list[DType]:
    return [x.dtype for x in typed]
