"""Numbers to text and back, as TensorFlow spells and reads them."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.text.elementwise import OfEachString, mapped
from tensorspan.dtypes import DType, NDArray
from tensorspan.errors import InvalidArgumentError, UnimplementedError, require

_WIDEST = 4096
_HEXADECIMAL = re.compile(rb"\s*[+-]?0[xX]")


@register
class AsString(OfEachString):
    """Spells numbers as C's `printf` does. `fill` is one of its flags, such as "0"."""

    signature = "input: T -> output: string"
    precision: int = -1
    scientific: bool = False
    shortest: bool = False
    width: int = -1
    fill: str = ""

    def run(self, x: NDArray) -> NDArray:
        dtype = dtypes.as_dtype(x.dtype)
        require(self.fill in ("", " ", "+", "-", "0", "#"), f"cannot fill with {self.fill!r}")
        require(max(self.width, self.precision) <= _WIDEST, f"the most digits are {_WIDEST}")
        require(not (self.scientific and self.shortest), "choose scientific or shortest, not both")
        require(
            dtype.is_floating or not (self.scientific or self.shortest or self.precision >= 0),
            "precision, scientific and shortest are only for floats",
        )
        if dtype.is_bool:
            return mapped(lambda truth: b"true" if truth else b"false", x)
        kind = "g" if self.shortest else "e" if self.scientific else "f"
        if dtype.is_integer:
            kind = "d"
        elif dtype is dtypes.string:
            require(all(isinstance(item, bytes) for item in x.flat), "the input holds no strings")
            kind = "s"
        elif not dtype.is_floating:
            raise UnimplementedError(f"it cannot spell {dtype.name}")
        width = str(self.width) if self.width >= 0 else ""
        precision = f".{self.precision}" if self.precision >= 0 else ""
        form = f"%{self.fill}{width}{precision}{kind}".encode()
        if not dtype.is_floating:
            return mapped(form.__mod__, x)
        unfilled = form.replace(b"%0", b"%")  # C puts no zeros before "inf" and "nan".
        return mapped(lambda y: (form if np.isfinite(y) else unfilled) % y, x.astype(float))


def parsed(texts: NDArray, dtype: DType) -> NDArray:
    """Return the number that each string spells. Spaces around it are allowed."""

    def number(text: bytes) -> Any:
        try:
            if b"_" not in text:
                if dtype.is_integer:
                    return dtype.as_numpy_dtype(int(text))
                return float.fromhex(text.decode()) if _HEXADECIMAL.match(text) else float(text)
        except (ValueError, OverflowError):
            pass
        raise InvalidArgumentError(f"{text.decode(errors='replace')!r:.60} is no {dtype.name}")

    with np.errstate(over="ignore"):
        return mapped(number, texts, dtype.numpy)


@register
class StringToNumber(OfEachString):
    signature = "string_tensor: string -> output: out_type=number"
    out_type: DType = dtypes.float32

    def run(self, texts: NDArray) -> NDArray:
        return parsed(texts, self.out_type)
