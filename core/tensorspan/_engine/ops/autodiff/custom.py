"""Gradients that a program puts in place of an op's own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tensorspan._engine.graph import registry
from tensorspan._engine.graph.op import Gradient
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.scopes import GraphKeys, graph_for
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.ops.autodiff import paths
from tensorspan._engine.ops.identity import IdentityN
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.errors import InvalidTypeError, NoGradientError, require


class RegisterGradient:
    """A decorator that gives a gradient function a name, for `Graph.gradient_override_map`.

    The function takes the operation and the gradient of each output, and returns that of each
    input. Under the type of an op, it replaces the gradient of all such operations.
    """

    def __init__(self, op_type: str) -> None:
        self._name = op_type

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        require(
            self._name not in paths.registered_gradients,
            f"the gradient '{self._name}' is already registered",
        )
        paths.registered_gradients[self._name] = function
        return function


def overriding_gradient(operation: Operation, grads: Sequence[Gradient]) -> list[Gradient]:
    """Return the gradients of the inputs, by the function or the op type that overrides the op."""
    name = operation.custom_gradient or operation.type
    if function := operation._gradient_function or paths.registered_gradients.get(name):
        results = _listed(function(operation, *grads))
        require(
            len(results) == len(operation.inputs),
            f"the gradient '{name}' gives {len(results)} results for the "
            f"{len(operation.inputs)} inputs of {operation.label}",
        )
        return list(map(_as_gradient, results, operation.inputs))
    if (kind := registry.lookup(name)) is None:
        raise NoGradientError(
            f"cannot differentiate {operation.label}: it has the custom gradient '{name}', whose "
            "code is not registered; a file holds only the name. Use RegisterGradient, or delete "
            "the node's attribute _gradient_op_type before importing to use the op's own gradient"
        )
    attrs = {k: v for k, v in operation.definition.attrs.items() if k in kind._attribute_types}
    return _listed(kind(**attrs).gradient(operation, *grads)) if kind.differentiable else []


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def _as_gradient(value: Any, tensor: Tensor) -> Gradient:
    if value is None or isinstance(value, IndexedSlices):
        return value
    return convert_to_tensor(value, preferred_dtype=tensor.dtype)


def custom_gradient(f: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function that returns its result and the function for that result's gradient.

    The second function takes the gradient of each result, and returns that of each positional
    argument. If `f` reads trainable variables, it also takes them as `variables`, and returns a
    pair: the gradients of the arguments, and a list of those of the variables.
    """

    @functools.wraps(f)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        graph = graph_for(args)
        with graph.as_default():
            # Copies tell the arguments from other uses that `f` makes of the same tensors.
            inputs = list(IdentityN().apply(*map(convert_to_tensor, args)).outputs) if args else []
            first_position = len(graph._operations)
            result, gradient = f(*inputs, **kwargs)
            results = [convert_to_tensor(x) for x in _listed(result)]
            read = _tensors_read(results, inputs, first_position)
            trainable = graph.get_collection(GraphKeys.TRAINABLE_VARIABLES)
            variables = [variable for variable in trainable if variable.handle in read]
            operation = IdentityN().apply(*results, *inputs, *map(convert_to_tensor, variables))
        parameters = inspect.getfullargspec(gradient)
        takes_variables = "variables" in parameters.args + parameters.kwonlyargs or parameters.varkw
        if variables and not takes_variables:
            raise InvalidTypeError(
                f"the function reads {variables[0].name}, so its gradient must take `variables`"
            )

        def rule(_: Operation, *grads: Gradient) -> list[Any]:
            given, unused = grads[: len(results)], [None] * len(results)
            if not variables:
                return unused + _listed(gradient(*given))
            of_inputs, of_variables = gradient(*given, variables=variables)
            return unused + _listed(of_inputs) + _listed(of_variables)

        operation.custom_gradient, operation._gradient_function = "CustomGradient", rule
        outputs = operation.outputs[: len(results)]
        if hasattr(result, "_fields"):
            return type(result)(*outputs)
        return type(result)(outputs) if isinstance(result, list | tuple) else outputs[0]

    return decorated


def _tensors_read(results: list[Tensor], inputs: list[Tensor], first_position: int) -> set[Tensor]:
    """Return all that a function's own operations read, and all that its gradient could reach."""
    found, pending = set(inputs), list(results)
    while pending:
        if (tensor := pending.pop()) not in found:
            found.add(tensor)
            is_own = tensor.graph is results[0].graph and tensor.op.position >= first_position
            pending += (is_own and tensor.op.inputs) or paths.sources(tensor.op)
    return found
