"""Ops that move blocks of an image into its batch or channel axis, and back."""

from __future__ import annotations

import math
from typing import Any

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.argument_aliases import either
from tensorspan._engine.ops.array.operands import concrete, negated, pairs, vector
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dim, Dims, Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require

__all__ = [
    "batch_to_space",
    "batch_to_space_nd",
    "depth_to_space",
    "space_to_batch",
    "space_to_batch_nd",
    "space_to_depth",
]


def _divided(size: Dim, block: Dim, what: str) -> Dim:
    if size is None or block is None:
        return None
    require(size % block == 0, f"{what} is {size}, which is no multiple of {block}")
    return size // block


class _BatchBlocks(Op):
    """The operands are the input, the block's shape unless it is an attribute, and the borders."""

    def _geometry(self, x: Spec, *others: Spec) -> tuple[Dims, list[Dims]]:
        if "block_size" in self.attrs:
            x.with_rank(4, "the input")
            block: Dims = (self.attrs["block_size"],) * 2
        else:
            block = vector(others[0], "block_shape")
        require(all(n is None or n > 0 for n in block), f"the block {shapes.show(block)} is empty")
        require(x.rank > len(block), f"the input must have rank {len(block) + 1} or more")
        return block, pairs(others[-1], "the paddings or crops", len(block))


@register
class SpaceToBatchND(_BatchBlocks):
    signature = "input: T, block_shape: Tblock_shape=index, paddings: Tpaddings=index -> T"

    def infer(self, x: Spec, *others: Spec) -> Shape:
        block, widths = self._geometry(x, *others)
        space = [
            _divided(shapes.total([size, *pair]), step, "a padded size")
            for size, pair, step in zip(x.dims[1:], widths, block, strict=False)
        ]
        return (shapes.product([x.dims[0], *block]), *space, *x.dims[1 + len(block) :])

    def lower(self, x: Array, *others: Array) -> Array:
        block, widths = self._geometry(x, *others)
        shape, count = concrete(self.infer(x, *others)), len(block)
        rest = x.shape[1 + count :]
        padded = p.pad(x, [(0, 0), *map(concrete, widths), *[(0, 0)] * len(rest)])
        space = [n for pair in zip(shape[1:], concrete(block), strict=False) for n in pair]
        order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), 2 * count + 1]
        return padded.reshape([x.shape[0], *space, math.prod(rest)]).transpose(order).reshape(shape)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return BatchToSpaceND()(grad, *op.inputs[1:])


@register
class BatchToSpaceND(_BatchBlocks):
    signature = "input: T, block_shape: Tblock_shape=index, crops: Tcrops=index -> T"

    def infer(self, x: Spec, *others: Spec) -> Shape:
        block, crops = self._geometry(x, *others)
        space = [
            shapes.total([shapes.product([size, step]), *map(negated, pair)])
            for size, pair, step in zip(x.dims[1:], crops, block, strict=False)
        ]
        require(all((n or 0) >= 0 for n in space), "the crops are larger than the image")
        batch = _divided(x.dims[0], shapes.product(block), "the batch size")
        return (batch, *space, *x.dims[1 + len(block) :])

    def lower(self, x: Array, *others: Array) -> Array:
        block, crops = self._geometry(x, *others)
        shape, steps, count = concrete(self.infer(x, *others)), concrete(block), len(block)
        space, rest = x.shape[1 : 1 + count], x.shape[1 + count :]
        order = [count, *(i for axis in range(count) for i in (count + 1 + axis, axis))]
        mixed = x.reshape([*steps, shape[0], *space, math.prod(rest)])
        whole = [size * step for size, step in zip(space, steps, strict=True)]
        image = mixed.transpose([*order, 2 * count + 1]).reshape([shape[0], *whole, *rest])
        starts = [concrete(pair)[0] for pair in crops]
        return image[:, *(slice(i, i + n) for i, n in zip(starts, shape[1:], strict=False))]

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return SpaceToBatchND()(grad, *op.inputs[1:])


@register
class SpaceToBatch(SpaceToBatchND):
    signature = "input: T, paddings: Tpaddings=index -> T"
    block_size: int

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return BatchToSpace(**self.attrs)(grad, op.inputs[1])


@register
class BatchToSpace(BatchToSpaceND):
    signature = "input: T, crops: Tidx=index -> T"
    block_size: int

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return SpaceToBatch(**self.attrs)(grad, op.inputs[1])


