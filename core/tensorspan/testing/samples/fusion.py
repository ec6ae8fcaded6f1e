"""Samples of several nodes, which catch the mistakes of devices that fuse ops or reuse memory.

The name of each function is also the name of its check in a report.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensorspan.backend import Array, trace
from tensorspan.backend import composites as c
from tensorspan.backend import primitives as p
from tensorspan.dtypes import as_dtype, is_float
from tensorspan.testing.samples.draw import Draw, Shape
from tensorspan.testing.samples.layers import layers
from tensorspan.testing.samples.sample import Sample, Traced, samples_for
from tensorspan.testing.tolerance import EXACT, Tolerance, sum_of

# The default tolerance. It suits programs with short sums and well-conditioned steps on values near
# 1.
_SEVERAL_STEPS = sum_of(40)
_PROGRAMS: list[tuple[Traced, tuple[Shape, ...], str, Tolerance]] = []
_SAME: dict[str, Any] = {"strides": (1, 1), "padding": ((1, 1), (1, 1))}


def _program(
    *shapes: Shape, dtypes: str = "float32", tolerance: Tolerance = _SEVERAL_STEPS
) -> Callable[[Traced], None]:
    """Return a decorator that makes a function a sample with inputs of `shapes`, in `dtypes`."""
    return lambda function: _PROGRAMS.append((function, shapes, dtypes, tolerance))


@samples_for("fusion")
def _fusion(topic: str, draw: Draw) -> Iterator[Sample]:
    """Yield a sample for each registered function and each of its dtypes, and then the layers."""
    for function, shapes, dtypes, tolerance in _PROGRAMS:
        for dtype in (as_dtype(name).numpy for name in dtypes.split()):
            arrays = tuple(draw.plain(dtype, shape) for shape in shapes)
            name = f"{function.__name__.strip('_').replace('_', ' ')} in {dtype}"
            yield Sample(topic, name, trace(function, *arrays), arrays, tolerance)
    yield from layers(topic, draw)


def _mean(x: Array, axis: int) -> Array:
    """Return the mean along `axis`, which stays with size 1."""
    return p.reduce_sum(x, [axis], keepdims=True) / x.shape[axis]


@_program((19, 131), (131,), (131,), dtypes="float32 float64")
def _layer_norm(x: Array, scale: Array, offset: Array) -> Array:
    """Two reductions of each row, the second of which needs the first."""
    centred = x - _mean(x, 1)
    return centred * p.rsqrt(_mean(centred * centred, 1) + 1e-5) * scale + offset


@_program((37, 67))
def _gelu(x: Array) -> Array:
    """A chain of elementwise ops that reads its input three times."""
    return 0.5 * x * (1 + p.tanh(0.7978846 * (x + 0.044715 * p.power(x, 3))))


@_program((33, 33))
def _reductions_along_both_axes(x: Array) -> list[Array]:
    """Reductions of a square matrix, in which a row's result can be mistaken for a column's."""
    return [x - p.reduce_max(x, [1]), x - _mean(x, 0) - _mean(x, 1), p.reduce_sum(_mean(x, 1))]


@_program((3, 19, 10), (3, 19, 10))
def _cross_entropy_with_its_steps_as_outputs(logits: Array, labels: Array) -> list[Array]:
    """Intermediate values that must be stored, although fusion would not need to store them."""
    shifted = logits - p.reduce_max(logits, [2], keepdims=True)
    total = p.reduce_sum(p.exp(shifted), [2], keepdims=True)
    return [shifted, total, p.reduce_sum((p.log(total) - shifted) * labels, [2]) / 10]


@_program((19, 37), (35, 37), (35,), (19, 35))
def _dense_layer_with_a_residual(x: Array, weights: Array, bias: Array, skip: Array) -> list[Array]:
    """A matmul with transposed operands, whose result is an output and is also read again."""
    product = p.matmul(x, weights.transpose([1, 0]))
    return [p.maximum(product + bias, 0) + skip, product, p.matmul(x.transpose([1, 0]), skip)]


@_program((2, 9, 3, 5), (2, 11, 3, 5), (2, 11, 3, 7))
def _attention(query: Array, key: Array, value: Array) -> Array:
    """Two batched matmuls with transposes, around a softmax that is masked with -infinity."""
    scores = p.matmul(query.transpose([0, 2, 1, 3]), key.transpose([0, 2, 3, 1])) * 0.25
    masked = p.select(p.iota(11) <= p.iota(9)[:, None], scores, -math.inf)
    return p.matmul(c.softmax(masked), value.transpose([0, 2, 1, 3])).transpose([0, 2, 1, 3])


@_program((2, 7, 6, 3), (3, 3, 3, 5), (5,), (3, 3, 1, 5))
def _convolution_block(x: Array, filters: Array, bias: Array, depthwise: Array) -> Array:
    """Padded convolutions and a pool, with elementwise ops before each."""
    # The padding must be 0. A device that fuses carelessly applies the earlier ops to the padding
    # too.
    hidden = c.conv2d(x * 0.25 + 0.125, filters, dilations=(1, 1), groups=1, **_SAME)
    hidden = c.conv2d(c.sigmoid(hidden + bias), depthwise, dilations=(1, 1), groups=5, **_SAME)
    return c.max_pool(hidden - 9, window=(3, 3), **_SAME)


@_program((2, 6, 5, 4), (3, 3, 2, 6), (2, 6, 5, 6))
def _convolution_gradients(x: Array, filters: Array, grad: Array) -> list[Array]:
    """Both gradients of a grouped convolution, with elementwise ops before and after them."""
    attrs = {"dilations": (1, 1), "groups": 2, **_SAME}
    for_image = c.conv2d_input_grad(grad * 0.5, filters, size=(6, 5), **attrs)
    for_filters = c.conv2d_filter_grad(x, grad * 0.5, window=(3, 3), **attrs)
    return [p.select(x > 0, for_image, 0), filters - 0.125 * for_filters]


@_program((37, 19), (37, 19), (37, 19), (), (19,), (19,))
def _optimizer_step(
    weights: Array, moment: Array, grad: Array, rate: Array, bias: Array, bias_grad: Array
) -> list[Array]:
    """Independent updates of several shapes, which share a scalar."""
    moment = 0.9 * moment + 0.1 * grad
    step = rate * moment / p.sqrt(grad * grad + 1)
    return [weights - step, moment, rate * 0.5, bias - rate * bias_grad]


@_program((259,), (259,), dtypes="int8 uint8 int16 uint16 int32 int64", tolerance=EXACT)
def _integers_wrap_at_each_node(x: Array, y: Array) -> list[Array]:
    """Results that overflow, and must wrap before the next op even if registers are wider."""
    return [(x + y) / 3, (x * y) >> 2, x + 100 < x, (-x).astype(np.float64), (x - y) % 7]


@_program((67,), dtypes="int8 int16 int32 int64", tolerance=EXACT)
def _the_lowest_integer_between_ops(x: Array) -> list[Array]:
    """Overflows that a C compiler assumes cannot happen when it simplifies the next op."""
    lowest = x & p.lowest(x.dtype)  # Or 0, where x is not negative.
    results = [abs(lowest), -lowest, lowest / -1, lowest - 1, lowest * lowest, lowest << 1]
    return [p.concat([y % 10, p.maximum(y, 0), (y < 0).astype(y.dtype)], 0) for y in results]


@_program((259,), (259,), dtypes="float16 bfloat16", tolerance=EXACT)
def _floats_round_at_each_node(x: Array, y: Array) -> list[Array]:
    """float16 results that must be rounded before the next op, even if registers are wider."""
    narrowed = (x.astype(np.float32) * 1.001).astype(x.dtype)
    return [(x + 1000) - 1000, p.is_inf(x * 60_000 * 0.5), narrowed.astype(np.float32), x * y - y]


@_program(
    (67,), dtypes="float32 float16 bfloat16 float64 int64 uint64 int32 uint32 int8", tolerance=EXACT
)
def _constants_at_the_extremes(x: Array) -> list[Array]:
    """Constants that are easy to get wrong when they are written into source code."""
    fraction = 1 / 3 if is_float(x.dtype) else 3
    values = [p.lowest(x.dtype), p.highest(x.dtype), fraction]
    values += [math.nan] * (is_float(x.dtype))
    return [x * fraction, *(p.select(x < 1, x, value) for value in values)]


@_program((5, 7), dtypes="float32 int32", tolerance=EXACT)
def _padding_between_other_ops(x: Array) -> list[Array]:
    """Paddings whose fillers must see the ops after them, but not the ops before."""
    padded = p.pad(x + 1, [(1, 2), (2, 0)], 3, (1, 0))
    return [p.pad(padded + 2, [(1, 0), (0, 1)], 5)[::-1, 1:], p.reduce_min(abs(padded), [0])]


@_program((6, 35), dtypes="float32 int16", tolerance=EXACT)
def _views_of_views(x: Array) -> list[Array]:
    """Chains of transposes, reshapes, slices and joins."""
    shuffled = x.transpose([1, 0]).reshape([10, 21])[::-3, 2::4]
    joined = p.concat([shuffled, -shuffled[:, :1], x[:4, 30:]], 1)
    return [joined.reshape([11, 4]), x[1].broadcast_to([3, 35]).reshape([7, 15]), shuffled]


@_program((33, 33), dtypes="float32 int32", tolerance=EXACT)
def _a_temporary_read_through_a_view(x: Array) -> list[Array]:
    """Temporaries that must not be overwritten by a result while a view of them is still needed."""
    first, second, third = x + 1, x + 2, x + 3
    turned = first.transpose([1, 0])
    return [-first, turned - x, second + second[::-1], third - third[:1]]


@_program((37, 1031), (1031,), dtypes="float32 int32", tolerance=EXACT)
def _large_temporaries(x: Array, bias: Array) -> list[Array]:
    """Temporaries that are large enough for a device to reuse their memory."""
    hidden = p.minimum(p.maximum(bias - (-x + bias), 0), 1)
    return [p.select(x < bias, hidden, 0), p.maximum((-x).transpose([1, 0]), 1)]


@_program((13, 9), (5, 9), tolerance=EXACT)
def _indices_computed_in_the_program(table: Array, rows: Array) -> list[Array]:
    """A scatter and gathers whose indices come from an argmax and a sort."""
    best, order = p.argmax(rows, 1), p.argsort(table[:, 0], descending=True)
    updated = p.scatter(-table, best, rows, "max")
    return [p.gather(abs(updated), order), p.gather(table.transpose([1, 0]), best * 3 - 5, 1)]


@_program((), (), dtypes="float32 float64")
def _scalars(x: Array, y: Array) -> list[Array]:
    """Ops on values that have a single element."""
    error = p.select(x < y, x * 3 - y, p.exp(y)).reshape([1, 1])
    return [p.reduce_sum(error.broadcast_to([3, 1]) * x), x - 0.01 * error[0, 0], ~(x < y)]


@_program(*[(67,)] * 150, dtypes="int32", tolerance=EXACT)
def _more_inputs_than_a_kernel_takes(*terms: Array) -> Array:
    """A sum of more inputs than OpenCL promises a kernel as arguments."""
    return sum(terms[1:], terms[0])


@_program((4,), dtypes="uint32", tolerance=EXACT)
def _uniform_numbers(state: Array) -> Array:
    """Random bits that are sliced and converted to floats."""
    bits = c.random_bits(state + 1, blocks=17).reshape([68])[:67]
    return (bits >> 8).astype(np.float32) * 2**-24
