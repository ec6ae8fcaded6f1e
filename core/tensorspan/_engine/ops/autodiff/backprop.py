"""The backward sweep: each op's gradient rule in turn, from the results to the sources."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextvars import ContextVar

from tensorspan import dtypes
from tensorspan._engine.graph.gc_pause import gc_paused
from tensorspan._engine.graph.op import Gradient
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.scopes import get_default_graph
from tensorspan._engine.graph.tensor import IndexedSlices, Tensor
from tensorspan._engine.graph.upward import upward
from tensorspan._engine.ops.autodiff import custom, paths, sums
from tensorspan._engine.ops.identity import group, identity
from tensorspan.backend import shapes
from tensorspan.errors import InvalidValueError, NoGradientError

# Whether gradient nodes go on their forward op's device. It holds inside bodies too.
colocating: ContextVar[bool] = ContextVar("colocating", default=False)


@gc_paused()
def backpropagate(
    ys: Sequence[Tensor],
    seeds: Sequence[Gradient],
    xs: Sequence[Tensor],
    stops: Collection[Tensor] = (),
    gates: bool = False,
) -> list[Gradient]:
    """The gradient of each of `xs`, given that of each of `ys`, built in the default graph."""
    seeded = [(y, seed) for y, seed in zip(ys, seeds, strict=True) if seed is not None]
    found = paths.between(xs, (y for y, _ in seeded), stops)
    if exits := [operation for operation in found.operations if operation.definition._leaves_loop]:
        upward.replace_loops(exits, [*xs, *ys, *stops])
        found = paths.between(xs, (y for y, _ in seeded), stops)
    terms: defaultdict[Tensor, list[Tensor | IndexedSlices]] = defaultdict(list)
    for y, seed in seeded:
        if y in found.tensors:
            terms[y].append(seed)

    def summed(tensor: Tensor) -> Gradient:
        total = sums.total(terms[tensor])
        terms[tensor] = [] if total is None else [total]
        return total

    for operation in found.operations:
        if not any(terms[x] and x not in stops for x in operation.outputs):
            continue
        inputs = paths.sources(operation)
        wanted = [x in found.tensors for x in inputs]
        with get_default_graph().name_scope(f"{operation.plain_name}_grad"), _device_of(operation):
            grads = [None if x in stops else summed(x) for x in operation.outputs]
            results = _differentiate(operation, grads, wanted) if operation.inputs else grads
            triples = zip(inputs, results, wanted, strict=False)
            given = [
                (x, _fitted(grad, x, operation))
                for x, grad, ok in triples
                if ok and grad is not None
            ]
            gate = group([grad for _, grad in given]) if gates and len(given) > 1 else None
            for tensor, grad in given:
                terms[tensor].append(_after(gate, grad) if gate else grad)

    def result(x: Tensor) -> Gradient:
        with _device_of(x.op):
            return summed(x)

    return [result(x) for x in xs]


def _differentiate(
    operation: Operation, grads: Sequence[Gradient], wanted: Sequence[bool]
) -> Sequence[Gradient]:
    definition = operation.definition
    is_overridden = paths.is_overridden(operation)
    if is_overridden or not definition.takes_raw_gradients:
        grads = [_dense(grad, x) for grad, x in zip(grads, operation.outputs, strict=True)]
    if is_overridden:
        return custom.overriding_gradient(operation, grads)
    # A body may hold an op without a gradient on a path that nobody asks about.
    options = {"wanted": wanted} if definition._bodies else {}
    try:
        results = definition.gradient(operation, *grads, **options)
    except NoGradientError as error:
        if definition._bodies:
            raise
        raise NoGradientError(
            f"cannot differentiate {operation.label}: {error}. "
            "To treat its result as a constant, wrap that in stop_gradient"
        ) from None
    return results if isinstance(results, Sequence) else [results]


def _after(gate: Operation, grad: Tensor | IndexedSlices) -> Tensor | IndexedSlices:
    """In TensorFlow, updating a ref variable would otherwise race with gradients that read it."""
    with get_default_graph().control_dependencies([gate]):
        if isinstance(grad, IndexedSlices):
            return IndexedSlices(identity(grad.values), grad.indices, grad.dense_shape)
        return identity(grad)


def _dense(grad: Gradient, output: Tensor) -> Tensor | None:
    if grad is not None:
        return grad._as_tensor()
    return None if output.dtype in (dtypes.resource, dtypes.string) else sums.zeros_for(output)


def _fitted(
    grad: Tensor | IndexedSlices, tensor: Tensor, operation: Operation
) -> Tensor | IndexedSlices:
    """A rule's result, checked against the input that it is for and given that input's shape."""
    if tensor.dtype is dtypes.resource:
        return grad
    shape = grad.spec.shape if isinstance(grad, Tensor) else None
    if grad.dtype is not tensor.dtype or not shapes.compatible(shape, tensor.spec.shape):
        raise InvalidValueError(
            f"the gradient of {operation.label} is {grad.dtype.name}{shapes.show(shape)} for its "
            f"input '{tensor.name}', which is {tensor.dtype.name}{shapes.show(tensor.spec.shape)}"
        )
    if isinstance(grad, Tensor) and shape != tensor.spec.shape:
        grad.set_shape(tensor.spec.shape)
    return grad


def _device_of(operation: Operation) -> contextlib.AbstractContextManager[None]:
    return _beside(operation) if colocating.get() else contextlib.nullcontext()


@contextlib.contextmanager
def _beside(operation: Operation) -> Iterator[None]:
    graph = get_default_graph()
    if operation.graph is graph:
        with graph.colocate_with(operation):
            yield
    else:
        with graph.colocate_with(None, True), graph.device(None), graph.device(operation.device):
            yield
