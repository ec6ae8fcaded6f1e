"""Norms of vectors and matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorspan.errors import (
    UnimplementedError,
    require,
)
from tensorspan.graph.scopes import name_scope
from tensorspan.graph.tensor import Tensor
from tensorspan.ops import math, reduce
from tensorspan.ops.sources import convert_to_tensor

__all__ = ["norm"]


def norm(
    tensor: Any,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """A vector norm over one axis or over all elements, or a matrix norm over a pair of axes."""
    keep = bool(reduce.renamed("keepdims", keepdims, "keep_dims", keep_dims))
    of_matrices = isinstance(axis, list | tuple) and len(axis) == 2
    if of_matrices:
        if ord == 2:
            raise UnimplementedError("the 2-norm of a matrix needs an SVD, which is not offered")
        require(ord in ("euclidean", "fro", 1, np.inf), f"{ord!r} is not a matrix norm")
    else:
        require(
            axis is None or isinstance(axis, int),
            f"the axis must be None, an integer or a pair, not {axis}",
        )
        require(
            ord == "euclidean" or (not isinstance(ord, str) and ord > 0),
            f"{ord!r} is not a vector norm",
        )

    with name_scope(name, "norm", [tensor]):
        x = convert_to_tensor(tensor)
        if ord in ("euclidean", "fro", 2):
            return math.sqrt(reduce.reduce_sum(x * x, axis, keep))
        magnitudes = math.abs(x)
        if of_matrices:
            sums = reduce.reduce_sum(magnitudes, axis[0 if ord == 1 else 1], keepdims=True)
            return reduce.reduce_max(sums, axis, keep)
        if ord in (1, np.inf):
            return (reduce.reduce_sum if ord == 1 else reduce.reduce_max)(magnitudes, axis, keep)
        return math.pow(reduce.reduce_sum(math.pow(magnitudes, ord), axis, keep), 1 / ord)
