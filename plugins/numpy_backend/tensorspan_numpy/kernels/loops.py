"""Ways to keep numpy in its vectorised inner loops, and in the cache, on large arrays."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorspan.backend import Node
from tensorspan.backend.sizes import identical, surely_at_most
from tensorspan_numpy.kernels.table import Kernel, NDArray

# Up to this many elements, a plain call of numpy is the quickest way to anything.
FEW = 2048
# numpy copies the operands of any inner loop shorter than this into a buffer first.
_LONG_LOOP = 8192
_MANY = 4 * _LONG_LOOP  # Elements, from which it pays to lengthen the inner loop.
_CACHED = 1 << 15  # Elements, of which a few arrays fit in a core's cache.


def in_blocks(function: Callable[[NDArray], NDArray], x: NDArray) -> NDArray:
    """For an elementwise function that makes many passes over its operand."""
    flat, result = x.reshape(-1), np.empty(x.size, x.dtype)
    for start in range(0, x.size, _CACHED):
        result[start : start + _CACHED] = function(flat[start : start + _CACHED])
    return result.reshape(x.shape)


def with_long_loops(ufunc: np.ufunc, node: Node) -> Kernel:
    """The binary ufunc, quicker where one operand is short and repeats, as a bias does."""
    shape = node.output.shape
    side = 1 if identical(node.inputs[0].shape, shape) else 0
    short = node.inputs[side]
    trailing = tuple(itertools.dropwhile(lambda size: identical(size, 1), short.shape))
    if (
        identical(short.shape, shape)
        or not identical(node.inputs[1 - side].shape, shape)
        or not identical(shape[len(shape) - len(trailing) :], trailing)
        # Arithmetic is vectorised for a scalar already, but maximum and minimum are not.
        or (not trailing and ufunc not in (np.maximum, np.minimum))
        or surely_at_most(node.output.size, _MANY - 1)
        or surely_at_most(_LONG_LOOP, short.size)
    ):
        return ufunc
    apply: Kernel = ufunc if side == 1 else lambda large, small, out: ufunc(small, large, out=out)

    def kernel(x: NDArray, y: NDArray, out: NDArray | None = None) -> Any:
        large, small = (x, y) if side else (y, x)
        if large.size < _MANY or small.size >= _LONG_LOOP or not large.flags.c_contiguous:
            return ufunc(x, y, out=out)
        copies = -(-_LONG_LOOP // small.size)
        length = copies * small.size
        whole = large.size - large.size % length
        repeated = np.empty(length, small.dtype)
        repeated.reshape(copies, -1)[...] = small.reshape(-1)
        result = np.empty(large.shape, small.dtype) if out is None else out
        source, target = large.reshape(-1), result.reshape(-1)
        apply(source[:whole].reshape(-1, length), repeated, out=target[:whole].reshape(-1, length))
        apply(source[whole:], repeated[: len(source) - whole], out=target[whole:])
        return result

    return kernel


def select(condition: NDArray, y: NDArray, z: NDArray) -> Any:
    """`np.where` by masking bits. It has no branch to mispredict, and is several times quicker."""
    bits = f"u{y.itemsize}"
    if z.ndim == 0 and z.view(bits) == 0:
        return (y.view(bits) * condition).view(y.dtype)
    result = (y.view(bits) ^ z.view(bits)) * condition
    result ^= z.view(bits)
    return result.view(y.dtype)
