"""Variable scopes: the prefix and the defaults under which `get_variable` works."""

from __future__ import annotations

import contextlib
import enum
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ParamSpec

from tensorspan import dtypes
from tensorspan._engine.graph.scopes import (
    GraphKeys,
    get_collection,
    get_default_graph,
    graph_for,
)
from tensorspan._engine.ops.state.variable import Variable, kept_with
from tensorspan.dtypes import DType, as_dtype
from tensorspan.errors import InvalidTypeError, UnimplementedError, require

__all__ = ["AUTO_REUSE", "VariableScope", "get_variable_scope", "no_regularizer", "variable_scope"]

_Arguments = ParamSpec("_Arguments")


class Reuse(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = Reuse.AUTO_REUSE
"""As `reuse`: find the variable if it exists, and make it if not."""


@dataclass(eq=False)
class VariableScope:
    """A prefix for the names of variables, and the defaults for `get_variable` under it."""

    reuse: bool | Reuse
    name: str = ""
    initializer: Any = None
    regularizer: Callable[[Variable], Any] | None = None
    custom_getter: Callable[..., Any] | None = None
    original_name_scope: str = ""
    dtype: DType = dtypes.float32
    use_resource: bool | None = None
    constraint: Callable[[Any], Any] | None = None

    def reuse_variables(self) -> None:
        """Make `get_variable` find existing variables in this scope from now on."""
        self.reuse = True

    def set_initializer(self, initializer: Any) -> None:
        """Set the initialiser that `get_variable` uses in this scope when it is given none."""
        self.initializer = initializer

    def set_regularizer(self, regularizer: Callable[[Variable], Any] | None) -> None:
        """Set the regularizer that `get_variable` uses in this scope when it is given none."""
        self.regularizer = regularizer

    def get_collection(self, name: Any) -> list[Any]:
        """Return the items of the collection `name` whose names are under this scope."""
        return get_collection(name, f"{self.name}/")

    def global_variables(self) -> list[Variable]:
        """Return the global variables whose names are under this scope."""
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def local_variables(self) -> list[Variable]:
        """Return the local variables whose names are under this scope."""
        return self.get_collection(GraphKeys.LOCAL_VARIABLES)

    def trainable_variables(self) -> list[Variable]:
        """Return the trainable variables whose names are under this scope."""
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)

    def _full_name(self, name: str) -> str:
        return f"{self.name}/{name}" if self.name else name


@dataclass
class _Store:
    """A graph's shared variables, and where it stands among the scopes."""

    variables: dict[str, Variable] = field(default_factory=dict)
    scope: VariableScope = field(default_factory=lambda: VariableScope(False))
    entered: Counter[str] = field(default_factory=Counter)
    """How often each scope was opened, which decides the next default name."""


def current_store() -> _Store:
    return kept_with(get_default_graph(), _Store)


def get_variable_scope() -> VariableScope:
    """Return the current `VariableScope`."""
    return current_store().scope


def no_regularizer(_: Variable) -> None:
    """Add no loss. Pass this as a `regularizer` to switch off that of the enclosing scope."""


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
    reuse: bool | Reuse | None = None,
    dtype: Any = None,
    use_resource: bool | None = None,
    constraint: Callable[[Any], Any] | None = None,
    auxiliary_name_scope: bool = True,
) -> Iterator[VariableScope]:
    """Return a context in which `get_variable` prefixes names and takes these defaults.

    A name opens a scope inside the current one, and a `VariableScope` re-enters that scope. With
    None, the name is `default_name`, numbered if it is taken.

    With `reuse=True`, `get_variable` finds existing variables, here and in inner scopes.
    """
    if not isinstance(
        default_name if name_or_scope is None else name_or_scope, str | VariableScope
    ):
        raise InvalidTypeError("variable_scope needs a name, a VariableScope or a default_name")
    require(name_or_scope is not None or not reuse, "reuse needs a scope's name, not default_name")
    refuse_partitions(partitioner)
    with contextlib.ExitStack() as stack:
        graph = stack.enter_context(graph_for(values or ()).as_default())
        store = current_store()
        outer = store.scope
        if isinstance(name_or_scope, VariableScope):
            scope, label = replace(name_or_scope), name_or_scope.name.rpartition("/")[2]
        elif name_or_scope is None:
            scope, label = replace(outer, name=_unused(store, str(default_name))), str(default_name)
        else:
            scope, label = replace(outer, name=outer._full_name(name_or_scope)), name_or_scope
        if auxiliary_name_scope and label:
            stack.enter_context(graph.name_scope(label))

        store.entered[scope.name] += 1
        entered = store.entered.copy() if isinstance(name_or_scope, VariableScope) else None
        given = {
            "reuse": reuse or None,
            "initializer": initializer,
            "regularizer": regularizer,
            "custom_getter": _chained(custom_getter, scope.custom_getter),
            "original_name_scope": graph._scope.prefix if entered is None else None,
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
    name = first = store.scope._full_name(default_name)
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


def refuse_partitions(partitioner: object) -> None:
    if partitioner is not None:
        raise UnimplementedError("variables cannot be partitioned; leave out the partitioner")
