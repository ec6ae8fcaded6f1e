"""The discrete Fourier transform, in real arithmetic. A last axis holds the two parts of a number.

A short transform is one product with a table. A long one is split into short ones. All of it is
done in float64, because sums in float32 would drown the quiet frequencies of a loud signal.
"""

from __future__ import annotations

import math

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan.backend import primitives as p
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import require

_LONGEST_DIRECT = 512


def _roots(powers: NDArray, length: int, sign: int) -> NDArray:
    """Return exp(sign * 2πi * powers / length).

    The quarter turns keep their rounding errors. Exported models find a phase as atan(imag / real),
    and exact zeros in both parts would turn the steady stretches of a signal into NaN.
    """
    roots: NDArray = np.exp(sign * 2j * np.pi * (powers % length) / length)
    return roots


def _times(x: Array, factors: NDArray) -> Array:
    """Multiply real or complex numbers by complex constants."""
    product = x[..., :1] * p.constant(np.stack([factors.real, factors.imag], -1))
    if x.shape[-1] == 1:
        return product
    return product + x[..., 1:] * p.constant(np.stack([-factors.imag, factors.real], -1))


def _direct(x: Array, length: int, count: int, sign: int) -> Array:
    signals, size, parts = x.shape
    size, parts = int(size), int(parts)  # The table is too large to compute in each run.
    roots = _roots(np.outer(np.arange(size), np.arange(count)), length, sign)
    by_part = np.stack([roots, 1j * roots][:parts], 1)
    table = np.stack([by_part.real, by_part.imag], -1).reshape(size * parts, 2 * count)
    product = p.matmul(x.reshape([signals, size * parts]), p.constant(table))
    return product.reshape([signals, count, 2])


def _by_factors(x: Array, rows: int, columns: int, sign: int) -> Array:
    """Cooley and Tukey: transform the signal's columns, turn them, and transform its rows."""
    signals, length, parts = x.shape
    x = x.reshape([signals, rows, columns, parts]).transpose([0, 2, 1, 3])
    x = _transform(x.reshape([signals * columns, rows, parts]), rows, rows, sign)
    turns = _roots(np.outer(np.arange(columns), np.arange(rows)), length, sign)
    x = _times(x.reshape([signals, columns, rows, 2]), turns).transpose([0, 2, 1, 3])
    x = _transform(x.reshape([signals * rows, columns, 2]), columns, columns, sign)
    x = x.reshape([signals, rows, columns, 2]).transpose([0, 2, 1, 3])
    return x.reshape([signals, length, 2])


def _by_chirp(x: Array, sign: int) -> Array:
    """Bluestein: a transform of any length is a convolution, which may have a better length."""
    length = x.shape[1]
    longer = 1 << (2 * length).bit_length()
    chirp = _roots(np.arange(length) ** 2, 2 * length, sign)
    kernel = np.concatenate([chirp, np.zeros(longer - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = _times(_transform(_times(x, chirp), longer, longer, -1), np.fft.fft(kernel) / longer)
    return _times(_transform(spectrum, longer, length, 1), chirp)


def _transform(x: Array, length: int, count: int, sign: int) -> Array:
    """Return the first `count` frequencies of [signals, size, parts], with zeros up to `length`."""
    if length <= _LONGEST_DIRECT:
        return _direct(x, length, count, sign)
    x = p.pad(x, [(0, 0), (0, length - x.shape[1]), (0, 0)])
    rows = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    whole = _by_chirp(x, sign) if rows == 1 else _by_factors(x, rows, length // rows, sign)
    return whole[:, :count]


@register
class FourierSums(Op):
    """The first `count` frequencies of a transform of this `length`, as [..., count, 2].

    The input is [..., size, 1] if it is real, and [..., size, 2] if it is complex. It is cut, or
    filled with zeros, to the length. `inverse` changes the sign of the exponent, and divides by
    nothing.
    """

    signature = "input: T=float, length: int64, count: int64 -> T"
    inverse: bool = False

    def infer(self, x: Spec, length: Spec, count: Spec) -> Shape:
        is_signal = x.rank >= 2 and x.dims[-1] in (None, 1, 2)
        require(is_signal, "the input needs a last axis of size 1 or 2, and an axis before that")
        (size,), (frequencies,) = length.peek(), count.peek()
        require(size is None or size > 0, f"the length must be positive, but is {size}")
        return (*x.dims[:-2], frequencies, 2)

    def lower(self, x: Array, length: Array, count: Array) -> Array:
        size, frequencies = int(length.item()), int(count.item())
        require(frequencies <= size, f"there are {size} frequencies, not {frequencies}")
        *batch, _, _ = x.shape
        kept = x[..., :size, :].astype(np.float64)
        signals = kept.reshape([math.prod(batch), *kept.shape[-2:]])
        sums = _transform(signals, size, frequencies, 1 if self.inverse else -1)
        return sums.reshape([*batch, frequencies, 2]).astype(x.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        x, length, _ = op.inputs
        shape = array.shape(x, out_type=length.dtype)
        whole = FourierSums(inverse=not self.inverse)(grad, length, length)
        used = whole[..., : shape[-2], : shape[-1]]
        missing = shape - array.shape(used, out_type=length.dtype)
        return [array.pad(used, array.stack([array.zeros_like(missing), missing], 1))]
