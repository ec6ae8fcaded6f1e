"""Ops that turn strings into sparse or ragged rows of words, n-grams or characters, and back."""

from __future__ import annotations

import re

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.sparse.layouts import flattened, ragged_rows, sparse_rows
from tensorspan._engine.ops.text.strings import encoded
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import DType, NDArray
from tensorspan.errors import UnimplementedError, require


class _Split(HostOp):
    signature = "input: string, sep: string -> indices: int64, values: string, shape: int64"
    differentiable = False

    def infer(self, x: Spec, separator: Spec) -> list[Shape]:
        x.with_rank(1, "the input")
        separator.with_rank(0, "the separator")
        return [(None, 2), (None,), (2,)]

    def pieces(self, text: bytes, separator: bytes) -> list[bytes]:
        raise NotImplementedError

    def run(self, x: NDArray, separator: NDArray) -> list[NDArray]:
        return sparse_rows([self.pieces(text, separator.item()) for text in x], object)


@register
class StringSplitV2(_Split):
    """Without a separator, it splits at runs of spaces."""

    maxsplit: int = -1

    def pieces(self, text: bytes, separator: bytes) -> list[bytes]:
        pieces = text.split(separator or None, self.maxsplit) if self.maxsplit else [text]
        # After the last split, TensorFlow keeps the rest even if it is empty.
        return pieces + [b""] * (not separator and len(pieces) == self.maxsplit)


@register
class StringSplit(_Split):
    """It splits at each byte that the separator holds, or into bytes if that is empty."""

    skip_empty: bool = True

    def pieces(self, text: bytes, separator: bytes) -> list[bytes]:
        if not separator or not text:
            return [bytes([byte]) for byte in text]
        pieces = re.split(b"[%s]" % re.escape(separator), text)
        return [piece for piece in pieces if piece or not self.skip_empty]


@register
class StringNGrams(HostOp):
    """A `pad_width` of -1 pads each row with one word fewer than the n-gram has."""

    signature = "data: string, data_splits: Tsplits=index -> ngrams: string, ngrams_splits: Tsplits"
    differentiable = False
    separator: str
    ngram_widths: tuple[int, ...]
    left_pad: str
    right_pad: str
    pad_width: int
    preserve_short_sequences: bool

    def infer(self, words: Spec, splits: Spec) -> list[Shape]:
        require(min(self.ngram_widths, default=1) > 0, "the widths must be positive")
        words.with_rank(1, "the data")
        return [(None,), splits.with_rank(1, "the splits")]

    def run(self, words: NDArray, splits: NDArray) -> list[NDArray]:
        rows = []
        for row in ragged_rows(words, splits):
            grams = [gram for width in self.ngram_widths for gram in self._grams(row, width)]
            if self.preserve_short_sequences and row.size and not grams:
                require(self.pad_width >= 0, "to keep short rows, pad_width must not be negative")
                grams = self._grams(row, row.size + 2 * self.pad_width)
            rows.append(grams)
        return flattened(rows, object, splits.dtype)

    def _grams(self, row: NDArray, width: int) -> list[bytes]:
        pad = width - 1 if self.pad_width < 0 else min(self.pad_width, width - 1)
        words = [*[encoded(self.left_pad)] * pad, *row, *[encoded(self.right_pad)] * pad]
        join = encoded(self.separator).join
        return [join(words[i : i + width]) for i in range(len(words) - width + 1)]


class _Unicode(HostOp):
    differentiable = False
    errors: str = "replace"
    replacement_char: int = 0xFFFD

    def substitute(self, encoding: str) -> list[int]:
        """Return what takes the place of a bad character, after checking the attributes."""
        if encoding.upper().replace("-", "") != "UTF8":
            raise UnimplementedError(f"only UTF-8 is supported, not {encoding}")
        require(self.errors in ("strict", "replace", "ignore"), f"errors is {self.errors!r}")
        require(_is_character(self.replacement_char), "replacement_char is no character")
        return [self.replacement_char] if self.errors == "replace" else []


def _is_character(code: int) -> bool:
    return 0 <= code < 0xD800 or 0xE000 <= code <= 0x10FFFF


@register
class UnicodeDecode(_Unicode):
    signature = "input: string -> row_splits: Tsplits=index, char_values: int32"
    input_encoding: str
    replace_control_characters: bool = False
    Tsplits: DType = dtypes.int64

    def infer(self, x: Spec) -> list[Shape]:
        return [(None,), (None,)]

    def run(self, x: NDArray) -> list[NDArray]:
        substitute = self.substitute(self.input_encoding)
        rows = [self._codes(text, substitute) for text in x.flat]
        return flattened(rows, np.int32, self.Tsplits.numpy)[::-1]

    def _codes(self, text: bytes, substitute: list[int]) -> list[int]:
        codes: list[int] = []
        # The text's own replacement characters are set apart from those that stand for bad bytes.
        for i, part in enumerate(text.split("\ufffd".encode())):
            codes += [0xFFFD] if i else []
            for code in map(ord, part.decode(errors="replace")):
                require(code != 0xFFFD or self.errors != "strict", f"{text!r:.60} is not UTF-8")
                is_bad = code == 0xFFFD or (self.replace_control_characters and code < 0x20)
                if is_bad and self.errors == "strict":
                    codes.append(self.replacement_char)
                else:
                    codes += substitute if is_bad else [code]
        return codes


@register
class UnicodeEncode(_Unicode):
    signature = "input_values: int32, input_splits: Tsplits=index -> output: string"
    output_encoding: str

    def infer(self, codes: Spec, splits: Spec) -> Shape:
        codes.with_rank(1, "the characters")
        (count,) = splits.with_rank(1, "the splits")
        return (None if count is None else count - 1,)

    def run(self, codes: NDArray, splits: NDArray) -> NDArray:
        substitute = "".join(map(chr, self.substitute(self.output_encoding)))

        def character(code: int) -> str:
            if _is_character(code):
                return chr(code)
            require(self.errors != "strict", f"{code} is no character")
            return substitute

        rows = ragged_rows(codes, splits)
        return np.array(["".join(map(character, x.tolist())).encode() for x in rows], object)