def space_to_batch_nd(
    input: Any, block_shape: Any, paddings: Any, name: str | None = None
) -> Tensor:
    """Pad the axes after the first, cut them into blocks, and move the blocks into the batch.

    Each position within a block of `block_shape` becomes a batch entry of its own.
    """
    return SpaceToBatchND()(input, block_shape, paddings, name=name)


def batch_to_space_nd(input: Any, block_shape: Any, crops: Any, name: str | None = None) -> Tensor:
    """Undo `space_to_batch_nd`: interleave batch entries into blocks, then cut off `crops`."""
    return BatchToSpaceND()(input, block_shape, crops, name=name)


def space_to_batch(
    input: Any,
    paddings: Any,
    block_size: int | None = None,
    name: str | None = None,
    block_shape: int | None = None,
) -> Tensor:
    """Apply `space_to_batch_nd` to NHWC images, with square blocks of side `block_size`."""
    size = either(block_shape=block_shape, block_size=block_size)
    return space_to_batch_nd(input, [size, size], paddings, name)


def batch_to_space(
    input: Any,
    crops: Any,
    block_size: int | None = None,
    name: str | None = None,
    block_shape: int | None = None,
) -> Tensor:
    """Undo `space_to_batch`: move batch entries back into square blocks of pixels, then crop."""
    size = either(block_shape=block_shape, block_size=block_size)
    return batch_to_space_nd(input, [size, size], crops, name)


class _DepthBlocks(Op):
    """Both ops transpose six axes: N, H, W, C, and a block's row y and column x."""

    signature = "input: T -> T"
    block_size: int
    data_format: str = "NHWC"

    def _sizes(self, x: Spec) -> dict[str, Dim]:
        require(self.block_size >= 2, f"block_size must be 2 or more, not {self.block_size}")
        formats = ("NHWC", "NCHW")
        require(self.data_format in formats, f"data_format must be one of {formats}")
        return dict(zip(self.data_format, x.with_rank(4, "the input"), strict=True))

    @property
    def _in_space(self) -> str:
        return self.data_format.replace("H", "Hy").replace("W", "Wx")

    @property
    def _in_depth(self) -> str:
        return self.data_format.replace("C", "yxC")

    def _moved(self, x: Array, source: str, target: str, shape: Shape) -> Array:
        """H, W and C count whole blocks, so each is the smaller of its sizes before and after."""
        smaller = map(min, x.shape, concrete(shape))
        sizes = dict(zip(self.data_format, smaller, strict=True))
        split = x.reshape(sizes.get(axis, self.block_size) for axis in source)
        return split.transpose(map(source.index, target)).reshape(concrete(shape))


@register
class SpaceToDepth(_DepthBlocks):
    def infer(self, x: Spec) -> Shape:
        sizes = self._sizes(x)
        sizes["H"] = _divided(sizes["H"], self.block_size, "the height")
        sizes["W"] = _divided(sizes["W"], self.block_size, "the width")
        sizes["C"] = shapes.product([sizes["C"], self.block_size**2])
        return tuple(sizes.values())

    def lower(self, x: Array) -> Array:
        return self._moved(x, self._in_space, self._in_depth, self.infer(x))

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return DepthToSpace(**self.attrs)(grad)


@register
class DepthToSpace(_DepthBlocks):
    def infer(self, x: Spec) -> Shape:
        sizes = self._sizes(x)
        sizes["H"] = shapes.product([sizes["H"], self.block_size])
        sizes["W"] = shapes.product([sizes["W"], self.block_size])
        sizes["C"] = _divided(sizes["C"], self.block_size**2, "the depth")
        return tuple(sizes.values())

    def lower(self, x: Array) -> Array:
        return self._moved(x, self._in_depth, self._in_space, self.infer(x))

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return SpaceToDepth(**self.attrs)(grad)


def space_to_depth(
    input: Any, block_size: int, name: str | None = None, data_format: str = "NHWC"
) -> Tensor:
    """Turn each square block of pixels into the channels of one pixel.

    With `block_size` b, images of shape [N, H, W, C] become [N, H / b, W / b, C * b * b].
    """
    return SpaceToDepth(block_size=block_size, data_format=data_format)(input, name=name)


def depth_to_space(
    input: Any, block_size: int, name: str | None = None, data_format: str = "NHWC"
) -> Tensor:
    """Undo `space_to_depth`: spread each pixel's channels over a square block of pixels."""
    return DepthToSpace(block_size=block_size, data_format=data_format)(input, name=name)
