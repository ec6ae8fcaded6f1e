"""`get_variable`, which makes or finds a variable by its name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.scopes import (
    GraphKeys,
    get_default_graph,
    name_scope,
)
from tensorspan._engine.graph.tensor_shape import as_shape
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan._engine.ops.state import initializers
from tensorspan._engine.ops.state.variable import Variable, outside_control_flow
from tensorspan._engine.ops.state.variable_scopes import (
    Reuse,
    current_store,
    get_variable_scope,
    refuse_partitions,
)
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.dtypes import DType, as_dtype
from tensorspan.errors import require

__all__ = ["get_local_variable", "get_variable"]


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
    """Create the variable `name` in the current variable scope, or find it if the scope reuses.

    Creating a name twice is an error, and so is reusing one that does not exist, unless the scope
    has `reuse=ts.AUTO_REUSE`.

    Example:
        >>> with ts.variable_scope("layer"):
        ...     weights = ts.get_variable("weights", [3, 2])
        >>> with ts.variable_scope("layer", reuse=True):
        ...     ts.get_variable("weights") is weights
        True
    """
    refuse_partitions(partitioner)
    scope = get_variable_scope()
    getter = custom_getter or scope.custom_getter
    if dtype is not None and initializer is not None and not callable(initializer):
        with outside_control_flow(get_default_graph()):
            initializer = convert_to_tensor(initializer, dtype)
    with name_scope(""):
        variable: Variable = (functools.partial(getter, getter=_get) if getter else _get)(
            name=scope._full_name(name),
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
    """Like `get_variable`, but make a local variable, which is neither trained nor saved."""
    keys = [*(kwargs.get("collections") or ()), GraphKeys.LOCAL_VARIABLES]
    kwargs.update(trainable=False, collections=keys)
    return get_variable(name, *args, **kwargs)


def _get(
    name: str,
    shape: Any = None,
    dtype: Any = dtypes.float32,
    initializer: Any = None,
    regularizer: Callable[[Variable], Any] | None = None,
    reuse: bool | Reuse | None = None,
    **options: Any,
) -> Variable:
    """The getter that a `custom_getter` is given."""
    variables, sizes, dtype = current_store().variables, as_shape(shape), as_dtype(dtype)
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
    variable: Variable, name: str, shape: Shape, dtype: DType, reuse: bool | Reuse | None
) -> Variable:
    require(
        reuse is not False,
        f"Variable {name} already exists, made as {variable.op.label}. "
        "Did you mean to set reuse=True or reuse=AUTO_REUSE in its scope?",
    )
    require(
        variable.shape.is_compatible_with(shape) and variable.dtype is dtype,
        f"cannot share the variable {name} as {dtype.name}{shapes.show(shape)}: "
        f"it is {variable.dtype.name}{shapes.show(variable.shape._sizes)}",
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
