"""The walk over a model's nodes, which adds graph ops for each and gives them the node's name."""

from __future__ import annotations

import contextlib
import inspect
import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto, ValueInfoProto

from tensorspan import dtypes
from tensorspan._engine.formats import limits
from tensorspan._engine.formats.onnx import types
from tensorspan._engine.formats.onnx.functions import MAX_DEPTH, Functions
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ordering import in_order
from tensorspan._engine.formats.onnx.stand_ins import InvalidNode, MissingOp
from tensorspan._engine.formats.onnx.table import Builder, Results, builder_for
from tensorspan._engine.formats.onnx.tensors import TensorReader
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.scopes import get_default_graph
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.identity import Identity
from tensorspan._engine.ops.sources import Const
from tensorspan.dtypes import DType, NDArray, as_dtype
from tensorspan.errors import (
    Error,
    InvalidTypeError,
    InvalidValueError,
    UnimplementedError,
    require,
)

OLDEST_OPSET = 7


@dataclass
class ModelState:
    """What all the scopes of one model share while it is built."""

    tensors: TensorReader
    functions: Functions
    container_types: dict[Tensor, TypeProto] = field(default_factory=dict)
    """The type of each tensor that stands for a sequence or an optional."""
    missing: set[str] = field(default_factory=set)
    guessed: set[Tensor] = field(default_factory=set)
    """The tensors that follow from a stand-in, and so may have the wrong dtype."""
    names: set[str] = field(default_factory=set)

    def record_type(self, tensor: Tensor, declared: TypeProto) -> None:
        """Keep the type of a value, unless the tensor's own dtype and shape say it all."""
        if tensor.dtype is dtypes.variant:
            self.container_types[tensor] = declared

    def claim(self, wanted: str) -> str:
        """Return a name for an operation: `wanted`, with a number if another node has taken it."""
        name = wanted if wanted not in self.names else f"{wanted}_{len(self.names)}"
        while name in self.names:
            name += "_"
        self.names.add(name)
        get_default_graph().reserve_names([name])
        return name


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """Return the opset of each domain. ONNX's own domain is the empty string."""
    opsets = {"" if x.domain == "ai.onnx" else x.domain: x.version for x in imports}
    if "" in opsets:
        newest = onnx.defs.onnx_opset_version()
        problem = f"it has opset {opsets['']}, but the package onnx knows only up to {newest}"
        require(opsets[""] <= newest, f"{problem}; upgrade that")
        # An op that meant something else before opset 7 also had attributes that are refused.
        opsets[""] = max(opsets[""], OLDEST_OPSET)
    return opsets


