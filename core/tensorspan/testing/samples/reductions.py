"""Samples of reductions, scans, sorts and matrix products, in sizes that cross tile edges."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tensorspan.backend import composites
from tensorspan.backend import primitives as p
from tensorspan.dtypes import NDArray, NumpyDType, is_bool, is_float
from tensorspan.testing.samples.draw import FLOAT16, FLOAT32, INT32, Draw, Shape, edge_values
from tensorspan.testing.samples.sample import Sample, one_node, samples_for, spread
from tensorspan.testing.tolerance import EXACT, Tolerance, product_of, sum_of

_REDUCED: list[tuple[Shape, tuple[int, ...]]] = [
    ((37, 67), (1,)),
    ((67, 37), (0,)),
    ((3,), (0,)),
    ((40_009,), (0,)),
    ((3, 4099), (1,)),
    ((4099, 3), (0,)),
    ((1031, 3), (1,)),
    ((3, 131, 35), (1,)),
    ((5, 7, 9, 4), (0, 2)),
    ((5, 7, 9, 4), (1, 3)),
    ((2, 7, 1, 9, 19), (0, 1, 2, 3)),
    ((64, 128), (0, 1)),
]
_ALONG: list[tuple[Shape, int]] = [
    ((37, 67), 1),
    ((67, 37), 0),
    ((1,), 0),
    ((20_011,), 0),
    ((3, 1031), 1),
    ((3, 131, 5), 1),
    ((5, 1), 1),
    ((2, 40_009), 1),
    ((1031, 5), 0),
]


def _terms(draw: Draw, dtype: NumpyDType, shape: Shape, count: int) -> NDArray:
    """Draw terms for sums of `count`. So few are NaN or infinite that most sums stay finite."""
    return draw.not_finite(dtype, shape, 0.2 / count if math.prod(shape) > 9 * count else 0)


def _factors(draw: Draw, dtype: NumpyDType, shape: Shape, count: int) -> NDArray:
    """Draw factors for products of `count`, which neither vanish nor, for floats, overflow."""
    if not is_float(dtype):
        return draw.plain(dtype, shape) | 1
    sizes = np.exp(draw.random.uniform(-1, 1, shape) / math.sqrt(count))
    return np.asarray(sizes * draw.random.choice([-1, 1], shape), dtype)


def _contenders(draw: Draw, dtype: NumpyDType, shape: Shape, axes: tuple[int, ...]) -> NDArray:
    """Draw values to compare along `axes`, with ties and edge values.

    Some rows have only one sign, or hold only the lowest or highest value. Those catch a wrong
    starting value.
    """
    count = math.prod(shape[axis] for axis in axes)
    lines = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    if is_bool(dtype):
        return np.asarray(draw.whole(dtype, lines) ^ (draw.random.random(shape) < 0.7 / count))
    x: NDArray = draw.whole(dtype, shape, 1, 100) * draw.random.choice([-1, 1], lines).astype(dtype)
    if math.prod(lines) > 9:
        x = draw.sprinkled(x, edge_values(dtype), 3 / count)
        for extreme in (p.lowest(dtype), p.highest(dtype)):
            x = np.where(draw.random.random(lines) < 0.1, np.array(extreme, dtype), x)
    return x


def _operand(
    op: str, draw: Draw, dtype: NumpyDType, shape: Shape, axes: tuple[int, ...]
) -> tuple[NDArray, Tolerance]:
    """Return an operand that suits the reduction or scan `op`, and the tolerance for its result."""
    count = math.prod(shape[axis] for axis in axes)
    if op.endswith("sum"):
        return _terms(draw, dtype, shape, count), sum_of(count)
    if op.endswith("prod"):
        return _factors(draw, dtype, shape, count), product_of(count)
    return _contenders(draw, dtype, shape, axes), EXACT


@samples_for("reduce_sum", "reduce_prod", "reduce_max", "reduce_min")
def _reduce(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples of a reduction. For the extremes, some have the deciding element last."""
    for dtype, (shape, axes) in [*spread(op, _REDUCED, draw.lead), (FLOAT16, ((4099, 3), (0,)))]:
        x, tolerance = _operand(op, draw, dtype, shape, axes)
        yield one_node(op, getattr(p, op), x, axes=axes, tolerance=tolerance)
    if op in ("reduce_max", "reduce_min"):
        for last in (math.nan, -200, 200):
            x = np.append(draw.plain(FLOAT32, (40_008,)), np.float32(last))
            yield one_node(op, getattr(p, op), x, axes=(0,))


@samples_for("argmax", "argmin", "cumsum", "cumprod")
def _along_an_axis(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples of an op that works along one axis."""
    for dtype, (shape, axis) in spread(op, _ALONG, draw.lead):
        x, tolerance = _operand(op, draw, dtype, shape, (axis,))
        yield one_node(op, getattr(p, op), x, axis=axis, tolerance=tolerance)


@samples_for("argsort", "sort")
def _sort(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples of sorting in both directions."""
    function = composites.sort if op == "sort" else p.argsort
    shapes: list[Shape] = [(5, 67), (1,), (2, 3, 2), (64,), (5003,), (2, 1031), (2, 9001), (700, 3)]
    for dtype, shape in spread(op, shapes, draw.lead, everywhere=1):
        for descending in (True, False):
            yield one_node(op, function, draw.wild(dtype, shape), descending=descending)


@samples_for("softmax")
def _softmax(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples of softmax, with rows far above and far below zero."""
    shapes: list[Shape] = [(37, 67), (1,), (5, 1), (2, 3, 10), (3, 1031), (20_011,), (1031, 3)]
    for dtype, shape in spread(op, shapes, draw.lead):
        # Without a shift by the largest, exp overflows on some rows and vanishes on others.
        offsets = draw.whole(dtype, (*shape[:-1], 1), -1, 1) * 1000
        x = _terms(draw, dtype, shape, shape[-1]) + offsets
        tolerance = Tolerance(relative=32 + math.sqrt(shape[-1]))
        yield one_node(op, composites.softmax, x, tolerance=tolerance)


@samples_for("matmul")
def _matmul(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples of matmul, from a single element to thin, deep and batched products."""
    cases: list[tuple[Shape, Shape]] = [
        ((19, 37), (37, 35)),
        ((2, 1, 5, 9), (1, 3, 9, 7)),
        ((1, 1), (1, 1)),
        ((67, 1), (1, 33)),
        ((1, 259), (259, 131)),
        ((131, 259), (259, 1)),
        ((3, 4099), (4099, 5)),
        ((64, 32), (32, 128)),
        ((131, 19), (19, 259)),
        ((3, 33, 17), (3, 17, 65)),
        ((5, 7, 11), (1, 11, 3)),
    ]
    for dtype, (left, right) in [*spread(op, cases, draw.lead), (FLOAT16, ((3, 4099), (4099, 5)))]:
        a, b = _terms(draw, dtype, left, left[-1]), draw.plain(dtype, right)
        yield one_node(op, p.matmul, a, b, tolerance=sum_of(left[-1]))
    # Sums that float32 cannot hold, though float64 can.
    a, b = (draw.whole(INT32, (37, 37), -30_000, 30_000) for _ in range(2))
    yield one_node(op, p.matmul, a, b)
