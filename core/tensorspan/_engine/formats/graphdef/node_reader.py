"""Adding one list of `NodeDef`s to a graph: those of a GraphDef, or of one of its functions."""

from __future__ import annotations

import contextlib
import difflib
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import tensorspan._engine.ops.tosa  # noqa: F401 (a GraphDef may hold these ops, which load lazily)
from tensorspan import dtypes, errors
from tensorspan._engine.formats import limits, tensors
from tensorspan._engine.formats.graphdef import unknown_ops
from tensorspan._engine.formats.graphdef.attributes import (
    COLOCATION,
    CUSTOM_GRADIENT,
    PIN,
    dtypes_in,
)
from tensorspan._engine.formats.graphdef.output_names import (
    output_index,
    output_keys,
    split_inputs,
    split_reference,
)
from tensorspan._engine.formats.graphdef.unknown_ops import UnknownOp
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph import registry
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation, describe_node
from tensorspan._engine.graph.signature import parse
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.state.handles import AsResource, VariableV2
from tensorspan._engine.ops.state.tables import TableHandle
from tensorspan.backend import shapes
from tensorspan.dtypes import DType
from tensorspan.errors import InvalidTypeError, InvalidValueError, require

if TYPE_CHECKING:
    from tensorspan._engine.formats.graphdef.library import Library

# Up to this producer version, these ops wrote an unknown shape as the shape of a scalar.
_SCALAR_MEANS_UNKNOWN = {"Placeholder": 21, "Variable": float("inf")}
_BYTES_PER_OUTPUT = 1024


