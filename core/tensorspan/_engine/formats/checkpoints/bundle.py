"""TensorFlow's checkpoints: `PREFIX.index` says where in `PREFIX.data-*` each tensor is."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.formats import disk, messages, schema, tensors
from tensorspan._engine.formats.checkpoints import partitioned
from tensorspan._engine.formats.checkpoints.reader import CheckpointReader, Stored, reading
from tensorspan._engine.formats.checkpoints.sorted_table import (
    Cursor,
    masked_checksum,
    read_table,
    table_bytes,
    varint,
)
from tensorspan._engine.formats.filesystems import located
from tensorspan._engine.formats.schema import Proto
from tensorspan.dtypes import NDArray
from tensorspan.errors import DataLossError, UnimplementedError, require

SUFFIX = ".index"
SHARD = r"\.data-\d+-of-\d+"
"""The pattern of a data file's suffix."""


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
        path = _data_file(self._absolute_prefix, entry.shard_id, self._header.num_shards)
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


def _data_file(prefix: str, shard: int, shards: int) -> str:
    return f"{prefix}.data-{shard:05}-of-{shards:05}"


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


def files_of(prefix: str) -> list[str]:
    """Return the paths of the index and the data files that exist, with the index first."""
    folder, name = disk.split(prefix)
    pattern = re.compile(rf"{re.escape(name)}(\.index|{SHARD})")
    found = filter(None, map(pattern.fullmatch, disk.names_in(folder or ".")))
    return sorted((prefix + match[1] for match in found), reverse=True)


def write(prefix: str, arrays: Mapping[str, NDArray], like: str | None = None) -> None:
    """Write the arrays as a checkpoint. New files get the permissions of the file `like`.

    Two files cannot be replaced at once, so a data file is never written while the index points to
    it. Its name includes the index's count of shards. To replace a checkpoint that has one shard,
    the new one is therefore written as if it had two, and then again under the usual name.
    """
    for name, array in arrays.items():
        require(name and name[0] != "\0", f"TensorFlow's checkpoints reserve the key {name!r}")
        if array.dtype != object and dtypes.is_storage(array.dtype):
            raise UnimplementedError(f"a checkpoint holds no {array.dtype}; cast '{name}' first")
    if disk.is_file(prefix + SUFFIX):
        like = prefix + SUFFIX
        if _shard_count(prefix) == 1:
            _write_files(prefix, arrays, 2, like)
    _write_files(prefix, arrays, 1, like)
    for path in set(files_of(prefix)) - {prefix + SUFFIX, _data_file(prefix, 0, 1)}:
        disk.remove(path)


def _shard_count(prefix: str) -> int:
    """Return the number of data files of an existing checkpoint, or 0 if its index is damaged."""
    try:
        return int(BundleReader(prefix)._header.num_shards)
    except DataLossError:
        return 0


def _write_files(prefix: str, arrays: Mapping[str, NDArray], shards: int, like: str | None) -> None:
    """Write all the tensors to the first of `shards` data files, and then the index."""
    header = schema.BundleHeaderProto(num_shards=shards, version={"producer": 1})
    table = {b"": header.SerializeToString()}
    with disk.replacing(_data_file(prefix, 0, shards), like) as draft, draft.open("wb") as file:
        for name, array in sorted(arrays.items()):
            is_text = array.dtype == object
            data, covered = _string_bytes(array) if is_text else [tensors.little_endian(array)] * 2
            dtype = dtypes.string if is_text else dtypes.as_dtype(array.dtype)
            entry = schema.BundleEntryProto(
                dtype=dtype.as_datatype_enum, offset=file.tell(), crc32c=masked_checksum(covered)
            )
            entry.size = file.write(data if isinstance(data, bytes) else data.data)
            tensors.write_shape(array.shape, entry.shape)
            table[name.encode()] = entry.SerializeToString()
    with disk.replacing(prefix + SUFFIX, like) as draft:
        draft.write_bytes(table_bytes(table))


def _string_bytes(array: NDArray) -> list[Any]:
    """The reverse of `_strings`: the stored bytes, and those that their checksum covers."""
    lengths = [len(item) for item in array.flat]
    as_numbers = np.array(lengths, "<u4").tobytes()
    rest = masked_checksum(as_numbers).to_bytes(4, "little") + b"".join(array.flat)
    return [b"".join(map(varint, lengths)) + rest, as_numbers + rest]
