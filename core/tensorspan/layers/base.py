"""The class `Layer`: a function of tensors that makes its variables when it is first called."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.scopes import (
    GraphKeys,
    add_to_collection,
    get_default_graph,
    graph_for,
    name_scope,
)
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.graph.tensor_shape import TensorShape
from tensorspan._engine.ops import array, math, state
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan._engine.ops.state import Variable, VariableScope
from tensorspan._engine.ops.state.variable import kept_with, outside_control_flow
from tensorspan.dtypes import as_dtype
from tensorspan.errors import InvalidTypeError, require
from tensorspan.layers import by_name


class _LayerCounts(Counter[str]):
    """How many unnamed layers of each kind a graph has."""


class Layer:
    """The base class of layers, which are functions of tensors that own their variables.

    A subclass makes its variables in `build`, with `add_weight`, and uses them in `call`. The first
    call of the layer builds it, and later calls share the same variables.
    """

    trainable = True
    name: Any = None
    activity_regularizer: Any = None

    def __init__(
        self,
        trainable: bool = True,
        name: Any = None,
        dtype: Any = None,
        *,
        _scope: str | VariableScope | None = None,
        _reuse: Any = None,
    ) -> None:
        self.trainable, self.built, self._reuse = trainable, False, _reuse
        self.dtype = None if dtype is None else as_dtype(dtype).name
        self.losses: list[Tensor] = []
        self.updates: list[Any] = []
        self._variables: dict[Variable, bool] = {}  # For each, whether it is trained.
        self._scope: VariableScope | None = None
        self.name = self._base_name = name.name if isinstance(name, VariableScope) else name
        if not name:
            self._base_name = _snake_case(type(self).__name__)
            counts = kept_with(get_default_graph(), _LayerCounts)
            counts[self._base_name] += 1
            self.name = f"{self._base_name}_{counts[self._base_name]}"
        if _scope:
            self._own_scope(_scope)

    def build(self, input_shape: Any) -> None:
        """Create the layer's variables for inputs of `input_shape`. The first call does this."""
        self.built = True

    def call(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Compute the layer's outputs from `inputs`. Call the layer itself, not this method."""
        return inputs

    def __call__(self, inputs: Any, *args: Any, scope: Any = None, **kwargs: Any) -> Any:
        with graph_for([inputs]).as_default(), self._entered(scope):
            is_nested = isinstance(inputs, list | tuple) and isinstance(inputs[0], Tensor)
            tensors = [convert_to_tensor(x) for x in (inputs if is_nested else [inputs])]
            if not self.built:
                self.dtype = self.dtype or tensors[0].dtype.name
                self.build([x.shape for x in tensors] if is_nested else tensors[0].shape)
                self.built = True
            outputs = self.call(inputs if is_nested else tensors[0], *args, **kwargs)
            if self.activity_regularizer is not None:
                with name_scope("ActivityRegularizer"):
                    penalty = by_name.regularizer(self.activity_regularizer)(outputs)
                    self.add_loss(penalty / math.cast(array.shape(outputs)[0], penalty.dtype))
            return outputs

    def apply(self, *args: Any, **kwargs: Any) -> Any:
        """Call the layer, just as `layer(...)` does."""
        return self(*args, **kwargs)

    def _own_scope(self, wanted: Any = None) -> VariableScope:
        """The first use settles the layer's variable scope for good."""
        if self._scope is None:
            wanted = self._base_name if wanted is None and self._reuse else wanted
            with state.variable_scope(wanted, self._base_name) as self._scope:
                pass
        return self._scope

    @contextlib.contextmanager
    def _entered(self, wanted: Any = None) -> Iterator[None]:
        scope, reuse = self._own_scope(wanted), self.built or self._reuse
        with (
            state.variable_scope(scope, reuse=reuse, auxiliary_name_scope=False),
            name_scope(scope.original_name_scope),
        ):
            yield

    def add_weight(
        self,
        name: str,
        shape: Any,
        dtype: Any = None,
        initializer: Any = None,
        regularizer: Any = None,
        trainable: bool | None = None,
        constraint: Any = None,
        use_resource: bool | None = None,
    ) -> Variable:
        """Create a variable in the layer's scope, or find it if the layer reuses, and return it.

        The loss from `regularizer` is added only if the variable is new.
        """
        existing = state.global_variables() if regularizer else []
        with self._entered():
            variable = state.get_variable(
                name,
                shape,
                dtype or self.dtype or dtypes.float32,
                by_name.initializer(initializer),
                trainable=self.trainable and trainable is not False,
                constraint=constraint,
                use_resource=use_resource,
            )
            if regularizer and variable not in existing:
                with outside_control_flow(get_default_graph()), name_scope(f"{name}/Regularizer"):
                    self.add_loss(by_name.regularizer(regularizer)(variable))
        # A custom getter may give a tensor, such as a float16 copy.
        self._variables[variable] = getattr(variable, "trainable", False) and trainable is not False
        return variable

    add_variable = add_weight

    def add_loss(self, loss: Tensor | None) -> None:
        """Add a loss to the layer's `losses` and to the collection `REGULARIZATION_LOSSES`."""
        if loss is not None:
            self.losses.append(loss)
            add_to_collection(GraphKeys.REGULARIZATION_LOSSES, loss)

    def add_update(self, update: Any) -> None:
        """Add an operation to the layer's `updates` and to the collection `UPDATE_OPS`."""
        self.updates.append(update)
        add_to_collection(GraphKeys.UPDATE_OPS, update)

    def _known_size(self, shape: TensorShape, axis: int) -> int:
        """A size of the input that decides the shape of a variable."""
        size = shape[axis].value
        require(size is not None, f"'{self.scope_name}' must know axis {axis} of its input {shape}")
        return size or 0

    def _require_rank(self, shape: TensorShape, rank: int) -> None:
        require(
            shape.ndims == rank,
            f"'{self.scope_name}' takes an input of rank {rank}, but got the shape {shape}",
        )

    def _require_floats(self) -> None:
        if not as_dtype(self.dtype).is_floating:
            raise InvalidTypeError(f"'{self.scope_name}' needs floats, not {self.dtype}; cast them")

    @property
    def scope_name(self) -> str:
        """The name of the layer's variable scope, which is settled by the first call."""
        require(self._scope is not None, f"'{self.name}' has no scope until it is called")
        return self._own_scope().name

    def _weights(self, trained: bool) -> list[Variable]:
        return [x for x, flag in self._variables.items() if (flag and self.trainable) == trained]

    @property
    def trainable_weights(self) -> list[Variable]:
        """The layer's variables that optimizers train."""
        return self._weights(True)

    @property
    def non_trainable_weights(self) -> list[Variable]:
        """The layer's variables that optimizers leave alone, such as moving averages."""
        return self._weights(False)

    @property
    def weights(self) -> list[Variable]:
        """All the layer's variables, with the trainable ones first."""
        return self._weights(True) + self._weights(False)

    trainable_variables = trainable_weights
    non_trainable_variables = non_trainable_weights
    variables = weights


@dataclass(eq=False, repr=False, kw_only=True)
class Declared(Layer):
    """A layer whose arguments are its fields, so that they are spelt out only once."""

    dtype: Any = None
    _scope: Any = None
    _reuse: Any = None

    def __post_init__(self) -> None:
        super().__init__(
            self.trainable, self.name, self.dtype, _scope=self._scope, _reuse=self._reuse
        )


def _snake_case(name: str) -> str:
    """`BasicLSTMCell` as basic_lstm_cell, and `Conv2DTranspose` as conv2d_transpose."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower().lstrip("_")


def as_function(
    kind: Callable[..., Layer], *, shared: bool = True, training_before: str | None = None
) -> Callable[..., Any]:
    """The function that makes a layer and calls it once, with the class's arguments.

    A `shared` layer has variables: its name is that of its scope, and `reuse` follows that.
    """
    positional = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter("inputs", positional)]
    for parameter in inspect.signature(kind).parameters.values():
        if parameter.name == training_before:
            parameters.append(inspect.Parameter("training", positional, default=False))
        if parameter.kind is positional:
            parameters.append(parameter)
        if parameter.name == "name" and shared:
            parameters.append(inspect.Parameter("reuse", positional, default=None))
    signature = inspect.Signature(parameters)

    def function(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        call = {key: given.pop(key) for key in ("inputs", "training") if key in given}
        if shared:
            given.update(_reuse=given.pop("reuse", None), _scope=given.get("name"))
        with graph_for([call["inputs"]]).as_default():
            return kind(**given)(**call)

    vars(function)["__signature__"] = signature
    function.__name__, function.__doc__ = _snake_case(kind.__name__), kind.__doc__
    return function
