"""Ops that look tokens up in a fixed vocabulary. A token is a string or a number."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.registry import register
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import NDArray
from tensorspan.errors import require


def _keys(tokens: NDArray) -> list[Any]:
    """Return the tokens as keys of a dict, in which every NaN is the same key."""
    return [token if token == token else None for token in tokens.ravel().tolist()]


@register
class LookUp(HostOp):
    """The value of each token's key, or `default` if it has none. The last of equal keys wins."""

    signature = "input: Tkey, keys: Tkey, values: Tvalue, default: Tvalue -> Tvalue"
    differentiable = False

    def infer(self, x: Spec, keys: Spec, values: Spec, default: Spec) -> Shape:
        sizes = keys.with_rank(1, "the keys") + values.with_rank(1, "the values")
        shapes.merge_dims(sizes[0], sizes[1], "the numbers of keys and of values")
        default.with_rank(0, "the default")
        return x.shape

    def run(self, x: NDArray, keys: NDArray, values: NDArray, default: NDArray) -> NDArray:
        table, otherwise = dict(zip(_keys(keys), values.tolist(), strict=True)), default.item()
        return np.array([table.get(key, otherwise) for key in _keys(x)], values.dtype).reshape(
            x.shape
        )


@register
class CountNgrams(HostOp):
    """How often each n-gram of `pool` occurs along the last axis of the input.

    The pool lists the 1-grams, then the 2-grams and so on, and `starts` says where each kind
    begins. The n-gram i is counted in column `columns[i]`. Its tokens may lie evenly apart, with
    up to `max_skip` others between them.
    """

    signature = "input: T, pool: T -> float32"
    differentiable = False
    starts: tuple[int, ...]
    columns: tuple[int, ...]
    min_length: int
    max_length: int
    max_skip: int

    def infer(self, x: Spec, pool: Spec) -> Shape:
        require(0 < self.min_length <= self.max_length, "the n-grams' lengths are out of order")
        require(min(self.columns, default=-1) >= 0, "the n-grams need columns from 0 on")
        require(x.rank in (1, 2), f"the input must have rank 1 or 2, not {x.rank}")
        return (*x.dims[:-1], max(self.columns) + 1)

    def run(self, x: NDArray, pool: NDArray) -> NDArray:
        words, ends = pool.tolist(), (*self.starts[1:], len(pool))
        grams = [
            tuple(words[at : at + length])
            for length, (start, end) in enumerate(zip(self.starts, ends, strict=True), 1)
            for at in range(start, end, length)
        ]
        require(len(grams) == len(self.columns), "each n-gram of the pool needs one column")
        columns = dict(zip(grams, self.columns, strict=True))
        counts = np.zeros((*x.shape[:-1], max(self.columns) + 1), np.float32)
        for tokens, row in zip(np.atleast_2d(x).tolist(), np.atleast_2d(counts), strict=True):
            for length in range(self.min_length, min(self.max_length, len(self.starts)) + 1):
                widest = 1 if length == 1 else min(self.max_skip + 1, len(tokens))
                for step in range(1, widest + 1):
                    for gram in zip(*(tokens[i * step :] for i in range(length)), strict=False):
                        if gram in columns:
                            row[columns[gram]] += 1
        return counts
