"""The composite program ops, each defined in simpler ops.

A device may claim one whole; one that declines gets the definition. Images are [N, H, W, C],
filters are [height, width, C / groups, outputs], and `padding` is ((top, bottom), (left, right)).
No composite is given an empty operand.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias

import numpy as np

from tensorspan.backend import primitives as p
from tensorspan.backend.catalog import FLOATS, NUMBERS, PROGRAM_OPS, DTypes, Family, ProgramOp
from tensorspan.backend.primitives import Pair
from tensorspan.backend.program import Attributes, Node, Program, Value
from tensorspan.backend.tracing import Array, emit, of_one_dtype, trace

Padding: TypeAlias = tuple[Pair, Pair]
_Arguments = ParamSpec("_Arguments")


def decompose(node: Node) -> Program | None:
    """A program that computes `node` from its inputs in simpler ops. None for a primitive."""
    if PROGRAM_OPS[node.op].definition is None:
        return None
    return _traced(node.op, tuple(Value(0, x.dtype, x.shape) for x in node.inputs), node.attrs)


@functools.lru_cache(maxsize=1024)
def _traced(op: str, inputs: tuple[Value, ...], attrs: Attributes) -> Program:
    definition = PROGRAM_OPS[op].definition
    assert definition is not None
    return trace(functools.partial(definition, **attrs), *inputs)


def _composite(
    family: Family, dtypes: DTypes
) -> Callable[[Callable[_Arguments, Array]], Callable[_Arguments, Array]]:
    """Positional parameters are the operands, and keyword-only ones are the attributes."""

    def declare(definition: Callable[_Arguments, Array]) -> Callable[_Arguments, Array]:
        name, meaning = definition.__name__, " ".join((inspect.getdoc(definition) or "").split())
        PROGRAM_OPS[name] = ProgramOp(name, family, dtypes, meaning, definition)

        def record(*operands: Any, **attrs: Any) -> Array:
            arrays = of_one_dtype(name, operands)
            if not all(x.size for x in arrays):
                return definition(*arrays, **attrs)  # type: ignore[arg-type]
            inputs = tuple(Value(0, x.dtype, x.shape) for x in arrays)
            (result,) = _traced(name, inputs, Attributes(**attrs)).outputs
            return emit(name, arrays, result.dtype, result.shape, **attrs)

        return record

    return declare


def widened(x: Array) -> Array:
    """float16 as float32, so that a calculation of several steps rounds only once."""
    return x.astype(np.float32) if x.dtype == np.float16 else x


def _signs_differ(remainder: Array, divisor: Array) -> Array:
    return p.not_equal(remainder, 0) & ((remainder < 0) ^ (divisor < 0))


@_composite("elementwise", NUMBERS)
def floor_div(x: Array, y: Array) -> Array:
    """floor(x / y), where a float quotient is rounded to the dtype first; an integer x / 0 is 0"""
    if x.dtype.kind == "f":
        return p.floor(x / y)
    return x / y - _signs_differ(p.rem(x, y), y).astype(x.dtype)


@_composite("elementwise", NUMBERS)
def floor_mod(x: Array, y: Array) -> Array:
    """the remainder with the sign of y; an integer x % 0 is 0"""
    remainder = p.rem(x, y)
    return p.select(_signs_differ(remainder, y), remainder + y, remainder)


@_composite("elementwise", FLOATS)
def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x))"""
    return (1 / (1 + p.exp(-widened(x)))).astype(x.dtype)


@_composite("reduction", FLOATS)
def softmax(x: Array) -> Array:
    """exp(x) over its sum along the last axis"""
    wide = widened(x)
    # The shift keeps exp() finite, and cancels out.
    powers = p.exp(wide - p.reduce_max(wide, [-1], keepdims=True))
    return (powers / p.reduce_sum(powers, [-1], keepdims=True)).astype(x.dtype)


def _windows(
    x: Array, window: Pair, strides: Pair, dilations: Pair, padding: Padding, filler: float = 0
) -> Array:
    return p.unfold(p.pad(x, [(0, 0), *padding, (0, 0)], filler), window, strides, dilations)


def _overlap(windows: Array, size: Pair, strides: Pair, dilations: Pair, padding: Padding) -> Array:
    """The adjoint of `_windows`."""
    (top, bottom), (left, right) = padding
    padded = (top + size[0] + bottom, left + size[1] + right)
    return p.fold(windows, padded, strides, dilations)[
        :, top : top + size[0], left : left + size[1]
    ]


def _by_group(x: Array, rows: int, groups: int, taps: int = 1) -> Array:
    """[rows * taps, channels] as one matrix for each group: [groups, rows, taps * its channels]."""
    each = x.shape[-1] // groups
    if groups == 1:
        return x.reshape([rows, taps * each])
    split = x.reshape([rows, taps, groups, each])
    return split.transpose([2, 0, 1, 3]).reshape([groups, rows, taps * each])


