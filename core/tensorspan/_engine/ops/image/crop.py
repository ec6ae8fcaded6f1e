"""Cutting boxes out of images, each resized to one size."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.argument_aliases import either
from tensorspan._engine.ops.array.operands import counts
from tensorspan._engine.ops.checks import check_indices
from tensorspan._engine.ops.image import sampling
from tensorspan._engine.ops.image.resize import resized_shape
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dim, Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType
from tensorspan.errors import require

__all__ = ["crop_and_resize"]


class _Grid:
    """Where the crops sample the images. Every array broadcasts to [boxes, height, width, 1]."""

    def __init__(self, images: tuple[int, ...], boxes: Array, owners: Array, size: Any) -> None:
        batch, self.height, self.width, _ = images
        check_indices(owners, batch, "box_ind")
        self.pixel_count = batch * self.height * self.width
        self.owners = owners[:, None, None].astype(
            np.int32 if self.pixel_count < 2**31 else np.int64
        )
        self.y = _positions(boxes[:, 0:1], boxes[:, 2:3], self.height, size[0])[:, :, None, None]
        self.x = _positions(boxes[:, 1:2], boxes[:, 3:4], self.width, size[1])[:, None, :, None]
        self.down, self.across = self.y - p.floor(self.y), self.x - p.floor(self.x)
        inside_rows = (self.y >= 0) & (self.y <= self.height - 1)
        self.inside = inside_rows & ((self.x >= 0) & (self.x <= self.width - 1))

    def _pixel(self, y: Array, x: Array) -> Array:
        """An index into all the pixels of the batch."""
        row, column = (position[..., 0].astype(self.owners.dtype) for position in (y, x))
        return (self.owners * self.height + row) * self.width + column

    def nearest(self) -> Array:
        return self._pixel(p.floor(self.y + 0.5), p.floor(self.x + 0.5))

    def corners(self) -> list[list[Array]]:
        ys, xs = ((p.floor(position), p.ceil(position)) for position in (self.y, self.x))
        return [[self._pixel(y, x) for x in xs] for y in ys]

    def read(self, images: Array, pixels: Array) -> Array:
        rows = images.reshape([self.pixel_count, images.shape[3]])
        return p.gather(rows, pixels).astype(np.float32)


def _positions(start: Array, end: Array, size: int, count: int) -> Array:
    if count == 1:
        return (start + end) * 0.5 * (size - 1)
    step = (end - start) * (size - 1) / (count - 1)
    return start * (size - 1) + p.iota(count, np.float32) * step


class _Cropping(Op):
    method: str = "bilinear"

    def box_count(self, boxes: Spec, owners: Spec) -> Dim:
        require(
            self.method in ("bilinear", "nearest"),
            f"the method is 'bilinear' or 'nearest', not {self.method!r}",
        )
        count, corners = boxes.with_rank(2, "the boxes")
        require(corners in (None, 4), f"a box must be 4 numbers, not {corners}")
        (owner_count,) = owners.with_rank(1, "box_ind")
        return shapes.merge_dims(count, owner_count, "the numbers of boxes and of box indices")


@register
class CropAndResize(_Cropping):
    signature = (
        "image: T=number, boxes: float32, box_ind: int32, crop_size: int32 -> crops: float32"
    )
    extrapolation_value: float = 0.0

    def infer(self, images: Spec, boxes: Spec, owners: Spec, size: Spec) -> Shape:
        return (self.box_count(boxes, owners), *resized_shape(images, size)[1:])

    def lower(self, images: Array, boxes: Array, owners: Array, size: Array) -> Array:
        grid = _Grid(images.shape, boxes, owners, size.ints())
        if self.method == "nearest":
            crops = grid.read(images, grid.nearest())
        else:
            pixels = [[grid.read(images, at) for at in line] for line in grid.corners()]
            top, bottom = (left + (right - left) * grid.across for left, right in pixels)
            crops = top + (bottom - top) * grid.down
        return p.select(grid.inside, crops, self.extrapolation_value)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        images, boxes, owners, _ = op.inputs
        # TensorFlow gives the boxes the bilinear gradient, whatever the method.
        of_boxes = CropAndResizeGradBoxes()(grad, images, boxes, owners)
        if not images.dtype.is_floating:
            return [None, of_boxes]
        spread = CropAndResizeGradImage(T=images.dtype, method=self.method)
        return [spread(grad, boxes, owners, array.shape(images)), of_boxes]


@register
class CropAndResizeGradImage(_Cropping):
    signature = "grads: float32, boxes: float32, box_ind: int32, image_size: int32 -> T=float"
    T: DType

    def infer(self, grad: Spec, boxes: Spec, owners: Spec, sizes: Spec) -> Shape:
        images = counts(sizes, "image_size", 4)
        shapes.merge(grad.shape, (self.box_count(boxes, owners), None, None, images[3]))
        return images

    def lower(self, grad: Array, boxes: Array, owners: Array, sizes: Array) -> Array:
        grid = _Grid(sizes.ints(), boxes, owners, grad.shape[1:3])
        shares = [(grid.nearest(), grad)]
        if self.method == "bilinear":
            shares = [
                (at, grad * down * across)
                for line, down in zip(grid.corners(), (1 - grid.down, grid.down), strict=True)
                for at, across in zip(line, (1 - grid.across, grid.across), strict=True)
            ]
        total = p.full([grid.pixel_count, grad.shape[3]], 0, grad.dtype)
        for at, share in shares:
            total = p.scatter(total, p.select(grid.inside[..., 0], at, -1), share, "add")
        return total.reshape(sizes.ints()).astype(self.T.numpy)


@register
class CropAndResizeGradBoxes(_Cropping):
    signature = "grads: float32, image: T=number, boxes: float32, box_ind: int32 -> float32"

    def infer(self, grad: Spec, images: Spec, boxes: Spec, owners: Spec) -> Shape:
        count = self.box_count(boxes, owners)
        shapes.merge(grad.shape, (count, None, None, images.with_rank(4, "the images")[3]))
        return (count, 4)

    def lower(self, grad: Array, images: Array, boxes: Array, owners: Array) -> Array:
        grid = _Grid(images.shape, boxes, owners, grad.shape[1:3])
        (a, b), (c, d) = ([grid.read(images, at) for at in line] for line in grid.corners())
        slopes = {
            sampling.HEIGHT: (c - a) * (1 - grid.across) + (d - b) * grid.across,
            sampling.WIDTH: (b - a) * (1 - grid.down) + (d - c) * grid.down,
        }
        starts: list[Array] = []
        ends: list[Array] = []
        for axis, slope in slopes.items():
            count = grad.shape[axis]
            along = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
            moved = p.select(grid.inside, grad * slope, 0) * (images.shape[axis] - 1)
            for edges, share in (starts, 1 - along), (ends, along):
                weights = sampling.table(share, axis, np.float32)
                edges.append(p.reduce_sum(moved * weights, [1, 2, 3])[:, None])
        return p.concat(starts + ends, 1)


def crop_and_resize(
    image: Any,
    boxes: Any,
    box_ind: Any = None,
    crop_size: Any = None,
    method: str = "bilinear",
    extrapolation_value: float = 0,
    name: str | None = None,
    box_indices: Any = None,
) -> Tensor:
    """Cut each box i out of the NHWC image `box_ind[i]`, and resize it to `crop_size`.

    A box is [y1, x1, y2, x2], in fractions of the image. Samples outside the image take
    `extrapolation_value`.
    """
    op = CropAndResize(method=method, extrapolation_value=float(extrapolation_value))
    return op(image, boxes, either(box_ind=box_ind, box_indices=box_indices), crop_size, name=name)
