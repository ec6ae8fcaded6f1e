"""The composites: program ops that carry their own definition in simpler ops.

A device claims a composite only if it has a quicker way than the definition. A device that declines
one is given the definition instead, so a backend needs none of these.

Each op is a function of the same name. Its positional parameters are the node's operands, which the
descriptions call x, y and z. Its keyword-only parameters are the node's attributes. Its body is the
definition, and calling it on `Array`s records a single node. All operands and the result have one
dtype, and no operand of a node is empty.

The ops on images share these conventions:

- An image is [N, H, W, C]: batch, height, width and channels.
- Filters are [height, width, C / groups, outputs].
- `window`, `size`, `strides` and `dilations` are pairs of (height, width). A stride is the distance
  between windows, and a dilation is the distance between the elements of one window.
- `padding` is ((top, bottom), (left, right)), and is added to the image before windows are taken.
- `rows` and `columns` in a shape count the windows that fit in the padded image, as
  `primitives.window_count` does.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeAlias

import numpy as np

from tensorspan.backend import primitives as p
from tensorspan.backend.catalog import FLOATS, NUMBERS, PROGRAM_OPS, DTypes, Family, ProgramOp
from tensorspan.backend.primitives import Pair
from tensorspan.backend.program import Attributes, Node, Program, Value
from tensorspan.backend.sizes import hashing_pins
from tensorspan.backend.tracing import Array, emit, of_one_dtype, trace
from tensorspan.dtypes import is_float, is_half

Padding: TypeAlias = tuple[Pair, Pair]
_Arguments = ParamSpec("_Arguments")


def decompose(node: Node) -> Program | None:
    """Return a program that computes a composite `node` in simpler ops, or None for a primitive.

    The program's inputs are the node's operands, in order, and its one output is the node's result.
    """
    if PROGRAM_OPS[node.op].definition is None:
        return None
    return _definition(node.op, node.inputs, node.attrs)


def _definition(op: str, operands: Sequence[Value | Array], attrs: Attributes) -> Program:
    """Return the definition of a composite, from the cache if it has been traced before."""
    # Hashed by its formula, a size is equal only to itself. So the cache cannot hand back a program
    # with another stage's symbols, and the guards of a cached program are already recorded.
    token = hashing_pins.set(False)
    try:
        return _traced(op, tuple(Value(0, x.dtype, x.shape) for x in operands), attrs)
    finally:
        hashing_pins.reset(token)


@functools.lru_cache(maxsize=1024)
def _traced(op: str, inputs: tuple[Value, ...], attrs: Attributes) -> Program:
    """Trace the definition of the composite `op` for these operands and attributes."""
    definition = PROGRAM_OPS[op].definition
    assert definition is not None
    return trace(functools.partial(definition, **attrs), *inputs)


def _composite(
    family: Family, dtypes: DTypes, **traits: Any
) -> Callable[[Callable[_Arguments, Array]], Callable[_Arguments, Array]]:
    """Return a decorator that adds a function to `PROGRAM_OPS` as a composite.

    The function's name, docstring and body become the op's name, meaning and definition. `traits`
    are further fields of `ProgramOp`. The decorated function records one node for the whole op,
    unless an operand is empty: then it records the definition, so that devices need not handle that
    case.
    """

    def declare(definition: Callable[_Arguments, Array]) -> Callable[_Arguments, Array]:
        name, meaning = definition.__name__, " ".join((inspect.getdoc(definition) or "").split())
        PROGRAM_OPS[name] = ProgramOp(name, family, dtypes, meaning, definition, **traits)

        def record(*operands: Any, **attrs: Any) -> Array:
            arrays = of_one_dtype(name, operands)
            if not all(x.size for x in arrays):
                return definition(*arrays, **attrs)  # type: ignore[arg-type]
            (result,) = _definition(name, arrays, Attributes(**attrs)).outputs
            return emit(name, arrays, result.dtype, result.shape, **attrs)

        record.__doc__ = definition.__doc__
        return record

    return declare


def widened(x: Array) -> Array:
    """Convert a 16-bit float to float32, so that a calculation of several steps rounds once.

    An array of any other dtype is returned unchanged.
    """
    return x.astype(np.float32) if is_half(x.dtype) else x


def taken_from_rows(x: Array, indices: Array) -> Array:
    """Return the elements at `indices` along the last axis, where each row has its own indices."""
    rows = math.prod(x.shape[:-1])
    starts = p.iota(rows, np.int32 if x.size < 2**31 else np.int64) * x.shape[-1]
    flat = indices.astype(starts.dtype) + starts.reshape([*x.shape[:-1], 1]) if x.size else indices
    return p.gather(x.reshape([x.size]), flat)


def _signs_differ(remainder: Array, divisor: Array) -> Array:
    """Find where a truncating division rounded up, and so differs from a flooring one."""
    return p.not_equal(remainder, 0) & ((remainder < 0) ^ (divisor < 0))


@_composite("elementwise", NUMBERS)
def floor_div(x: Array, y: Array) -> Array:
    """floor(x / y). A float quotient is rounded to the dtype first. An integer x / 0 is 0."""
    if is_float(x.dtype):
        return p.floor(x / y)
    return x / y - _signs_differ(p.rem(x, y), y).astype(x.dtype)


@_composite("elementwise", NUMBERS, effort=4)
def floor_mod(x: Array, y: Array) -> Array:
    """The remainder of x / y, with the sign of y. An integer x % 0 is 0."""
    remainder = p.rem(x, y)
    return p.select(_signs_differ(remainder, y), remainder + y, remainder)


@_composite("elementwise", FLOATS, effort=4, tolerates_16_bits="yes")
def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    return (1 / (1 + p.exp(-widened(x)))).astype(x.dtype)


@_composite("reduction", FLOATS, effort=4)
def softmax(x: Array) -> Array:
    """exp(x) divided by its sum along the last axis. The result has the shape of x."""
    wide = widened(x)
    # Subtracting the maximum keeps exp() finite, and cancels out in the division.
    powers = p.exp(wide - p.reduce_max(wide, [-1], keepdims=True))
    return (powers / p.reduce_sum(powers, [-1], keepdims=True)).astype(x.dtype)


@_composite("other", NUMBERS, effort=40, sorts=True)
def sort(x: Array, *, descending: bool) -> Array:
    """The elements of x along the last axis, in the order that `argsort` gives."""
    return taken_from_rows(x, p.argsort(x, descending))


def _windows(
    x: Array, window: Pair, strides: Pair, dilations: Pair, padding: Padding, filler: float = 0
) -> Array:
    """Pad an image with `filler`, and return its windows as [N, rows, columns, *window, C]."""
    return p.unfold(p.pad(x, [(0, 0), *padding, (0, 0)], filler), window, strides, dilations)


def _summed_windows(
    windows: Array, size: Pair, strides: Pair, dilations: Pair, padding: Padding
) -> Array:
    """Add windows back into an image of `size`, without its padding: the adjoint of `_windows`."""
    (top, bottom), (left, right) = padding
    padded = (top + size[0] + bottom, left + size[1] + right)
    return p.fold(windows, padded, strides, dilations)[
        :, top : top + size[0], left : left + size[1]
    ]


def _split_groups(x: Array, rows: int, groups: int, taps: int = 1) -> Array:
    """Rearrange `x` into one matrix for each group of channels.

    `x` holds [rows, taps, channels] in row-major order, where a tap is one position in a window.
    The result is [groups, rows, taps * channels / groups]. With one group, it has no first axis.
    """
    each = x.shape[-1] // groups
    if groups == 1:
        return x.reshape([rows, taps * each])
    split = x.reshape([rows, taps, groups, each])
    return split.transpose([2, 0, 1, 3]).reshape([groups, rows, taps * each])


def _joined_groups(x: Array, shape: tuple[int, ...], taps: int = 1) -> Array:
    """Undo `_split_groups`, and give the result the shape `shape`."""
    if x.rank == 3:
        groups, rows, columns = x.shape
        x = x.reshape([groups, rows, taps, columns // taps]).transpose([1, 2, 0, 3])
    return x.reshape(shape)


def swapped(x: Array) -> Array:
    """Swap the last two axes of `x`, which transposes each of its matrices."""
    return x.transpose([*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _convolution_flops(result: Value, filters: Value) -> int:
    """Count the operations of a convolution. Each of its gradients takes the same number."""
    return 2 * result.size * math.prod(filters.shape[:3])


@_composite("contraction", NUMBERS, count=lambda n: _convolution_flops(n.output, n.inputs[1]))
def conv2d(
    x: Array, filters: Array, *, strides: Pair, dilations: Pair, padding: Padding, groups: int
) -> Array:
    """The cross-correlation of the zero-padded image x with the filters y.

    x is [N, H, W, C], y is [height, width, C / groups, outputs], and the result is [N, rows,
    columns, outputs]. The input channels and the output channels are each cut into `groups`
    consecutive runs, and each run of outputs reads only its own run of inputs. In a depthwise
    convolution, `groups` is C.
    """
    height, width, depth, outputs = filters.shape
    windows = _windows(x, (height, width), strides, dilations, padding)
    batch, rows, columns = windows.shape[:3]
    product = p.matmul(
        _split_groups(windows, batch * rows * columns, groups, height * width),
        _split_groups(filters, height * width * depth, groups),
    )
    return _joined_groups(product, (batch, rows, columns, outputs))


@_composite("contraction", NUMBERS, count=lambda n: _convolution_flops(n.inputs[0], n.inputs[1]))
def conv2d_input_grad(
    grad: Array,
    filters: Array,
    *,
    size: Pair,
    strides: Pair,
    dilations: Pair,
    padding: Padding,
    groups: int,
) -> Array:
    """The gradient of conv2d with respect to its image.

    x is the gradient of conv2d's result, [N, rows, columns, outputs], and y is its filters. The
    result is [N, H, W, C], where `size` is (H, W). The other attributes are those of conv2d.
    """
    height, width, depth, _ = filters.shape
    batch, rows, columns, _ = grad.shape
    product = p.matmul(
        _split_groups(widened(grad), batch * rows * columns, groups),
        swapped(_split_groups(widened(filters), height * width * depth, groups)),
    )
    shape = (batch, rows, columns, height, width, depth * groups)
    windows = _joined_groups(product, shape, height * width)
    return _summed_windows(windows, size, strides, dilations, padding).astype(grad.dtype)


@_composite("contraction", NUMBERS, count=lambda n: _convolution_flops(n.inputs[1], n.output))
def conv2d_filter_grad(
    x: Array,
    grad: Array,
    *,
    window: Pair,
    strides: Pair,
    dilations: Pair,
    padding: Padding,
    groups: int,
) -> Array:
    """The gradient of conv2d with respect to its filters.

    x is conv2d's image, and y is the gradient of its result, [N, rows, columns, outputs]. The
    result is [height, width, C / groups, outputs], where `window` is (height, width). The other
    attributes are those of conv2d.
    """
    batch, rows, columns, outputs = grad.shape
    pixels, windows = batch * rows * columns, _windows(x, window, strides, dilations, padding)
    product = p.matmul(
        swapped(_split_groups(windows, pixels, groups, window[0] * window[1])),
        _split_groups(grad, pixels, groups),
    )
    return _joined_groups(product, (*window, x.shape[-1] // groups, outputs))


@_composite("reduction", NUMBERS, tolerates_16_bits="yes")
def max_pool(x: Array, *, window: Pair, strides: Pair, padding: Padding) -> Array:
    """The largest element of each window of the image x, as [N, rows, columns, C].

    The padding holds the dtype's lowest value. A window that holds a NaN gives NaN.
    """
    return p.reduce_max(_windows(x, window, strides, (1, 1), padding, p.lowest(x.dtype)), [3, 4])


@_composite("reduction", NUMBERS)
def sum_pool(x: Array, *, window: Pair, strides: Pair, padding: Padding) -> Array:
    """The sum of each window of the zero-padded image x, as [N, rows, columns, C]."""
    return p.reduce_sum(_windows(x, window, strides, (1, 1), padding), [3, 4])


@_composite("other", FLOATS, tolerates_16_bits="yes")
def max_pool_grad(x: Array, grad: Array, *, window: Pair, strides: Pair, padding: Padding) -> Array:
    """The gradient of max_pool with respect to its image x. The result has the shape of x.

    y is the gradient of max_pool's result, [N, rows, columns, C]. Each element of y is added at the
    position of its window's largest element, or of the first in row-major order if several are
    largest.
    """
    taps, (batch, rows, columns, channels) = window[0] * window[1], grad.shape
    windows = _windows(x, window, strides, (1, 1), padding, -np.inf)
    winner = p.argmax(windows.reshape([batch, rows, columns, taps, channels]), 3)
    chosen = p.equal(winner[..., None, :], p.iota(taps, np.int64)[:, None])
    routed = p.select(chosen, grad[..., None, :], 0).reshape(windows.shape)
    return _summed_windows(routed, (x.shape[1], x.shape[2]), strides, (1, 1), padding)


@_composite("other", (np.dtype(np.float32), np.dtype(np.float64)))
def bilinear(x: Array, rows: Array, columns: Array) -> Array:
    """The image x, sampled between its pixels, as [N, height, width, C].

    y is [3, height]. For each row of the result, it holds the indices of two rows of x and then the
    weight of the second. z is [3, width], and holds the same for columns. Indices are clamped into
    range. With the weight s, the values a and b blend to a + (b - a) * s. Rows are blended first.
    """
    lines = [p.gather(x, rows[i].astype(np.int32), 1) for i in (0, 1)]
    sides = []
    for i in 0, 1:
        top, bottom = (p.gather(line, columns[i].astype(np.int32), 2) for line in lines)
        sides.append(top + (bottom - top) * rows[2, :, None, None])
    left, right = sides
    return left + (right - left) * columns[2, :, None]


_PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def philox(key: Sequence[Array], words: Sequence[Array]) -> Sequence[Array]:
    """Return the four uint32 words that Philox4x32-10 makes of a key's two and a counter's four."""
    for _ in range(10):
        # The int64 product may wrap, but it has the same bits as the unsigned product.
        first, second = (words[2 * i].astype(np.int64) * _PHILOX_MULTIPLIERS[i] for i in (0, 1))
        words = [
            (second >> 32).astype(np.uint32) ^ words[1] ^ key[0],
            second.astype(np.uint32),
            (first >> 32).astype(np.uint32) ^ words[3] ^ key[1],
            first.astype(np.uint32),
        ]
        key = [half + step for half, step in zip(key, _PHILOX_KEY_STEPS, strict=True)]
    return words


@_composite("other", (np.dtype(np.uint32),), effort=40)
def random_bits(state: Array, *, blocks: int) -> Array:
    """Random uint32 words from the generator Philox4x32-10, as [`blocks`, 4].

    x is the vector [key0, key1, c2, c3]. Row i of the result is the generator's output for the key
    (key0, key1) and the counter (i, 0, c2, c3).
    """
    key = [state[0], state[1]]
    words = [p.iota(blocks, np.uint32), p.full((), 0, np.uint32), state[2], state[3]]
    return p.concat([word[:, None] for word in philox(key, words)], 1)
