"""`while_loop`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from tensorspan import dtypes
from tensorspan._engine.graph.function import Function, close_over, waited_for
from tensorspan._engine.graph.scopes import control_dependencies, get_default_graph, name_scope
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.graph.tensor_shape import as_shape
from tensorspan._engine.ops import math
from tensorspan._engine.ops.control import nests
from tensorspan._engine.ops.control.carried_values import (
    Carried,
    carried,
    parts,
    predicate,
    rebuilt,
    require_same_kind,
)
from tensorspan._engine.ops.control.functional import While
from tensorspan._engine.ops.identity import identity, stop_gradient
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.errors import InvalidTypeError, require


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:
    """Repeat `loop_vars = body(*loop_vars)` while `cond(*loop_vars)` is true.

    Return the last values. Both functions are called once, now, to build their operations. Each
    variable must keep its first shape, unless `shape_invariants` gives it a less specific one. The
    loop also stops after `maximum_iterations`.

    Example:
        >>> _, power = ts.while_loop(lambda i, x: i < 5, lambda i, x: (i + 1, x * 2), [0, 1])
        >>> int(ts.Session().run(power))
        32
    """
    if not callable(cond) or not callable(body):
        raise InvalidTypeError("a loop's cond and body must be callable")
    is_sequence = isinstance(loop_vars, list | tuple)
    if not is_sequence:
        loop_vars = [loop_vars]
        shape_invariants = None if shape_invariants is None else [shape_invariants]
    require(loop_vars, "a loop needs at least one variable")

    with name_scope(name, "while", loop_vars) as scope:
        if get_default_graph().eager:
            result = _run_now(cond, body, loop_vars, maximum_iterations)
        else:
            loop = _Loop(scope, loop_vars, shape_invariants)
            loop.trace_cond(cond)
            loop.trace_body(body)
            if maximum_iterations is not None:
                loop.limit(convert_to_tensor(maximum_iterations, name="maximum_iterations"))
            result = loop.results(identity if back_prop else stop_gradient)
    is_alone = len(nests.flatten(result)) == 1 and not return_same_structure
    return result[0] if is_alone or not is_sequence else result


def _run_now(cond: Callable[..., Any], body: Callable[..., Any], first: Any, maximum: Any) -> Any:
    values = nests.map_leaves(carried, first)
    for _ in itertools.count() if maximum is None else range(convert_to_tensor(maximum).numpy()):
        if not predicate(cond(*values)).numpy():
            break
        values = _iteration(body, values)
    return values


def _iteration(body: Callable[..., Any], values: Any) -> Any:
    result = body(*values)
    # One variable may come back bare, even if it is a structure itself.
    is_bare = len(values) == 1 and not nests.alike(result, values)
    if is_bare or not isinstance(result, list | tuple):
        result = [result]
    nests.require_alike(result, values, "the body's results and the loop variables")
    return nests.map_leaves(_next_value, result, values)


class _Loop:
    def __init__(self, scope: str, loop_vars: Any, shape_invariants: Any) -> None:
        self.first = self.later = nests.map_leaves(carried, loop_vars)
        self.initial: list[Tensor] = []
        self.cond = Function.inside(get_default_graph(), f"{scope}cond")
        self.body = Function.inside(get_default_graph(), f"{scope}body")
        leaves = nests.flatten(self.first)
        if shape_invariants is None:
            invariants = [x.spec.shape for leaf in leaves for x in parts(leaf)]
        else:
            given = nests.flatten_up_to(self.first, shape_invariants)
            invariants = [x for pair in zip(leaves, given, strict=True) for x in _invariants(*pair)]
        for tensor, shape in zip(_tensors(self.first), invariants, strict=True):
            require(
                _fits(tensor.spec.shape, shape),
                f"the loop variable '{tensor.name}' has shape {shapes.show(tensor.spec.shape)}, "
                f"which does not fit its invariant {shapes.show(shape)}",
            )
            self._carry(tensor, shape)

    def _carry(self, first: Tensor, shape: Shape) -> None:
        self.initial.append(first)
        for function in (self.cond, self.body):
            function.inputs.append(function.parameter(first.dtype, shape, "loop_var"))

    def _arguments(self, function: Function) -> Any:
        tensors = iter(function.inputs)
        return nests.map_leaves(lambda leaf: rebuilt([leaf], tensors), self.first)

    def trace_cond(self, cond: Callable[..., Any]) -> None:
        with self.cond.as_default():
            self.cond.outputs = [self.cond._capture(predicate(cond(*self._arguments(self.cond))))]

    def trace_body(self, body: Callable[..., Any]) -> None:
        with self.body.as_default():
            self.later = _iteration(body, self._arguments(self.body))
        self.body.outputs = list(map(self.body._capture, _tensors(self.later)))
        for first, now, later in zip(
            self.initial, self.body.inputs, self.body.outputs, strict=True
        ):
            require(
                _fits(later.spec.shape, now.spec.shape),
                f"the loop variable '{first.name}' enters the loop with shape "
                f"{shapes.show(now.spec.shape)}, but has shape {shapes.show(later.spec.shape)} "
                "after one iteration; give a vaguer shape in shape_invariants, or use set_shape",
            )

    def limit(self, maximum: Tensor) -> None:
        require(not maximum.spec.shape, f"maximum_iterations must be a scalar, not {maximum.shape}")
        self._carry(convert_to_tensor(0, maximum.dtype, "iteration_counter"), ())
        with self.cond.as_default():
            below = predicate(self.cond.inputs[-1] < maximum)
            self.cond.outputs = [math.logical_and(below, self.cond.outputs[0])]
        with self.body.as_default():
            self.body.outputs.append(self.body.inputs[-1] + 1)

    def results(self, passed_on: Callable[..., Tensor]) -> Any:
        count = len(_tensors(self.first))
        outputs = add_loop(self.cond, self.body, self.initial)[:count]
        tensors = iter([passed_on(x, "Exit") for x in outputs])
        pairs = zip(nests.flatten(self.later), nests.flatten(self.first), strict=True)
        return nests.pack_like(self.later, [rebuilt(pair, tensors) for pair in pairs])


def add_loop(cond: Function, body: Function, initial: Sequence[Tensor]) -> list[Tensor]:
    """Add the `While` for two functions that so far take and give only the loop's variables."""
    operands = close_over([cond, body])
    body.outputs += body.inputs[len(initial) :]
    with control_dependencies(waited_for([cond, body])):
        return While.of(cond, body).apply(*initial, *operands).outputs[: len(initial)]


def _tensors(nest: Any) -> list[Tensor]:
    return [tensor for leaf in nests.flatten(nest) for tensor in parts(leaf)]


def _next_value(value: Any, first: Carried) -> Carried:
    if isinstance(first, Tensor) and isinstance(value, IndexedSlices):
        value = value._as_tensor()
    later = carried(value, first.dtype if isinstance(first, Tensor) else None)
    require_same_kind(first, later, "a loop variable must keep its type, but before and after")
    return later


def _invariants(value: Carried, given: Any) -> list[Shape]:
    if isinstance(value, IndexedSlices):
        shape = as_shape(given)
        return [shape, shape and shape[:1], *(x.spec.shape for x in parts(value)[2:])]
    return [() if x.dtype is dtypes.variant else as_shape(given) for x in parts(value)]


def _fits(shape: Shape, invariant: Shape) -> bool:
    """Whether every tensor of `shape` is one of `invariant`."""
    return shapes.common(shape, invariant) == invariant
