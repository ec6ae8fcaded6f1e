"""The standard collections of variables, and the operations that initialise them."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.scopes import GraphKeys, get_collection, get_default_graph, name_scope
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


def _collection(key: str, which: str) -> Callable[..., list[Variable]]:
    def variables(scope: str | None = None) -> list[Variable]:
        return get_collection(key, scope)

    variables.__doc__ = (
        f"Return the default graph's variables that {which}.\n\n"
        "With `scope`, a regular expression, keep only those whose name starts with a match."
    )
    return variables


global_variables = _collection(GraphKeys.GLOBAL_VARIABLES, "checkpoints hold")
local_variables = _collection(
    GraphKeys.LOCAL_VARIABLES, "are not saved, such as the totals of metrics"
)
model_variables = _collection(GraphKeys.MODEL_VARIABLES, "are marked as parts of the model")
moving_average_variables = _collection(GraphKeys.MOVING_AVERAGE_VARIABLES, "have a moving average")
trainable_variables = _collection(GraphKeys.TRAINABLE_VARIABLES, "optimizers train")


def variables_initializer(var_list: Iterable[Variable], name: str = "init") -> Operation:
    """Return an operation that sets the variables in `var_list` to their initial values."""
    return group([variable.initializer for variable in var_list], name=name)


def global_variables_initializer() -> Operation:
    """Return an operation that sets all the global variables made so far to their initial values.

    Run it once in each new session, before anything reads a variable.
    """
    return variables_initializer(global_variables())


def local_variables_initializer() -> Operation:
    """Return an operation that initialises the local variables, such as the totals of metrics."""
    return variables_initializer(local_variables())


def report_uninitialized_variables(
    var_list: Iterable[Variable] | None = None, name: str = "report_uninitialized_variables"
) -> Tensor:
    """Return a vector with the names of the variables in `var_list` that have no value yet.

    By default it looks at all the global and local variables.
    """
    variables = list(global_variables() + local_variables() if var_list is None else var_list)
    names = np.array([variable.op.name.encode() for variable in variables], object)
    with name_scope(name, values=variables) as scope:
        flags = [is_variable_initialized(variable) for variable in variables]
        unset = PyFunc(func=lambda *is_set: names[~np.array(is_set, bool)], Tout=(dtypes.string,))
        return unset(*flags, name=scope)


def tables_initializer(name: str = "init_all_tables") -> Operation:
    """Return an operation that fills the lookup tables that `import_meta_graph` has added."""
    return group(get_default_graph().get_collection("table_initializer"), name=name)


all_variables = global_variables
initialize_all_variables = global_variables_initializer
initialize_local_variables = local_variables_initializer
initialize_variables = variables_initializer
