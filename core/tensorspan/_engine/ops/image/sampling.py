"""Reading an NHWC image at other positions, for TensorFlow's resize ops, TOSA's, and `scale`.

The positions depend only on sizes, so numpy works them out while a run is planned, as a small table
for each axis. A device is left with gathers and a blend, which it can fuse into one kernel.
A gather clamps its indices, so a position outside the image reads the nearest edge, unpadded.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tensorspan.backend import composites
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import widened
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray

HEIGHT, WIDTH = 1, 2


def ratio(size: int, count: int, align_corners: bool) -> tuple[int, int]:
    """The distance between `count` samples of `size` pixels, as a numerator and a denominator."""
    return (size - 1, count - 1) if align_corners and count > 1 else (size, count)


def table(values: NDArray, axis: int, dtype: npt.DTypeLike) -> Array:
    """A value for each row or for each column, shaped to broadcast against an image."""
    return p.constant(values.astype(dtype).reshape(-1, *[1] * (3 - axis)))


def take(images: Array, indices: NDArray, axis: int) -> Array:
    """These rows or columns."""
    if np.array_equal(indices, np.arange(images.shape[axis])):
        return images
    return p.gather(images, p.constant(indices.astype(np.int32)), axis)


def pick(images: Array, rows: NDArray, columns: NDArray) -> Array:
    """The pixel at each pairing of a row with a column."""
    return take(take(images, rows, HEIGHT), columns, WIDTH)


def corners(
    images: Array, rows: Sequence[NDArray], columns: Sequence[NDArray]
) -> list[list[Array]]:
    """`pick` for each of the rows with each of the columns. With two of both, that is
    [[top left, top right], [bottom left, bottom right]]."""
    lines = [take(images, indices, HEIGHT) for indices in rows]
    return [[take(line, indices, WIDTH) for indices in columns] for line in lines]


def bilinear(
    images: Array, rows: NDArray, columns: NDArray, dtype: npt.DTypeLike = np.float32
) -> Array:
    """The image at fractional positions, blended in `dtype`. Equal neighbours stay exact."""
    # Kept apart from its whole part, a fraction is as exact in a large image as in a small one.
    tables = (np.stack([np.floor(at), np.ceil(at), at % 1]).astype(dtype) for at in (rows, columns))
    return composites.bilinear(images.astype(dtype), *map(p.constant, tables))


def cubic(x: NDArray, a: float) -> NDArray:
    """Keys's cubic at distances up to 2. Its slope at 1 is `a`."""
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a
    return np.where(x <= 1, near, far)


class Taps(NamedTuple):
    """Any filter along one axis: sample i is the sum of `weights[i]` times pixels `indices[i]`."""

    indices: NDArray
    weights: NDArray

    @staticmethod
    def single(indices: NDArray) -> Taps:
        return Taps(indices[:, None], np.ones((len(indices), 1)))

    @staticmethod
    def linear(positions: NDArray) -> Taps:
        fraction = positions - np.floor(positions)
        indices = np.stack([np.floor(positions), np.ceil(positions)], 1)
        return Taps(indices, np.stack([1 - fraction, fraction], 1))

    def within(self, size: int) -> Taps:
        """With no weight on the pixels that lie outside the image."""
        return Taps(self.indices, self.weights * ((self.indices >= 0) & (self.indices < size)))

    def transposed(self, size: int) -> Taps:
        """The adjoint, from the samples back to `size` pixels. It too is a gather."""
        samples, taps = np.nonzero(self.weights)
        pixels = self.indices[samples, taps].clip(0, size - 1).astype(np.intp)
        order = np.argsort(pixels, kind="stable")
        samples, taps, pixels = samples[order], taps[order], pixels[order]
        slots = np.arange(len(pixels)) - np.searchsorted(pixels, pixels)
        indices, weights = np.zeros((2, size, slots.max(initial=0) + 1))
        indices[pixels, slots], weights[pixels, slots] = samples, self.weights[samples, taps]
        return Taps(indices, weights)


def filtered(images: Array, rows: Taps, columns: Taps) -> Array:
    """Float images with a filter applied along each axis."""
    for axis, (indices, weights) in (HEIGHT, rows), (WIDTH, columns):
        weights = weights.reshape(*weights.shape, *[1] * (3 - axis))
        terms = take(images, indices, axis) * p.constant(weights.astype(images.dtype))
        if not weights.all():  # An unused tap must not turn an infinity into NaN.
            terms = p.select(p.constant(weights != 0), terms, 0)
        images = p.reduce_sum(terms, [axis + 1])
    return images


def adjoint(grad: Array, size: Sequence[int], taps: Callable[[int, int], Taps]) -> Array:
    """The gradient for images of this `size`, which `taps(pixels, samples)` filtered."""
    rows, columns = (taps(n, m).transposed(n) for n, m in zip(size, grad.shape[1:3], strict=True))
    return filtered(widened(grad), rows, columns).astype(grad.dtype)
