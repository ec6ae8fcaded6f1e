"""Ops that split and clean strings as ONNX does."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.registry import register
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import NDArray
from tensorspan.errors import require

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


def _decoded(strings: NDArray) -> list[str]:
    return [item.decode(errors="surrogateescape") for item in strings.flat]


def encoded(text: str) -> bytes:
    """Return text as an element of a string tensor."""
    return text.encode(errors="surrogateescape")


@register
class SplitStrings(HostOp):
    """The pieces of each string along a new last axis, which is filled up with empty strings.

    It also counts the pieces. Without a delimiter, it splits at runs of spaces. A negative
    `maxsplit` sets no limit.
    """

    signature = "input: string -> pieces: string, counts: int64"
    differentiable = False
    delimiter: str = ""
    maxsplit: int = -1

    def infer(self, x: Spec) -> list[Shape]:
        return [(*x.dims, None), x.shape]

    def run(self, x: NDArray) -> list[NDArray]:
        delimiter = encoded(self.delimiter) or None
        rows: list[list[bytes]] = [
            item.split(delimiter, self.maxsplit) if item else [] for item in x.ravel().tolist()
        ]
        counts = np.array(list(map(len, rows)), np.int64).reshape(x.shape)
        width = int(counts.max(initial=0))
        pieces = np.array([row + [b""] * (width - len(row)) for row in rows], object)
        return [pieces.reshape(*x.shape, width), counts]


@register
class NormalizeStrings(HostOp):
    """A row of words without its stop words, in a new case. If none is left, one is empty."""

    signature = "input: string -> string"
    differentiable = False
    stopwords: tuple[str, ...] = ()
    is_case_sensitive: bool = False
    case: str = "NONE"

    def infer(self, x: Spec) -> Shape:
        require(self.case in _CASES, f"the case must be one of {list(_CASES)}, not {self.case!r}")
        is_row = x.rank and x.dims[:-1] in ((), (1,), (None,))
        require(is_row, f"the input must be one row of words, not {shapes.show(x.shape)}")
        return (*x.dims[:-1], None)

    def run(self, x: NDArray) -> NDArray:
        key, change = _CASES["NONE" if self.is_case_sensitive else "LOWER"], _CASES[self.case]
        stops = set(map(key, self.stopwords))
        words = [encoded(change(word)) for word in _decoded(x) if key(word) not in stops]
        return np.array(words or [b""], object).reshape(*x.shape[:-1], -1)
