"""Filling a lookup table from a text file, which must be an asset of a SavedModel."""

from __future__ import annotations

import os
from collections.abc import Callable

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.registry import register
from tensorspan._engine.ops.state.tables import Table, TableWrite
from tensorspan._engine.ops.text.conversions import parsed
from tensorspan.dtypes import DType, NDArray
from tensorspan.errors import FailedPreconditionError, require

_WHOLE_LINE, _LINE_NUMBER = -2, -1


class AssetPath(bytes):
    """A path that the loader of a SavedModel has fed, with the means to read that file.

    A graph could name any path, so a run opens no other.
    """

    read: Callable[[], bytes]

    @classmethod
    def of(cls, path: str, read: Callable[[], bytes]) -> AssetPath:
        """Return `path` as an element of a string tensor."""
        asset = cls(os.fsencode(path))
        asset.read = read
        return asset


@register
class InitializeTableFromTextFileV2(TableWrite):
    """Each line is an entry. An index is a column, the line's number (-1) or the line (-2)."""

    signature = "table_handle: resource, filename: string ->"
    key_index: int
    value_index: int
    vocab_size: int = -1
    delimiter: str = "\t"
    offset: int = 0

    def run(self, handle: NDArray, filename: NDArray) -> NDArray:
        table, path = Table.behind(handle), filename.flat[0] if filename.size == 1 else b""
        if table.is_ready and not table.is_mutable:
            return handle
        if not isinstance(path, AssetPath):
            raise FailedPreconditionError(
                f"a run opens only the assets of a SavedModel, and {path!r:.200} is not one"
            )
        lines = path.read().replace(b"\r", b"").split(b"\n")
        lines = lines if lines[-1] else lines[:-1]
        name = os.fsdecode(path)
        if self.vocab_size >= 0:
            require(len(lines) >= self.vocab_size, f"{name} has under {self.vocab_size} lines")
            lines = lines[: self.vocab_size]
        require(all(lines), f"{name} has an empty line")
        keys = self._column(lines, self.key_index, table.key_dtype)
        values = self._column(lines, self.value_index, dtypes.as_dtype(table.values.dtype))
        return table.filled(keys, values).boxed()

    def _column(self, lines: list[bytes], index: int, dtype: DType) -> NDArray:
        if index == _LINE_NUMBER:
            return np.arange(len(lines), dtype=np.int64) + self.offset
        if index != _WHOLE_LINE:
            require(len(self.delimiter.encode()) == 1, "the delimiter must be one byte")
            rows = [line.split(self.delimiter.encode()) for line in lines]
            require(all(0 <= index < len(row) for row in rows), f"a line has no column {index}")
            lines = [row[index] for row in rows]
        texts = np.array(lines, object)
        return texts if dtype is dtypes.string else parsed(texts, dtype)
