"""Partitioned variables, which TensorFlow's checkpoints hold as parts of one tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from tensorspan._engine.formats.checkpoints.reader import Stored
from tensorspan._engine.formats.schema import Proto
from tensorspan.dtypes import NDArray
from tensorspan.errors import require

Region: TypeAlias = tuple[slice, ...]


def region_of(part: Proto, shape: tuple[int, ...]) -> Region:
    """Where a `TensorSliceProto` lies. An axis without a length is there whole."""
    require(len(part.extent) == len(shape), "a part has another rank")
    return tuple(
        slice(x.start, x.start + x.length) if x.HasField("length") else slice(0, size)
        for x, size in zip(part.extent, shape, strict=True)
    )


def joined(parts: Sequence[tuple[Region, NDArray]], stored: Stored) -> NDArray:
    require(sum(x.size for _, x in parts) == math.prod(stored.shape), "its parts do not add up")
    whole, filled = np.empty(stored.shape, stored.dtype.numpy), np.zeros(stored.shape, bool)
    for region, values in parts:
        fits = (filled[region].shape, whole.dtype) == (values.shape, values.dtype)
        require(fits and not filled[region].any(), "its parts do not fit together")
        whole[region], filled[region] = values, True
    return whole
