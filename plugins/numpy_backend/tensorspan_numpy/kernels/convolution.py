"""Convolutions of floats, without ever holding all of a large image's windows at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorspan.backend import Node, is_float
from tensorspan.backend.sizes import identical, surely_at_most
from tensorspan_numpy.kernels.matmul import product
from tensorspan_numpy.kernels.table import NDArray, gives_floats, kernel
from tensorspan_numpy.kernels.windows import Padding, Pair, padded, unfold

_BAND_BYTES = 1 << 22  # Of windows copied for one matrix product.


def _is_dense_or_depthwise(node: Node) -> bool:
    groups, channels = node.attrs["groups"], node.inputs[0].shape[3]
    return gives_floats(node) and (identical(groups, 1) or identical(groups, channels))


@kernel("conv2d", widen=True, takes=_is_dense_or_depthwise)
def _conv2d(
    x: NDArray, filters: NDArray, *, strides: Pair, dilations: Pair, padding: Padding, groups: int
) -> Any:
    height, width, _, outputs = filters.shape
    windows = _windows(_spread(x, groups, outputs), (height, width), strides, dilations, padding)
    return _dense(windows, filters) if groups == 1 else _depthwise(windows, filters[:, :, 0])


def _full_padding(window: Sequence[int], dilations: Pair, padding: Padding) -> Padding:
    """What a gradient must be padded with for a convolution to take it back to the image's size."""
    down, across = ((taps - 1) * gap for taps, gap in zip(window, dilations, strict=True))
    (top, bottom), (left, right) = padding
    return (down - top, down - bottom), (across - left, across - right)


def _is_a_convolution_too(node: Node) -> bool:
    attrs, (*window, depth, outputs) = node.attrs, node.inputs[1].shape
    padding = _full_padding(window, attrs["dilations"], attrs["padding"])
    return (
        gives_floats(node)
        and identical(attrs["strides"], (1, 1))
        and (identical(attrs["groups"], 1) or identical((depth, outputs), (1, attrs["groups"])))
        and all(surely_at_most(0, amount) for pair in padding for amount in pair)
    )


@kernel("conv2d_input_grad", widen=True, takes=_is_a_convolution_too)
def _conv2d_input_grad(
    grad: NDArray, filters: NDArray, *, size: Pair, padding: Padding, **attrs: Any
) -> Any:
    flipped = filters[::-1, ::-1].swapaxes(2, 3) if attrs["groups"] == 1 else filters[::-1, ::-1]
    padding = _full_padding(filters.shape[:2], attrs["dilations"], padding)
    return _conv2d(grad, flipped, padding=padding, **attrs)


@kernel("conv2d_filter_grad", widen=True, takes=_is_dense_or_depthwise)
def _conv2d_filter_grad(x: NDArray, grad: NDArray, *, groups: int, **attrs: Any) -> Any:
    outputs = grad.shape[3]
    windows, grad = _windows(_spread(x, groups, outputs), **attrs), np.ascontiguousarray(grad)
    total: Any = 0
    for band in _bands(windows):
        if groups == 1:
            rows = grad[band].reshape(-1, outputs)
            total += product(np.ascontiguousarray(windows[band]).reshape(len(rows), -1).T, rows)
        else:
            # einsum adds terms one after another, so it gets only a row of them at a time.
            by_row = np.einsum("nrcijk,nrck->nrijk", windows[band], grad[band])
            total += by_row.sum((0, 1), np.float64 if is_float(x.dtype) else x.dtype)
    return total.reshape(*attrs["window"], -1, outputs).astype(x.dtype, copy=False)


def _spread(x: NDArray, groups: int, outputs: int) -> NDArray:
    """For depthwise filters, the image with a channel for each output."""
    return x if groups in (1, outputs) else x.repeat(outputs // groups, 3)


def _windows(x: NDArray, window: Pair, strides: Pair, dilations: Pair, padding: Padding) -> NDArray:
    image = np.ascontiguousarray(padded(x, padding))
    return unfold(image, window=window, strides=strides, dilations=dilations)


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
        return np.einsum("nrcijk,ijk->nrck", windows, np.ascontiguousarray(filters))
    # With a stride of 1 a whole row of pixels is one run, which makes a far longer inner loop.
    runs = windows.transpose(0, 1, 3, 4, 2, 5).reshape(batch, rows, height, width, -1)
    result = np.einsum("nrijk,ijk->nrk", runs, np.tile(filters, columns))
    return result.reshape(batch, rows, columns, channels)
