"""Ops that hash strings, and crossings of features, into the buckets that TensorFlow chooses."""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import farmhash
import numpy as np
import siphash24

from tensorspan import dtypes
from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.sparse.layouts import sparse_rows
from tensorspan._engine.ops.text.elementwise import OfEachString, mapped
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import DType, NDArray
from tensorspan.errors import require

_BITS = 2**64 - 1
_MULTIPLIER = 0xC6A4A7935BD1E995  # MurmurHash's, which TensorFlow also joins fingerprints with.


def _mixed(number: int) -> int:
    return number ^ number >> 47


def _absorbed(state: int, word: int) -> int:
    """Return MurmurHash64A's state after one more word of 64 bits."""
    return (state ^ _mixed(word * _MULTIPLIER & _BITS) * _MULTIPLIER) * _MULTIPLIER & _BITS


def _finished(state: int) -> int:
    return _mixed(_mixed(state) * _MULTIPLIER & _BITS)


def _joined(first: int, second: int) -> int:
    """Return one fingerprint for two."""
    return _finished(_absorbed(first ^ _MULTIPLIER, second))


class _ToBucket(OfEachString):
    signature = "input: string -> output: int64"
    num_buckets: int

    def hashed(self, text: bytes) -> int:
        raise NotImplementedError

    def run(self, x: NDArray) -> NDArray:
        require(self.num_buckets > 0, "num_buckets must be positive")
        return mapped(lambda text: self.hashed(text) % self.num_buckets, x, np.int64)


@register
class StringToHashBucketFast(_ToBucket):
    def hashed(self, text: bytes) -> int:
        return int(farmhash.fingerprint64(text))


@register
class StringToHashBucketStrong(_ToBucket):
    key: tuple[int, ...]

    def hashed(self, text: bytes) -> int:
        require(len(self.key) == 2, "the key must be two integers")
        digest = siphash24.siphash24(text, key=struct.pack("<2q", *self.key)).digest()
        return int.from_bytes(digest, "little")


@register
class StringToHashBucket(_ToBucket):
    """The oldest of the three, which is MurmurHash64A with a seed of TensorFlow's."""

    def hashed(self, text: bytes) -> int:
        whole = len(text) // 8
        words = struct.unpack_from(f"<{whole}Q", text)
        state = functools.reduce(_absorbed, words, 0xDECAFCAFFE ^ len(text) * _MULTIPLIER & _BITS)
        if rest := text[8 * whole :]:
            state = (state ^ int.from_bytes(rest, "little")) * _MULTIPLIER & _BITS
        return _finished(state)


class _Cross(HostOp):
    """For each row, every way to take one feature from each column.

    The inputs are the indices of the `N` sparse columns, their values, their shapes, and then the
    dense columns.
    """

    differentiable = False
    N: int
    sparse_types: tuple[DType, ...]
    dense_types: tuple[DType, ...]

    def infer(self, *operands: Spec) -> list[Shape]:
        require(len(operands) >= 3 * self.N + len(self.dense_types) > 0, "inputs are missing")
        return [(None, 2), (None,), (2,)]

    def crossed(
        self, arrays: Sequence[NDArray], combine: Callable[[Any], Any], dtype: DType
    ) -> list[NDArray]:
        """Return the sparse matrix of what `combine` makes of each choice of features."""
        n, dense = self.N, arrays[3 * self.N :]
        require(all(x.ndim == 2 for x in dense), "a dense column must be a matrix")
        columns = [
            *map(_rows, arrays[:n], arrays[n:], arrays[2 * n :]),
            *(x.tolist() for x in dense),
        ]
        require(len(set(map(len, columns))) == 1, "the columns must have equally many rows")
        rows = [list(map(combine, itertools.product(*row))) for row in zip(*columns, strict=True)]
        return sparse_rows(rows, dtype.numpy)


def _rows(indices: NDArray, values: NDArray, shape: NDArray) -> list[list[Any]]:
    require(shape.shape == (2,) and indices.shape == (values.size, 2), "a column is no matrix")
    require(((indices >= 0) & (indices < shape)).all(), "an index is outside its column")
    rows: list[list[Any]] = [[] for _ in range(shape[0])]
    for row, value in zip(indices[:, 0], values.tolist(), strict=True):
        rows[row].append(value)
    return rows


def _spelled(separator: bytes, features: Sequence[bytes | int]) -> bytes:
    return separator.join(x if isinstance(x, bytes) else b"%d" % x for x in features)


@register
class SparseCross(_Cross):
    """The features are hashed, or else joined by "_X_"."""

    signature = (
        "inputs: *_types -> output_indices: int64, output_values: out_type, output_shape: int64"
    )
    hashed_output: bool
    num_buckets: int
    hash_key: int
    out_type: DType
    internal_type: DType

    def run(self, *arrays: NDArray) -> list[NDArray]:
        wanted = dtypes.int64 if self.hashed_output else dtypes.string
        require(self.out_type is wanted, f"out_type must be {wanted.name}")
        combine = self._hashed if self.hashed_output else functools.partial(_spelled, b"_X_")
        return self.crossed(arrays, combine, wanted)

    def _hashed(self, features: Sequence[bytes | int]) -> int:
        prints = (farmhash.fingerprint64(x) if isinstance(x, bytes) else x for x in features)
        hashed = functools.reduce(_joined, (x & _BITS for x in prints), self.hash_key & _BITS)
        return hashed % (self.num_buckets or 2**63 - 1)


@register
class SparseCrossV2(_Cross):
    signature = (
        "inputs: *_types, sep: string -> "
        "output_indices: int64, output_values: string, output_shape: int64"
    )

    def run(self, *arrays: NDArray) -> list[NDArray]:
        require(arrays[-1].size == 1, "the separator must be one string")
        return self.crossed(
            arrays[:-1], functools.partial(_spelled, arrays[-1].item()), dtypes.string
        )
