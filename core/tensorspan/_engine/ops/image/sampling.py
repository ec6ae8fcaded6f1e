"""Reading an NHWC image at other positions, for TensorFlow's resize ops, TOSA's, and `scale`.

The positions depend only on sizes, so numpy works them out, as a small table for each axis. It does
so once while a run is planned or, where the sizes are symbolic, in each run. A device is left with
gathers and a blend, which it can fuse into one kernel.
A gather clamps its indices, so a position outside the image reads the nearest edge, unpadded.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tensorspan.backend import composites
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import widened
from tensorspan.backend.sizes import holds_size
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray

HEIGHT, WIDTH = 1, 2


def ratio(size: int, count: int, align_corners: bool) -> tuple[int, int]:
    """The distance between `count` samples of `size` pixels, as a numerator and a denominator."""
    return (size - 1, count - 1) if align_corners and count > 1 else (size, count)


def table(values: NDArray, axis: int, dtype: npt.DTypeLike) -> Array:
    """A value for each row or for each column, shaped to broadcast against an image."""
    return p.constant(values.astype(dtype).reshape(-1, *[1] * (3 - axis)))


class Samples(NamedTuple):
    """The `length` samples along an axis of `size` pixels. Both numbers may be symbolic sizes."""

    rule: Callable[[int, int], Any]
    """From those two as plain ints, the samples' positions or their `Taps`."""
    size: int
    length: int

    def table(
        self, derive: Callable[[Any], Any], shape: Sequence[int], dtype: npt.DTypeLike
    ) -> Array:
        """Return what `derive` makes of the rule's result, as an array of this `shape`."""
        return p.table(lambda *sizes: derive(self.rule(*sizes)), self[1:], shape, dtype)

    def derived(self, derive: Callable[[Any], Any]) -> Samples:
        """Return the same samples, with `derive` applied to the rule's result."""
        return self._replace(rule=lambda *sizes: derive(self.rule(*sizes)))

    def along(self, axis: int, dtype: npt.DTypeLike) -> Array:
        """Return the rule's value for each sample, shaped to broadcast against an image."""
        return self.table(np.asarray, [self.length, *[1] * (3 - axis)], dtype)

    @property
    def planned(self) -> Any:
        """The rule's result if it is the same in every run, and otherwise None."""
        return None if holds_size(self[1:]) else self.rule(self.size, self.length)


def sampled(
    rule: Callable[[int, int], Any], size: Sequence[int], counts: Sequence[int]
) -> list[Samples]:
    """Return the samples of the rows and of the columns, for images of this `size`."""
    return [Samples(rule, *pair) for pair in zip(size, counts, strict=True)]


def take(images: Array, indices: Samples, axis: int) -> Array:
    """These rows or columns."""
    if (planned := indices.planned) is not None and np.array_equal(planned, range(indices.size)):
        return images
    return p.gather(images, indices.table(np.asarray, [indices.length], np.int32), axis)


def pick(images: Array, rows: Samples, columns: Samples) -> Array:
    """The pixel at each pairing of a row with a column."""
    return take(take(images, rows, HEIGHT), columns, WIDTH)


def corners(
    images: Array, rows: Sequence[Samples], columns: Sequence[Samples]
) -> list[list[Array]]:
    """`pick` for each of the rows with each of the columns. With two of both, that is
    [[top left, top right], [bottom left, bottom right]]."""
    lines = [take(images, indices, HEIGHT) for indices in rows]
    return [[take(line, indices, WIDTH) for indices in columns] for line in lines]


def bilinear(
    images: Array, rows: Samples, columns: Samples, dtype: npt.DTypeLike = np.float32
) -> Array:
    """The image at fractional positions, blended in `dtype`. Equal neighbours stay exact."""

    # Kept apart from its whole part, a fraction is as exact in a large image as in a small one.
    def split(at: NDArray) -> NDArray:
        return np.array([np.floor(at), np.ceil(at), at % 1])

    tables = (axis.table(split, [3, axis.length], dtype) for axis in (rows, columns))
    return composites.bilinear(images.astype(dtype), *tables)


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


class Filter(NamedTuple):
    """`Samples` whose rule gives `Taps`, with the number of taps that each sample has."""

    samples: Samples
    width: int

    @staticmethod
    def fixed(taps: Taps, size: int) -> Filter:
        """Return the filter that has these taps, for an axis of exactly `size` pixels."""
        length, width = taps.indices.shape
        return Filter(Samples(lambda *_: taps, int(size), length), width)

    def indices(self, size: int | None = None) -> Array:
        """Return the pixel of each tap. With a `size`, they are clamped into the image."""
        shape = [self.samples.length, self.width]
        indices = self.samples.table(lambda taps: taps.indices, shape, np.int32)
        return indices if size is None else p.minimum(p.maximum(indices, 0), size - 1)

    def weighted(self, terms: Array, later_axes: int) -> Array:
        """Multiply `terms` [..., samples, taps, *later axes] by the weights."""
        shape = [self.samples.length, self.width, *[1] * later_axes]
        terms = terms * self.samples.table(lambda taps: taps.weights, shape, terms.dtype)
        if (planned := self.samples.planned) is not None and planned.weights.all():
            return terms
        # An unused tap must not turn an infinity into NaN.
        return p.select(self.samples.table(lambda taps: taps.weights != 0, shape, bool), terms, 0)


def _filtered_along(images: Array, taps: Filter, axis: int) -> Array:
    terms = taps.weighted(p.gather(images, taps.indices(), axis), 3 - axis)
    return p.reduce_sum(terms, [axis + 1])


def filtered(images: Array, rows: Filter, columns: Filter) -> Array:
    """Float images with a filter applied along each axis."""
    return _filtered_along(_filtered_along(images, rows, HEIGHT), columns, WIDTH)


def _adjoint_along(grad: Array, taps: Filter, axis: int) -> Array:
    size = taps.samples.size
    if (planned := taps.samples.planned) is not None:
        transposed = Filter.fixed(planned.transposed(size), taps.samples.length)
        return _filtered_along(grad, transposed, axis)
    # No formula of the sizes says how many samples read one pixel, so this cannot be a gather.
    order = [axis, *(other for other in range(4) if other != axis)]
    terms = taps.weighted(grad.transpose(order)[:, None], 3)
    sums = p.scatter(
        p.full([size, *terms.shape[2:]], 0, grad.dtype), taps.indices(size), terms, "add"
    )
    return sums.transpose(np.argsort(order))


def adjoint(grad: Array, rows: Filter, columns: Filter) -> Array:
    """The gradient for the images that these filters were applied to."""
    spread = _adjoint_along(_adjoint_along(widened(grad), rows, HEIGHT), columns, WIDTH)
    return spread.astype(grad.dtype)
