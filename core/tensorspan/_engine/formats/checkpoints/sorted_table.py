"""The sorted table in TensorFlow's checkpoints. Its layout is LevelDB's."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping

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


def varint(number: int) -> bytes:
    """Encode a number with seven bits in each byte, and the top bit set in all but the last."""
    *first, last = (number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7))
    return bytes([*(byte | 0x80 for byte in first), last])


def table_bytes(table: Mapping[bytes, bytes]) -> bytes:
    """Encode a table as one block of entries, an empty block of filters, and an index of blocks."""
    data = bytearray()

    def add_block(entries: Mapping[bytes, bytes]) -> bytes:
        block = _block_bytes(entries)
        handle = varint(len(data)) + varint(len(block))
        block += b"\0"  # This marks the block as not compressed.
        data.extend(block + struct.pack("<I", masked_checksum(block)))
        return handle

    index = {max(table): add_block(table)}
    footer = add_block({}) + add_block(index)
    return bytes(data) + footer.ljust(_FOOTER_BYTES - len(MAGIC), b"\0") + MAGIC


def _block_bytes(entries: Mapping[bytes, bytes]) -> bytes:
    """No key shares a start with the one before, so a search may restart at every entry."""
    block, restarts = bytearray(), []
    for key, value in sorted(entries.items()):
        restarts.append(len(block))
        block += varint(0) + varint(len(key)) + varint(len(value)) + key + value
    restarts = restarts or [0]
    return bytes(block) + struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
