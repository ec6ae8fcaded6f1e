"""For each program op, a few natural uses, each written for our programs and for PyTorch."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from tensorspan.backend import PROGRAM_OPS, composites, transformer_ops
from tensorspan.backend import primitives as p

SAME = ((1, 1), (1, 1))
RENAMED = {
    "copy": "clone",
    "rint": "round",
    "rem": "fmod",
    "equal": "eq",
    "is_nan": "isnan",
    "is_inf": "isinf",
    "floor_div": "floor_divide",
    "floor_mod": "remainder",
    "shift_left": "bitwise_left_shift",
    "shift_right": "bitwise_right_shift",
    "reduce_sum": "sum",
    "reduce_prod": "prod",
    "reduce_max": "amax",
    "reduce_min": "amin",
} | {f"bit_{name}": f"bitwise_{name}" for name in ("not", "and", "or", "xor")}
BINARY = """add sub mul div rem pow atan2 maximum minimum bit_and bit_or bit_xor shift_left
shift_right equal not_equal less less_equal floor_div floor_mod""".split()
ALONG_AN_AXIS = "reduce_sum reduce_prod reduce_max reduce_min argmax argmin cumsum cumprod".split()


class Case(NamedTuple):
    op: str
    detail: str
    ours: Callable
    theirs: Callable
    arrays: list


@functools.cache
def _noise(size):
    return np.random.default_rng(0).random(size, np.float32)


def floats(*shape, low=0.1, high=0.9):
    return _noise(math.prod(shape)).reshape(shape) * np.float32(high - low) + np.float32(low)


def integers(*shape, limit):
    return np.random.default_rng(1).integers(limit, size=shape, dtype=np.int32)


def _functions(op):
    name = {"abs": "absolute", "pow": "power"}.get(op, op)
    ours = getattr(p, name, None) or getattr(composites, name)
    return ours, getattr(torch, RENAMED.get(op, op))


def _elementwise(shapes):
    """The shape matters only where an operand is broadcast, and that is alike for all ops."""
    rows, columns = square = shapes["square"]
    x, bits = floats(*square), integers(*square, limit=16)
    for op in (name for name, op in PROGRAM_OPS.items() if op.family == "elementwise"):
        if op not in ("cast", "select"):
            first = bits if op.startswith(("bit", "shift")) else x + 1 if op == "acosh" else x
            yield Case(op, "square", *_functions(op), [first, first.T.copy()][: 1 + (op in BINARY)])
    yield Case("cast", "square", lambda x: x.astype(np.float16), lambda x: x.half(), [x])
    yield Case("select", "square", p.select, torch.where, [x < 0.5, x, x + 1])
    for name, (rows, columns) in shapes.items():
        for detail, other in ("a row", (1, columns)), ("a column", (rows, 1)):
            arrays = [floats(rows, columns), floats(*other)]
            yield Case("add", f"{name} and {detail}", p.add, torch.add, arrays)


def _along_axes(name, shape):
    x, near_one = floats(*shape), floats(*shape, low=1 - 2**-20, high=1 + 2**-20)
    for axis in (axis for axis in (0, 1) if shape[axis] > 1):
        for op in ALONG_AN_AXIS:
            ours, theirs = _functions(op)
            along = {"axes": [axis]} if op.startswith("reduce") else {"axis": axis}
            functions = functools.partial(ours, **along), functools.partial(theirs, dim=axis)
            yield Case(op, f"{name}, axis {axis}", *functions, [near_one if "prod" in op else x])
    yield Case("softmax", name, composites.softmax, lambda x: x.softmax(1), [x])
    yield Case("argsort", name, p.argsort, lambda x: x.argsort(dim=1, stable=True), [x])
    sort = functools.partial(composites.sort, descending=False)
    yield Case("sort", name, sort, lambda x: x.sort().values, [x])


def _movement(name, shape):
    (rows, columns), x = shape, floats(*shape)
    uses = {
        "full": (lambda x: p.full(shape, 2, np.float32), lambda x: torch.full_like(x, 2)),
        "iota": (lambda x: p.iota(x.size), lambda x: torch.arange(x.numel(), device=x.device)),
        "reshape": (lambda x: x.reshape([x.size]), lambda x: x.flatten().clone()),
        "transpose": (lambda x: x.transpose([1, 0]), lambda x: x.T.contiguous()),
        "broadcast": (lambda x: x[:1].broadcast_to(shape), lambda x: x[:1].expand(shape).clone()),
        "slice": (lambda x: x[:, 1:-1], lambda x: x[:, 1:-1].clone()),
        "concat": (lambda x: p.concat([x, x], 1), lambda x: torch.cat([x, x], 1)),
        "pad": (lambda x: p.pad(x, [(0, 0), (1, 1)]), lambda x: functional.pad(x, (1, 1))),
    }
    for op, functions in uses.items():
        if name == "square" or op in ("slice", "concat", "pad") or (rows > 1 and op == "transpose"):
            yield Case(op, name, *functions, [x])
    table = x if rows > 1 else x.reshape(columns)
    indices = integers(len(table), limit=len(table))
    yield Case("gather", name, p.gather, lambda x, i: x.index_select(0, i), [table, indices])
    add = functools.partial(p.scatter, combine="add")
    yield Case("scatter", name, add, lambda x, i, y: x.index_add(0, i, y), [table, indices, table])


def _nchw(x):
    return x.permute(0, 3, 1, 2)


def _nhwc(x):
    return x.permute(0, 2, 3, 1)


def _convolutions(name, shape, groups):
    channels = shape[-1]
    x, filters = floats(*shape), floats(3, 3, channels // groups, channels)
    ours = {"strides": (1, 1), "dilations": (1, 1), "padding": SAME, "groups": groups}
    theirs, grad = {"padding": 1, "groups": groups}, torch.nn.grad
    image_shape, filter_shape = (shape[0], channels, *shape[1:3]), filters.T.shape

    def turned(filters):
        return filters.permute(3, 2, 0, 1)

    yield Case(
        "conv2d",
        name,
        functools.partial(composites.conv2d, **ours),
        lambda x, w: _nhwc(torch.conv2d(_nchw(x), turned(w), **theirs)),
        [x, filters],
    )
    yield Case(
        "conv2d_input_grad",
        name,
        functools.partial(composites.conv2d_input_grad, size=shape[1:3], **ours),
        lambda y, w: _nhwc(grad.conv2d_input(image_shape, turned(w), _nchw(y), **theirs)),
        [x, filters],
    )
    yield Case(
        "conv2d_filter_grad",
        name,
        functools.partial(composites.conv2d_filter_grad, window=(3, 3), **ours),
        lambda x, y: grad.conv2d_weight(_nchw(x), filter_shape, _nchw(y), **theirs).permute(
            2, 3, 1, 0
        ),
        [x, x],
    )


def _windows(name, shape):
    x, (batch, height, width, channels) = floats(*shape), shape
    halved, pairs = (batch, height // 2, width // 2), {"window": (2, 2), "strides": (2, 2)}
    pool = pairs | {"padding": ((0, 0), (0, 0))}

    def max_pool_grad(x, grad):
        _, at = functional.max_pool2d(_nchw(x), 2, return_indices=True)
        backward = torch.ops.aten.max_pool2d_with_indices_backward
        return _nhwc(backward(_nchw(grad), _nchw(x), 2, 2, 0, 1, False, at))

    def doubling(size):
        at = np.arange(2 * size) * (size - 1) / (2 * size - 1)
        return np.array([at // 1, at // 1 + 1, at % 1], np.float32)

    def resized(x, *_):
        return _nhwc(functional.interpolate(_nchw(x), None, 2, "bilinear", align_corners=True))

    uses = {
        "max_pool": (pool, lambda x: _nhwc(functional.max_pool2d(_nchw(x), 2)), [x]),
        "sum_pool": (
            pool,
            lambda x: _nhwc(functional.avg_pool2d(_nchw(x), 2, divisor_override=1)),
            [x],
        ),
        "max_pool_grad": (pool, max_pool_grad, [x, floats(*halved, channels)]),
        "bilinear": ({}, resized, [x, doubling(height), doubling(width)]),
        "unfold": (
            pairs,
            lambda x: x.unfold(1, 2, 2).unfold(2, 2, 2).movedim(3, 5).contiguous(),
            [x],
        ),
        "fold": (
            {"size": (height, width), "strides": (2, 2)},
            lambda x: x.transpose(2, 3).reshape(shape),
            [floats(*halved, 2, 2, channels)],
        ),
    }
    for op, (attrs, theirs, arrays) in uses.items():
        ours = getattr(p, op, None) or getattr(composites, op)
        yield Case(op, name, functools.partial(ours, **attrs), theirs, arrays)


def _products(side):
    area = side * side
    for name, (rows, depth, columns) in {
        "square": (side // 2,) * 3,
        "long": (64, area // 64, 64),
        "wide": (8, side, side),
        "thin": (area // 64, 64, 8),
        "a row": (1, side, side),
        "a column": (side, side, 1),
    }.items():
        arrays = [floats(rows, depth), floats(depth, columns)]
        yield Case("matmul", name, p.matmul, torch.matmul, arrays)
    for name, (heads, queries, keys) in {
        "square": (8, side // 4, side // 4),
        "thin": (32, 1, side),
    }.items():
        key = floats(1, heads, keys, 64)
        yield Case(
            "attention",
            name,
            functools.partial(transformer_ops.attention, scale=1 / 8),
            lambda q, k, v, _: functional.scaled_dot_product_attention(q, k, v),
            [floats(1, heads, queries, 64), key, key, np.zeros(1, np.int32)],
        )
    for name, rows in {"a row": 1, "wide": 64}.items():
        # PyTorch has no such op for float32, so it multiplies by the weights already expanded.
        packed = integers(side, side // 32, 32, limit=256).astype(np.uint8)
        scales = floats(side, side // 32)
        expanded = ((packed - np.float32(128)) * scales[..., None]).reshape(side, side)
        yield Case(
            "packed_matmul",
            name,
            lambda x, packed, scales, _: transformer_ops.packed_matmul(x, packed, scales, bits=8),
            lambda x, _, __, weights: x @ weights.T,
            [floats(rows, side), packed, scales, expanded],
        )


def cases(side):
    """Yield the cases whose largest operands have about `side` squared elements."""
    area = side * side
    shapes = {
        "long": (1, area),
        "wide": (64, area // 64 + 1),
        "square": (side, side),
        "thin": (area // 8, 8),
    }
    yield from _elementwise(shapes)
    for name, shape in shapes.items():
        yield from _along_axes(name, shape)
        yield from _movement(name, shape)
    for name, (size, channels) in {"thin": (256, 3), "square": (56, 64), "wide": (14, 512)}.items():
        shape = (max(area // (2 * size * size * channels), 1), size, size, channels)
        yield from _convolutions(name, shape, 1)
        yield from _windows(name, shape)
        if name == "square":
            yield from _convolutions("depthwise", shape, channels)
    yield from _products(side)
    yield Case(
        "random_bits",
        "long",
        functools.partial(composites.random_bits, blocks=area // 4),
        lambda x: torch.empty(area // 4, 4, dtype=torch.int32, device=x.device).random_(),
        [np.zeros(4, np.uint32)],
    )
