"""Ops that measure a tensor, reshape it, or move its elements by a fixed pattern."""

from __future__ import annotations

from collections.abc import Sequence

from tensorspan import dtypes
from tensorspan._engine.formats.onnx.node import Node
from tensorspan._engine.formats.onnx.ops.common import (
    input_or_attribute,
    integers,
    shape_of,
    size_along,
)
from tensorspan._engine.formats.onnx.table import builds
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.array.along_axes import PadAxes, SliceAxes
from tensorspan._engine.ops.array.joining import Split, SplitV
from tensorspan._engine.ops.array.measures import Size
from tensorspan._engine.ops.array.rank_dependent import (
    FlattenToMatrix,
    InsertAxes,
    RemoveAxes,
    ReshapeKeepingSizes,
)
from tensorspan._engine.ops.sources import constant
from tensorspan.errors import require


@builds("Identity")
def _identity(node: Node, x: Tensor) -> Tensor:
    return x


@builds("Shape")
def _shape(node: Node, x: Tensor) -> Tensor:
    start, end = node.get("start", 0), node.get("end")
    return shape_of(x) if (start, end) == (0, None) else shape_of(x)[start:end]


@builds("Size")
def _size(node: Node, x: Tensor) -> Tensor:
    return Size(out_type=dtypes.int64)(x)


@builds("Reshape")
def _reshape(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return array.reshape(x, shape) if node.get("allowzero") else ReshapeKeepingSizes()(x, shape)


@builds("Flatten")
def _flatten(node: Node, x: Tensor) -> Tensor:
    return FlattenToMatrix(axis=node["axis"])(x)


@builds("Squeeze")
def _squeeze(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    axes = input_or_attribute(node, axes, "axes")
    return array.squeeze(x) if axes is None else RemoveAxes()(x, axes)


@builds("Unsqueeze")
def _unsqueeze(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return InsertAxes()(x, input_or_attribute(node, axes, "axes"))


@builds("Expand")
def _expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return array.broadcast_to(x, array.broadcast_dynamic_shape(shape_of(x), shape))


@builds("Tile")
def _tile(node: Node, x: Tensor, repeats: Tensor) -> Tensor:
    return array.tile(x, repeats)


@builds("Transpose")
def _transpose(node: Node, x: Tensor) -> Tensor:
    return array.transpose(x, input_or_attribute(node, None, "perm"))


@builds("Concat")
def _concat(node: Node, *parts: Tensor) -> Tensor:
    return array.concat(parts, node["axis"])


@builds("Split")
def _split(node: Node, x: Tensor, sizes: Tensor | None = None) -> Sequence[Tensor]:
    axis, count = node["axis"], node.output_count
    sizes = input_or_attribute(node, sizes, "split")
    if sizes is None and node.opset < 18:
        return Split(num_split=count).apply(axis, x).outputs
    if sizes is None:
        require(node.get("num_outputs", count) == count, f"it has {count} outputs, not num_outputs")
        length = size_along(x, axis)
        longest = (length + (count - 1)) // count
        edges = array.range(integers(count + 1)) * longest
        edges = array.where_v2(edges < length, edges, length)
        sizes = edges[1:] - edges[:-1]
    return SplitV(num_split=count).apply(x, sizes, axis).outputs


@builds("Slice")
def _slice_by_attributes(node: Node, x: Tensor) -> Tensor:
    bounds = [node["starts"], node["ends"], node.get("axes", ()), ()]
    return SliceAxes()(x, *map(integers, bounds))


@builds("Slice", since=10)
def _slice(
    node: Node,
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    return SliceAxes()(x, starts, ends, *(integers([]) if v is None else v for v in (axes, steps)))


@builds("Pad")
def _pad_by_attributes(node: Node, x: Tensor) -> Tensor:
    return _pad(node, x, integers(node["pads"]), constant(node["value"], x.dtype))


@builds("Pad", since=11)
def _pad(
    node: Node, x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None
) -> Tensor:
    value = array.zeros([], x.dtype) if value is None or value.spec.shape == (0,) else value
    return PadAxes(mode=node["mode"])(x, pads, value, integers([]) if axes is None else axes)


@builds("DepthToSpace")
def _depth_to_space(node: Node, x: Tensor) -> Tensor:
    block = node["blocksize"]
    batch, channels, height, width = (size_along(x, axis) for axis in range(4))
    depth = channels // block**2
    if node.get("mode") == "CRD":
        split, order = [depth, block, block], [0, 1, 4, 2, 5, 3]
    else:
        split, order = [block, block, depth], [0, 3, 4, 1, 5, 2]
    blocks = array.transpose(array.reshape(x, [batch, *split, height, width]), order)
    return array.reshape(blocks, [batch, depth, height * block, width * block])


@builds("SpaceToDepth")
def _space_to_depth(node: Node, x: Tensor) -> Tensor:
    block = node["blocksize"]
    batch, channels, height, width = (size_along(x, axis) for axis in range(4))
    rows, columns = height // block, width // block
    order = [0, 1, 3, 5, 2, 4] if node.get("mode") == "CRD" else [0, 3, 5, 1, 2, 4]
    blocks = array.transpose(
        array.reshape(x, [batch, channels, rows, block, columns, block]), order
    )
    return array.reshape(blocks, [batch, channels * block**2, rows, columns])


@builds("ReverseSequence")
def _reverse_sequence(node: Node, x: Tensor, lengths: Tensor) -> Tensor:
    return array.reverse_sequence(x, lengths, node["time_axis"], node["batch_axis"])
