"""The class `Variable`: a variable's nodes, held together."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from tensorspan import dtypes
from tensorspan._engine.graph.function import Function
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.scopes import GraphKeys, graph_for, name_scope
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor, TensorLike
from tensorspan._engine.graph.tensor_shape import TensorShape, as_shape
from tensorspan._engine.ops import control
from tensorspan._engine.ops.identity import identity
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan._engine.ops.state import assignments, handles, scatters
from tensorspan._engine.ops.state.update import Update, handle_of, read
from tensorspan.backend import shapes
from tensorspan.dtypes import DType
from tensorspan.errors import InvalidTypeError, require

__all__ = ["Variable", "is_variable_initialized"]

_State = TypeVar("_State")


def kept_with(graph: Graph, kind: type[_State]) -> _State:
    """The graph's one instance of `kind`. Its collection has no name, so it is never exported."""
    kept: list[_State] = graph.get_collection_ref(kind)
    if not kept:
        kept.append(kind())
    return kept[0]


class _ByOperation(dict[Operation, "Variable"]):
    """Every variable of a graph, whatever collections it is in."""


class _SharedNames(set[str]):
    """The shared name of every variable of a graph, or its node's name if it has none."""


def claim_shared_name(graph: Graph, wanted: str) -> str:
    """A shared name that no variable of the graph has yet: `wanted`, numbered if it is taken."""
    taken = kept_with(graph, _SharedNames)
    name, number = wanted, 0
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name)
    return name


@contextlib.contextmanager
def outside_control_flow(graph: Graph) -> Iterator[Graph]:
    """Build into the outermost graph, with the names and devices of `graph`, free of its order."""
    root, scope = graph._root, graph._scope
    with contextlib.ExitStack() as stack:
        stack.enter_context(root.as_default())
        stack.enter_context(root.control_dependencies(None))
        if graph is not root:
            stack.enter_context(root.name_scope(scope.prefix))
            for device in scope.devices:
                stack.enter_context(root.device(device))
        yield root


