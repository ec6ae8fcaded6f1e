"""Where `data_format` puts the channels. Program ops always have them last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from tensorspan.backend import shapes
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require

_Item = TypeVar("_Item")


def data_format_for(spatial_rank: int, channels_first: bool = False) -> str:
    spatial = "DHW"[-spatial_rank:]
    return f"NC{spatial}" if channels_first else f"N{spatial}C"


def require_axes(data_format: str, rank: int) -> None:
    require(len(data_format) == rank, f"data_format must name {rank} axes, but is {data_format!r}")


def _channels_come_first(data_format: str) -> bool:
    require(
        data_format in ("NWC", "NCW", "NHWC", "NCHW", "NDHWC", "NCDHW"),
        f"data_format must be like 'NHWC' or 'NCHW', but is {data_format!r}",
    )
    return data_format.startswith("NC")


def channel_axis(x: Spec, data_format: str) -> int:
    require(x.rank >= 2, f"the input must have rank 2 or more, not shape {shapes.show(x.shape)}")
    return 1 if _channels_come_first(data_format) else x.rank - 1


def other_axes(x: Spec, data_format: str) -> list[int]:
    return [axis for axis in range(x.rank) if axis != channel_axis(x, data_format)]


def per_channel(vector: Array, x: Array, data_format: str) -> Array:
    """`vector`, shaped to broadcast along the channels of `x`."""
    return vector.reshape([vector.size] + [1] * (x.rank - 1 - channel_axis(x, data_format)))


def in_nhwc_order(items: Sequence[_Item], data_format: str) -> tuple[_Item, ...]:
    """Reorder one item for each axis of `data_format`."""
    return (items[0], *items[2:], items[1]) if _channels_come_first(data_format) else tuple(items)


def in_own_order(items: Sequence[_Item], data_format: str) -> tuple[_Item, ...]:
    """The inverse of `in_nhwc_order`."""
    return (
        (items[0], items[-1], *items[1:-1]) if _channels_come_first(data_format) else tuple(items)
    )


def to_nhwc(x: Array, data_format: str) -> Array:
    return x.transpose(in_nhwc_order(range(x.rank), data_format))


def from_nhwc(x: Array, data_format: str) -> Array:
    return x.transpose(in_own_order(range(x.rank), data_format))
