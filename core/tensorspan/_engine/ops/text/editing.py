"""Ops that change, measure and join strings."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.text.elementwise import OfEachString, mapped
from tensorspan._engine.ops.text.strings import encoded
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import NDArray
from tensorspan.errors import require


@register
class StringLower(OfEachString):
    """Without an encoding, only the letters of ASCII change."""

    method: ClassVar[str] = "lower"
    encoding: str = ""

    def run(self, x: NDArray) -> NDArray:
        require(self.encoding in ("", "utf-8"), "the encoding must be 'utf-8' or empty")
        if not self.encoding:
            return mapped(getattr(bytes, self.method), x)
        change = getattr(str, self.method)
        return mapped(lambda text: change(text.decode(errors="replace")).encode(), x)


@register
class StringUpper(StringLower):
    method = "upper"


@register
class StringStrip(OfEachString):
    def run(self, x: NDArray) -> NDArray:
        return mapped(bytes.strip, x)


def _starts(text: bytes, unit: str) -> Any:
    """Return where each of the string's bytes or characters starts, and then its length."""
    require(unit in ("BYTE", "UTF8_CHAR"), f"the unit must be BYTE or UTF8_CHAR, not {unit!r}")
    if unit == "BYTE":
        return range(len(text) + 1)
    return [*(i for i, byte in enumerate(text) if byte & 0xC0 != 0x80), len(text)]


@register
class StringLength(OfEachString):
    signature = "input: string -> output: int32"
    unit: str = "BYTE"

    def run(self, x: NDArray) -> NDArray:
        return mapped(lambda text: len(_starts(text, self.unit)) - 1, x, np.int32)


@register
class Substr(HostOp):
    """A negative position counts from the end, and a negative length takes all that is left."""

    signature = "input: string, pos: T=index, len: T -> output: string"
    differentiable = False
    unit: str = "BYTE"

    def infer(self, x: Spec, position: Spec, length: Spec) -> Shape:
        shapes.merge(position.shape, length.shape)
        return shapes.broadcast(x.dims, position.dims)

    def run(self, *arrays: NDArray) -> NDArray:
        return np.asarray(np.frompyfunc(self._part, 3, 1)(*arrays), object)

    def _part(self, text: bytes, position: int, length: int) -> bytes:
        starts = _starts(text, self.unit)
        count = len(starts) - 1
        require(abs(position) <= count, f"position {position} is outside {text!r:.60}")
        first = position + count if position < 0 else position
        return text[starts[first] : starts[count if length < 0 else min(first + length, count)]]


@register
class StringJoin(HostOp):
    """The inputs have one shape, or are scalars."""

    signature = "inputs: N * string -> output: string"
    differentiable = False
    separator: str = ""

    def infer(self, *parts: Spec) -> Shape:
        return shapes.merge(*[x.dims for x in parts if x.rank] or [()])

    def run(self, *parts: NDArray) -> NDArray:
        rows = np.stack(np.broadcast_arrays(*parts), -1)
        return _joined(rows, rows.shape[:-1], self.separator)


def _joined(x: NDArray, shape: tuple[int, ...], separator: str) -> NDArray:
    """Return an array of `shape`, each element of which joins the next few strings of `x`."""
    count = math.prod(shape)
    rows = x.reshape(count, x.size // max(count, 1)).tolist()
    return np.array(list(map(encoded(separator).join, rows)), object).reshape(shape)


@register
class ReduceJoin(HostOp):
    """The first axis that is listed varies fastest within each result."""

    signature = "inputs: string, reduction_indices: int32 -> output: string"
    differentiable = False
    keep_dims: bool = False
    separator: str = ""

    def infer(self, x: Spec, axes: Spec) -> Shape:
        gone = [shapes.normalize_axis(axis, x.rank) for axis in axes.ints()]
        require(len(set(gone)) == len(gone), "an axis is listed twice")
        if self.keep_dims:
            return tuple(1 if i in gone else size for i, size in enumerate(x.dims))
        return tuple(size for i, size in enumerate(x.dims) if i not in gone)

    def run(self, x: NDArray, axes: NDArray) -> NDArray:
        shape: Any = self.infer(Spec(x.dtype, x.shape), Spec(axes.dtype, axes.shape, axes))
        moved = np.moveaxis(x, axes.ravel()[::-1].tolist(), range(-axes.size, 0))
        return _joined(moved, shape, self.separator)
