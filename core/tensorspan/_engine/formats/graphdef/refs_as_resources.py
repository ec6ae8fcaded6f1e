"""Writing ref variables as resource variables, since TensorFlow's functions cannot take a ref.

A ref variable is read by each of its consumers. So each consumer that a write may come before gets
a `ReadVariableOp` of its own, which waits for what the consumer waits for. `refs_from_resources.py`
reads these variables back.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Self

from tensorspan import dtypes
from tensorspan._engine.formats.graphdef.attributes import WAS_REF
from tensorspan._engine.formats.graphdef.traversal import descendants, with_bodies
from tensorspan._engine.formats.graphdef.writer import Output, Writer, Written
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.function import Function
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.control.functional import While
from tensorspan._engine.ops.identity import Identity
from tensorspan._engine.ops.state import handles
from tensorspan._engine.ops.state.update import Update
from tensorspan.errors import UnimplementedError


def captured_variables(graph: Graph) -> dict[Tensor, Tensor]:
    """Each tensor that means a variable which must change, with that variable's handle there.

    Those are the ref variables that a function captures or that have a handle already, and any
    that one op updates with them or that have the same shared name.
    """
    groups = {
        operation.outputs[0]: _aliases(operation.outputs[0])
        for operation in graph.get_operations()
        if operation.definition._is_variable and operation.outputs[0].dtype is not dtypes.resource
    }
    owners = {alias: variable for variable, aliases in groups.items() for alias in aliases}
    namesakes = defaultdict(list)
    for variable in groups:
        namesakes[_shared_name(variable.op)].append(variable)
    pending = [
        variable
        for variable, aliases in groups.items()
        if any(alias.graph is not graph for alias in aliases)
        or any(isinstance(x.definition, handles.AsResource) for x in variable.consumers())
    ]
    changed: dict[Tensor, Tensor] = {}
    while pending:
        if (variable := pending.pop()) not in changed:
            changed |= groups[variable]
            pending += namesakes[_shared_name(variable.op)]
            for consumer in (c for alias in groups[variable] for c in alias.consumers()):
                together = consumer.inputs[: consumer.definition.updates]
                if not groups[variable].keys().isdisjoint(together):
                    pending += [owners[x] for x in together if x in owners]
    return changed


def _shared_name(variable: Operation) -> str:
    return getattr(variable.definition, "shared_name", "") or variable.name


def _aliases(variable: Tensor) -> dict[Tensor, Tensor]:
    found, pending = {variable: variable}, [variable]
    while pending:
        alias = pending.pop()
        for consumer in alias.consumers():
            for other, handle in _passed_on(alias, found[alias], consumer):
                if other not in found:
                    found[other] = handle
                    pending.append(other)
    return found


def _passed_on(
    alias: Tensor, handle: Tensor, consumer: Operation
) -> Iterator[tuple[Tensor, Tensor]]:
    op = consumer.definition
    if isinstance(op, handles.AsResource):
        return
    is_snapshot = isinstance(op, Identity) and consumer.name.endswith("/read")
    if (is_snapshot and alias.op.definition._is_variable) or (
        op.updates and consumer.inputs[0] is alias
    ):
        yield from ((output, handle) for output in consumer.outputs[:1])
    for from_end in range(-_captured_count(consumer), 0):
        if consumer.inputs[from_end] is alias:
            yield from ((body.inputs[from_end],) * 2 for body in op._bodies)
            if isinstance(op, While):
                yield (consumer.outputs[from_end],) * 2


def _captured_count(operation: Operation) -> int:
    return max((body.captured for body in operation.definition._bodies), default=0)


class ResourceWriter(Writer):
    def __init__(
        self, output: Output, graph: Graph, nodes: Proto, variables: dict[Tensor, Tensor]
    ) -> None:
        super().__init__(output, graph, nodes)
        self._handles = variables
        operations = graph.get_operations() if variables else []
        self._after_writes = descendants(filter(self._writes, operations))

    def for_function(self, function: Function, nodes: Proto) -> Self:
        return type(self)(self.output, function, nodes, self._handles)

    def _writes(self, operation: Operation) -> bool:
        # A write through a handle counts too, because the handle may come from `AsResource`.
        written = (x.inputs[0] for x in with_bodies([operation]) if x.definition.updates)
        return any(x in self._handles or x.dtype is dtypes.resource for x in written)

    def write(self, operation: Operation) -> None:
        op = operation.definition
        if self._handles.keys().isdisjoint([*operation.inputs, *operation.outputs]):
            super().write(operation)
        elif isinstance(op, handles.VariableV2):
            handle = handles.VarHandleOp(
                dtype=op.dtype,
                shape=operation.outputs[0].spec.shape,
                container=op.container,
                shared_name=_shared_name(operation),
            )
            self.write_as(operation, handle, [])
            self._nodes[-1].attr[WAS_REF].b = True
        elif isinstance(op, handles.AsResource):
            self.written[operation.outputs[0]] = self._handle(operation.inputs[0])
        elif isinstance(op, Update) and operation.inputs[0] in self._handles:
            self._write_update(operation, op)
        elif isinstance(op, handles.IsVariableInitialized):
            self.write_as(operation, handles.VarIsInitializedOp(), *self._operands(operation, [0]))
        elif isinstance(op, Identity):
            read = handles.ReadVariableOp(dtype=operation.inputs[0].dtype)
            self.write_as(operation, read, *self._operands(operation, [0]))
        else:
            count = len(operation.inputs)
            captured = range(count - _captured_count(operation), count)
            self.write_as(operation, op, *self._operands(operation, captured))

    def _write_update(self, operation: Operation, op: Update) -> None:
        """The op for resources has no output, so a read after it takes the operation's name."""
        inputs, after = self._operands(operation, range(op.updates))
        variable, update = operation.inputs[0], op.resource_form(**op.attrs)
        is_initializer = operation.name == f"{variable.op.name}/Assign"
        if is_initializer and not operation.outputs[0].consumers():
            self.write_as(operation, update, inputs, after)
        else:
            name = self.names.fresh(f"{operation.name}/{update.type_name}")
            self.add(name, update, inputs, [*self.controls_of(operation), *after], operation.device)
            self.write_as(
                operation, handles.ReadVariableOp(dtype=variable.dtype), inputs[:1], [name]
            )

    def _operands(
        self, operation: Operation, as_handles: Iterable[int]
    ) -> tuple[list[Written], list[str]]:
        """The inputs, and the writes that a handle among them no longer waits for by itself."""
        late = {x.op.name: None for x in operation.inputs if x.op in self._after_writes}
        waits, positions = [*self.controls_of(operation), *late], set(as_handles)
        signature = operation.definition._parsed_signature
        inputs, after = [], []
        for i, parameter in enumerate(signature.parameters(len(operation.inputs))):
            tensor = operation.inputs[i]
            if tensor not in self._handles:
                inputs.append(self.tensor(tensor))
            elif i in positions:
                inputs.append(self._handle(tensor))
                after += [tensor.op.name] * (tensor.op in self._after_writes)
            elif parameter.is_ref:
                raise UnimplementedError(
                    f"cannot export {operation.label}: it needs a ref to a variable that a branch "
                    "or loop uses too; make that variable with use_resource=True"
                )
            else:
                inputs.append(self._read(tensor, operation.name, waits))
        return inputs, after

    def _handle(self, alias: Tensor) -> Written:
        return self.tensor(self._handles[alias])._replace(dtype=dtypes.resource)

    def _read(self, alias: Tensor, reader: str, waits: list[str]) -> Written:
        if not waits and alias is not self._handles[alias] and alias in self.written:
            return self.written[alias]
        read = handles.ReadVariableOp(dtype=alias.dtype)
        name = self.names.fresh(f"{reader}/ReadVariableOp")
        return self.add(name, read, [self._handle(alias)], waits)[0]

    def result(self, function: Function, position: int, caller: Op) -> Written:
        if (tensor := function.outputs[position]) not in self._handles:
            return self.tensor(tensor)
        is_loop_body = isinstance(caller, While) and function is caller._bodies[1]
        if is_loop_body and function.inputs[position] in self._handles:
            return self._handle(tensor)
        return self._read(tensor, "result", [])
