"""TensorFlow's checkpoints: `PREFIX.index` says where in `PREFIX.data-*` each tensor is."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.formats import disk, messages, schema, tensors
from tensorspan._engine.formats.checkpoints import partitioned
from tensorspan._engine.formats.checkpoints.reader import CheckpointReader, Stored, reading
from tensorspan._engine.formats.checkpoints.sorted_table import Cursor, masked_checksum, read_table
from tensorspan._engine.formats.filesystems import located
from tensorspan._engine.formats.schema import Proto
from tensorspan.dtypes import NDArray
from tensorspan.errors import UnimplementedError, require

SUFFIX = ".index"


class BundleReader(CheckpointReader):
    def __init__(self, prefix: str) -> None:
        with reading(prefix + SUFFIX):
            table = read_table(disk.read_bytes(prefix + SUFFIX))
            require(b"" in table, "it has no header")
            self._header = messages.parse_binary(table.pop(b""), schema.BundleHeaderProto, "it")
            require(not self._header.endianness, "it was written on a big-endian machine")
            self._entries = {
                key: messages.parse_binary(value, schema.BundleEntryProto, "it")
                for key, value in table.items()
            }
            # The keys that start with a zero byte are the parts of partitioned variables.
            stored = {
                key.decode(): Stored.of(entry.dtype, entry.shape)
                for key, entry in self._entries.items()
                if key[0]
            }
        super().__init__(prefix, stored)
        self._absolute_prefix = disk.absolute(prefix)

    def _read(self, name: str) -> NDArray:
        entry = self._entries[name.encode()]
        if not entry.slices:
            return self._read_entry(entry)
        stored, found = self.describe(name), []
        for part in entry.slices:
            key = _key_of_part(name, part)
            require(key in self._entries, "a part is missing")
            found.append(
                (partitioned.region_of(part, stored.shape), self._read_entry(self._entries[key]))
            )
        return partitioned.joined(found, stored)

    def _read_entry(self, entry: Proto) -> NDArray:
        dtype, shape = Stored.of(entry.dtype, entry.shape)
        if not tensors.is_supported(dtype) or not tensors.has_plain_shape(dtype):
            raise UnimplementedError(f"{self.prefix} holds {dtype.name}, an unsupported dtype")
        path = f"{self._absolute_prefix}.data-{entry.shard_id:05}-of-{self._header.num_shards:05}"
        is_inside = 0 <= entry.offset <= entry.offset + entry.size <= disk.size_of(path)
        require(is_inside, f"{Path(path).name} is cut short")
        buffer = np.empty(entry.size, np.uint8)
        with located(path) as (files, inner), files.open(inner, "rb") as file:
            file.seek(entry.offset)
            file.readinto(buffer)
        data: bytes | NDArray = buffer
        if dtype is dtypes.string:
            array, data = _strings(bytes(data), shape)
        else:
            array = tensors.from_bytes(data, dtype, shape)
        require(
            masked_checksum(data) == entry.crc32c, f"its checksum is wrong in {Path(path).name}"
        )
        return array


def _strings(data: bytes, shape: tuple[int, ...]) -> tuple[NDArray, bytes]:
    """The strings, and the bytes that their checksum covers: lengths count as 32-bit numbers."""
    cursor = Cursor(data)
    lengths = [cursor.varint() for _ in range(math.prod(shape))]
    rest = data[cursor.position :]
    cursor.take(4)  # A checksum of the lengths alone.
    strings = np.array([cursor.take(length) for length in lengths], object).reshape(shape)
    return strings, np.array(lengths, "<u4").tobytes() + rest


def _key_of_part(name: str, part: Proto) -> bytes:
    """The name, the rank, and each axis's start and length, in a code that keeps their order."""
    extents = [(x.start, x.length if x.HasField("length") else -1) for x in part.extent]
    rank = bytes([1, len(extents) % 256]) if extents else b"\0"
    numbers = b"".join(_ordered(number) for extent in extents for number in extent)
    return b"\0" + name.encode() + b"\0\1" + rank + numbers


def _ordered(number: int) -> bytes:
    """A number of n bytes starts with n one bits. The only negative one here is -1."""
    if number < 0:
        return b"\x7f"
    size = number.bit_length() // 7 + 1
    return (((1 << size) - 1) << (7 * size) | number).to_bytes(size, "big")
