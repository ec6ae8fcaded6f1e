"""Moving averages of variables and tensors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.scopes import GraphKeys, graph_for, name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import math, state
from tensorspan._engine.ops.identity import group
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan._engine.ops.state.variable import Variable
from tensorspan.errors import InvalidTypeError
from tensorspan.train.slots import create_filled_slot, create_slot


class ExponentialMovingAverage:
    """Keeps shadow variables, each of which moves by `1 - decay` of the way to its value.

    With `num_updates`, the decay is at most `(1 + num_updates) / (10 + num_updates)`. A tensor's
    average starts at 0, which `zero_debias` corrects for.
    """

    def __init__(
        self,
        decay: Any,
        num_updates: Any = None,
        zero_debias: bool = False,
        name: str = "ExponentialMovingAverage",
    ) -> None:
        self.name = name
        self._decay, self._num_updates, self._zero_debias = decay, num_updates, zero_debias
        self._averages: dict[Variable | Tensor, Variable] = {}

    def apply(self, var_list: Iterable[Variable | Tensor] | None = None) -> Operation:
        """Return an operation that updates the averages of `var_list`, creating them if need be.

        By default it averages the trainable variables.
        """
        followed = list(state.trainable_variables() if var_list is None else var_list)
        for var in followed:
            if not var.dtype.is_floating:
                raise InvalidTypeError(f"cannot average '{var.name}', which is {var.dtype.name}")
            if var in self._averages:
                continue
            if isinstance(var, Variable):
                self._averages[var] = create_slot(var, var, self.name)
                var.graph.add_to_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, var)
            else:
                self._averages[var] = create_filled_slot(var, 0, self.name)

        with name_scope(self.name, values=followed) as scope:
            decay = convert_to_tensor(self._decay, name="decay", preferred_dtype=dtypes.float32)
            if self._num_updates is not None:
                count = math.cast(self._num_updates, decay.dtype)
                decay = math.minimum(decay, (1 + count) / (10 + count))
            return group([self._update(var, 1 - decay) for var in followed], name=scope)

    def _update(self, var: Variable | Tensor, weight: Tensor) -> Tensor:
        average = self._averages[var]
        with name_scope("AssignMovingAvg") as scope, graph_for([var]).colocate_with(average):
            weight = math.cast(weight, var.dtype)
            if isinstance(var, Variable) or not self._zero_debias:
                return state.assign_sub(average, (average - var) * weight, name=scope)
            biased = create_filled_slot(average, 0, "biased")
            steps = Variable(
                lambda: convert_to_tensor(0, var.dtype),
                trainable=False,
                name=biased.op.name.replace("/biased", "/local_step") + "/",
            )
            moved = state.assign_sub(biased, (biased - var) * weight)
            seen = 1 - (1 - weight) ** state.assign_add(steps, 1)
            return state.assign(average, moved / seen, name=scope)

    def average(self, var: Variable | Tensor) -> Variable | None:
        """Return the variable that holds the average of `var`, or None if `apply` has made none."""
        return self._averages.get(var)

    def average_name(self, var: Variable | Tensor) -> str:
        """The name that the average has, or that `apply` would give it."""
        if var in self._averages:
            return self._averages[var].op.name
        return var.graph.unique_name(f"{var.op.name}/{self.name}", mark_as_used=False)

    def variables_to_restore(
        self, moving_avg_variables: Iterable[Variable] | None = None
    ) -> dict[str, Variable]:
        """Return a dict with which a `Saver` loads these variables from their saved averages.

        All the other variables are loaded from their own saved values.
        """
        if moving_avg_variables is None:
            moving_avg_variables = state.trainable_variables() + state.moving_average_variables()
        averaged = dict.fromkeys(moving_avg_variables)
        names = {self.average_name(var): var for var in averaged}
        for var in state.global_variables():
            if var not in averaged:
                names.setdefault(var.op.name, var)
        return names
