"""One node of a model, as a builder sees it."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import onnx
from onnx import AttributeProto, GraphProto, NodeProto, TypeProto

from tensorspan._engine.formats.onnx import types
from tensorspan._engine.graph.tensor import Tensor
from tensorspan.errors import InvalidValueError, UnimplementedError, require

if TYPE_CHECKING:
    from tensorspan._engine.formats.onnx.building import Scope

_OPSET_OF_PARTS = 21


@dataclass(frozen=True)
class Schema:
    """What ONNX says about an op at one opset. The parts that every node reads are cached."""

    definition: onnx.defs.OpSchema
    attribute_types: Mapping[str, int]
    defaults: Mapping[str, AttributeProto]
    optional_inputs: frozenset[int]
    input_counts: range


@functools.lru_cache(maxsize=4096)
def schema_for(domain: str, op_type: str, opset: int) -> Schema | None:
    """Return the schema of an op that the package `onnx` defines."""
    try:
        definition = onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None
    attributes = definition.attributes
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    return Schema(
        definition,
        {name: int(x.type) for name, x in attributes.items()},  # type: ignore[call-overload]
        {name: x.default_value for name, x in attributes.items() if x.default_value.type},
        frozenset(i for i, formal in enumerate(definition.inputs) if formal.option == optional),
        range(definition.min_input, definition.max_input + 1),
    )


class Node:
    """A node's attributes and surroundings.

    `node["axis"]` is an attribute as a Python value, or else the default in ONNX's schema. Strings
    are decoded, tensors are arrays, and a graph is a `GraphProto` to give to `subgraph`.
    """

    def __init__(self, proto: NodeProto, scope: Scope) -> None:
        self.proto = proto
        self.scope = scope
        self.op_type: str = proto.op_type
        self.domain: str = "" if proto.domain == "ai.onnx" else proto.domain
        self.opset = scope.opsets.get(self.domain, 1)
        self.schema = schema_for(self.domain, self.op_type, self.opset)
        self.output_count = len(proto.output)
        self.attributes: dict[str, AttributeProto] = {}
        """Those that the node sets. In a function, some of them come from the function's caller."""
        for attribute in proto.attribute:
            reference = attribute.ref_attr_name
            if not reference or reference in scope.attributes:
                given = scope.attributes[reference] if reference else attribute
                self.attributes[attribute.name] = given
        self.unread = set(self.attributes)
        """The attributes that no builder has asked for yet."""

    def __getitem__(self, name: str) -> Any:
        value = self.get(name)
        require(value is not None, f"it needs the attribute '{name}'")
        return value

    def get(self, name: str, default: Any = None) -> Any:
        """Return an attribute, or `default` if neither the node nor the schema gives a value."""
        self.unread.discard(name)
        defaults = self.schema.defaults if self.schema else {}
        attribute = self.attributes.get(name, defaults.get(name))
        if attribute is None:
            return default
        match attribute.type:
            case AttributeProto.TENSOR:
                return self.scope.model.tensors.read(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self.scope.model.tensors.read_sparse(attribute.sparse_tensor)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="surrogateescape")
            case AttributeProto.STRINGS:
                return [text.decode(errors="surrogateescape") for text in attribute.strings]
        return onnx.helper.get_attribute_value(attribute)

    def choose(self, name: str, choices: Mapping[Any, Any]) -> Any:
        """Return the entry of `choices` for the value of an attribute."""
        value = self[name]
        require(value in choices, f"'{name}' must be one of {list(choices)}, not {value!r}")
        return choices[value]

    def wants(self, index: int) -> bool:
        """Tell whether the node asks for this one of the op's outputs."""
        return index < self.output_count and bool(self.proto.output[index])

    def refuse_inputs(self, **inputs: Tensor | None) -> None:
        """Name the first of these optional inputs that the node has, as not implemented."""
        for name, given in inputs.items():
            if given is not None:
                raise UnimplementedError(f"the input '{name}'")

    def refuse_attributes(self, **usual: Any) -> None:
        """Name the first of these attributes that has another value, as not implemented."""
        for name, value in usual.items():
            if self.get(name, value) != value:
                raise UnimplementedError(f"{name}={self[name]!r}")

    def standard(
        self, op_type: str, *inputs: Tensor | None, outputs: int = 1, **attributes: Any
    ) -> list[Tensor]:
        """Add one of ONNX's own ops, as a part of this node. An attribute of None is left out."""
        names = [f"{op_type}{i}" for i in range(outputs)]
        scope = replace(self.scope, opsets={"": _OPSET_OF_PARTS})
        part = Node(onnx.helper.make_node(op_type, [], names, **attributes), scope)
        built = scope.build(part, op_type, inputs)
        return [built] if isinstance(built, Tensor) else [x for x in built if x is not None]

    def subgraph(self, graph: GraphProto, *arguments: Tensor) -> list[Tensor]:
        """Add a branch or a loop body to the default graph, and return its outputs."""
        return self.scope.add_subgraph(graph, arguments)

    def type_of(self, tensor: Tensor) -> TypeProto:
        """Return ONNX's type for a value. Only this tells what a sequence or an optional holds."""
        known = self.scope.model.container_types.get(tensor)
        return known or types.tensor_type(tensor.dtype, tensor.spec.shape)

    def typed(self, tensor: Tensor, declared: TypeProto) -> Tensor:
        """Record the type of a sequence or an optional for `type_of`, and return the tensor."""
        self.scope.model.record_type(tensor, declared)
        return tensor

    def check(self) -> None:
        """Refuse inputs and attributes that do not fit the schema."""
        if self.schema is None:
            return
        names = list(self.proto.input)
        if len(names) not in self.schema.input_counts:
            raise InvalidValueError(f"it cannot take {len(names)} inputs")
        for i, name in enumerate(names):
            if not name and i not in self.schema.optional_inputs:
                raise InvalidValueError(f"its input {i} is missing")
        for name, attribute in self.attributes.items():
            wanted = self.schema.attribute_types.get(name)
            if wanted is None and not name.startswith("_"):
                raise InvalidValueError(f"it has no attribute '{name}' at opset {self.opset}")
            if wanted is not None and attribute.type != wanted:
                kind = AttributeProto.AttributeType.Name(wanted).lower()
                raise InvalidValueError(f"its attribute '{name}' must be of type {kind}")
