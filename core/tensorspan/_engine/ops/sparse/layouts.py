"""Conversions between lists of rows and TensorFlow's two layouts for rows of unequal lengths.

A sparse tensor is the coordinates of its values, the values, and its shape. A ragged tensor is its
values and its *splits*: row i is `values[splits[i] : splits[i + 1]]`.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tensorspan.dtypes import NDArray
from tensorspan.errors import require


def splits_of(lengths: npt.ArrayLike, dtype: npt.DTypeLike = np.int64) -> NDArray:
    """Return the splits for rows of these lengths."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]).astype(dtype)


def row_lengths(splits: NDArray, count: int) -> NDArray:
    """Return the length of each row, after checking that the splits divide `count` values."""
    is_whole = splits.ndim == 1 and splits.size and splits[0] == 0 and splits[-1] == count
    require(is_whole, f"the splits must be a vector that goes from 0 to {count}")
    lengths = np.diff(splits)
    require((lengths >= 0).all(), "the splits must be sorted")
    return lengths


def places(lengths: NDArray) -> tuple[NDArray, NDArray]:
    """Return the row of each value, and its position in that row."""
    rows = np.repeat(np.arange(len(lengths), dtype=np.int64), lengths)
    return rows, np.arange(len(rows)) - splits_of(lengths)[rows]


def ragged_rows(values: NDArray, splits: NDArray) -> list[NDArray]:
    """Return the rows of a ragged tensor."""
    row_lengths(splits, len(values))
    return [values[start:end] for start, end in itertools.pairwise(splits)]


def flattened(
    rows: Sequence[Sequence[Any]], dtype: npt.DTypeLike, splits_dtype: npt.DTypeLike = np.int64
) -> list[NDArray]:
    """Return the values and the splits of the ragged tensor that has these rows."""
    values = np.array([value for row in rows for value in row], dtype)
    return [values, splits_of(list(map(len, rows)), splits_dtype)]


def sparse_rows(rows: Sequence[Sequence[Any]], dtype: npt.DTypeLike) -> list[NDArray]:
    """Return the coordinates, the values and the shape of the sparse matrix with these rows."""
    values, splits = flattened(rows, dtype)
    lengths = np.diff(splits)
    shape = np.array([len(rows), lengths.max(initial=0)], np.int64)
    return [np.stack(places(lengths), 1), values, shape]


def bin_counts(
    rows: NDArray, values: NDArray, weights: NDArray, shape: tuple[int, int], binary: bool
) -> NDArray:
    """Count each value in its row of a matrix of `shape`. Empty weights stand for ones."""
    require(shape[1] >= 0, f"the size must not be negative, but is {shape[1]}")
    require((values >= 0).all(), "the values to count must not be negative")
    require(weights.size in (0, values.size), "there must be one weight for each value, or none")
    counts, kept = np.zeros(shape, weights.dtype), values < shape[1]
    if binary:
        counts[rows[kept], values[kept]] = 1
    else:
        np.add.at(counts, (rows[kept], values[kept]), weights.ravel()[kept] if weights.size else 1)
    return counts
