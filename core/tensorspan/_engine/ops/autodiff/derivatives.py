"""`gradients` and `hessians`, as users call them."""

from __future__ import annotations

import enum
from typing import Any

from tensorspan._engine.graph.function import Function
from tensorspan._engine.graph.op import Gradient
from tensorspan._engine.graph.scopes import get_default_graph, graph_for, name_scope
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor, TensorLike
from tensorspan._engine.ops import array, control
from tensorspan._engine.ops.autodiff import backprop, paths, sums
from tensorspan._engine.ops.lists.resources import gradient_source
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.backend import shapes
from tensorspan.errors import InvalidTypeError, InvalidValueError, require


class UnconnectedGradients(enum.StrEnum):
    """What `gradients` gives for an `x` that the `ys` do not depend on."""

    NONE = "none"
    ZERO = "zero"


class AggregationMethod:
    """The choices for the `aggregation_method` of `gradients`. All act the same in tensorspan."""

    ADD_N = DEFAULT = 0
    EXPERIMENTAL_TREE = 1
    EXPERIMENTAL_ACCUMULATE_N = 2


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str | None = "gradients",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: str = UnconnectedGradients.NONE,
) -> list[Any]:
    """Return a list with the gradient of the sum of `ys` with respect to each of `xs`.

    Each gradient is a tensor or `IndexedSlices`. It is None for an `x` that `ys` do not depend on,
    or zeros with `unconnected_gradients="zero"`. `grad_ys` weights the elements of `ys`, and the
    tensors in `stop_gradients` count as constants.

    Example:
        >>> x = ts.constant(3.0)
        >>> (slope,) = ts.gradients(x * x, [x])
        >>> float(ts.Session().run(slope))
        6.0
    """
    require(
        unconnected_gradients in tuple(UnconnectedGradients),
        f"unconnected_gradients must be 'none' or 'zero', not {unconnected_gradients!r}",
    )
    ys, xs = _listed(ys), _listed(xs)
    grad_ys = [None] * len(ys) if grad_ys is None else _listed(grad_ys)
    require(len(grad_ys) == len(ys), f"there are {len(grad_ys)} grad_ys for {len(ys)} ys")
    token = backprop.colocating.set(colocate_gradients_with_ops)
    graph = graph_for(ys)
    # The file's own gradients have arrays too, so the name must differ from all earlier ones.
    source = gradient_source.set("" if graph.depth else f"{name}@{len(graph._operations)}")
    try:
        with name_scope(name, "gradients", [*ys[:1], *xs[:1]]):
            results = [convert_to_tensor(y) for y in ys]
            sources = [_source(x) for x in xs]
            stops = {_source(x) for x in _listed([] if stop_gradients is None else stop_gradients)}
            for tensor in (*results, *sources):
                _require_in_reach(tensor)
            seeds = [_seed(y, grad) for y, grad in zip(results, grad_ys, strict=True)]
            grads = backprop.backpropagate(results, seeds, sources, stops, gate_gradients)
            if unconnected_gradients == UnconnectedGradients.ZERO:
                pairs = zip(sources, grads, strict=True)
                grads = [sums.zeros_for(x) if grad is None else grad for x, grad in pairs]
            return grads
    finally:
        backprop.colocating.reset(token)
        gradient_source.reset(source)


def hessians(
    ys: Any,
    xs: Any,
    name: str | None = "hessians",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: Any = None,
) -> list[Tensor]:
    """Return the second derivatives of the sum of `ys` with respect to each of `xs`.

    The result for `x` has the shape `x.shape + x.shape`.
    """

    def first(y: Any, x: Any) -> Tensor:
        colocate = colocate_gradients_with_ops
        (grad,) = gradients(
            y, x, colocate_gradients_with_ops=colocate, unconnected_gradients="zero"
        )
        return convert_to_tensor(grad)

    def second(x: Any) -> Tensor:
        grad = first(ys, x)
        flat = array.reshape(grad, [-1])
        rows = control.map_fn(
            lambda i: first(flat[i], x), array.range(array.size(flat)), grad.dtype
        )
        hessian = array.reshape(rows, array.concat([array.shape(grad)] * 2, 0))
        hessian.set_shape(grad.shape + grad.shape)
        return hessian

    with name_scope(name, "hessians", _listed(ys)):
        return [second(x) for x in _listed(xs)]


def _require_in_reach(tensor: Tensor) -> None:
    graph = get_default_graph()
    while tensor.graph is not graph and isinstance(graph, Function):
        graph = graph.outer
    where = "a finished branch or loop body" if tensor.graph._root is graph else "another graph"
    require(tensor.graph is graph, f"{tensor.op.label} belongs to {where}")


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def _source(x: Any) -> Tensor:
    return x._as_graph_element() if isinstance(x, TensorLike) else convert_to_tensor(x)


def _seed(y: Tensor, grad: Any) -> Gradient:
    if not paths.carries_gradient(y):
        return None
    if grad is None:
        return array.ones_like(y, name="grad_ys")
    if not isinstance(grad, IndexedSlices):
        grad = convert_to_tensor(grad, name="grad_ys", preferred_dtype=y.dtype)
        if not shapes.compatible(grad.spec.shape, y.spec.shape):
            raise InvalidValueError(
                f"grad_ys has shape {grad.shape} for {y.op.label}, whose shape is {y.shape}"
            )
    if y.dtype.is_floating and grad.dtype is not y.dtype:
        raise InvalidTypeError(f"grad_ys is {grad.dtype.name} for {y.op.label}, a {y.dtype.name}")
    assert isinstance(grad, Tensor | IndexedSlices)
    return grad