def _from_groups(x: Array, shape: tuple[int, ...], taps: int = 1) -> Array:
    """The inverse of `_by_group`."""
    if x.rank == 3:
        groups, rows, columns = x.shape
        x = x.reshape([groups, rows, taps, columns // taps]).transpose([1, 2, 0, 3])
    return x.reshape(shape)


def swapped(x: Array) -> Array:
    """Swap the last two axes of `x`, which transposes each of its matrices."""
    return x.transpose([*range(x.rank - 2), x.rank - 1, x.rank - 2])


@_composite("contraction", NUMBERS)
def conv2d(
    x: Array, filters: Array, *, strides: Pair, dilations: Pair, padding: Padding, groups: int
) -> Array:
    """the cross-correlation of the zero-padded image x with the filters y. Input and output
    channels each form `groups` consecutive runs; depthwise, `groups` is C"""
    height, width, depth, outputs = filters.shape
    windows = _windows(x, (height, width), strides, dilations, padding)
    batch, rows, columns = windows.shape[:3]
    product = p.matmul(
        _by_group(windows, batch * rows * columns, groups, height * width),
        _by_group(filters, height * width * depth, groups),
    )
    return _from_groups(product, (batch, rows, columns, outputs))


@_composite("contraction", NUMBERS)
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
    """the gradient of conv2d for its image, whose height and width are `size`, from the gradient
    x of its result and the filters y"""
    height, width, depth, _ = filters.shape
    batch, rows, columns, _ = grad.shape
    product = p.matmul(
        _by_group(widened(grad), batch * rows * columns, groups),
        swapped(_by_group(widened(filters), height * width * depth, groups)),
    )
    shape = (batch, rows, columns, height, width, depth * groups)
    windows = _from_groups(product, shape, height * width)
    return _overlap(windows, size, strides, dilations, padding).astype(grad.dtype)


@_composite("contraction", NUMBERS)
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
    """the gradient of conv2d for its filters, whose height and width are `window`, from the image
    x and the gradient y of its result"""
    batch, rows, columns, outputs = grad.shape
    pixels, windows = batch * rows * columns, _windows(x, window, strides, dilations, padding)
    product = p.matmul(
        swapped(_by_group(windows, pixels, groups, window[0] * window[1])),
        _by_group(grad, pixels, groups),
    )
    return _from_groups(product, (*window, x.shape[-1] // groups, outputs))


@_composite("reduction", NUMBERS)
def max_pool(x: Array, *, window: Pair, strides: Pair, padding: Padding) -> Array:
    """the largest element of each window; NaN wins, and padding is the dtype's lowest value"""
    return p.reduce_max(_windows(x, window, strides, (1, 1), padding, p.lowest(x.dtype)), [3, 4])


@_composite("reduction", NUMBERS)
def sum_pool(x: Array, *, window: Pair, strides: Pair, padding: Padding) -> Array:
    """the sum of each window of the zero-padded image"""
    return p.reduce_sum(_windows(x, window, strides, (1, 1), padding), [3, 4])


@_composite("other", FLOATS)
def max_pool_grad(x: Array, grad: Array, *, window: Pair, strides: Pair, padding: Padding) -> Array:
    """the gradient of max_pool for its image x: each element of y goes to the first largest
    element of its window"""
    taps, (batch, rows, columns, channels) = window[0] * window[1], grad.shape
    windows = _windows(x, window, strides, (1, 1), padding, -np.inf)
    winner = p.argmax(windows.reshape([batch, rows, columns, taps, channels]), 3)
    chosen = p.equal(winner[..., None, :], p.iota(taps, np.int64)[:, None])
    routed = p.select(chosen, grad[..., None, :], 0).reshape(windows.shape)
    return _overlap(routed, (x.shape[1], x.shape[2]), strides, (1, 1), padding)


@_composite("other", (np.dtype(np.float32), np.dtype(np.float64)))
def bilinear(x: Array, rows: Array, columns: Array) -> Array:
    """the image x sampled between its pixels. y is [3, height] and z is [3, width]: for each
    sample, two rows or columns, which are clamped, and the second one's share. With a share s,
    a and b blend to a + (b - a) * s; rows are blended first"""
    lines = [p.gather(x, rows[i].astype(np.int32), 1) for i in (0, 1)]
    sides = []
    for i in 0, 1:
        top, bottom = (p.gather(line, columns[i].astype(np.int32), 2) for line in lines)
        sides.append(top + (bottom - top) * rows[2, :, None, None])
    left, right = sides
    return left + (right - left) * columns[2, :, None]


_PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


@_composite("other", (np.dtype(np.uint32),))
def random_bits(state: Array, *, blocks: int) -> Array:
    """[`blocks`, 4] words of Philox4x32-10. x is [key0, key1, c2, c3], and row i comes from the
    counter (i, 0, c2, c3)"""
    key = [state[0], state[1]]
    words = [p.iota(blocks, np.uint32), p.full((), 0, np.uint32), state[2], state[3]]
    for _ in range(10):
        # A wrapped int64 product has the same bits as the unsigned one.
        first, second = (words[2 * i].astype(np.int64) * _PHILOX_MULTIPLIERS[i] for i in (0, 1))
        words = [
            (second >> 32).astype(np.uint32) ^ words[1] ^ key[0],
            second.astype(np.uint32),
            (first >> 32).astype(np.uint32) ^ words[3] ^ key[1],
            first.astype(np.uint32),
        ]
        key = [half + step for half, step in zip(key, _PHILOX_KEY_STEPS, strict=True)]
    return p.concat([word[:, None] for word in words], 1)
