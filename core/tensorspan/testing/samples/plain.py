"""Plain samples of every op, in every dtype: the shapes and attributes of ordinary models.

The other samples look for trouble, so a particular device may decline them all. These have finite
values, batches of one, channels in multiples of 8, and the constants that models have.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorspan.backend import Array, composites, transformer_ops
from tensorspan.backend import primitives as p
from tensorspan.dtypes import NDArray, NumpyDType, is_bool, is_float
from tensorspan.testing.samples.draw import BOOL, FLOAT16, FLOAT32, INT32, Draw, Shape
from tensorspan.testing.samples.elementwise import BINARY, UNARY_AND_BINARY, applied
from tensorspan.testing.samples.sample import Sample, Traced, dtypes_of, one_node
from tensorspan.testing.tolerance import EXACT, Tolerance, product_of, sum_of

_IMAGE, _MATRIX = (1, 4, 4, 8), (8, 16)
_NONE, _ONE = ((0, 0), (0, 0)), ((1, 1), (1, 1))
# The constant operands of relu and relu6. Other ops get the constant 2.
_SCALARS = {"maximum": 0, "minimum": 6}
# The ranges of operands for the functions that are not finite everywhere.
_DOMAINS = {
    **dict.fromkeys(("log", "log1p", "sqrt", "rsqrt", "pow"), (0.25, 2.0)),
    **dict.fromkeys(("asin", "acos", "atanh"), (-0.9, 0.9)),
    "acosh": (1.25, 4.0),
}
# The window, the stride, the padding and the groups of each convolution.
_CONVOLUTIONS = [
    (1, 1, _NONE, 1),
    (3, 1, _NONE, 1),
    (3, 1, _ONE, 1),
    (3, 2, _ONE, 1),
    (3, 1, _ONE, 8),
]
_POOL: dict[str, Any] = {"window": (2, 2), "strides": (2, 2), "padding": _NONE}


@functools.cache
def plain_samples_of(op: str) -> tuple[Sample, ...]:
    """Return the plain samples of `op`, with those of the commonest dtype first."""
    draw = Draw(f"plain {op}")
    return tuple(sample for dtype in dtypes_of(op) for sample in _Cases(op, dtype, draw))


class _Cases:
    """The plain samples of one op in one dtype."""

    def __init__(self, op: str, dtype: NumpyDType, draw: Draw) -> None:
        self.op, self.dtype, self.draw = op, dtype, draw

    def __iter__(self) -> Iterator[Sample]:
        if self.op in UNARY_AND_BINARY:
            return self._elementwise()
        if self.op.startswith("conv2d"):
            return self._convolutions()
        return self._others()

    def _data(self, *shape: int) -> NDArray:
        """Draw floats between -2 and 2, or small integers."""
        draw = self.draw.plain if is_float(self.dtype) else self.draw.whole
        return draw(self.dtype, shape)

    def _node(
        self, function: Traced, *operands: Shape | NDArray, within: Tolerance = EXACT, **attrs: Any
    ) -> Sample:
        """Return a sample whose operands are the given arrays, or data of the given shapes."""
        arrays = (self._data(*x) if isinstance(x, tuple) else x for x in operands)
        return one_node(self.op, function, *arrays, tolerance=within, **attrs)

    def _elementwise(self) -> Iterator[Sample]:
        x = self._data(*_IMAGE)
        if self.op in _DOMAINS and is_float(self.dtype):
            x = self.draw.random.uniform(*_DOMAINS[self.op], _IMAGE).astype(self.dtype)
        if self.op not in BINARY:
            yield applied(self.op, x)
            return
        yield applied(self.op, x, self._data(*_IMAGE))
        yield applied(self.op, self._data(*_MATRIX), self._data(16)).with_constants([1])
        wide = x if is_bool(self.dtype) else (x * 4).astype(self.dtype)
        scalar = np.array(_SCALARS.get(self.op, 2)).astype(self.dtype)
        yield applied(self.op, wide, scalar).with_constants([1])

    def _convolutions(self) -> Iterator[Sample]:
        node = functools.partial(self._node, getattr(composites, self.op), within=sum_of(72))
        for window, stride, padding, groups in _CONVOLUTIONS:
            attrs: dict[str, Any] = {"padding": padding, "groups": groups}
            attrs |= {"strides": (stride, stride), "dilations": (1, 1)}
            side = p.window_count(4 + sum(padding[0]), window, stride, 1)
            filters, result = (window, window, 8 // groups, 8), (1, side, side, 8)
            if self.op == "conv2d":
                yield from _with_weights_too(node(_IMAGE, filters, **attrs))
            elif self.op == "conv2d_input_grad":
                yield node(result, filters, size=(4, 4), **attrs).with_constants([1])
            else:
                yield node(_IMAGE, result, window=(window, window), **attrs)

    def _others(self) -> Iterator[Sample]:
        op, dtype, node = self.op, self.dtype, self._node
        rows = np.array([5, 0, 7, 2], INT32)
        match op:
            case "cast":
                yield node(Array.astype, _IMAGE, dtype=FLOAT16 if dtype == FLOAT32 else FLOAT32)
            case "select":
                yield node(p.select, self.draw.plain(BOOL, _IMAGE), _IMAGE, _IMAGE)
            case "full":
                for value in (0, 1):
                    yield node(p.full, shape=(), value=value, dtype=dtype)
            case "iota":
                yield node(p.iota, size=16, dtype=dtype)
            case "reshape":
                yield node(Array.reshape, _IMAGE, shape=(1, 128))
            case "transpose":
                yield node(Array.transpose, _MATRIX, axes=(1, 0))
                yield node(Array.transpose, _IMAGE, axes=(0, 3, 1, 2))
            case "broadcast":
                yield node(Array.broadcast_to, (1, 16), shape=_MATRIX)
            case "slice":
                yield node(lambda x: x[:, 1:3, 1:3], _IMAGE)
            case "concat":
                yield node(lambda x, y: p.concat([x, y], 3), _IMAGE, _IMAGE)
            case "pad":
                widths, zero = [(0, 0), *_ONE, (0, 0)], np.zeros((), dtype)
                yield node(lambda x, y: p.pad(x, widths, y), _IMAGE, zero).with_constants([1])
            case "gather":
                yield (lookup := node(p.gather, _MATRIX, rows))
                yield lookup.with_constants([0])
            case "scatter":
                yield node(p.scatter, _MATRIX, rows, (4, 16))
            case "reduce_sum" | "reduce_prod" | "reduce_max" | "reduce_min":
                within = {"reduce_sum": sum_of(16), "reduce_prod": product_of(16)}.get(op, EXACT)
                yield node(getattr(p, op), _MATRIX, axes=(1,), within=within)
                yield node(getattr(p, op), _IMAGE, axes=(1, 2), within=within)
            case "argmax" | "argmin" | "cumsum" | "cumprod":
                within = {"cumsum": sum_of(16), "cumprod": product_of(16)}.get(op, EXACT)
                yield node(getattr(p, op), _MATRIX, axis=1, within=within)
            case "argsort":
                yield node(p.argsort, _MATRIX, descending=True)
            case "sort":
                yield node(composites.sort, _MATRIX, descending=True)
            case "softmax":
                yield node(composites.softmax, _MATRIX, within=Tolerance(relative=36))
            case "matmul":
                for shapes in [(_MATRIX, (16, 16)), ((1, 32), (32, 32)), ((2, 8, 8), (2, 8, 8))]:
                    yield from _with_weights_too(node(p.matmul, *shapes, within=sum_of(32)))
            case "unfold":
                yield node(p.unfold, _IMAGE, window=(2, 2), strides=(1, 1))
            case "fold":
                yield node(
                    p.fold, (1, 3, 3, 2, 2, 8), size=(4, 4), strides=(1, 1), within=sum_of(4)
                )
            case "max_pool":
                yield node(composites.max_pool, _IMAGE, **_POOL)
            case "sum_pool":
                yield node(composites.sum_pool, _IMAGE, within=sum_of(4), **_POOL)
            case "max_pool_grad":
                yield node(composites.max_pool_grad, _IMAGE, (1, 2, 2, 8), **_POOL)
            case "bilinear":
                doubled = np.array([[0, 0, 1, 1], [0, 1, 1, 2], [0, 0.5, 0, 0.5]], dtype)
                resized = node(composites.bilinear, _IMAGE, doubled, doubled, within=sum_of(4))
                yield resized.with_constants([1, 2])
            case "random_bits":
                yield node(composites.random_bits, (4,), blocks=8)
            case "attention":
                heads, past = [(1, 2, 8, 8)] * 3, np.zeros(1, INT32)
                attention = functools.partial(transformer_ops.attention, scale=8**-0.5)
                yield node(attention, *heads, past, within=sum_of(16)).with_constants([3])
            case "packed_matmul":
                packed = self.draw.plain(np.dtype(np.uint8), (8, 1, 16))
                scales = (self._data(8, 1) / 16).astype(dtype)
                product = functools.partial(transformer_ops.packed_matmul, bits=4)
                sample = node(product, (1, 32), packed, scales, within=sum_of(32))
                yield sample.with_constants([1, 2])


def _with_weights_too(sample: Sample) -> tuple[Sample, Sample]:
    """Return `sample`, and the same with constant weights, for which a device may have a kernel."""
    return sample, sample.with_constants([1])