@dataclass(frozen=True)
class Scope:
    """The main graph, a subgraph or the body of a function, with the values that its nodes see."""

    model: ModelState
    opsets: Mapping[str, int]
    values: ChainMap[str, Tensor | None] = field(default_factory=ChainMap)
    declared: dict[str, TypeProto] = field(default_factory=dict)
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    """In a function, the attributes of its caller."""
    prefix: str = ""
    """In a function, its caller's name, which goes before the names of its nodes."""
    depth: int = 0
    may_not_run: bool = False
    """True in a subgraph, where exporters leave nodes that fit only when their branch is taken."""

    def tensor(self, name: str) -> Tensor:
        """Return the value that has this name."""
        found = self.values.get(name)
        if found is None:
            raise InvalidValueError(f"nothing gives the value '{name}'")
        return found

    def add_initializers(self, graph: GraphProto, weights: Mapping[int, NDArray]) -> None:
        """Add a graph's initializers. `weights` has the bytes that were taken out of them."""
        reader, inputs = self.model.tensors, {value.name for value in graph.input}
        readers: dict[str, Callable[[], NDArray]] = {}
        for i, dense in enumerate(graph.initializer):
            readers[dense.name] = partial(reader.read, dense, weights.get(i))
        for sparse in graph.sparse_initializer:
            readers[sparse.values.name] = partial(reader.read_sparse, sparse)
        for name, read in readers.items():
            try:
                value = read()
                op: Op = Const(value=value, dtype=as_dtype(value.dtype))
            except UnimplementedError as lack:
                op = MissingOp(
                    "Const", f"Constant with {lack}", [dtypes.float32], self.model.missing
                )
            wanted = self.prefix + name + "/default" * (name in inputs)
            tensor = get_default_graph()._add_operation(op, (), self.model.claim(wanted)).outputs[0]
            self.values[name] = tensor
            if isinstance(op, MissingOp):
                self.model.guessed.add(tensor)

    def add_nodes(self, graph: GraphProto | FunctionProto) -> None:
        """Add the nodes of a graph or a function to the default graph."""
        limits.check(self.depth, MAX_DEPTH, "the depth of nested functions and subgraphs")
        outputs = graph.output if isinstance(graph, GraphProto) else ()
        self.declared.update((x.name, x.type) for x in itertools.chain(graph.value_info, outputs))
        nodes = in_order(list(graph.node))
        # The names are claimed first, so that no op that a builder adds can take one.
        names = [self.model.claim(self.prefix + _name_of(node)) for node in nodes]
        for proto, name in zip(nodes, names, strict=True):
            self._add_node(Node(proto, self), name)

    def add_subgraph(self, graph: GraphProto, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Add a graph that sees the values of this scope, and return its outputs."""
        count = len(graph.input)
        require(count == len(arguments), f"its subgraph takes {count} inputs, not {len(arguments)}")
        values = self.values.new_child()
        inner = replace(self, values=values, declared={}, depth=self.depth + 1, may_not_run=True)
        inner.add_initializers(graph, {})
        values.update(zip((value.name for value in graph.input), arguments, strict=True))
        inner.add_nodes(graph)
        return list(map(inner._subgraph_output, graph.output))

    def _subgraph_output(self, value: ValueInfoProto) -> Tensor:
        """A wrong guess at a dtype must not keep a branch or a loop from being built."""
        tensor = self.tensor(value.name)
        if tensor in self.model.guessed and value.type.tensor_type.elem_type:
            dtype, _ = types.dtype_and_shape(value.type)
            if dtype is not tensor.dtype:
                return InvalidNode(problem=f"'{value.name}' has no value", Tout=(dtype,))(tensor)
        return tensor

    def _add_node(self, node: Node, name: str) -> None:
        try:
            inputs = [self._input(value) for value in node.proto.input]
            while inputs and inputs[-1] is None:
                inputs.pop()
            with get_default_graph().name_scope(f"{name}/"):
                results = self._build_or_stand_in(node, name, inputs)
                self._bind(node, name, inputs, results)
        except Error as error:
            if self.depth:
                raise
            raise type(error)(f"the node '{name}' ({node.op_type}): {error}") from None

    def _input(self, name: str) -> Tensor | None:
        """A function's parameter is None where the caller left that input out."""
        if not name:
            return None
        return self.values[name] if name in self.values else self.tensor(name)

    def _build_or_stand_in(
        self, node: Node, name: str, inputs: Sequence[Tensor | None]
    ) -> list[Tensor | None]:
        node.check()
        given = [x for x in inputs if x is not None]
        is_guessed = not self.model.guessed.isdisjoint(given)
        try:
            built = self.build(node, name, inputs)
        except UnimplementedError as lack:
            missing = f"{node.domain}.{node.op_type}".lstrip(".")
            missing += f" with {lack}" if str(lack) else ""
            op: Op = MissingOp(node.op_type, missing, self._guess(node, given), self.model.missing)
            built, is_guessed = op.apply(*given).outputs, True
        except (InvalidValueError, InvalidTypeError) as error:
            if not (is_guessed or self.may_not_run):
                raise
            op = InvalidNode(problem=str(error), Tout=self._guess(node, given))
            built, is_guessed = op.apply(*given).outputs, True
        results: list[Tensor | None] = [built] if isinstance(built, Tensor) else list(built)
        if is_guessed:
            self.model.guessed.update(x for x in results if x is not None)
        return results

    def build(self, node: Node, name: str, inputs: Sequence[Tensor | None]) -> Results:
        """Add the graph ops for a node, from its builder or else from its function."""
        builder = builder_for(node.domain, node.op_type, node.opset)
        try:
            if builder is not None:
                return (builder if node.schema else partial(_strictly, builder))(node, *inputs)
            function = self.model.functions.body_for(node, inputs)
        except (Error, MemoryError):
            raise
        except Exception as error:
            # Builders and schemas trust a node to make sense, which a damaged one may not.
            raise InvalidValueError(f"its inputs and attributes do not fit ({error!r})") from error
        if function is None:
            raise UnimplementedError
        return self._expand(function, node, name, inputs)

    def _expand(
        self, function: FunctionProto, node: Node, name: str, inputs: Sequence[Tensor | None]
    ) -> Results:
        require(len(inputs) <= len(function.input), f"it cannot take {len(inputs)} inputs")
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        inner = replace(
            self,
            opsets={**self.opsets, **opsets_of(function.opset_import)},
            values=ChainMap(dict(itertools.zip_longest(function.input, inputs))),
            declared={},
            attributes={**(node.schema.defaults if node.schema else defaults), **node.attributes},
            prefix=f"{name}/",
            depth=self.depth + 1,
        )
        inner.add_nodes(function)
        return [inner.values.get(output) for output in function.output]

    def _guess(self, node: Node, inputs: Sequence[Tensor]) -> tuple[DType, ...]:
        """Return the dtypes of a stand-in's outputs: as declared, or else its first input's."""
        found = [inputs[0].dtype if inputs else dtypes.float32] * node.output_count
        for i, name in enumerate(node.proto.output):
            with contextlib.suppress(KeyError, Error):
                found[i], _ = types.dtype_and_shape(self.declared[name])
        return tuple(found)

    def _bind(
        self, node: Node, name: str, inputs: Sequence[Tensor | None], results: list[Tensor | None]
    ) -> None:
        """Give each output its name, and the op that makes the first one the node's name."""
        bound: list[Tensor] = []
        for i, output in enumerate(node.proto.output):
            if not output:
                continue
            result = results[i] if i < len(results) else None
            if result is None:
                raise InvalidValueError(f"it has no output {i}")
            if output in self.values.maps[0]:
                raise InvalidValueError(f"the value '{output}' is given twice")
            # Each value needs a tensor of its own, or feeding one would change another.
            if result in inputs or result in bound or any(x.consumers() for x in result.op.outputs):
                result = self._copy(result)
            if not bound:
                result.graph.rename(result.op, name)
            self.values[output] = result
            bound.append(result)

    def _copy(self, tensor: Tensor) -> Tensor:
        copy = Identity()(tensor)
        if tensor in self.model.container_types:
            self.model.record_type(copy, self.model.container_types[tensor])
        if tensor in self.model.guessed:
            self.model.guessed.add(copy)
        return copy


def _strictly(builder: Builder, node: Node, *inputs: Tensor | None) -> Results:
    """Call the builder of an op that has no schema, and refuse whatever the builder passes over.

    onnxruntime adds inputs, attributes and outputs to its own ops without raising their opset.
    """
    code = builder.__code__
    if len(inputs) >= code.co_argcount and not code.co_flags & inspect.CO_VARARGS:
        raise UnimplementedError(f"{len(inputs)} inputs")
    built = builder(node, *inputs)
    if unread := sorted(name for name in node.unread if not name.startswith("_")):
        raise UnimplementedError(f"the attribute '{unread[0]}'")
    results = [built] if isinstance(built, Tensor) else built
    for i in range(node.output_count):
        if node.wants(i) and (i >= len(results) or results[i] is None):
            raise UnimplementedError(f"the output {i}")
    return results


def _name_of(node: NodeProto) -> str:
    name: str = node.name or next(filter(None, node.output), node.op_type)
    return name
