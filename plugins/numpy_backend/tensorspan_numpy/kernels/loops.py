"""Ways to keep numpy in its vectorised inner loops, and in the cache, on large arrays."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorspan.backend import Node
from tensorspan_numpy.kernels.table import Kernel, NDArray

# Up to this many elements, a plain call of numpy is the quickest way to anything.
FEW = 2048
# numpy copies the operands of any inner loop shorter than this into a buffer first.
_LONG_LOOP = 8192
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
    side = min((0, 1), key=lambda i: node.inputs[i].size)
    short = node.inputs[side]
    trailing = tuple(itertools.dropwhile(lambda size: size == 1, short.shape))
    if (
        node.output.size < 4 * _LONG_LOOP
        or short.size >= _LONG_LOOP
        or node.inputs[1 - side].shape != shape
        or shape[len(shape) - len(trailing) :] != trailing
        # Arithmetic is vectorised for a scalar already, but maximum and minimum are not.
        or (short.size == 1 and ufunc not in (np.maximum, np.minimum))
    ):
        return ufunc
    copies = -(-_LONG_LOOP // short.size)
    length = copies * short.size
    whole = node.output.size - node.output.size % length
    apply: Kernel = ufunc if side == 1 else lambda large, small, out: ufunc(small, large, out=out)

    def kernel(*operands: NDArray, out: NDArray | None = None) -> Any:
        large = operands[1 - side]
        if not large.flags.c_contiguous:
            return ufunc(*operands, out=out)
        repeated = np.empty(length, short.dtype)
        repeated.reshape(copies, -1)[...] = operands[side].reshape(-1)
        result = np.empty(shape, short.dtype) if out is None else out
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