def _dense_method(op: type[Update], action: str) -> Callable[..., Tensor | Operation]:
    def method(
        self: Variable,
        delta: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Tensor | Operation:
        return (op().written if read_value else op().write)(self, delta, name=name)

    method.__doc__ = f"Return a tensor that, when run, {action} the variable and gives its value."
    return method


def _sparse_method(op: type[Update], action: str) -> Callable[..., Tensor]:
    def method(
        self: Variable, sparse_delta: Any, use_locking: bool = False, name: str | None = None
    ) -> Tensor:
        if not isinstance(sparse_delta, IndexedSlices):
            raise InvalidTypeError(f"expected IndexedSlices, but got {sparse_delta!r:.80}")
        return op().written(self, sparse_delta.indices, sparse_delta.values, name=name)

    method.__doc__ = f"Return a tensor that, when run, {action} their rows of the variable."
    return method


class Variable(TensorLike):
    """A tensor whose value lasts from one run to the next, such as the weights of a model.

    Each session has its own value, which is unset until the variable's `initializer` has run there.
    Optimizers update the variables that are `trainable`.

    Example:
        >>> count = ts.Variable(10)
        >>> session = ts.Session()
        >>> session.run(ts.global_variables_initializer())
        >>> int(session.run(count.assign_add(1))), int(session.run(count))
        (11, 11)
    """

    handle: Tensor
    """The output of the variable's op."""
    snapshot: Tensor
    """The node that reads it: `name/read`."""
    initializer: Operation
    initial_value: Tensor

    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        collections: Sequence[Any] | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: None = None,
        dtype: Any = None,
        expected_shape: Any = None,
        import_scope: None = None,
        constraint: Callable[[Any], Any] | None = None,
        use_resource: bool | None = None,
        synchronization: Any = None,
        aggregation: Any = None,
        shape: Any = None,
    ) -> None:
        """`initial_value` is a tensor, plain data, or a function that returns one."""
        require(initial_value is not None, "a variable needs an initial_value")
        keys = [GraphKeys.GLOBAL_VARIABLES] if collections is None else collections
        require(isinstance(keys, list | tuple | set), f"collections must be a list, not {keys!r}")
        require(constraint is None or callable(constraint), "the constraint must be a function")
        self.trainable = trainable is None or bool(trainable)
        self.constraint = constraint

        with (
            outside_control_flow(graph_for([initial_value])) as graph,
            graph.name_scope(name or "Variable") as scope,
        ):
            self.initial_value = value = _initial_tensor(graph, initial_value, dtype, scope)
            if shape is None and validate_shape:
                shape = value.spec.shape
                require(
                    use_resource or value.shape.is_fully_defined(),
                    f"the initial value of '{scope[:-1]}' has shape {shapes.show(shape)}; "
                    "give it a fully known shape, or pass validate_shape=False",
                )
            kind = handles.VarHandleOp if use_resource else handles.VariableV2
            shared_name = claim_shared_name(graph, scope[:-1])
            if shared_name == scope[:-1] and not use_resource:
                shared_name = ""  # To TensorFlow, a ref variable's node name serves as that.
            source = kind(dtype=value.dtype, shape=as_shape(shape), shared_name=shared_name)
            self.handle = source(name=scope)
            start = _safe_at_initialisation(value)
            with graph.colocate_with(self.op):
                first = assignments.Assign(validate_shape=validate_shape)
                self.initializer = first.write(self, start, name="Assign")
                self.snapshot = self._read("Read/ReadVariableOp" if use_resource else "read")
        kept_with(graph, _ByOperation)[self.op] = self
        graph.add_to_collections([*keys, *[GraphKeys.TRAINABLE_VARIABLES] * self.trainable], self)

    @classmethod
    def _from_nodes(
        cls,
        handle: Tensor,
        initializer: Operation | None = None,
        snapshot: Tensor | None = None,
        initial_value: Tensor | None = None,
        trainable: bool = True,
    ) -> Variable:
        """The one `Variable` for nodes that are in a graph already. It joins no collection."""
        require(handle.op.definition._is_variable, f"{handle.op.label} is not a variable")
        known = kept_with(handle.graph, _ByOperation)
        if handle.op not in known:
            self = known[handle.op] = cls.__new__(cls)
            self.handle, self.trainable, self.constraint = handle, trainable, None
            with outside_control_flow(handle.graph), name_scope(f"{handle.op.name}/"):
                self.snapshot = self._read("read") if snapshot is None else snapshot
            if initializer is not None:
                self.initializer = initializer
                if initial_value is None and initializer.definition.updates:
                    initial_value = initializer.inputs[1]
            if initial_value is not None:
                self.initial_value = initial_value
        return known[handle.op]

    @property
    def op(self) -> Operation:
        """The operation that stands for the variable in the graph."""
        return self.handle.op

    @property
    def name(self) -> str:
        """The variable's name, such as "layer/weights:0"."""
        return self.handle.name

    @property
    def graph(self) -> Graph:
        """The graph that the variable belongs to."""
        return self.handle.graph

    @property
    def device(self) -> str:
        """The device query that the variable is pinned to, or "" if there is none."""
        return self.handle.device

    @property
    def dtype(self) -> DType:
        """The dtype of the variable's value."""
        return self.snapshot.dtype

    @property
    def _is_resource(self) -> bool:
        return self.handle.dtype is dtypes.resource

    @property
    def shape(self) -> TensorShape:
        """What is known of the variable's shape before a run, as a `TensorShape`."""
        return self.handle.shape

    def get_shape(self) -> TensorShape:
        """Return `shape`."""
        return self.shape

    def set_shape(self, shape: Any) -> None:
        """Add `shape` to what is known of the variable's shape."""
        self.handle.set_shape(shape)
        self.snapshot.set_shape(shape)

    def _as_graph_element(self) -> Tensor:
        return self.handle

    def _as_tensor(self) -> Tensor:
        return self._read(None) if self._is_resource else self.snapshot

    value = _as_tensor

    def read_value(self) -> Tensor:
        """Return a new read of the variable, which obeys the enclosing `control_dependencies`."""
        return self._read("read")

    def _read(self, name: str | None) -> Tensor:
        return (read if self._is_resource else identity)(self.handle, name)

    def sparse_read(self, indices: Any, name: str | None = None) -> Tensor:
        """Return the rows at `indices` of a resource variable."""
        return handles.ResourceGather(dtype=self.dtype)(self.handle, indices, name=name or "Gather")

    def initialized_value(self) -> Tensor:
        """Return the variable's value, or its initial value while it has none.

        Use this where one variable's initial value depends on another variable.
        """
        with outside_control_flow(self.graph):
            is_set = is_variable_initialized(self)
            value: Tensor = control.cond(is_set, self.read_value, self._start)
        return value

    def _start(self) -> Tensor:
        """The initial value, with its own reads of other variables made safe."""
        is_assignment = self.initializer.definition.updates
        return self.initializer.inputs[1] if is_assignment else self.initial_value

    def eval(self, session: Any = None) -> Any:
        """Return the variable's value in `session`, or else in the default session."""
        return self.snapshot.eval(session=session)

    def load(self, value: Any, session: Any = None) -> None:
        """Set the value in a session, without adding to the graph."""
        self.initializer.run({self._start(): value}, session)

    def assign(
        self,
        value: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Tensor | Operation:
        """Return a tensor that, when run, sets the variable to `value` and gives the new value.

        With `read_value=False`, return only the operation.
        """
        op = assignments.Assign()
        return (op.written if read_value else op.write)(self, value, name=name)

    assign_add = _dense_method(assignments.AssignAdd, "adds `delta` to")
    assign_sub = _dense_method(assignments.AssignSub, "subtracts `delta` from")
    scatter_update = _sparse_method(scatters.ScatterUpdate, "writes `IndexedSlices` to")
    scatter_add = _sparse_method(scatters.ScatterAdd, "adds `IndexedSlices` to")
    scatter_sub = _sparse_method(scatters.ScatterSub, "subtracts `IndexedSlices` from")

    def __getitem__(self, key: Any) -> Tensor:
        sliced = self._as_tensor()[key]
        if sliced.op.type == "StridedSlice":
            sliced.__class__ = _Slice
        return sliced

    def __repr__(self) -> str:
        return f"<ts.Variable '{self.name}' shape={self.shape} dtype={self.dtype.name}>"


class _Slice(Tensor):
    """`variable[key]`, which can also be assigned to."""

    __slots__ = ()

    def assign(self, value: Any, name: str | None = None) -> Tensor:
        """Set the slice, and return the whole variable's new value."""
        whole, *bounds = self.op.inputs
        read = _outside(whole).op
        return assignments.StridedSliceAssign(**self.op.definition.attrs).written(
            _outside(read.inputs[0]), *bounds, value, name=name or f"{self.op.name}/_assign"
        )


def _outside(tensor: Tensor) -> Tensor:
    """The tensor that a body's placeholder stands for, or else the tensor itself."""
    while isinstance(tensor.graph, Function) and tensor in tensor.graph.originals:
        tensor = tensor.graph.originals[tensor]
    return tensor


def as_variable(item: Any, purpose: str) -> Variable:
    """A variable, or the one whose node gives this tensor. It is to be "saved", say."""
    if isinstance(item, Tensor) and item.op.definition._is_variable:
        return Variable._from_nodes(item)
    if not isinstance(item, Variable):
        raise InvalidTypeError(f"only a variable can be {purpose}, but got {item!r:.80}")
    return item


def is_variable_initialized(variable: Any) -> Tensor:
    """Return a bool scalar that tells whether `variable` has a value in the session."""
    handle = handle_of(variable)
    is_resource = handle.dtype is dtypes.resource
    return (handles.VarIsInitializedOp if is_resource else handles.IsVariableInitialized)()(handle)


def _initial_tensor(graph: Graph, value: Any, dtype: Any, scope: str) -> Tensor:
    if callable(value):
        with graph.name_scope("Initializer"):
            tensor = convert_to_tensor(value(), dtype, "initial_value")
    else:
        tensor = convert_to_tensor(value, dtype, "initial_value")
    require(
        tensor.graph is graph,
        f"the initial value of '{scope[:-1]}' was made inside a branch or loop body; "
        "pass a function that returns it instead",
    )
    return tensor


def _safe_at_initialisation(value: Tensor) -> Tensor:
    """`value`, rebuilt to read each variable through its `initialized_value`.

    One run then initialises all the variables, though it orders none of their assignments.
    """
    graph, known = value.graph, kept_with(value.graph, _ByOperation)
    found: set[Operation] = set()
    pending = [value.op]
    while pending:
        operation = pending.pop()
        op = operation.definition
        if operation not in found and not (op._bodies or op.updates or op._accepts_unset):
            found.add(operation)
            pending += [tensor.op for tensor in operation.inputs]

    safe: dict[Tensor, Tensor] = {}
    for operation in sorted(found, key=lambda operation: operation.position):
        is_read = isinstance(operation.definition, handles.ReadVariableOp)
        variable = known.get(operation.inputs[0].op if is_read else operation)
        if variable is not None and hasattr(variable, "initial_value"):
            if variable._is_resource == is_read:
                safe[operation.outputs[0]] = variable.initialized_value()
        elif any(tensor in safe for tensor in operation.inputs):
            inputs = [safe.get(tensor, tensor) for tensor in operation.inputs]
            name = graph.unique_name(operation.name.rpartition("/")[2])
            copy = graph._add_operation(
                operation.definition, inputs, name, operation.control_inputs
            )
            safe.update(zip(operation.outputs, copy.outputs, strict=True))
    return safe.get(value, value)
