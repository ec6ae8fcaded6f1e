"""Samples of the ops on the windows of an image."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from tensorspan.backend import composites
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import Padding
from tensorspan.backend.primitives import Pair
from tensorspan.testing.samples.draw import Draw, Shape
from tensorspan.testing.samples.sample import Sample, one_node, samples_for, spread
from tensorspan.testing.tolerance import EXACT, sum_of

_NONE: Padding = ((0, 0), (0, 0))
_ONE: Padding = ((1, 1), (1, 1))


@dataclass(frozen=True)
class _Windows:
    """The geometry of one case: an [N, H, W, C] image and the windows that move over it."""

    image: tuple[int, int, int, int]
    window: Pair
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    padding: Padding = _NONE
    outputs: int = 0
    groups: int = 1

    @property
    def size(self) -> Pair:
        return self.image[1:3]

    @property
    def taps(self) -> int:
        return math.prod(self.window)

    @property
    def positions(self) -> Shape:
        """The batch, rows and columns of the result."""
        padded = [size + sum(pair) for size, pair in zip(self.size, self.padding, strict=True)]
        return (
            self.image[0],
            *map(p.window_count, padded, self.window, self.strides, self.dilations),
        )


_UNPADDED = [
    _Windows((2, 9, 11, 3), (3, 2), (2, 1), (1, 3)),
    _Windows((1, 5, 4, 17), (5, 4)),
    _Windows((1, 10, 9, 2), (1, 2), (3, 4)),
    _Windows((1, 8, 8, 16), (3, 3)),
    _Windows((3, 1, 1, 1), (1, 1)),
]
_POOLS = [
    _Windows((2, 9, 11, 5), (3, 2), (2, 1), padding=((1, 1), (0, 1))),
    _Windows((1, 8, 8, 32), (2, 2), (2, 2)),
    _Windows((2, 7, 7, 19), (7, 7)),
    _Windows((1, 10, 9, 1), (1, 2), (3, 4)),
    _Windows((1, 6, 5, 3), (3, 3), padding=_ONE),
    _Windows((1, 19, 3, 2), (18, 1)),
    _Windows((1, 3, 3, 2), (1, 1)),
]
_CONVOLUTIONS = [
    _Windows((2, 7, 9, 3), (3, 2), (2, 1), (1, 2), ((1, 0), (2, 1)), outputs=5),
    _Windows((2, 6, 7, 5), (3, 3), padding=_ONE, outputs=5, groups=5),
    _Windows((1, 9, 8, 3), (3, 2), (2, 2), padding=((0, 1), (1, 0)), outputs=6, groups=3),
    _Windows((1, 8, 7, 32), (3, 3), (2, 2), padding=_ONE, outputs=32, groups=32),
    _Windows((1, 7, 8, 2), (2, 3), dilations=(2, 2), outputs=4, groups=2),
    _Windows((2, 5, 5, 6), (2, 2), outputs=9, groups=3),
    _Windows((2, 9, 8, 19), (1, 1), outputs=67),
    _Windows((1, 8, 8, 16), (1, 1), (2, 3), outputs=32),
    _Windows((1, 6, 6, 16), (3, 3), padding=_ONE, outputs=33),
    _Windows((1, 15, 15, 3), (7, 7), (2, 2), padding=((2, 3), (3, 3)), outputs=8),
    _Windows((3, 4, 3, 1), (4, 3), outputs=1),
    _Windows((1, 2, 1, 2), (3, 3), padding=((4, 1), (1, 1)), outputs=2),
]


@samples_for("unfold", "fold")
def _unfold_and_fold(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples of `unfold` or of its adjoint, `fold`."""
    for dtype, case in spread(op, _UNPADDED, draw.lead, everywhere=1):
        sample = functools.partial(one_node, op, strides=case.strides, dilations=case.dilations)
        if op == "unfold":
            yield sample(p.unfold, draw.wild(dtype, case.image), window=case.window)
        else:
            x = draw.not_finite(dtype, (*case.positions, *case.window, case.image[3]), 0.01)
            yield sample(p.fold, x, size=case.size, tolerance=sum_of(case.taps))


@samples_for("max_pool", "sum_pool", "max_pool_grad")
def _pool(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples of pooling. Those of the gradient have many ties for the largest element."""
    for dtype, case in spread(op, _POOLS, draw.lead, everywhere=1):
        arrays = [draw.not_finite(dtype, case.image, 0.1 / case.taps)]
        if op == "max_pool_grad":
            ties = draw.sprinkled(arrays[0], draw.whole(dtype, (4,), -1, 2), 0.7)
            arrays = [ties, draw.plain(dtype, (*case.positions, case.image[3]))]
        yield one_node(
            op,
            getattr(composites, op),
            *arrays,
            window=case.window,
            strides=case.strides,
            padding=case.padding,
            tolerance=EXACT if op == "max_pool" else sum_of(case.taps),
        )


@samples_for("conv2d", "conv2d_input_grad", "conv2d_filter_grad")
def _convolution(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples of a convolution or of one of its gradients."""
    for dtype, case in spread(op, _CONVOLUTIONS, draw.lead):
        depth = case.image[3] // case.groups
        image = draw.plain(dtype, case.image)
        filters = draw.plain(dtype, (*case.window, depth, case.outputs))
        grad = draw.plain(dtype, (*case.positions, case.outputs))
        sample = functools.partial(
            one_node,
            op,
            getattr(composites, op),
            strides=case.strides,
            dilations=case.dilations,
            padding=case.padding,
            groups=case.groups,
        )
        if op == "conv2d":
            yield sample(image, filters, tolerance=sum_of(case.taps * depth))
        elif op == "conv2d_input_grad":
            yield sample(grad, filters, size=case.size, tolerance=sum_of(case.taps * case.outputs))
        else:
            terms = math.prod(case.positions)
            yield sample(image, grad, window=case.window, tolerance=sum_of(terms))


# An image, and the height and the width at which it is sampled.
_SAMPLINGS = [((2, 3, 7, 3), 9, 6), ((1, 4, 20, 1), 2, 17), ((1, 1, 1, 5), 2, 1)]


@samples_for("bilinear")
def _bilinear(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples of bilinear sampling, some of whose rows and columns must be clamped."""
    for dtype, (image, *counts) in spread(op, _SAMPLINGS, draw.lead, everywhere=1):
        tables = [draw.whole(dtype, (3, count), -1, max(image[1:3]) + 1) for count in counts]
        for table in tables:
            table[2] = table[2] / 8 % 1
        pixels = draw.plain(dtype, image)
        yield one_node(op, composites.bilinear, pixels, *tables, tolerance=sum_of(4))
