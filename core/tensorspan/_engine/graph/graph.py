"""The graph: operations by name, and the scopes that apply to new ones."""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor, TensorLike
from tensorspan._engine.graph.upward import upward
from tensorspan.backend import queries
from tensorspan.backend.device import Device
from tensorspan.errors import (
    InvalidStateError,
    InvalidTypeError,
    InvalidValueError,
    UnknownNameError,
    require,
)


@dataclass(frozen=True)
class Scope:
    """What the enclosing `with` blocks say about new operations."""

    prefix: str = ""
    devices: tuple[str | Callable[[Operation], str | None], ...] = ()
    """From the outermost to the innermost."""
    control_inputs: tuple[Operation, ...] = ()
    colocated_with: Operation | None = None
    gradient_overrides: Mapping[str, str] = field(default_factory=dict)
    """For each op type, the name of the gradient that replaces its own."""


class EagerEvaluator(Protocol):
    def run(self, operation: Operation) -> None: ...
    def value(self, element: Tensor | Operation) -> Any: ...


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.graphs: list[Graph] = []


class _ScopePerThread(threading.local):
    current = Scope()


defaults = _PerThread()


class Graph:
    """A computation, as operations and the tensors that flow between them.

    Building a graph computes nothing; a `Session` runs it. New operations go into the default
    graph, and `as_default` makes another graph the default for a while.

    Example:
        >>> graph = ts.Graph()
        >>> with graph.as_default():
        ...     x = ts.constant(2, name="x")
        >>> [op.name for op in graph.get_operations()]
        ['x']
    """

    def __init__(self) -> None:
        self.seed: int | None = None
        self.depth = 0
        """How many graphs enclose this one, which is a body of control flow if there are any."""
        self.finalized = False
        self._scopes = _ScopePerThread()
        self.eager: EagerEvaluator | None = None
        self.breakpoints: list[tuple[Tensor, Callable[..., object]]] = []
        self.built_in_values: set[Tensor] = set()
        self.built_in_shapes: set[Tensor] = set()
        """The tensors whose value, or shape, a function has taken for a constant."""
        self.named_tensors: dict[str, Tensor] = {}
        """Tensors by the names that their file gave them, where it names them apart from ops."""
        self._names_in_file: dict[Tensor, str] = {}
        self._operations: dict[str, Operation] = {}
        self._name_uses: dict[str, int] = {}
        # How often an operation's pin has been changed, which outdates the plans of sessions.
        self._repin_count = 0
        self._collections: dict[Any, list[Any]] = {}

    @property
    def _scope(self) -> Scope:
        return self._scopes.current

    @_scope.setter
    def _scope(self, scope: Scope) -> None:
        self._scopes.current = scope

    @property
    def _root(self) -> Graph:
        """The graph that sessions run. For a body of control flow, that is the outermost one."""
        return self

    def _add_operation(
        self,
        definition: Op,
        inputs: Sequence[Tensor],
        name: str,
        control_inputs: Iterable[Operation] = (),
    ) -> Operation:
        """Add an operation under exactly this name, in the current scope."""
        if self.finalized:
            raise InvalidStateError(f"cannot add '{name}': the graph is finalized")
        require(name not in self._operations, f"the graph already has an operation named '{name}'")
        inputs = [x if x.op.graph is self else self._capture(x) for x in inputs]
        operation = Operation(self, name, definition, inputs)
        operation.position = len(self._operations)
        operation.control_inputs = list(
            dict.fromkeys([*control_inputs, *self._scope.control_inputs])
        )
        if (override := self._scope.gradient_overrides.get(operation.type)) != operation.type:
            operation.custom_gradient = override or ""
        self._place(operation)
        if self.eager:
            self.eager.run(operation)
        self._operations[name] = operation
        self._name_uses.setdefault(name.lower(), 1)
        return operation

    def _capture(self, tensor: Tensor) -> Tensor:
        """What stands in this graph for a tensor of another."""
        if tensor.graph._root is self:
            return tensor.graph._release(tensor)
        raise InvalidValueError(f"{tensor.op.label} belongs to another graph")

    def _release(self, element: Tensor | Operation) -> Tensor:
        """What stands in `root` for a tensor or an operation of this body."""
        raise InvalidValueError(
            f"'{element.name}' was made inside a branch or loop body; return it from there"
        )

    def _place(self, operation: Operation) -> None:
        if leader := self._scope.colocated_with:
            operation.colocated_with = leader.colocated_with or leader
            operation.device = leader.device
            return
        for choice in reversed(self._scope.devices):
            if isinstance(choice, str):
                operation.device = str(
                    queries.parse(operation.device).within(queries.parse(choice))
                )
            else:
                operation.device = str(queries.parse(str(choice(operation) or "")))

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        """Return `name` with the current name scope's prefix, and with a number if it is taken."""
        if not isinstance(name, str):
            raise InvalidTypeError(f"a name must be a string, not {name!r}")
        if ":" in name or name.startswith("^"):
            raise InvalidValueError(f"'{name}' cannot be a name: ':' and '^' mark inputs")
        full = self._scope.prefix + name
        unique, key = full, full.lower()
        number = self._name_uses.get(key, 0)
        while number and (unique := f"{full}_{number}").lower() in self._name_uses:
            number += 1
        if mark_as_used:
            self._name_uses[key] = number + 1
            self._name_uses.setdefault(unique.lower(), 1)
        return unique

    def reserve_names(self, names: Iterable[str]) -> None:
        """Keep `unique_name` from giving out these names, which may hold any character."""
        for name in names:
            self._name_uses.setdefault(name.lower(), 1)

    def rename(self, operation: Operation, name: str) -> None:
        """Give a reserved name to an operation that nothing consumes yet."""
        require(name not in self._operations, f"the graph already has an operation named '{name}'")
        self._operations[name] = self._operations.pop(operation.name)
        operation.name = name

    def get_operations(self) -> list[Operation]:
        """Return a new list of all the operations in the graph."""
        return list(self._operations.values())

    def get_operation_by_name(self, name: str) -> Operation:
        """Return the operation called `name`, or raise `UnknownNameError`."""
        if name not in self._operations:
            require(not re.search(r":\d+$", name), f"'{name}' names a tensor, not an operation")
            raise UnknownNameError(f"the graph has no operation named '{name}'")
        return self._operations[name]

    def get_tensor_by_name(self, name: str) -> Tensor:
        """Return the tensor with a name such as "logits:0", which is output 0 of "logits"."""
        if name in self.named_tensors:
            return self.named_tensors[name]
        operation, _, index = name.rpartition(":")
        if index == "0" and operation in self.named_tensors and operation not in self._operations:
            return self.named_tensors[operation]
        require(index.isdecimal(), f"'{name}' is not a tensor's name; try '{name}:0'")
        outputs = self.get_operation_by_name(operation).outputs
        if int(index) >= len(outputs):
            raise UnknownNameError(
                f"there is no '{name}': '{operation}' has {len(outputs)} outputs"
            )
        return outputs[int(index)]

    def as_graph_element(
        self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True
    ) -> Tensor | Operation:
        """Return the tensor or operation of this graph that `obj` stands for.

        `obj` may be a name, a tensor, an operation or a variable.
        """
        element = self._element(obj)
        if not (allow_tensor if isinstance(element, Tensor) else allow_operation):
            raise InvalidTypeError(f"{element!r} is not allowed here")
        return element

    def _element(self, element: Any) -> Tensor | Operation:
        if isinstance(element, str):
            if element in self.named_tensors:
                return self.named_tensors[element]
            is_tensor = element not in self._operations and ":" in element
            return (self.get_tensor_by_name if is_tensor else self.get_operation_by_name)(element)
        if isinstance(element, TensorLike):
            element = element._as_graph_element()
        if not isinstance(element, Tensor | Operation):
            raise InvalidTypeError(
                f"expected a tensor, an operation or a name, but got {element!r}"
            )
        if element.graph is not self:
            inside = element.graph._root is self
            where = "a branch or loop body; return it from there" if inside else "another graph"
            raise InvalidValueError(f"'{element.name}' belongs to {where}")
        return element

    @property
    def collections(self) -> list[Any]:
        """The keys of all the graph's collections."""
        return list(self._root._collections)

    def get_all_collection_keys(self) -> list[str]:
        """Return the names of the collections whose keys are strings."""
        return [key for key in self.collections if isinstance(key, str)]

    def get_collection_ref(self, name: Any) -> list[Any]:
        """Return the collection `name` itself, so that changing the list changes the collection."""
        return self._root._collections.setdefault(name, [])

    def get_collection(self, name: Any, scope: str | None = None) -> list[Any]:
        """Return a copy of the collection `name`, or an empty list if there is none.

        With `scope`, a regular expression, only the items whose name starts with a match are kept.
        """
        items = self._root._collections.get(name, [])
        if scope is None:
            return list(items)
        return [item for item in items if hasattr(item, "name") and re.match(scope, item.name)]

    def add_to_collection(self, name: Any, value: Any) -> None:
        """Append `value` to the collection `name`, creating the collection if need be."""
        self.get_collection_ref(name).append(value)

    def add_to_collections(self, names: Any, value: Any) -> None:
        """Append `value` once to each of the collections in `names`."""
        for name in [names] if isinstance(names, str) else dict.fromkeys(names):
            self.add_to_collection(name, value)

    def clear_collection(self, name: Any) -> None:
        """Remove the collection `name`, if there is one."""
        self._root._collections.pop(name, None)

    def finalize(self) -> None:
        """Make the graph read-only, so that adding an operation raises an error."""
        self.finalized = True

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Graph]:
        """Return a context in which this graph is the current thread's default graph."""
        defaults.graphs.append(self)
        try:
            yield self
        finally:
            # An InteractiveSession leaves whenever it is closed, so not always from the top.
            del defaults.graphs[~defaults.graphs[::-1].index(self)]

    @contextlib.contextmanager
    def _scoped(self, **changes: Any) -> Iterator[None]:
        outer = self._scope
        self._scope = inner = replace(outer, **changes)
        try:
            yield
        finally:
            if self._scope is not inner:  # Some other context has not ended in its turn.
                outer = replace(self._scope, **{name: getattr(outer, name) for name in changes})
            self._scope = outer

    @contextlib.contextmanager
    def name_scope(self, name: str | None) -> Iterator[str]:
        """Return a context in which the names of new operations start with `name` and a slash.

        A number is added if the scope has been used before. A name that ends in "/" re-enters
        exactly that scope, and None or "" returns to the top level.
        """
        prefix = name or ""
        if prefix and not prefix.endswith("/"):
            prefix = self.unique_name(prefix) + "/"
        with self._scoped(prefix=prefix):
            yield prefix

    def get_name_scope(self) -> str:
        """Return the current name scope, such as "model/layer_1", or "" at the top level."""
        return self._scope.prefix.removesuffix("/")

    def device(self, device_name_or_function: Any) -> contextlib.AbstractContextManager[None]:
        """Return a context in which new operations are pinned to a device.

        The argument is a query such as "opencl:0", a `Device`, or a function from an operation to a
        query. None lifts the pins of the enclosing contexts.
        """
        choice = device_name_or_function
        if choice is None:
            return self._scoped(devices=())
        if not callable(choice):
            choice = choice.name if isinstance(choice, Device) else str(choice)
            queries.parse(choice)
        return self._scoped(devices=(*self._scope.devices, choice))

    def colocate_with(
        self, op: Any, ignore_existing: bool = False
    ) -> contextlib.AbstractContextManager[None]:
        """Return a context in which new operations run on the same device as `op`."""
        require(op is not None or ignore_existing, "colocate_with(None) needs ignore_existing=True")
        return self._scoped(colocated_with=None if op is None else _operation_of(op))

    def control_dependencies(
        self, control_inputs: Iterable[Any] | None
    ) -> contextlib.AbstractContextManager[None]:
        """Return a context in which new operations run only after `control_inputs` have run.

        Passing None lifts the dependencies of the enclosing contexts.
        """
        if control_inputs is None:
            return self._scoped(control_inputs=())
        added = [self._control_input(_operation_of(item)) for item in control_inputs]
        return self._scoped(control_inputs=(*self._scope.control_inputs, *added))

    def gradient_override_map(
        self, op_type_map: Mapping[str, str]
    ) -> contextlib.AbstractContextManager[None]:
        """Return a context in which new operations of the given types get other gradients.

        Each value is another op's type, such as "Identity", or a name from `RegisterGradient`.
        """
        if not all(isinstance(x, str) for pair in op_type_map.items() for x in pair):
            raise InvalidTypeError("op_type_map must map strings to strings")
        return self._scoped(gradient_overrides={**self._scope.gradient_overrides, **op_type_map})

    def _control_input(self, operation: Operation) -> Operation:
        """What stands in this graph for an operation that others must wait for."""
        if operation.graph is not self and operation.graph._root is self:
            return operation.graph._release(operation).op
        self.as_graph_element(operation)
        return operation

    def as_graph_def(self, from_version: int | None = None, add_shapes: bool = False) -> Any:
        """Return the graph as a `GraphDef` message, which TensorFlow can read.

        With `add_shapes`, each node records the shapes of its outputs. `from_version` has no
        effect.
        """
        return upward.as_graph_def(self, add_shapes)

    @staticmethod
    def parse_from_string(text: str) -> Graph:
        """Build a new graph from the text form of a GraphDef."""
        return upward.parse_from_string(text)


def _operation_of(item: Any) -> Operation:
    if isinstance(item, Operation | IndexedSlices):
        return item if isinstance(item, Operation) else item.op
    if isinstance(item, TensorLike):
        return item._as_graph_element().op
    raise InvalidTypeError(f"expected a tensor or an operation, but got {item!r}")
