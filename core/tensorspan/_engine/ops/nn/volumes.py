"""Convolution and pooling over two spatial axes or three, with the channels last.

Backends know only images. A volume is a stack of planes, so a convolution is a sum of one for each
plane of the filters, and pooling is done within the planes and then across them.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from tensorspan.backend import composites
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import widened
from tensorspan.backend.tracing import Array


def _planes(volumes: Array) -> Array:
    batch, depth, *rest = volumes.shape
    return volumes.reshape([batch * depth, *rest])


def _stacked(planes: Array, batch: int, depth: int) -> Array:
    return planes.reshape([batch, depth, *planes.shape[1:]])


def _columns(volumes: Array) -> Array:
    """As images that are as high as the volumes are deep."""
    batch, depth, height, width, channels = volumes.shape
    return volumes.reshape([batch, depth, height * width, channels])


def _within_planes(geometry: dict[str, Any]) -> dict[str, Any]:
    return {name: value if name == "groups" else value[1:] for name, value in geometry.items()}


def _across_planes(geometry: dict[str, Any]) -> dict[str, Any]:
    idle = {"window": 1, "strides": 1, "padding": (0, 0)}
    return {name: (value[0], idle[name]) for name, value in geometry.items()}


def _depth_taps(x: Array, taps: int, geometry: dict[str, Any]) -> Iterator[Array]:
    """For each plane of the filters, the planes of `x` that it meets."""
    stride, dilation = geometry["strides"][0], geometry["dilations"][0]
    padded = p.pad(widened(x), [(0, 0), geometry["padding"][0], *[(0, 0)] * 3])
    count = p.window_count(padded.shape[1], taps, stride, dilation)
    return (padded[:, tap * dilation :: stride][:, :count] for tap in range(taps))


def convolve(x: Array, filters: Array, **geometry: Any) -> Array:
    if x.rank == 4:
        return composites.conv2d(x, filters, **geometry)
    met, flat = list(_depth_taps(x, filters.shape[0], geometry)), _within_planes(geometry)
    terms = (convolve(_planes(y), widened(filters[i]), **flat) for i, y in enumerate(met))
    return _stacked(functools.reduce(operator.add, terms), *met[0].shape[:2]).astype(x.dtype)


def input_gradient(grad: Array, filters: Array, **geometry: Any) -> Array:
    if grad.rank == 4:
        return composites.conv2d_input_grad(grad, filters, **geometry)
    depth, stride, dilation, (front, _) = (
        geometry[name][0] for name in ("size", "strides", "dilations", "padding")
    )
    terms, flat = [], _within_planes(geometry)
    for tap in range(filters.shape[0]):
        planes = input_gradient(widened(_planes(grad)), widened(filters[tap]), **flat)
        widths = [(0, 0), (tap * dilation, front + depth), *[(0, 0)] * 3]
        spread = p.pad(_stacked(planes, *grad.shape[:2]), widths, 0, [0, stride - 1, 0, 0, 0])
        terms.append(spread[:, front : front + depth])
    return functools.reduce(operator.add, terms).astype(grad.dtype)


def filter_gradient(x: Array, grad: Array, **geometry: Any) -> Array:
    if x.rank == 4:
        return composites.conv2d_filter_grad(x, grad, **geometry)
    planes = [
        filter_gradient(_planes(met), widened(_planes(grad)), **_within_planes(geometry))[None]
        for met in _depth_taps(x, geometry["window"][0], geometry)
    ]
    return p.concat(planes, 0).astype(x.dtype)


def pooled(pool: Callable[..., Array], x: Array, **geometry: Any) -> Array:
    """`pool` is a composite for images."""
    if x.rank == 4:
        return pool(x, **geometry)
    flat = _stacked(pool(_planes(x), **_within_planes(geometry)), *x.shape[:2])
    columns = pool(_columns(flat), **_across_planes(geometry))
    return columns.reshape([*columns.shape[:2], *flat.shape[2:]])


def max_pool_gradient(x: Array, grad: Array, **geometry: Any) -> Array:
    if x.rank == 4:
        return composites.max_pool_grad(x, grad, **geometry)
    within = _within_planes(geometry)
    flat = composites.max_pool(_planes(x), **within)
    columns = _columns(_stacked(flat, *x.shape[:2]))
    of_flat = max_pool_gradient(columns, _columns(grad), **_across_planes(geometry))
    return max_pool_gradient(_planes(x), of_flat.reshape(flat.shape), **within).reshape(x.shape)


def sum_pool_gradient(grad: Array, size: tuple[int, ...], **geometry: Any) -> Array:
    """Each element of `grad` added to all of its window, in images or volumes of this size."""
    if grad.rank == 5:
        batch, _, rows, columns, channels = grad.shape
        across = size[0], rows * columns
        deep = sum_pool_gradient(_columns(grad), across, **_across_planes(geometry))
        planes = deep.reshape([batch * size[0], rows, columns, channels])
        spread = sum_pool_gradient(planes, size[1:], **_within_planes(geometry))
        return _stacked(spread, batch, size[0])
    (top, bottom), (left, right) = geometry["padding"]
    shape = [*grad.shape[:3], *geometry["window"], grad.shape[3]]
    padded = top + size[0] + bottom, left + size[1] + right
    spread = p.fold(grad[..., None, None, :].broadcast_to(shape), padded, geometry["strides"])
    return spread[:, top : top + size[0], left : left + size[1]]
