"""The six optimizers. Their formulas are the ops of `ops/state/optimizer_steps.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorspan import dtypes
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.scopes import get_default_graph
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.identity import group
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan._engine.ops.state import optimizer_steps as steps
from tensorspan._engine.ops.state.assignments import Assign
from tensorspan._engine.ops.state.scatters import ScatterSub, ScatterUpdate
from tensorspan._engine.ops.state.variable import Variable, outside_control_flow
from tensorspan.errors import require
from tensorspan.train.optimizer import Done, Optimizer


class _Slot(NamedTuple):
    name: str
    start: float = 0


class _StepOptimizer(Optimizer):
    """An optimizer that is one `Step` op. Its slots and scalars are keyed by that op's inputs."""

    def __init__(
        self, name: str, step: steps.Step, slots: dict[str, _Slot], **scalars: Any
    ) -> None:
        super().__init__(False, name)
        self._step, self._wanted_slots, self._scalars = step, slots, scalars
        self._prepared: dict[str, Tensor] = {}

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        for var in var_list:
            for slot in self._wanted_slots.values():
                self._filled_slot(var, slot.start, slot.name, self._name)

    def _prepare(self) -> None:
        self._prepared = {
            name: convert_to_tensor(value() if callable(value) else value, name=name)
            for name, value in self._scalars.items()
        }

    def _inputs(self, grad: Tensor, var: Variable) -> list[Any]:
        inputs: dict[str, Any] = {"var": var, "grad": grad}
        inputs |= {key: self._slots[slot.name][var] for key, slot in self._wanted_slots.items()}
        inputs |= {key: math.cast(value, var.dtype) for key, value in self._prepared.items()}
        return [inputs[parameter.name] for parameter in self._step._parsed_signature.inputs]

    def _apply_dense(self, grad: Tensor, var: Variable) -> Done:
        return self._step.write(*self._inputs(grad, var))

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Done:
        # Rows with one index all get the same new value, so it does not matter which is kept.
        indices, totals = _with_totals(grad)
        inputs, count = self._inputs(totals, var), self._step.updates
        rows = [array.gather(table, indices) for table in inputs[:count]]
        stepped = self._step.step(*rows, *inputs[count:])
        pairs = zip(inputs[:count], stepped, strict=True)
        return group([ScatterUpdate().write(table, indices, new) for table, new in pairs])


def _with_totals(grad: IndexedSlices) -> tuple[Tensor, Tensor]:
    """The indices in order, each with the sum of all the rows that share it.

    Dropping the repeats would make a size depend on the data, and split the step at a host step.
    """
    count = array.size(grad.indices)
    indices, order = reduce.top_k(grad.indices, count)
    previous = array.concat([indices[:1], indices[:-1]], 0)
    runs = reduce.cumsum(math.cast(math.not_equal(indices, previous), dtypes.int32))
    totals = reduce.unsorted_segment_sum(array.gather(grad.values, order), runs, count)
    return indices, array.gather(totals, runs)


class GradientDescentOptimizer(_StepOptimizer):
    """Subtracts `learning_rate` times the gradient from each variable."""

    def __init__(
        self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent"
    ) -> None:
        super().__init__(name, steps.ApplyGradientDescent(), {}, alpha=learning_rate)

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Done:
        _, rate, rows = self._inputs(grad.values, var)
        return ScatterSub().write(var, grad.indices, rows * rate)


class MomentumOptimizer(_StepOptimizer):
    """Keeps `velocity = momentum * velocity + gradient`, and steps by `learning_rate` times that.

    With `use_nesterov`, the step looks ahead by one more update of the velocity.
    """

    def __init__(
        self,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        step, slots = steps.ApplyMomentum(use_nesterov=use_nesterov), {"accum": _Slot("momentum")}
        super().__init__(name, step, slots, lr=learning_rate, momentum=momentum)


class AdagradOptimizer(_StepOptimizer):
    """Divides each gradient by the root of the sum of all its squares so far."""

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        start = initial_accumulator_value
        require(start > 0, f"initial_accumulator_value must be positive, but is {start}")
        slots = {"accum": _Slot("accumulator", start)}
        super().__init__(name, steps.ApplyAdagrad(), slots, lr=learning_rate)


class AdadeltaOptimizer(_StepOptimizer):
    """Scales each gradient by the ratio of the recent steps' size to the recent gradients' size.

    Both sizes are roots of moving averages of squares, which decay by `rho`.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: Any = 0.95,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:
        step, slots = steps.ApplyAdadelta(), {key: _Slot(key) for key in ("accum", "accum_update")}
        super().__init__(name, step, slots, lr=learning_rate, rho=rho, epsilon=epsilon)


class RMSPropOptimizer(_StepOptimizer):
    """Divides each gradient by the root of a moving average of its square.

    The average decays by `decay`. With `centered`, the gradient's estimated variance is used
    instead.
    """

    def __init__(
        self,
        learning_rate: Any,
        decay: Any = 0.9,
        momentum: Any = 0.0,
        epsilon: Any = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        name: str = "RMSProp",
    ) -> None:
        step = steps.ApplyCenteredRMSProp() if centered else steps.ApplyRMSProp()
        slots = {"ms": _Slot("rms", 1), "mg": _Slot("mg"), "mom": _Slot("momentum")}
        if not centered:
            del slots["mg"]
        super().__init__(
            name, step, slots, lr=learning_rate, rho=decay, momentum=momentum, epsilon=epsilon
        )


class AdamOptimizer(_StepOptimizer):
    """Steps by the gradient's moving average, divided by the root of that of its square.

    The two averages decay by `beta1` and `beta2`, and are corrected for starting at zero. `epsilon`
    keeps the divisor above zero.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
    ) -> None:
        scalars = {"lr": learning_rate, "beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        super().__init__(name, steps.ApplyAdam(), {"m": _Slot("m"), "v": _Slot("v")}, **scalars)
        self._powers: dict[Graph, dict[str, Variable]] = {}

    def _state(self) -> list[Variable]:
        return super()._state() + [x for powers in self._powers.values() for x in powers.values()]

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        first = min(var_list, key=lambda var: var.name)
        with outside_control_flow(get_default_graph()) as graph, graph.colocate_with(first):
            if graph not in self._powers:
                self._powers[graph] = {
                    beta: Variable(
                        self._scalars[beta],
                        trainable=False,
                        name=f"{beta}_power",
                        use_resource=first._is_resource,
                    )
                    for beta in ("beta1", "beta2")
                }
        super()._create_slots(var_list)

    def _prepare(self) -> None:
        super()._prepare()
        for beta, power in self._powers[get_default_graph()._root].items():
            self._prepared[f"{beta}_power"] = power._as_tensor()

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Done:
        """Every row's moments decay, so the step is that of the dense gradient."""
        rows = array.shape(var)[0]
        return self._apply_dense(reduce.unsorted_segment_sum(grad.values, grad.indices, rows), var)

    def _finish(self, update_ops: Sequence[Done], name_scope: str) -> Operation:
        graph, decays = get_default_graph(), []
        for beta, power in self._powers[graph._root].items():
            with graph.colocate_with(power):
                decayed = power * self._prepared[beta]
                with graph.control_dependencies(update_ops):
                    decays.append(Assign().write(power, decayed))
        return super()._finish([*update_ops, *decays], name_scope)
