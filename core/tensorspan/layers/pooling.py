"""The pooling layers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.nn.pooling import POOLS
from tensorspan.layers.spatial import Spatial


@dataclass(eq=False, repr=False)
class _Pooling(Spatial):
    kind: ClassVar[str]
    pool_size: Any
    strides: Any
    padding: str = "valid"
    data_format: str = "channels_last"
    name: Any = None

    def call(self, inputs: Tensor) -> Tensor:
        self.require_rank(inputs.shape, self.rank + 2)
        pool = POOLS[self.kind, self.rank]
        return pool(
            inputs, self.sizes("pool_size"), self.strides, self.padding.upper(), self.layout
        )


class MaxPooling1D(_Pooling):
    """The largest element of each window of sequences."""

    kind, rank = "MAX", 1


class MaxPooling2D(_Pooling):
    """The largest element of each window of images."""

    kind, rank = "MAX", 2


class MaxPooling3D(_Pooling):
    """The largest element of each window of volumes."""

    kind, rank = "MAX", 3


class AveragePooling1D(_Pooling):
    """The mean of each window of sequences."""

    kind, rank = "AVG", 1


class AveragePooling2D(_Pooling):
    """The mean of each window of images."""

    kind, rank = "AVG", 2


class AveragePooling3D(_Pooling):
    """The mean of each window of volumes."""

    kind, rank = "AVG", 3
