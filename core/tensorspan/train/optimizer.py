"""The base class of optimizers, which turns a loss into one training operation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from tensorspan._engine.graph.op import Gradient
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.scopes import GraphKeys, graph_for, name_scope
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.ops import array, autodiff, reduce
from tensorspan._engine.ops.identity import group
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan._engine.ops.state.assignments import AssignAdd, assign
from tensorspan._engine.ops.state.variable import Variable, as_variable
from tensorspan.errors import InvalidStateError, UnimplementedError, require
from tensorspan.train.slots import create_filled_slot

Done: TypeAlias = Tensor | Operation


class Optimizer:
    """The base class of optimizers, which turn a loss into an operation that trains variables.

    A subclass defines `_apply_dense`, and may define the other underscored methods that
    TensorFlow's optimizers have.
    """

    GATE_NONE, GATE_OP, GATE_GRAPH = range(3)

    def __init__(self, use_locking: bool, name: str) -> None:
        require(name, "an optimizer needs a name")
        self._use_locking = use_locking
        self._name = name
        self._slots: dict[str, dict[Variable, Variable]] = {}

    def get_name(self) -> str:
        """Return the optimizer's name, which its operations and slots are named after."""
        return self._name

    def minimize(
        self,
        loss: Tensor,
        global_step: Variable | None = None,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        name: str | None = None,
        grad_loss: Tensor | None = None,
    ) -> Operation:
        """Return an operation that takes one training step to lower `loss`.

        It is `compute_gradients` followed by `apply_gradients`. `var_list` defaults to all the
        trainable variables.

        Example:
            >>> x = ts.Variable(4.0)
            >>> step = ts.train.GradientDescentOptimizer(0.25).minimize(x * x)
            >>> session = ts.Session()
            >>> session.run(ts.global_variables_initializer())
            >>> session.run(step)
            >>> float(session.run(x))
            2.0
        """
        pairs = self.compute_gradients(
            loss,
            var_list=var_list,
            gate_gradients=gate_gradients,
            aggregation_method=aggregation_method,
            colocate_gradients_with_ops=colocate_gradients_with_ops,
            grad_loss=grad_loss,
        )
        return self.apply_gradients(pairs, global_step=global_step, name=name)

    def compute_gradients(
        self,
        loss: Tensor,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        grad_loss: Tensor | None = None,
    ) -> list[tuple[Gradient, Any]]:
        """Return a (gradient, variable) pair for each of `var_list`, or each trainable variable."""
        require(gate_gradients in range(3), f"{gate_gradients!r} is none of the GATE_ constants")
        loss = convert_to_tensor(loss() if callable(loss) else loss)
        require(loss.dtype.is_floating, f"the loss must be a float, but is {loss.dtype.name}")
        if var_list is None:
            var_list = loss.graph.get_collection(GraphKeys.TRAINABLE_VARIABLES)
        variables = _flattened(var_list)
        require(variables, "No variables to optimize")
        grads = autodiff.gradients(
            loss,
            variables,
            grad_ys=grad_loss,
            gate_gradients=gate_gradients != self.GATE_NONE,
            colocate_gradients_with_ops=colocate_gradients_with_ops,
        )
        return list(zip(grads, variables, strict=True))

    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Any, Variable]],
        global_step: Variable | None = None,
        name: str | None = None,
    ) -> Operation:
        """Return an operation that updates each variable by its gradient, unless that is None.

        The operation also adds 1 to `global_step`, if that is given.
        """
        given = [(grad, as_variable(variable, "trained")) for grad, variable in grads_and_vars]
        require(given, "No variables provided")
        pairs = [(grad, variable) for grad, variable in given if grad is not None]
        names = ", ".join(variable.op.name for _, variable in given)
        require(pairs, f"No gradients provided for any variable: the loss must depend on {names}")

        variables = [variable for _, variable in pairs]
        with graph_for(variables).as_default() as graph:
            self._create_slots(variables)
            with name_scope(name, self._name) as scope:
                self._prepare()
                updates = [self._update(grad, variable) for grad, variable in pairs]
                step = self._finish(updates, scope if global_step is None else "update")
                if global_step is not None:
                    with graph.control_dependencies([step]), graph.colocate_with(global_step):
                        step = AssignAdd().write(global_step, 1, name=scope)
        graph.add_to_collection(GraphKeys.TRAIN_OP, step)
        return step

    def get_slot(self, var: Variable, name: str) -> Variable | None:
        """Return the slot `name` of `var`, such as its momentum, or None if there is none."""
        return self._slots.get(name, {}).get(var)

    def get_slot_names(self) -> list[str]:
        """Return the names of the slots: the extra variables kept for each trained variable."""
        return sorted(self._slots)

    def variables(self) -> list[Variable]:
        """Return the optimizer's own variables in the default graph, sorted by name."""
        root = graph_for([])._root
        return sorted((x for x in self._state() if x.graph is root), key=lambda x: x.name)

    def _state(self) -> list[Variable]:
        return [slot for slots in self._slots.values() for slot in slots.values()]

    def _update(self, grad: Any, var: Variable) -> Done:
        require(var.dtype.is_floating, f"cannot train the {var.dtype.name} variable {var.op.label}")
        with name_scope(f"update_{var.op.name}"), graph_for([var]).colocate_with(var):
            if isinstance(grad, IndexedSlices):
                if var.constraint is not None:
                    raise InvalidStateError(
                        f"{var.op.label} has a constraint and a sparse gradient"
                    )
                return self._apply_sparse_duplicate_indices(grad, var)
            done = self._apply_dense(convert_to_tensor(grad, preferred_dtype=var.dtype), var)
            if var.constraint is None:
                return done
            with done.graph.control_dependencies([done]):
                return assign(var, var.constraint(var))

    def _zeros_slot(self, var: Variable, slot_name: str, op_name: str) -> Variable:
        return self._filled_slot(var, 0, slot_name, op_name)

    def _filled_slot(self, var: Variable, value: float, slot_name: str, op_name: str) -> Variable:
        slots = self._slots.setdefault(slot_name, {})
        if var not in slots:
            slots[var] = create_filled_slot(var, value, op_name)
        return slots[var]

    def _create_slots(self, var_list: Sequence[Variable]) -> None:
        """Make whatever state these variables do not have yet."""

    def _prepare(self) -> None:
        """Make the tensors that all of one step's updates share."""

    def _apply_dense(self, grad: Tensor, var: Variable) -> Done:
        raise UnimplementedError(f"{type(self).__name__} must define _apply_dense")

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Variable) -> Done:
        indices, places = array.unique(grad.indices)
        values = reduce.unsorted_segment_sum(grad.values, places, array.size(indices))
        return self._apply_sparse(IndexedSlices(values, indices, grad.dense_shape), var)

    def _apply_sparse(self, grad: IndexedSlices, var: Variable) -> Done:
        """The step for a gradient in which no index repeats."""
        raise UnimplementedError(f"{type(self).__name__} must define _apply_sparse")

    def _finish(self, update_ops: Sequence[Done], name_scope: str) -> Operation:
        return group(*update_ops, name=name_scope)


def _flattened(nest: Any) -> list[Variable | Tensor]:
    if isinstance(nest, Tensor):
        return [nest]
    if isinstance(nest, Variable | str) or not isinstance(nest, Iterable):
        return [as_variable(nest, "trained")]
    items = [nest[key] for key in sorted(nest)] if isinstance(nest, dict) else nest
    return [variable for item in items for variable in _flattened(item)]
