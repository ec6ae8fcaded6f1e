"""The casts that the host does: between numbers and text, and those that keep the bits."""

from __future__ import annotations

import math

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.registry import register
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import DType, NDArray, as_dtype
from tensorspan.errors import InvalidArgumentError, require


def _is_whole(dtype: DType) -> bool:
    return dtype.is_integer or dtype.is_bool or dtype in dtypes.STORAGE_INTEGERS


@register
class ReinterpretBits(HostOp):
    """Reads the bits of each element as `dtype`, which must have as many."""

    signature = "x: T=castable -> y: dtype=castable"
    differentiable = False
    dtype: DType

    def infer(self, x: Spec) -> Shape:
        source = as_dtype(x.dtype)
        problem = f"{source.name} has {source.bits} bits, but {self.dtype.name} {self.dtype.bits}"
        require(source.bits == self.dtype.bits, problem)
        return x.shape

    def run(self, x: NDArray) -> NDArray:
        return dtypes.with_plain_bools(x.copy().view(self.dtype.numpy))


@register
class NumberToText(HostOp):
    """Spells numbers as onnxruntime does: a float has 8 digits, or is NaN, INF or -INF."""

    signature = "x: T=castable -> text: string"
    differentiable = False

    def infer(self, x: Spec) -> Shape:
        return x.shape

    def run(self, x: NDArray) -> NDArray:
        if _is_whole(as_dtype(x.dtype)):
            texts = [b"%d" % int(number) for number in x.flat]
        else:
            texts = [_spelled(float(number)) for number in x.flat]
        return np.array(texts, object).reshape(x.shape)


def _spelled(number: float) -> bytes:
    if math.isfinite(number):
        return b"%.8g" % number
    return b"NaN" if math.isnan(number) else b"INF" if number > 0 else b"-INF"


@register
class TextToNumber(HostOp):
    """Reads each string as a float64, or as an integer of 64 bits. An integer drops a fraction."""

    signature = "text: string -> number: dtype=number"
    differentiable = False
    dtype: DType

    def infer(self, text: Spec) -> Shape:
        return text.shape

    def run(self, texts: NDArray) -> NDArray:
        numbers = np.empty(texts.shape, self.dtype.numpy)
        for place, text in np.ndenumerate(texts):
            try:
                # A float would round a long integer.
                is_exact = self.dtype.is_integer and text.strip().lstrip(b"+-").isdigit()
                number = int(text) if is_exact else float(text)
                numbers[place] = int(number) if self.dtype.is_integer else number
            except (ValueError, OverflowError):
                shown = text.decode(errors="replace")
                raise InvalidArgumentError(f"{shown!r:.60} is no {self.dtype.name}") from None
        return numbers
