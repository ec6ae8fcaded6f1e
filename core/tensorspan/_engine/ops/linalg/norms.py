"""Norms of vectors and matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorspan._engine.graph.scopes import name_scope
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import array, math, reduce
from tensorspan._engine.ops.argument_aliases import either
from tensorspan._engine.ops.linalg.solvers import Svd
from tensorspan._engine.ops.sources import convert_to_tensor
from tensorspan.errors import require

__all__ = ["norm"]


def norm(
    tensor: Any,
    ord: Any = "euclidean",
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """Return a vector norm along one axis or over all elements, or a matrix norm over two axes.

    `ord` chooses the norm, and defaults to the square root of the sum of squares.
    """
    keep = bool(either(keepdims=keepdims, keep_dims=keep_dims))
    of_matrices = isinstance(axis, list | tuple) and len(axis) == 2
    if of_matrices:
        require(ord in ("euclidean", "fro", 1, 2, np.inf), f"{ord!r} is not a matrix norm")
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
        if of_matrices and ord == 2:
            return _largest_singular_value(x, axis, keep)
        return math.cast(_summed_norm(math.widened(x), ord, axis, keep), x.dtype)


def _summed_norm(x: Tensor, ord: Any, axis: Any, keep: bool) -> Tensor:
    """Any norm but the 2-norm of matrices."""
    if ord in ("euclidean", "fro", 2):
        return math.root_of_squares(reduce.reduce_sum(x * x, axis, keep))
    magnitudes = math.abs(x)
    if isinstance(axis, list | tuple):
        sums = reduce.reduce_sum(magnitudes, axis[0 if ord == 1 else 1], keepdims=True)
        return reduce.reduce_max(sums, axis, keep)
    if ord in (1, np.inf):
        return (reduce.reduce_sum if ord == 1 else reduce.reduce_max)(magnitudes, axis, keep)
    return math.pow(reduce.reduce_sum(math.pow(magnitudes, ord), axis, keep), 1 / ord)


def _largest_singular_value(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    pair = convert_to_tensor(axes) % array.rank(x)
    order = array.concat([array.setdiff1d(array.range(array.rank(x)), pair).out, pair], 0)
    largest = Svd(compute_uv=False)(array.transpose(x, order))[..., 0]
    if not keep:
        return largest
    return array.transpose(largest[..., None, None], array.invert_permutation(order))
