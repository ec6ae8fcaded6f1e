"""Sub-graphs: the branches, loop bodies and functions that control flow runs."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from tensorspan._engine.graph import limits, registry
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import Tensor
from tensorspan.backend.shapes import Shape
from tensorspan.dtypes import DType


class Function(Graph):
    """A graph with parameters and results, inside another.

    While it is built, a tensor from outside is captured: a placeholder stands in for it.
    `close_over` then makes those placeholders its last inputs.
    """

    def __init__(self, name: str, outer: Graph) -> None:
        super().__init__()
        self.name = name
        self.outer = outer
        self.seed = outer.seed
        self.depth = outer.depth + 1
        limits.check(self.depth, limits.FUNCTION_DEPTH, "the depth of nested branches and loops")
        self._outermost = outer._root
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.effects: list[Operation] = []
        """Operations that run whenever the function does, though no output needs them."""
        self.captured = 0
        """How many of the last inputs are outer tensors themselves, so a variable stays one."""
        self.stand_ins: dict[Tensor, Tensor] = {}
        """The placeholder for each captured tensor of `outer`."""
        self.originals: dict[Tensor, Tensor] = {}
        """The reverse of `stand_ins`, until `close_over` has made them parameters."""
        self.waits_for: list[Operation] = []
        """Operations of `outer` that whatever runs this function must come after."""
        self.way_out: Callable[[Tensor | Operation], Tensor] | None = None
        """For a finished branch: what stands in `outer` for one of its tensors or operations."""
        self._has_one_use = False

    @classmethod
    def inside(cls, outer: Graph, name: str) -> Function:
        """An empty function for the one node that is about to be added to `outer`."""
        function = Function(name, outer)
        function.inherit_scope()
        return function

    @property
    def _root(self) -> Graph:
        return self._outermost

    def inherit_scope(self) -> None:
        """Name and place new operations as `outer` would now."""
        self._scope = replace(self.outer._scope, control_inputs=())
        self._name_uses = self.outer._name_uses
        self._has_one_use = True

    def parameter(self, dtype: DType, shape: Shape, name: str = "parameter") -> Tensor:
        """A placeholder that is free of the current scope. The caller lists it in `inputs`."""
        with self.control_dependencies(None), self.device(None), self.colocate_with(None, True):
            definition = _op("Placeholder")(dtype=dtype, shape=shape)
            return self._add_operation(definition, (), self.unique_name(name)).outputs[0]

    def _capture(self, tensor: Tensor) -> Tensor:
        if tensor.graph is self:
            return tensor
        if tensor.graph is not self.outer:
            tensor = self.outer._capture(tensor)
        if tensor not in self.stand_ins:
            name = tensor.op.plain_name.rpartition("/")[2]
            stand_in = self.parameter(tensor.dtype, tensor.spec.shape, name)
            stand_in.spec = copy.copy(tensor.spec)
            self.stand_ins[tensor], self.originals[stand_in] = stand_in, tensor
        return self.stand_ins[tensor]

    def _control_input(self, operation: Operation) -> Operation:
        if operation.graph is self:
            return operation
        self.waits_for.append(self.outer._control_input(operation))
        return self._add_operation(_op("NoOp")(), (), self.unique_name("outer_dependency"))

    def _release(self, element: Tensor | Operation) -> Tensor:
        if self.way_out is None:
            return super()._release(element)
        outside = self.way_out(element)
        return outside if self.outer is self._root else self.outer._release(outside)

    def get_operation_by_name(self, name: str) -> Operation:
        return self._operations.get(name) or self.outer.get_operation_by_name(name)

    def for_one_use(self) -> Function:
        """A function that may be changed: this one, or a copy if several nodes may run it."""
        if self._has_one_use:
            return self
        twin = Function(self.name, self.outer)
        twin._has_one_use = True
        twin._name_uses = dict(self._name_uses)
        operations = {old: copy.copy(old) for old in self.get_operations()}
        tensors: dict[Tensor, Tensor] = {}
        for old, new in operations.items():
            new.graph, new.inputs, new.colocated_with = twin, (), None
            new.outputs = [
                Tensor(new, x.value_index, x.dtype, copy.copy(x.spec)) for x in old.outputs
            ]
            tensors.update(zip(old.outputs, new.outputs, strict=True))
            twin._operations[new.name] = new
        for old, new in operations.items():
            new._set_inputs([tensors[x] for x in old.inputs])
            new.control_inputs = [operations[other] for other in old.control_inputs]
        twin.inputs = [tensors[x] for x in self.inputs]
        twin.outputs = [tensors[x] for x in self.outputs]
        twin.effects = [operations[effect] for effect in self.effects]
        twin.captured = self.captured
        return twin

    def __repr__(self) -> str:
        return f"<Function '{self.name}'>"


def close_over(functions: Sequence[Function]) -> list[Tensor]:
    """End the inputs of all `functions` with what any of them captured, and return that."""
    captured = list(dict.fromkeys(x for function in functions for x in function.stand_ins))
    for function in functions:
        function.inputs += [function._capture(x) for x in captured]
        function.captured = len(captured)
        function.originals.clear()
    return captured


def waited_for(functions: Iterable[Function]) -> list[Operation]:
    return [operation for function in functions for operation in function.waits_for]


def _op(type_name: str) -> type[Op]:
    op = registry.lookup(type_name)
    assert op is not None
    return op
