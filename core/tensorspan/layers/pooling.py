"""The pooling layers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.nn.pooling import POOLS
from tensorspan.layers.spatial import Spatial


@dataclass(eq=False, repr=False)
class _Pooling(Spatial):
    _kind: ClassVar[str]
    pool_size: Any
    strides: Any
    padding: str = "valid"
    data_format: str = "channels_last"
    name: Any = None

    def call(self, inputs: Tensor) -> Tensor:
        self._require_rank(inputs.shape, self.rank + 2)
        pool = POOLS[self._kind, self.rank]
        return pool(
            inputs, self._sizes("pool_size"), self.strides, self.padding.upper(), self.layout
        )


class MaxPooling1D(_Pooling):
    """The largest element of each window of sequences."""

    _kind, rank = "MAX", 1


class MaxPooling2D(_Pooling):
    """The largest element of each window of images."""

    _kind, rank = "MAX", 2


class MaxPooling3D(_Pooling):
    """The largest element of each window of volumes."""

    _kind, rank = "MAX", 3


class AveragePooling1D(_Pooling):
    """The mean of each window of sequences."""

    _kind, rank = "AVG", 1


class AveragePooling2D(_Pooling):
    """The mean of each window of images."""

    _kind, rank = "AVG", 2


class AveragePooling3D(_Pooling):
    """The mean of each window of volumes."""

    _kind, rank = "AVG", 3
