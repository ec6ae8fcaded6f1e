"""Sequences as images of one row, which turns each 2-D op into a 1-D one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array
from tensorspan._engine.ops.nn.arguments import per_axis, text
from tensorspan.errors import require

_AS_IMAGES = {"NWC": "NHWC", "NHWC": "NHWC", "NCW": "NCHW", "NCHW": "NCHW"}


class OneRow:
    def __init__(self, data_format: str | None) -> None:
        given = text(data_format or "NWC")
        require(given in _AS_IMAGES, f"data_format must be 'NWC' or 'NCW', but is {given!r}")
        self.data_format = _AS_IMAGES[given]
        self._axis = self.data_format.index("H")

    def as_images(self, sequences: Any) -> Tensor:
        return array.expand_dims(sequences, self._axis)

    def as_sequences(self, images: Tensor) -> Tensor:
        return array.squeeze(images, [self._axis])

    def per_axis(self, value: Any, what: str) -> tuple[int, ...]:
        """A number for each axis of the images, from one for the width or for each axis."""
        return self.with_height(per_axis(value, self.data_format.replace("H", ""), what))

    def with_height(self, items: Sequence[Any]) -> tuple[Any, ...]:
        return (*items[: self._axis], 1, *items[self._axis :])
