"""Reductions and scans."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from tensorspan.backend import Node
from tensorspan.backend.sizes import surely_at_most
from tensorspan_numpy.kernels.loops import FEW
from tensorspan_numpy.kernels.table import Kernel, NDArray, builds, gives_floats, kernel, widened

# The most floats that are added one after another. Longer sums are added as a tree.
_RUN = 128


def _reduce(ufunc: np.ufunc, node: Node) -> Kernel:
    axes = node.attrs["axes"]
    return lambda x: ufunc.reduce(x, axes, x.dtype, keepdims=True)


builds("reduce_max")(functools.partial(_reduce, np.maximum))
builds("reduce_min")(functools.partial(_reduce, np.minimum))
builds("reduce_prod")(lambda node: widened(_reduce(np.multiply, node), node))


@builds("reduce_sum")
def _reduce_sum(node: Node) -> Kernel:
    axes = node.attrs["axes"]
    if not gives_floats(node) or _is_short_sum(node.inputs[0].size, node.output.size):
        return widened(_reduce(np.add, node), node)
    return widened(lambda x: _float_sum(x.shape, axes)(x), node)


def _is_short_sum(terms: int, totals: int) -> bool:
    return surely_at_most(terms, FEW) and surely_at_most(terms, _RUN * totals)


@functools.lru_cache(maxsize=256)
def _float_sum(source: tuple[int, ...], axes: tuple[int, ...]) -> Kernel:
    """The kernel that sums floats of the shape `source` over `axes`."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(source))
    passes, outer, inner = [], 1, math.prod(source)
    if _is_short_sum(inner, math.prod(shape)) or shape == source:
        return lambda x: np.add.reduce(x, axes, keepdims=True)

    # Neighbouring axes that are all summed, or all kept, act as one.
    runs = itertools.groupby(zip(source, shape, strict=True), lambda pair: pair[1] == 1)
    for summed, pairs in runs:
        size = math.prod(before for before, _ in pairs)
        inner //= size
        if not summed:
            outer *= size
        elif size > 1:
            passes.append((outer, size, inner))

    def total(x: NDArray) -> NDArray:
        for three_axes in passes:
            x = _sum_middle(np.ascontiguousarray(x).reshape(three_axes))
        return x.reshape(shape)

    return total


def _sum_middle(x: NDArray) -> Any:
    """[outer, n, inner] summed over n.

    numpy adds as a tree only along the last axis, and is slow when that axis is short. BLAS is
    quick at the other cases, as a product with a vector of ones.
    """
    outer, count, inner = x.shape
    if inner == 1 and count > _RUN:
        return np.add.reduce(x, 1)
    ones = np.ones(min(count, _RUN), x.dtype)
    if inner == 1:
        return x[..., 0] @ ones
    if count <= _RUN:
        return ones @ x
    whole = count - count % _RUN
    result = _sum_middle(ones @ x[:, :whole].reshape(outer, -1, _RUN, inner))
    if whole < count:
        result = result.reshape(outer, inner) + ones[: count - whole] @ x[:, whole:]
    return result


@kernel("softmax", widen=True, overwrites=1)
def _softmax(x: NDArray, out: NDArray | None = None) -> Any:
    result = np.subtract(x, x.max(-1, keepdims=True), out=out, order="C")
    np.exp(result, out=result)
    totals = _sum_middle(np.ascontiguousarray(result).reshape(-1, x.shape[-1], 1))
    result *= 1 / totals.reshape(*x.shape[:-1], 1)
    return result


@kernel("argmax")
def _argmax(x: NDArray, *, axis: int) -> Any:
    return x.argmax(axis, keepdims=True).astype(np.int64, copy=False)


@kernel("argmin")
def _argmin(x: NDArray, *, axis: int) -> Any:
    return x.argmin(axis, keepdims=True).astype(np.int64, copy=False)


@kernel("cumsum", widen=True)
def _cumsum(x: NDArray, *, axis: int) -> NDArray:
    if x.dtype == np.float32 and x.shape[axis] > _RUN:
        # A running total cannot be a tree, so a long one needs more bits to keep growing.
        return x.cumsum(axis, np.float64).astype(np.float32)
    return x.cumsum(axis, x.dtype)


@kernel("cumprod", widen=True)
def _cumprod(x: NDArray, *, axis: int) -> NDArray:
    return x.cumprod(axis, x.dtype)
