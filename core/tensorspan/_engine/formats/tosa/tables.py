"""The fields of FlatBuffer tables, read without trusting the file."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

from tensorspan._engine.formats import limits
from tensorspan.dtypes import NDArray
from tensorspan.errors import DataLossError

BOOL, BYTE = number_types.BoolFlags, number_types.Uint8Flags
INT32, UINT32, UINT64 = number_types.Int32Flags, number_types.Uint32Flags, number_types.Uint64Flags

# Fields may share what they point to, so a small file can spell out an enormous one.
_EXPANSION = 64
_BYTES_PER_OBJECT = 32


class _Meter:
    def __init__(self, file_bytes: int) -> None:
        self.limit, self.read = _EXPANSION * file_bytes, 0

    def count(self, nbytes: int) -> None:
        self.read += _BYTES_PER_OBJECT + nbytes
        limits.check(self.read, self.limit, "the size in bytes that the file's shared parts imply")


@contextlib.contextmanager
def _within_bounds() -> Iterator[None]:
    """The library checks no offset itself; `struct` and numpy refuse to read past the end."""
    try:
        yield
    except (struct.error, TypeError, ValueError):
        raise DataLossError("the file is damaged or cut short") from None


class Fields:
    """One table. A field is given by its slot; one that is absent is zero or empty."""

    def __init__(self, data: bytes, link: int = 0, meter: _Meter | None = None) -> None:
        """The table that the offset at `link` points to. The first offset is the root's."""
        self._data, self._meter = data, meter or _Meter(len(data))
        self._meter.count(0)
        with _within_bounds():
            self._table = Table(data, Table(data, 0).Indirect(link))

    def _offset(self, slot: int) -> int:
        with _within_bounds():
            return int(self._table.Offset(4 + 2 * slot))

    def number(self, slot: int, kind: Any = INT32, default: int = 0) -> int:
        with _within_bounds():
            return int(self._table.GetSlot(4 + 2 * slot, default, kind))

    def numbers(self, slot: int, kind: Any = INT32) -> NDArray:
        """A vector, as a view of the file."""
        if not (offset := self._offset(slot)):
            return np.zeros(0, number_types.to_numpy_type(kind))
        with _within_bounds():
            vector: NDArray = self._table.GetVectorAsNumpy(kind, offset)
        self._meter.count(vector.nbytes)
        return vector

    def span(self, start: int, size: int) -> NDArray:
        """Bytes that the file holds behind its tables."""
        if start + size > len(self._data):
            raise DataLossError("the file is cut short")
        self._meter.count(size)
        return np.frombuffer(self._data, np.uint8, size, start)

    def text(self, slot: int) -> str:
        offset = self._offset(slot)
        return self._text_at(self._table.Pos + offset) if offset else ""

    def texts(self, slot: int) -> list[str]:
        return list(map(self._text_at, self._links(slot)))

    def table(self, slot: int) -> Fields | None:
        offset = self._offset(slot)
        return Fields(self._data, self._table.Pos + offset, self._meter) if offset else None

    def tables(self, slot: int) -> list[Fields]:
        return [Fields(self._data, link, self._meter) for link in self._links(slot)]

    def _links(self, slot: int) -> range:
        count = len(self.numbers(slot, UINT32))
        start = self._table.Vector(self._offset(slot)) if count else 0
        return range(start, start + 4 * count, 4)

    def _text_at(self, link: int) -> str:
        with _within_bounds():
            start = self._table.Indirect(link)
            return self.span(start + 4, self._table.Get(UINT32, start)).tobytes().decode()