class NodeReader:
    def __init__(self, library: Library, graph: Graph, nodes: Iterable[Proto]) -> None:
        self._library = library
        self._graph = graph
        self._is_outermost = graph is library.graph
        self._nodes: dict[str, Proto] = {}
        for node in nodes:
            require(node.name not in self._nodes, f"two nodes are named '{node.name}'")
            self._nodes[node.name] = node
        self._inputs = {name: split_inputs(node) for name, node in self._nodes.items()}
        self._ops = {kind: _op_named(kind) for kind in {n.op for n in self._nodes.values()}}
        self.operations: dict[str, Operation] = {}
        self.replaced: dict[tuple[str, str], Tensor] = {}
        """Tensors that take the place of references."""
        self.replaced_controls: dict[str, Operation] = {}
        self.results: dict[tuple[str, str], DType] = {}
        """The references that a function returns."""

    def add_all(self, names: Mapping[str, str]) -> None:
        """Add every node after its inputs, and otherwise in the file's order."""
        loop_heads = {name: back for name in self._nodes if (back := self._back_edges(name))}
        for name in self._in_order(loop_heads):
            with self._blaming(self._nodes[name]):
                self._add(self._nodes[name], names.get(name, name), loop_heads.get(name, set()))
        for name in loop_heads:
            with self._blaming(self._nodes[name]):
                inputs = [self.tensor(*reference) for reference in self._inputs[name].data]
                self.operations[name].definition.output_dtypes([x.dtype for x in inputs])
                self.operations[name]._set_inputs(inputs)
        if self._library.keep_devices:
            self._share_pins()

    def _share_pins(self) -> None:
        """As in TensorFlow, a node that is colocated with a pinned one takes that node's pin."""
        for name, node in self._nodes.items():
            entries = node.attr[COLOCATION].list.s if COLOCATION in node.attr else ()
            names = (entry.decode(errors="replace").removeprefix("loc:@") for entry in entries)
            pins = (self.operations[other].device for other in names if other in self.operations)
            if pin := next(filter(None, pins), None):
                self.operations[name].device = pin

    def tensor(self, name: str, key: str) -> Tensor:
        if (name, key) in self.replaced:
            return self.replaced[name, key]
        require(name in self.operations, f"there is no node named '{name}'")
        operation = self.operations[name]
        if called := self._library.called_by(self._nodes[name]):
            index = {f"{x.name}:0": i for i, x in enumerate(called.output_arg)}.get(key)
            key = key if index is None else str(index)
        return operation.outputs[output_index(operation, key)]

    def tensor_named(self, name: str) -> Tensor:
        return self.tensor(*split_reference(name))

    def element(self, name: str) -> Tensor | Operation:
        """What a name in the file has become."""
        return self.tensor_named(name) if ":" in name else self.operation(name)

    def operation(self, name: str) -> Operation:
        found = self.replaced_controls.get(name) or self.operations.get(name)
        if found is None:
            raise InvalidValueError(f"there is no node named '{name}'")
        return found

    def _back_edges(self, name: str) -> set[str]:
        """The nodes that close a loop at this one, which must also have a way in."""
        sources = {source for source, _ in self._inputs[name].data}
        ops = {s: self._ops[self._nodes[s].op] for s in sources if s in self._nodes}
        back = {source for source, op in ops.items() if op and op._is_back_edge}
        return back if back != sources else set()

    def _in_order(self, loop_heads: Mapping[str, set[str]]) -> Iterator[str]:
        def needs(name: str) -> Iterator[str]:
            data, controls = self._inputs[name]
            back = loop_heads.get(name, ())
            sources = [source for source, _ in data if source not in back] + controls
            return (source for source in sources if source in self._nodes)

        done: set[str] = set()
        for first in self._nodes:
            path = {} if first in done else {first: needs(first)}
            while path:
                name, waiting = next(reversed(path.items()))
                other = next((source for source in waiting if source not in done), None)
                if other is None:
                    done.add(path.popitem()[0])
                    yield name
                else:
                    require(other not in path, f"the node '{other}' depends on itself in a cycle")
                    path[other] = needs(other)

    @contextlib.contextmanager
    def _blaming(self, node: Proto) -> Iterator[None]:
        """Name the node in any error. Its op's rules may trip over what no builder would give."""
        try:
            yield
        except (errors.Error, ArithmeticError, LookupError, TypeError, ValueError) as error:
            kind = type(error) if isinstance(error, errors.Error) else InvalidValueError
            # `Graph.add` has named the node already, but not the file that it came from.
            problem = str(error).partition("): ")[2] if f"' ({node.op}, " in str(error) else ""
            label = describe_node(node.name, node.op, self._library.source)
            raise kind(f"{label}: {problem or error}") from None

    def _add(self, node: Proto, name: str, back_edges: set[str]) -> None:
        data, controls = self._inputs[node.name]
        # Until a loop's body exists, the way in stands in for each back edge.
        way_in = next((reference for reference in data if reference[0] not in back_edges), None)
        inputs = [self.tensor(*(way_in if way_in and r[0] in back_edges else r)) for r in data]
        definition = self._definition(node, inputs)
        if isinstance(definition, VariableV2):
            shared_names = self._library.shared_names
            definition.shared_name = (
                shared_names.of_outermost(node, name)
                if self._is_outermost
                else shared_names.of_inner(node)
            )
        if isinstance(definition, TableHandle):
            own_name = node.name if definition.use_node_name_sharing else ""
            definition.shared_name = self._library.shared_names.of_table(node, own_name)
        pin = node.attr[PIN].s.decode() if PIN in node.attr else node.device
        is_pinned = pin and self._library.keep_devices
        with self._graph.device(pin) if is_pinned else contextlib.nullcontext():
            operation = self._graph._add_operation(
                definition, inputs, name, map(self.operation, controls)
            )
        operation.source = self._library.source
        # TensorFlow names a gradient for every call too, but derives that one from the function.
        if CUSTOM_GRADIENT in node.attr and not definition._bodies:
            gradient = node.attr[CUSTOM_GRADIENT].s.decode(errors="replace")
            operation.custom_gradient = "" if gradient == node.op else gradient
        self._library.count(self._graph, definition)
        self.operations[node.name] = operation
        for output in operation.outputs if back_edges else ():
            output.spec.shape = output.spec.known = None
        # A function refers to outputs by name, and an unknown op does not tell their order.
        is_unordered = isinstance(definition, UnknownOp) and ":" in "".join(definition.outputs)
        if "_output_shapes" in node.attr and not is_unordered:
            take_recorded_shapes(operation.outputs, node.attr["_output_shapes"])
        for output in operation.outputs:  # A few nodes could double a rank or a size many times.
            limits.check_shape(output.spec.shape or (), output.dtype.size, limits.TENSOR_BYTES)

    def _definition(self, node: Proto, inputs: list[Tensor]) -> Op:
        node, op = self._resolved(node)
        if op is None or unknown_ops.what_is_missing(node, op):
            return self._stand_in(node, op)
        attrs = {
            name: self._library.attributes.read(name, node.attr[name], annotation)
            for name, annotation in op._attribute_types.items()
            if name in node.attr
        }
        for name in sorted(name for name in node.attr if not op.knows_attribute(name)):
            if (meant := _misspelling_of(name, *op._attribute_types)) and meant not in node.attr:
                raise InvalidValueError(f"it has no attribute '{name}'; did you mean '{meant}'?")
            self._library.unknown_attributes.append((node, name))
        is_old = self._library.producer <= _SCALAR_MEANS_UNKNOWN.get(node.op, -1)
        if is_old and attrs.get("shape") == ():
            attrs["shape"] = None
        for output in parse(op.signature).outputs:
            count = attrs.get(output.count or "", 0)
            self._library.attributes.allowance.spend(count * _BYTES_PER_OUTPUT)
        _check_inputs(node, op, inputs)
        return op(**attrs)

    def _resolved(self, node: Proto) -> tuple[Proto, type[Op] | None]:
        """The node with its op. One whose type is a function's name is rewritten as a call."""
        if self._library.called_by(node):
            call = self._library.as_call(node)
            return call, registry.lookup(call.op)
        return node, self._ops[node.op]

    def _stand_in(self, node: Proto, op: type[Op] | None) -> UnknownOp:
        missing = unknown_ops.what_is_missing(node, op) or node.op
        wanted, guessed = self._wanted[node.name], unknown_ops.guess_dtypes(node)
        recorded = node.attr["_output_shapes"].list.shape if "_output_shapes" in node.attr else ()
        keys = output_keys(wanted, len(recorded) or len(guessed))
        self._library.attributes.allowance.spend(len(keys) * _BYTES_PER_OUTPUT)
        outputs = {
            key: wanted.get(key) or guessed[min(i, len(guessed) - 1)] for i, key in enumerate(keys)
        }
        kept = type(node)(op=node.op, attr=node.attr)
        return UnknownOp(kept, missing, outputs, self._library.functions_of(node))

    @functools.cached_property
    def _wanted(self) -> dict[str, dict[str, DType | None]]:
        """For each node, the outputs that are consumed, with the dtype that consumers expect."""
        wanted: dict[str, dict[str, DType | None]] = defaultdict(dict)
        for (name, key), dtype in self.results.items():
            wanted[name][key] = dtype
        for consumer, (data, _) in self._inputs.items():
            with self._blaming(self._nodes[consumer]):
                expected = unknown_ops.expected_dtypes(
                    *self._resolved(self._nodes[consumer]), len(data)
                )
            for (name, key), promised in zip(data, expected, strict=True):
                wanted[name][key] = wanted[name].get(key) or promised
        return wanted


