"""The discrete Fourier transform, which numpy computes on the host.

A last axis holds the real and the imaginary part of a number, so that devices can go on with it.
"""

from __future__ import annotations

import numpy as np

from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import NDArray
from tensorspan.errors import require


@register
class FourierSums(HostOp):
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

    def run(self, x: NDArray, length: NDArray, count: NDArray) -> NDArray:
        size, frequencies = length.item(), count.item()
        require(frequencies <= size, f"there are {size} frequencies, not {frequencies}")
        parts = x if x.dtype == np.float64 else x.astype(np.float32, copy=False)
        signals = parts[..., 0] if x.shape[-1] == 1 else parts[..., 0] + 1j * parts[..., 1]
        sums = np.fft.ifft(signals, size) * size if self.inverse else np.fft.fft(signals, size)
        kept = sums[..., :frequencies]
        return np.stack([kept.real, kept.imag], -1).astype(x.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        x, length, _ = op.inputs
        shape = array.shape(x, out_type=length.dtype)
        whole = FourierSums(inverse=not self.inverse)(grad, length, length)
        used = whole[..., : shape[-2], : shape[-1]]
        missing = shape - array.shape(used, out_type=length.dtype)
        return [array.pad(used, array.stack([array.zeros_like(missing), missing], 1))]
