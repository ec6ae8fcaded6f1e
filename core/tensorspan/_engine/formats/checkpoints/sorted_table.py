"""The sorted table in TensorFlow's checkpoints. Its layout is LevelDB's."""

from __future__ import annotations

from collections.abc import Iterator

import google_crc32c

from tensorspan._engine.formats import limits
from tensorspan.dtypes import NDArray
from tensorspan.errors import DataLossError

MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_BYTES = 48


def masked_checksum(data: bytes | NDArray) -> int:
    """CRC-32C, rotated and offset as LevelDB stores it."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class Cursor:
    """Reads on through some bytes."""

    def __init__(self, data: bytes, position: int = 0) -> None:
        self._data = data
        self.position = position

    def take(self, count: int) -> bytes:
        start, self.position = self.position, self.position + count
        if self.position > len(self._data):
            raise DataLossError("it is cut short")
        return self._data[start : self.position]

    def varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            (byte,) = self.take(1)
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        raise DataLossError("a number in it is damaged")


def read_table(data: bytes) -> dict[bytes, bytes]:
    if len(data) < _FOOTER_BYTES or not data.endswith(MAGIC):
        raise DataLossError("it is cut short, or is not a checkpoint's index")
    footer = Cursor(data[-_FOOTER_BYTES:])
    (
        footer.varint(),
        footer.varint(),
    )  # Where the block of filters is, which checkpoints leave empty.
    table: dict[bytes, bytes] = {}
    allowance = limits.Allowance(held=len(data))
    for _, handle in _entries(_block(data, footer), allowance):
        block = _block(data, Cursor(handle))
        allowance.spend(len(block))
        table.update(_entries(block, allowance))
    return table


def _block(data: bytes, handle: Cursor) -> bytes:
    cursor = Cursor(data, handle.varint())
    block = cursor.take(handle.varint() + 1)
    if masked_checksum(block) != int.from_bytes(cursor.take(4), "little"):
        raise DataLossError("a checksum is wrong, so it is damaged")
    if block[-1]:
        raise DataLossError("it is compressed, which TensorFlow does not do to checkpoints")
    return block[:-1]


def _entries(block: bytes, allowance: limits.Allowance) -> Iterator[tuple[bytes, bytes]]:
    """Each key is stored as what follows the start that it shares with the key before."""
    restarts = int.from_bytes(block[-4:], "little")
    cursor, key = Cursor(block), b""
    while cursor.position < len(block) - 4 * (restarts + 1):
        shared, fresh, value_size = cursor.varint(), cursor.varint(), cursor.varint()
        key = key[:shared] + cursor.take(fresh)
        allowance.spend(len(key))
        yield key, cursor.take(value_size)