def _op_named(type_name: str) -> type[Op] | None:
    return AsResource if type_name == AsResource.__name__ else registry.lookup(type_name)


@functools.lru_cache(maxsize=4096)
def _misspelling_of(name: str, *fields: str) -> str | None:
    """The field that an unknown attribute was meant to be. Dropping it would change results."""
    spellings = {field.lower(): field for field in fields}
    close = difflib.get_close_matches(name.lower()[:100], spellings, n=1, cutoff=0.85)
    return spellings[close[0]] if close else None


def _check_inputs(node: Proto, op: type[Op], inputs: list[Tensor]) -> None:
    """Refuse inputs that contradict the node's type and count attributes."""
    signature = parse(op.signature)
    parameters = signature.parameters(len(inputs))
    for parameter in signature.inputs:
        given = [x.dtype for p, x in zip(parameters, inputs, strict=True) if p is parameter]
        if parameter.count and parameter.count in node.attr:
            count = node.attr[parameter.count].i
            require(count == len(given), f"{parameter.count} is {count}, not {len(given)}")
        declared = dtypes_in(node, parameter.type)
        if declared and given != (declared if parameter.is_mixed else declared * len(given)):
            said, seen = (", ".join(dtype.name for dtype in each) for each in (declared, given))
            raise InvalidTypeError(
                f"its attribute {parameter.type} is {said}, but '{parameter.name}' is {seen}"
            )


def take_recorded_shapes(outputs: list[Tensor], recorded: Proto) -> None:
    """Add what the file's writer knew of these shapes, unless it has gone stale."""
    for output, message in zip(outputs, recorded.list.shape, strict=False):
        if output.dtype in dtypes.ON_DEVICE and len(message.dim) <= limits.RANK:
            shape = tensors.read_shape(message)
            if shapes.compatible(output.spec.shape, shape):
                output.set_shape(shape)
