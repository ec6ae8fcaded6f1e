"""The standard collections of variables, and the operations that initialise them."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.scopes import GraphKeys, get_collection, name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.debug.callbacks import PyFunc
from tensorspan._engine.ops.identity import group
from tensorspan._engine.ops.state.variable import Variable, is_variable_initialized

__all__ = [
    "all_variables",
    "global_variables",
    "global_variables_initializer",
    "initialize_all_variables",
    "initialize_local_variables",
    "initialize_variables",
    "local_variables",
    "local_variables_initializer",
    "model_variables",
    "moving_average_variables",
    "report_uninitialized_variables",
    "tables_initializer",
    "trainable_variables",
    "variables_initializer",
]


def _collection(key: str) -> Callable[..., list[Variable]]:
    def variables(scope: str | None = None) -> list[Variable]:
        """The collection's variables; with `scope`, those whose name matches that pattern."""
        return get_collection(key, scope)

    return variables


global_variables = _collection(GraphKeys.GLOBAL_VARIABLES)
local_variables = _collection(GraphKeys.LOCAL_VARIABLES)
model_variables = _collection(GraphKeys.MODEL_VARIABLES)
moving_average_variables = _collection(GraphKeys.MOVING_AVERAGE_VARIABLES)
trainable_variables = _collection(GraphKeys.TRAINABLE_VARIABLES)


def variables_initializer(var_list: Iterable[Variable], name: str = "init") -> Operation:
    return group([variable.initializer for variable in var_list], name=name)


def global_variables_initializer() -> Operation:
    return variables_initializer(global_variables())


def local_variables_initializer() -> Operation:
    return variables_initializer(local_variables())


def report_uninitialized_variables(
    var_list: Iterable[Variable] | None = None, name: str = "report_uninitialized_variables"
) -> Tensor:
    """The names of the variables that have no value; by default, among the global and local."""
    variables = list(global_variables() + local_variables() if var_list is None else var_list)
    names = np.array([variable.op.name.encode() for variable in variables], object)
    with name_scope(name, values=variables) as scope:
        flags = [is_variable_initialized(variable) for variable in variables]
        unset = PyFunc(func=lambda *is_set: names[~np.array(is_set, bool)], Tout=(dtypes.string,))
        return unset(*flags, name=scope)


def tables_initializer(name: str = "init_all_tables") -> Operation:
    """Scripts run this by habit. There are no lookup tables, so it does nothing."""
    return group([], name=name)


all_variables = global_variables
initialize_all_variables = global_variables_initializer
initialize_local_variables = local_variables_initializer
initialize_variables = variables_initializer
