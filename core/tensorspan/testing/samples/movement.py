"""Samples of the ops that move, make or index elements."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorspan.backend import Array, composites
from tensorspan.backend import primitives as p
from tensorspan.dtypes import NDArray, NumpyDType, is_bool
from tensorspan.testing.samples.draw import INT32, INT64, Draw, Shape, edge_values
from tensorspan.testing.samples.sample import Sample, dtypes_of, one_node, samples_for, spread
from tensorspan.testing.tolerance import EXACT, sum_of


@samples_for("full")
def _full(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield constants of each dtype, with edge values, and an empty one."""
    for dtype in dtypes_of(op):
        edges = edge_values(dtype).tolist()
        values = [*edges[:1], *edges[-2:], draw.plain(dtype, ()).item()]
        for shape, value in zip([(3, 67), (), (5,), (2, 1, 3)], values, strict=True):
            yield one_node(op, p.full, shape=shape, value=value, dtype=dtype)
        yield one_node(op, p.full, shape=(3, 0), value=0, dtype=dtype)


@samples_for("iota")
def _iota(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield ranges of several lengths."""
    for dtype, size in itertools.product(dtypes_of(op), (1259, 1, 70_001)):
        yield one_node(op, p.iota, size=size, dtype=dtype)


# For each op: the method that records it, and pairs of an operand's shape and an argument.
_REARRANGEMENTS: dict[str, tuple[Any, list[tuple[Shape, Any]]]] = {
    "reshape": (Array.reshape, [((6, 35), (5, 2, 21)), ((1, 1), ()), ((), (1, 1)), ((7, 1), (7,))]),
    "transpose": (
        Array.transpose,
        [
            ((67, 33), (1, 0)),
            ((3, 5, 7), (1, 2, 0)),
            ((2, 17, 19, 3), (0, 3, 1, 2)),
            ((2, 3, 1, 4, 2, 3), (4, 2, 5, 0, 3, 1)),
            ((1, 9), (1, 0)),
            ((64, 128), (1, 0)),
        ],
    ),
    "broadcast": (
        Array.broadcast_to,
        [((5, 1, 3), (2, 5, 7, 3)), ((), (67,)), ((67, 1), (67, 65)), ((3,), (1, 3))],
    ),
    "slice": (
        lambda x, key: x[key],
        [
            ((9, 35), np.s_[7:0:-3, 2:33:5]),
            ((67,), np.s_[::-1]),
            ((5, 67), np.s_[1:4, 3:66]),
            ((3, 4, 5, 6), np.s_[2:, :, ::2, 5:]),
            ((4, 64), np.s_[1:3]),
        ],
    ),
}


@samples_for(*_REARRANGEMENTS)
def _rearrange(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield the samples that `_REARRANGEMENTS` lists for `op`."""
    method, cases = _REARRANGEMENTS[op]
    for dtype, (shape, argument) in spread(op, cases, draw.lead):
        yield one_node(op, lambda x, how: method(x, how), draw.wild(dtype, shape), how=argument)


@samples_for("concat")
def _concat(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples of joining along each axis, with up to 40 parts."""
    cases: list[tuple[list[Shape], int]] = [
        ([(3, 2, 5), (3, 1, 5), (3, 17, 5)], 1),
        ([(67,), (1,)], 0),
        ([(5, 3), (5, 33)], 1),
        ([(2, 16), (3, 16)], 0),
        ([(2, 1 + i % 3) for i in range(40)], 1),
    ]
    for dtype, (shapes, axis) in spread(op, cases, draw.lead):
        arrays = (draw.wild(dtype, shape) for shape in shapes)
        yield one_node(op, lambda *parts, axis: p.concat(parts, axis), *arrays, axis=axis)


@samples_for("pad")
def _pad(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples of padding at the ends and between elements."""
    cases = [
        ((5, 33), [(2, 1), (0, 3)], (1, 2)),
        ((2, 5, 7, 3), [(0, 0), (1, 2), (3, 0), (0, 0)], ()),
        ((67,), [(0, 1)], ()),
        ((1, 4), [(1, 0), (0, 0)], (3, 1)),
    ]
    for dtype, (shape, widths, between) in spread(op, cases, draw.lead):
        yield one_node(
            op,
            lambda x, y, widths, between: p.pad(x, widths, y, between),
            draw.wild(dtype, shape),
            draw.wild(dtype, ()),
            widths=widths,
            between=between,
        )


def _indices(draw: Draw, dtype: NumpyDType, shape: Shape, size: int) -> NDArray:
    """Draw indices of which most are in `range(size)`.

    The others include 2**32, which a device would take for 0 if it cut an int64 index to 32 bits.
    """
    limits = np.iinfo(dtype)
    outside = np.array([-1, -size, size, limits.min, limits.max, min(2**32, limits.max)])
    return draw.sprinkled(draw.whole(dtype, shape, 0, size - 1), outside, 0.25)


@samples_for("gather")
def _gather(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples of `gather`, with some indices that must be clamped."""
    cases: list[tuple[Shape, Shape, int, NumpyDType]] = [
        ((11, 33), (67,), 0, INT32),
        ((3, 7, 5), (6, 11), 1, INT64),
        ((67,), (), 0, INT32),
        ((5, 9), (), 1, INT64),
        ((4, 19), (131,), 1, INT32),
        ((1, 2), (9,), 0, INT64),
    ]
    for dtype, (shape, picks, axis, index_dtype) in spread(op, cases, draw.lead):
        indices = _indices(draw, index_dtype, picks, shape[axis])
        yield one_node(op, p.gather, draw.wild(dtype, shape), indices, axis=axis)


@samples_for("scatter")
def _scatter(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples of each kind of scatter, with indices that repeat or are out of range."""
    cases: list[tuple[Shape, int, NumpyDType]] = [
        ((13, 33), 29, INT32),
        ((7,), 1259, INT64),
        ((300, 2, 3), 5, INT64),
        ((1, 5), 1, INT32),
    ]
    for dtype, (shape, count, index_dtype) in spread(op, cases, draw.lead, everywhere=1):
        for combine in ("set",) if is_bool(dtype) else ("add", "set", "max", "min"):
            x, rows = (
                draw.not_finite(dtype, s, 1 / count / 4) for s in (shape, (count, *shape[1:]))
            )
            indices = _indices(draw, index_dtype, (count,), shape[0])
            tolerance = sum_of(count) if combine == "add" else EXACT
            yield one_node(op, p.scatter, x, indices, rows, combine=combine, tolerance=tolerance)


@samples_for("random_bits")
def _random_bits(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples of the Philox generator."""
    (dtype,) = dtypes_of(op)
    for blocks in (67, 1, 300):
        yield one_node(op, composites.random_bits, draw.plain(dtype, (4,)), blocks=blocks)
