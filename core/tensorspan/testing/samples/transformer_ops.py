"""Samples of attention and of matmul with packed weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorspan.backend import transformer_ops
from tensorspan.dtypes import NDArray, NumpyDType
from tensorspan.testing.samples.draw import BOOL, INT32, Draw, Shape
from tensorspan.testing.samples.sample import Sample, one_node, samples_for, spread
from tensorspan.testing.tolerance import sum_of

# The sizes (B, H, G, L, S, D, E), the offsets, the kind and shape of the mask, and the attributes.
_ATTENTION: list[tuple[Shape, list[int], tuple[str, Shape] | None, dict[str, Any]]] = [
    ((2, 4, 2, 5, 9, 8, 6), [4], ("added", (2, 1, 5, 9)), {"causal": True}),
    ((2, 2, 2, 5, 7, 4, 4), [0], ("bool", (1, 2, 5, 7)), {}),
    ((1, 1, 1, 1, 1, 1, 1), [0], None, {}),
    ((1, 2, 2, 5, 7, 4, 4), [0], ("bool", (1, 2, 5, 7)), {"zero_masked_rows": False}),
    ((1, 2, 1, 5, 7, 4, 4), [0], ("added", (1, 1, 5, 7)), {"zero_masked_rows": False}),
    ((1, 2, 1, 5, 7, 4, 4), [0], ("lowest", (1, 1, 5, 7)), {}),
    ((2, 1, 1, 3, 7, 4, 4), [0], ("bool", (2, 1, 1, 7)), {"softcap": 1.5}),
    ((1, 2, 1, 9, 7, 1, 4), [0], ("added", (1, 1, 1, 7)), {"round_scores": True}),
    ((3, 2, 1, 4, 9, 4, 3), [5, -2, 1], None, {"causal": True}),
    ((1, 1, 1, 3, 5, 4, 3), [-4], None, {"causal": True, "zero_masked_rows": False}),
    ((2, 1, 1, 6, 19, 4, 4), [13, 18], None, {"causal": True, "window": 3}),
    ((1, 1, 1, 6, 9, 4, 4), [2], ("added", (1, 1, 6, 1)), {"window": 2}),
    ((1, 1, 1, 67, 67, 16, 16), [0], None, {"causal": True}),
    ((1, 2, 1, 35, 131, 64, 64), [96], ("bool", (1, 1, 35, 131)), {"causal": True}),
    ((1, 3, 1, 1, 259, 64, 64), [258], None, {"causal": True}),
]


def _mask(draw: Draw, kind: str, shape: Shape, dtype: NumpyDType) -> NDArray:
    """Draw a mask that hides some keys from each row, and all of them from the last row."""
    visible = draw.whole(BOOL, shape)
    visible.reshape(-1, shape[-1])[-1] = False
    if kind == "bool":
        return visible
    hidden = -np.inf if kind == "added" else np.finfo(np.float32).min
    return np.where(visible, draw.plain(dtype, shape), hidden).astype(dtype)


@samples_for("attention")
def _attention(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples of attention, with grouped heads, pasts, windows and fully masked rows."""
    for dtype, (sizes, offsets, mask, attrs) in spread(op, _ATTENTION, draw.lead):
        batch, heads, key_heads, length, keys, depth, width = sizes
        arrays = [
            draw.plain(dtype, (batch, heads, length, depth)),
            draw.plain(dtype, (batch, key_heads, keys, depth)),
            draw.plain(dtype, (batch, key_heads, keys, width)),
            np.array(offsets, INT32),
        ]
        if mask:
            with np.errstate(over="ignore"):
                arrays.append(_mask(draw, *mask, dtype))
        tolerance = sum_of(keys + depth)
        yield one_node(
            op, transformer_ops.attention, *arrays, tolerance=tolerance, scale=depth**-0.5, **attrs
        )


# M, N, the number of blocks, their length, the bits of a weight, and the kind of zero points.
_PACKED = [
    (3, 19, 3, 32, 4, "packed"),
    (2, 5, 2, 16, 4, "float"),
    (1, 1, 1, 16, 4, "none"),
    (1, 67, 9, 32, 4, "packed"),
    (19, 35, 2, 32, 4, "none"),
    (3, 7, 5, 16, 2, "packed"),
    (3, 7, 1, 64, 2, "none"),
    (3, 7, 3, 16, 8, "packed"),
    (1, 9, 2, 128, 8, "none"),
]


@samples_for("packed_matmul")
def _packed_matmul(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples for each width of weight and each kind of zero point."""
    uint8 = np.dtype(np.uint8)
    for dtype, (rows, outputs, blocks, block, bits, zero_points) in spread(op, _PACKED, draw.lead):
        arrays = [
            draw.plain(dtype, (rows, blocks * block)),
            draw.plain(uint8, (outputs, blocks, block * bits // 8)),
            (draw.plain(dtype, (outputs, blocks)) / 2**bits).astype(dtype),
        ]
        if zero_points == "packed":
            arrays.append(draw.plain(uint8, (outputs, (blocks * bits + 7) // 8)))
        elif zero_points == "float":
            arrays.append((draw.plain(dtype, (outputs, blocks)) + 8).astype(dtype))
        tolerance = sum_of(blocks * block)
        yield one_node(op, transformer_ops.packed_matmul, *arrays, tolerance=tolerance, bits=bits)
