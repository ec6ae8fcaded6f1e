"""The arguments that convolution and pooling layers share."""

from __future__ import annotations

from typing import Any, ClassVar

from tensorspan._engine.ops.nn.arguments import repeated
from tensorspan._engine.ops.nn.layout import data_format_for
from tensorspan.errors import require
from tensorspan.layers.base import Declared


def channels_are_first(data_format: str | None) -> bool:
    given = (data_format or "channels_last").lower()
    require(
        given in ("channels_last", "channels_first"),
        f"data_format must be 'channels_last' or 'channels_first', but is {data_format!r}",
    )
    return given == "channels_first"


class Spatial(Declared):
    """A window that slides along `rank` axes."""

    rank: ClassVar[int]
    strides: Any
    padding: str
    data_format: str

    def __post_init__(self) -> None:
        super().__post_init__()
        self.strides, self.padding = self._sizes("strides"), self.padding.lower()
        self.layout = data_format_for(self.rank, channels_are_first(self.data_format))
        require(
            self.padding in ("valid", "same") or (self.padding == "causal" and self._may_be_causal),
            f"padding must be 'valid' or 'same', but is {self.padding!r}",
        )

    @property
    def _may_be_causal(self) -> bool:
        return False

    def _sizes(self, field: str) -> tuple[int, ...]:
        """A field's value for each spatial axis."""
        sizes = repeated(getattr(self, field), self.rank, field)
        require(min(sizes) > 0, f"{field} must be positive, but is {list(sizes)}")
        return sizes
