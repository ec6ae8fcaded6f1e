"""TensorFlow's first checkpoints, in which many published models come: one table of messages."""

from __future__ import annotations

from collections import defaultdict

from tensorspan._engine.formats import disk, limits, messages, schema, tensors
from tensorspan._engine.formats.checkpoints import partitioned
from tensorspan._engine.formats.checkpoints.reader import CheckpointReader, Stored, reading
from tensorspan._engine.formats.checkpoints.sorted_table import MAGIC, read_table
from tensorspan._engine.formats.filesystems import located
from tensorspan._engine.formats.schema import Proto
from tensorspan.dtypes import NDArray
from tensorspan.errors import require


def is_legacy(path: str) -> bool:
    """The file itself has the prefix's name. A newer checkpoint's index ends in the same way."""
    if path.endswith(".index") or not disk.is_file(path):
        return False
    with located(path) as (files, inner), files.open(inner, "rb") as file:
        file.seek(max(file.seek(0, 2) - len(MAGIC), 0))
        return bytes(file.read()) == MAGIC


class LegacyReader(CheckpointReader):
    def __init__(self, path: str) -> None:
        self._parts: dict[str, list[Proto]] = defaultdict(list)
        stored: dict[str, Stored] = {}
        with reading(path):
            for value in read_table(disk.read_bytes(path)).values():
                entry = messages.parse_binary(value, schema.SavedTensorSlices, "it")
                stored |= {x.name: Stored.of(x.type, x.shape) for x in entry.meta.tensor}
                self._parts[entry.data.name].append(entry.data)
        super().__init__(path, stored)

    def _read(self, name: str) -> NDArray:
        dtype, shape = stored = self.describe(name)
        found, allowance = [], limits.Allowance()
        for part in self._parts[name]:
            region = partitioned.region_of(part.slice, shape)
            # The message holds only the values.
            part.data.dtype = dtype.as_datatype_enum
            part.data.ClearField("tensor_shape")
            tensors.write_shape(tuple(x.stop - x.start for x in region), part.data.tensor_shape)
            require(tensors.is_readable(part.data), f"{dtype.name} is an unsupported dtype")
            found.append((region, tensors.read_tensor(part.data, allowance)))
        allowance.spend(sum(x.nbytes for _, x in found if not any(x.strides)))
        return partitioned.joined(found, stored)
