"""Convolutions of floats, without ever holding all of a large image's windows at once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorspan.backend import Node
from tensorspan_numpy.kernels.matmul import product
from tensorspan_numpy.kernels.table import NDArray, is_float, kernel
from tensorspan_numpy.kernels.windows import Padding, Pair, padded, unfold

_BAND_BYTES = 1 << 22  # Of windows copied for one matrix product.


def _is_dense_or_depthwise(node: Node) -> bool:
    return is_float(node) and (node.attrs["groups"] == 1 or node.inputs[1].shape[2] == 1)


@kernel("conv2d", widen=True, takes=_is_dense_or_depthwise)
def _conv2d(
    x: NDArray, filters: NDArray, *, strides: Pair, dilations: Pair, padding: Padding, groups: int
) -> Any:
    height, width, _, outputs = filters.shape
    if groups not in (1, outputs):
        x = x.repeat(outputs // groups, 3)  # Now each output has a channel to itself.
    image = np.ascontiguousarray(padded(x, padding))
    windows = unfold(image, window=(height, width), strides=strides, dilations=dilations)
    return _dense(windows, filters) if groups == 1 else _depthwise(windows, filters[:, :, 0])


def _bands(windows: NDArray) -> Iterator[tuple[slice, ...]]:
    """Runs of whole images, or of one image's rows, of about `_BAND_BYTES` each."""
    batch, rows = windows.shape[:2]
    step = max(_BAND_BYTES // windows[0, 0].nbytes, 1)
    if step >= rows:
        return ((slice(n, n + step // rows),) for n in range(0, batch, step // rows))
    return (
        (slice(n, n + 1), slice(r, r + step)) for n in range(batch) for r in range(0, rows, step)
    )


def _dense(windows: NDArray, filters: NDArray) -> Any:
    shape = (*windows.shape[:3], filters.shape[3])
    matrix = np.ascontiguousarray(filters).reshape(-1, shape[3])
    if windows.flags.c_contiguous:
        return product(windows.reshape(-1, len(matrix)), matrix).reshape(shape)
    result = np.empty(shape, filters.dtype)
    for band in _bands(windows):
        patches = np.ascontiguousarray(windows[band]).reshape(-1, len(matrix))
        np.matmul(patches, matrix, out=result[band].reshape(-1, shape[3]))
    return result


def _depthwise(windows: NDArray, filters: NDArray) -> Any:
    batch, rows, columns, height, width, channels = windows.shape
    if windows.strides[2] != channels * windows.itemsize:
        return np.einsum("nrcijk,ijk->nrck", windows, filters)
    # With a stride of 1 a whole row of pixels is one run, which makes a far longer inner loop.
    runs = windows.transpose(0, 1, 3, 4, 2, 5).reshape(batch, rows, height, width, -1)
    result = np.einsum("nrijk,ijk->nrk", runs, np.tile(filters, columns))
    return result.reshape(batch, rows, columns, channels)
