"""The attributes that say how a window slides, which convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import integers
from tensorspan._engine.formats.onnx.ops.sizes import Size, as_shape, at_least, sizes_of
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.array.along_axes import PadAxes
from tensorspan._engine.ops.sources import constant
from tensorspan.errors import UnimplementedError, require

Padding: TypeAlias = list[tuple[Size, Size]]
"""For each spatial axis, the number of elements to add before it and after it."""

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def spatial_rank(node: Node, *tensors: Tensor) -> int:
    """Return the number of axes after the batch and the channels, from whatever tells it."""
    ranks = [len(node.get(name, ())) for name in ("kernel_shape", "strides", "dilations")]
    ranks += [len(node.get("pads", ())) // 2]
    ranks += [x.spec.rank - 2 for x in tensors if x.spec.shape is not None]
    if not any(ranks):
        require(all(x.spec.shape is None for x in tensors), "its input needs 3 axes or more")
        raise UnimplementedError("inputs of unknown rank and no kernel_shape")
    rank = next(filter(None, ranks))
    require(rank > 0, "its input needs 3 axes or more")
    return rank


def listed(node: Node, name: str, count: int, least: int) -> list[int]:
    """Return an attribute of `count` integers, whose default is also the least that is allowed."""
    values: list[int] = node.get(name) or [least] * count
    require(len(values) == count, f"'{name}' must hold {count} numbers, but is {values}")
    require(min(values) >= least, f"'{name}' must be {least} or more, but is {values}")
    return values


@dataclass(frozen=True)
class Window:
    """A window over the spatial axes of a tensor of shape [batch, channels, *spatial]."""

    shape: Sequence[Size]
    strides: list[int]
    dilations: list[int]
    pads: list[tuple[int, int]]
    auto_pad: str

    @classmethod
    def of(cls, node: Node, shape: Sequence[Size]) -> Window:
        """Read a node's attributes for a window of this shape."""
        rank, auto_pad = len(shape), node.get("auto_pad") or "NOTSET"
        require(auto_pad in _AUTO_PADS, f"'auto_pad' must be one of {list(_AUTO_PADS)}")
        pads = listed(node, "pads", 2 * rank, 0) if auto_pad == "NOTSET" else [0] * 2 * rank
        strides, dilations = (listed(node, name, rank, 1) for name in ("strides", "dilations"))
        pairs = list(zip(pads[:rank], pads[rank:], strict=True))
        return cls(shape, strides, dilations, pairs, auto_pad)

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.shape)

    @property
    def reaches(self) -> list[Any]:
        """For each axis, how many elements the window spans with the gaps of its dilation."""
        return [(size - 1) * gap + 1 for size, gap in zip(self.shape, self.dilations, strict=True)]

    @property
    def pads_itself(self) -> bool:
        """Whether the padding follows from the input's sizes."""
        return self.auto_pad.startswith("SAME")

    def split(self, total: Size) -> tuple[Size, Size]:
        """Divide an axis's padding between its ends. `auto_pad` says which gets an odd element."""
        half = total // 2
        return (half, total - half) if self.auto_pad == "SAME_UPPER" else (total - half, half)

    def padding(self, x: Tensor) -> Padding:
        """Return the padding of the input `x`."""
        if not self.pads_itself:
            return list(self.pads)
        sizes = sizes_of(x, self.rank + 2)[2:]
        return [
            self.split(at_least(reach - 1 - ((size - 1) % stride if stride > 1 else 0), 0))
            for size, reach, stride in zip(sizes, self.reaches, self.strides, strict=True)
        ]


def is_fixed(padding: Padding) -> bool:
    """Tell whether all of the padding is known while the graph is built."""
    return all(isinstance(count, int) for pair in padding for count in pair)


def is_none(padding: Padding) -> bool:
    """Tell whether the padding is known to add nothing."""
    return is_fixed(padding) and not any(map(any, padding))


def padded(x: Tensor, padding: Padding, value: float = 0) -> Tensor:
    """Pad the last axes of `x`. A negative count removes elements instead."""
    if is_none(padding):
        return x
    widths = as_shape([pair[end] for end in (0, 1) for pair in padding])
    axes = integers(range(-len(padding), 0))
    return PadAxes(mode="constant")(x, widths, constant(value, x.dtype), axes)


def as_images(x: Tensor, rank: int) -> Tensor:
    """Make a batch of sequences, which have one spatial axis, into images of one row."""
    return array.expand_dims(x, 2) if rank == 1 else x


def from_images(x: Tensor, rank: int) -> Tensor:
    """Undo `as_images`."""
    return array.squeeze(x, [2]) if rank == 1 else x


def for_each_axis(numbers: Sequence[Any], others: Any = 1) -> tuple[Any, ...]:
    """Extend numbers for the spatial axes to all the axes of `as_images`'s result."""
    return (*[others] * (3 if len(numbers) == 1 else 2), *numbers)


def data_format(rank: int) -> str:
    """Return the name of the layout of `as_images`'s result."""
    return "NCDHW" if rank == 3 else "NCHW"


def explicit(padding: Padding) -> dict[str, Any]:
    """Return fixed padding as the attributes of `Conv2D` and `MaxPool`."""
    counts = tuple(count for pair in for_each_axis(padding, (0, 0)) for count in pair)
    return {"padding": "EXPLICIT", "explicit_paddings": counts}
