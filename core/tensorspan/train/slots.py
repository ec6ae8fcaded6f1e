"""Slots: variables that accompany another, such as its momentum or its moving average."""

from __future__ import annotations

from typing import Any

from tensorspan._engine.graph.scopes import graph_for
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.sources import constant
from tensorspan._engine.ops.state.variable import Variable, outside_control_flow
from tensorspan._engine.ops.state.variable_scopes import get_variable_scope


def create_slot(primary: Variable | Tensor, initial_value: Any, name: str) -> Variable:
    """A variable named `primary/name` that is not trained. It lives where a variable does."""
    is_variable = isinstance(primary, Variable)
    with (
        outside_control_flow(graph_for([primary])) as graph,
        graph.name_scope(None),
        graph.colocate_with(primary if is_variable else None, ignore_existing=True),
    ):
        return Variable(
            initial_value,
            trainable=False,
            validate_shape=primary.shape.is_fully_defined(),
            name=get_variable_scope()._full_name(f"{primary.op.name}/{name}"),
            use_resource=isinstance(primary, Variable) and primary._is_resource,
        )


def create_filled_slot(primary: Variable | Tensor, value: float, name: str) -> Variable:
    """A slot that starts with `value` in every element."""

    def filled() -> Tensor:
        if primary.shape.is_fully_defined():
            return constant(value, primary.dtype, primary.shape)
        return array.fill(array.shape(primary), constant(value, primary.dtype))

    return create_slot(primary, filled, name)
