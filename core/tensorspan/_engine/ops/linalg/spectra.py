"""TensorFlow's Fourier transforms and the ops on their complex results, which the host runs.

The transforms of ONNX hold the two parts of a number in real tensors, and so run on devices. Those
are in `fourier`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.array.operands import counts
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dim, Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import DType, NDArray
from tensorspan.errors import require


@register
class Complex(HostOp):
    signature = "real: T=float, imag: T -> out: Tout=complex"
    Tout: DType = dtypes.complex64

    def infer(self, real: Spec, imag: Spec) -> Shape:
        return shapes.broadcast(real.dims, imag.dims)

    def run(self, real: NDArray, imag: NDArray) -> NDArray:
        result = np.empty(np.broadcast_shapes(real.shape, imag.shape), self.Tout.numpy)
        result.real, result.imag = real, imag
        return result


class _Part(HostOp):
    signature = "input: T=complex -> output: Tout=float"
    part: ClassVar[Any]
    Tout: DType = dtypes.float32

    def infer(self, x: Spec) -> Shape:
        return x.shape

    def run(self, x: NDArray) -> NDArray:
        return np.array(self.part(x), self.Tout.numpy)


@register
class Real(_Part):
    part = staticmethod(np.real)


@register
class Imag(_Part):
    part = staticmethod(np.imag)


@register
class Angle(_Part):
    part = staticmethod(np.angle)


@register
class ComplexAbs(_Part):
    signature = "x: T=complex -> y: Tout=float"
    part = staticmethod(np.abs)


@register
class Conj(HostOp):
    signature = "input: T=complex -> output: T"

    def infer(self, x: Spec) -> Shape:
        return x.shape

    def run(self, x: NDArray) -> NDArray:
        return x.conj()


class _Transform(HostOp):
    """A transform of the last axes. The class's name says how many, and in which direction."""

    @property
    def rank(self) -> int:
        return {"2D": 2, "3D": 3}.get(self.type_name[-2:], 1)

    def batch(self, x: Spec) -> tuple[Dim, ...]:
        require(x.rank >= self.rank, f"the input must have rank {self.rank} or more")
        return x.dims[: -self.rank]


@register
class FFT(_Transform):
    signature = "input: Tcomplex=complex -> output: Tcomplex"

    def infer(self, x: Spec) -> Shape:
        self.batch(x)
        return x.shape

    def run(self, x: NDArray) -> NDArray:
        transform = np.fft.ifftn if self.type_name.startswith("I") else np.fft.fftn
        axes = range(-self.rank, 0)
        return transform(x.astype(complex), axes=axes).astype(x.dtype) if x.size else x


def _frequencies(length: Dim) -> Dim:
    """Return how many frequencies tell all about a real signal of this length."""
    return length and length // 2 + 1


class _RealTransform(_Transform):
    """The input is cut to the lengths, and must not be shorter."""

    def transformed(
        self, transform: Callable[..., Any], x: NDArray, lengths: NDArray, needed: list[Any]
    ) -> NDArray:
        """Apply numpy's `transform` to `x`, whose last axes must have the `needed` sizes."""
        sizes = x.shape[-self.rank :]
        is_enough = all(
            size >= least or not size for size, least in zip(sizes, needed, strict=True)
        )
        require(is_enough, f"the input's last axes must be at least {needed}, not {list(sizes)}")
        shape: Any = self.infer(Spec(x.dtype, x.shape), Spec(lengths.dtype, lengths.shape, lengths))
        (dtype,) = self.output_dtypes([dtypes.as_dtype(x.dtype), dtypes.int32])
        if not (x.size and lengths.all()):
            return np.zeros(shape, dtype.numpy)
        wide = x.astype(np.result_type(x, float))
        return np.asarray(transform(wide, lengths.tolist(), range(-self.rank, 0)), dtype.numpy)


@register
class RFFT(_RealTransform):
    signature = "input: Treal=float, fft_length: int32 -> output: Tcomplex=complex"
    Tcomplex: DType = dtypes.complex64

    def infer(self, x: Spec, lengths: Spec) -> Shape:
        *others, last = counts(lengths, "fft_length", self.rank)
        return (*self.batch(x), *others, _frequencies(last))

    def run(self, x: NDArray, lengths: NDArray) -> NDArray:
        return self.transformed(np.fft.rfftn, x, lengths, lengths.tolist())


@register
class IRFFT(_RealTransform):
    signature = "input: Tcomplex=complex, fft_length: int32 -> output: Treal=float"
    Treal: DType = dtypes.float32

    def infer(self, x: Spec, lengths: Spec) -> Shape:
        return (*self.batch(x), *counts(lengths, "fft_length", self.rank))

    def run(self, x: NDArray, lengths: NDArray) -> NDArray:
        *others, last = lengths.tolist()
        return self.transformed(np.fft.irfftn, x, lengths, [*others, _frequencies(last)])


register(type("IFFT", (FFT,), {"__module__": __name__}))
for _name, _base in {"FFT": FFT, "IFFT": FFT, "RFFT": RFFT, "IRFFT": IRFFT}.items():
    for _axes in ("2D", "3D"):
        register(type(_name + _axes, (_base,), {"__module__": __name__}))


@register
class AudioSpectrogram(HostOp):
    """From [samples, channels], the magnitudes [channels, frames, frequencies] in a Hann window."""

    signature = "input: float32 -> spectrogram: float32"
    window_size: int
    stride: int
    magnitude_squared: bool = False

    @property
    def _length(self) -> int:
        return 1 << (self.window_size - 1).bit_length()

    def infer(self, x: Spec) -> Shape:
        require(self.window_size > 1 and self.stride > 0, "the window or the stride is too small")
        samples, channels = x.with_rank(2, "the input")
        frames = samples and max((samples - self.window_size) // self.stride + 1, 0)
        return (channels, frames, _frequencies(self._length))

    def run(self, x: NDArray) -> NDArray:
        starts = np.arange(0, len(x) - self.window_size + 1, self.stride)
        frames = x.T[:, starts[:, None] + np.arange(self.window_size)]
        magnitudes = abs(np.fft.rfft(frames * np.hanning(self.window_size + 1)[:-1], self._length))
        return np.asarray(magnitudes**2 if self.magnitude_squared else magnitudes, np.float32)
