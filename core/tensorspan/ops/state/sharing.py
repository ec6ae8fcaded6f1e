"""Variable scopes, through which `get_variable` makes or finds a variable by name."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ParamSpec

from tensorspan import dtypes, shapes
from tensorspan.dtypes import DType, as_dtype
from tensorspan.errors import InvalidTypeError, UnimplementedError, require
from tensorspan.graph.scopes import (
    GraphKeys,
    get_collection,
    get_default_graph,
    graph_for,
    name_scope,
)
from tensorspan.graph.tensor_shape import as_shape
from tensorspan.ops.sources import convert_to_tensor
from tensorspan.ops.state import initializers
from tensorspan.ops.state.variable import Variable, kept_with, outside_control_flow
from tensorspan.shapes import Shape

__all__ = [
    "AUTO_REUSE",
    "VariableScope",
    "get_local_variable",
    "get_variable",
    "get_variable_scope",
    "no_regularizer",
    "variable_scope",
]

_Arguments = ParamSpec("_Arguments")


class _Reuse(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = _Reuse.AUTO_REUSE
"""As `reuse`: find the variable if it exists, and make it if not."""


@dataclass(eq=False)
class VariableScope:
    """A prefix for the names of variables, and the defaults for `get_variable` under it."""

    reuse: bool | _Reuse
    name: str = ""
    initializer: Any = None
    regularizer: Callable[[Variable], Any] | None = None
    custom_getter: Callable[..., Any] | None = None
    original_name_scope: str = ""
    dtype: DType = dtypes.float32
    use_resource: bool | None = None
    constraint: Callable[[Any], Any] | None = None

    def reuse_variables(self) -> None:
        self.reuse = True

    def set_initializer(self, initializer: Any) -> None:
        self.initializer = initializer

    def set_regularizer(self, regularizer: Callable[[Variable], Any] | None) -> None:
        self.regularizer = regularizer

    def get_collection(self, name: Any) -> list[Any]:
        return get_collection(name, f"{self.name}/")

    def global_variables(self) -> list[Variable]:
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def local_variables(self) -> list[Variable]:
        return self.get_collection(GraphKeys.LOCAL_VARIABLES)

    def trainable_variables(self) -> list[Variable]:
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)

    def full_name(self, name: str) -> str:
        return f"{self.name}/{name}" if self.name else name


@dataclass
class _Store:
    """A graph's shared variables, and where it stands among the scopes."""

    variables: dict[str, Variable] = field(default_factory=dict)
    scope: VariableScope = field(default_factory=lambda: VariableScope(False))
    entered: Counter[str] = field(default_factory=Counter)
    """How often each scope was opened, which decides the next default name."""


def _store() -> _Store:
    return kept_with(get_default_graph(), _Store)


def get_variable_scope() -> VariableScope:
    return _store().scope


def no_regularizer(_: Variable) -> None:
    """As `regularizer`: switch off that of the enclosing scope."""


class _Reopening:
    """A context manager that starts afresh each time that it is entered."""

    def __init__(
        self, start: Callable[[], contextlib.AbstractContextManager[VariableScope]]
    ) -> None:
        self._start = start
        self._open: list[contextlib.AbstractContextManager[VariableScope]] = []

    def __enter__(self) -> VariableScope:
        manager = self._start()
        scope = manager.__enter__()
        self._open.append(manager)
        return scope

    def __exit__(self, *error: Any) -> None:
        self._open.pop().__exit__(*error)


def _reopening(
    generator: Callable[_Arguments, Iterator[VariableScope]],
) -> Callable[_Arguments, _Reopening]:
    """`contextmanager`, for scripts that keep a scope to enter it again."""
    start = contextlib.contextmanager(generator)
    return functools.wraps(generator)(lambda *a, **k: _Reopening(lambda: start(*a, **k)))


@_reopening
def variable_scope(
    name_or_scope: str | VariableScope | None,
    default_name: str | None = None,
    values: Iterable[Any] | None = None,
    initializer: Any = None,
    regularizer: Callable[[Variable], Any] | None = None,
    caching_device: Any = None,
    partitioner: None = None,
    custom_getter: Callable[..., Any] | None = None,
    reuse: bool | _Reuse | None = None,
    dtype: Any = None,
    use_resource: bool | None = None,
    constraint: Callable[[Any], Any] | None = None,
    auxiliary_name_scope: bool = True,
) -> Iterator[VariableScope]:
    """Open a scope inside the current one, or return to a `VariableScope`.

    Without a name it takes `default_name`, numbered if that is taken. Reuse is inherited.
    """
    if not isinstance(
        default_name if name_or_scope is None else name_or_scope, str | VariableScope
    ):
        raise InvalidTypeError("variable_scope needs a name, a VariableScope or a default_name")
    require(name_or_scope is not None or not reuse, "reuse needs a scope's name, not default_name")
    _refuse_partitions(partitioner)
    with contextlib.ExitStack() as stack:
        graph = stack.enter_context(graph_for(values or ()).as_default())
        store = _store()
        outer = store.scope
        if isinstance(name_or_scope, VariableScope):
            scope, label = replace(name_or_scope), name_or_scope.name.rpartition("/")[2]
        elif name_or_scope is None:
            scope, label = replace(outer, name=_unused(store, str(default_name))), str(default_name)
        else:
            scope, label = replace(outer, name=outer.full_name(name_or_scope)), name_or_scope
        if auxiliary_name_scope and label:
            stack.enter_context(graph.name_scope(label))

        store.entered[scope.name] += 1
        entered = store.entered.copy() if isinstance(name_or_scope, VariableScope) else None
        given = {
            "reuse": reuse or None,
            "initializer": initializer,
            "regularizer": regularizer,
            "custom_getter": _chained(custom_getter, scope.custom_getter),
            "original_name_scope": graph.scope.prefix if entered is None else None,
            "dtype": None if dtype is None else as_dtype(dtype),
            "use_resource": use_resource,
            "constraint": constraint,
        }
        vars(scope).update({key: value for key, value in given.items() if value is not None})
        store.scope = scope
        try:
            yield scope
        finally:
            # Forget the scopes inside, so that the next visit gives them the same default names.
            store.scope = outer
            if entered is not None:
                store.entered = entered
            else:
                for name in [name for name in store.entered if name.startswith(f"{scope.name}/")]:
                    del store.entered[name]


