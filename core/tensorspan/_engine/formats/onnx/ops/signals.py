"""Fourier transforms and mel filters. The window functions expand into ONNX's definitions."""

from __future__ import annotations

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import (
    as_scalar,
    integers,
    rank_of,
    shape_of,
    size_along,
    widened,
)
from tensorspan._engine.formats.onnx.ops.sizes import reshaped
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.formats.onnx.types import dtype_for
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.linalg.fourier import FourierSums


def _integer(x: Tensor) -> Tensor:
    return math.cast(as_scalar(x), dtypes.int64)


def _swap_with_signal_axis(x: Tensor, axis: Tensor) -> Tensor:
    """Swap `axis` with the one before the last. Doing so twice gives `x` again."""
    axes = array.range(rank_of(x))
    # The last axis holds the parts of a number, so asking for that one is out of range.
    chosen = axes[:-1][math.select_v2(axis < 0, axis + rank_of(x), axis)]
    others = math.select_v2(math.equal(axes, axes[-2]), chosen, axes)
    return array.transpose(x, math.select_v2(math.equal(axes, chosen), axes[-2], others))


def _spectrum(node: Node, x: Tensor, length: Tensor) -> Tensor:
    return FourierSums()(x, length, length // 2 + 1 if node["onesided"] else length)


def _real_signal(half: Tensor, length: Tensor) -> Tensor:
    """Each frequency of a one-sided spectrum stands for its mirror image too, if it has one."""
    twice = array.range(size_along(half, -2))[:, None] * 2
    copies = math.cast(twice <= length, half.dtype) + math.cast(
        (twice > 0) & (twice < length), half.dtype
    )
    return FourierSums(inverse=True)(half * copies, length, length)[..., :1]


@builds("DFT")
def _dft(node: Node, x: Tensor, length: Tensor | None = None, axis: Tensor | None = None) -> Tensor:
    axis = integers(node.get("axis", -2)) if axis is None else _integer(axis)
    signals = _swap_with_signal_axis(widened(x), axis)
    size, is_half = size_along(signals, -2), node["inverse"] and node["onesided"]
    length = (2 * (size - 1) if is_half else size) if length is None else _integer(length)
    if is_half:
        y = _real_signal(signals, length)
    elif node["inverse"]:
        y = FourierSums(inverse=True)(signals, length, length)
    else:
        y = _spectrum(node, signals, length)
    y = y / math.cast(length, y.dtype) if node["inverse"] else y
    return math.cast(_swap_with_signal_axis(y, axis), x.dtype)


@builds("STFT")
def _stft(
    node: Node, x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None
) -> Tensor:
    # PyTorch leaves out the last axis of a real signal, and onnxruntime accepts that.
    signals = reshaped(
        widened(x), size_along(x, 0), size_along(x, 1), reduce.reduce_prod(shape_of(x)[2:])
    )
    size, step = size_along(x, 1), _integer(step)
    length = (
        _integer(length)
        if length is not None
        else size
        if window is None
        else size_along(window, 0)
    )
    starts = array.range((size - length) // step + 1) * step
    frames = array.gather(signals, starts[:, None] + array.range(length), axis=1)
    if window is not None:
        frames *= reshaped(widened(window), length, 1)
    return math.cast(_spectrum(node, frames, length), x.dtype)


@builds("MelWeightMatrix")
def _mel_weight_matrix(node: Node, bands: Tensor, length: Tensor, *hertz: Tensor) -> Tensor:
    bands, length = _integer(bands), _integer(length)
    rate, lowest, highest = (math.cast(as_scalar(each), dtypes.float64) for each in hertz)
    # Apart from a constant factor, which cancels, a frequency f is log(1 + f / 700) mel.
    low, high = math.log1p(lowest / 700), math.log1p(highest / 700)
    points, count = (math.cast(n, dtypes.float64) for n in (array.range(bands + 2), bands + 2))
    frequencies = 700 * math.expm1(low + points * ((high - low) / count))
    edges = math.floor(math.cast(length + 1, dtypes.float64) * frequencies / rate)
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    bins = math.cast(array.range(length // 2 + 1), dtypes.float64)[:, None]
    rising, falling = (
        math.div_no_nan(bins - left, peak - left),
        math.div_no_nan(right - bins, right - peak),
    )
    weights = math.select_v2(bins < peak, rising, math.select_v2(bins > peak, falling, 1))
    return math.cast(math.maximum(weights, 0), dtype_for(node["output_datatype"]))