def _unused(store: _Store, default_name: str) -> str:
    name = first = store.scope.full_name(default_name)
    number = 0
    while store.entered[name]:
        number += 1
        name = f"{first}_{number}"
    return name


def _chained(
    inner: Callable[..., Any] | None, outer: Callable[..., Any] | None
) -> Callable[..., Any] | None:
    if inner is None or outer is None:
        return inner
    return lambda getter, *args, **kwargs: inner(functools.partial(outer, getter), *args, **kwargs)


def _refuse_partitions(partitioner: object) -> None:
    if partitioner is not None:
        raise UnimplementedError("variables cannot be partitioned; leave out the partitioner")


def get_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Callable[[Variable], Any] | None = None,
    trainable: bool | None = None,
    collections: Sequence[Any] | None = None,
    caching_device: Any = None,
    partitioner: None = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Callable[..., Any] | None = None,
    constraint: Callable[[Any], Any] | None = None,
    synchronization: Any = None,
    aggregation: Any = None,
) -> Variable:
    """A new variable in the current variable scope, or the existing one if that scope reuses."""
    _refuse_partitions(partitioner)
    scope = get_variable_scope()
    getter = custom_getter or scope.custom_getter
    if dtype is not None and initializer is not None and not callable(initializer):
        with outside_control_flow(get_default_graph()):
            initializer = convert_to_tensor(initializer, dtype)
    with name_scope(""):
        variable: Variable = (functools.partial(getter, getter=_get) if getter else _get)(
            name=scope.full_name(name),
            shape=shape,
            dtype=scope.dtype if dtype is None else as_dtype(dtype),
            initializer=scope.initializer if initializer is None else initializer,
            regularizer=regularizer or scope.regularizer,
            reuse=scope.reuse,
            trainable=trainable is None or trainable,
            collections=collections,
            validate_shape=validate_shape,
            use_resource=scope.use_resource if use_resource is None else use_resource,
            constraint=constraint or scope.constraint,
        )
    return variable


def get_local_variable(name: str, *args: Any, **kwargs: Any) -> Variable:
    """`get_variable` for a variable that is neither trained nor saved."""
    keys = [*(kwargs.get("collections") or ()), GraphKeys.LOCAL_VARIABLES]
    kwargs.update(trainable=False, collections=keys)
    return get_variable(name, *args, **kwargs)


def _get(
    name: str,
    shape: Any = None,
    dtype: Any = dtypes.float32,
    initializer: Any = None,
    regularizer: Callable[[Variable], Any] | None = None,
    reuse: bool | _Reuse | None = None,
    **options: Any,
) -> Variable:
    """The getter that a `custom_getter` is given."""
    variables, sizes, dtype = _store().variables, as_shape(shape), as_dtype(dtype)
    is_value = initializer is not None and not callable(initializer)
    require(shape is None or not is_value, f"'{name}' has an initial value, so give it no shape")
    if name in variables:
        return _reused(variables[name], name, sizes, dtype, reuse)
    require(
        reuse is not True,
        f"Variable {name} does not exist, or was not created with get_variable(). "
        "Did you mean to set reuse=AUTO_REUSE in its scope?",
    )
    if not is_value:
        initializer = _initial_function(initializer, name, sizes, dtype)
    variable = variables[name] = Variable(initializer, name=name, **options)
    if regularizer is not None:
        with outside_control_flow(variable.graph) as graph, name_scope(f"{name}/Regularizer/"):
            if (loss := regularizer(variable)) is not None:
                graph.add_to_collection(GraphKeys.REGULARIZATION_LOSSES, loss)
    return variable


def _reused(
    variable: Variable, name: str, shape: Shape, dtype: DType, reuse: bool | _Reuse | None
) -> Variable:
    require(
        reuse is not False,
        f"Variable {name} already exists, made as {variable.op.label}. "
        "Did you mean to set reuse=True or reuse=AUTO_REUSE in its scope?",
    )
    require(
        variable.shape.is_compatible_with(shape) and variable.dtype is dtype,
        f"cannot share the variable {name} as {dtype.name}{shapes.show(shape)}: "
        f"it is {variable.dtype.name}{shapes.show(variable.shape.sizes)}",
    )
    return variable


def _initial_function(initializer: Any, name: str, shape: Shape, dtype: DType) -> Callable[[], Any]:
    if initializer is None:
        require(dtype in dtypes.ON_DEVICE, f"the {dtype.name} variable {name} needs an initializer")
        initializer = initializers.GlorotUniform if dtype.is_floating else initializers.Zeros
    if isinstance(initializer, type):
        initializer = initializer()
    parameters = inspect.signature(initializer).parameters
    if shape is not None and None not in shape:
        extra = {"partition_info": None} if "partition_info" in parameters else {}
        return lambda: convert_to_tensor(
            initializer(list(shape), dtype=dtype, **extra), dtype, "initial_value"
        )
    require(
        all(parameter.default is not parameter.empty for parameter in parameters.values()),
        f"the new variable {name} needs a fully known shape, but has {shapes.show(shape)}",
    )
    return functools.partial(initializer)
