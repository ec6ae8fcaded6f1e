"""Our checkpoints: one safetensors file, with a format version and a checksum for each tensor."""

from __future__ import annotations

import contextlib
import mmap
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import safetensors.numpy

from tensorspan import dtypes
from tensorspan._engine.formats import disk, limits
from tensorspan._engine.formats.checkpoints.reader import CheckpointReader, Stored
from tensorspan._engine.formats.filesystems import located
from tensorspan._engine.formats.tensors import little_endian
from tensorspan.dtypes import NDArray
from tensorspan.errors import DataLossError, FailedPreconditionError, UnimplementedError, require

SUFFIX = ".safetensors"
FORMAT_VERSION = "1"

_VERSION_KEY = "tensorspan.format_version"
_CHECKSUM_KEY = "crc32c:{}"
# safetensors keeps this name for its header. The second is as long, and stands in for the first.
_RESERVED, _STAND_IN = "__metadata__", "__metadata_~"
# safetensors calls float32 "F32" and uint8 "U8".
_DTYPES = {
    **{re.sub(r"(?<=.)[a-z]+", "", d.name).upper(): d for d in dtypes.NUMBERS},
    "BF16": dtypes.bfloat16,
    "BOOL": dtypes.bool,
}


def _checksum(array: NDArray) -> str:
    return f"{google_crc32c.value(little_endian(array)):08x}"


def write(path: str, arrays: Mapping[str, NDArray], like: str | None = None) -> None:
    """Write the arrays as one file. It replaces an older one only if it can be opened again.

    A new file gets the permissions of the file `like`.
    """
    require(_RESERVED not in arrays, f"safetensors reserves the key '{_RESERVED}'; choose another")
    for name, array in arrays.items():
        if array.dtype == object:
            raise UnimplementedError(f"a checkpoint holds only numbers and bools, so not '{name}'")
        if dtypes.is_storage(array.dtype):
            raise UnimplementedError(f"a checkpoint holds no {array.dtype}; cast '{name}' first")
    metadata = {_CHECKSUM_KEY.format(name): _checksum(array) for name, array in arrays.items()}
    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    with disk.replacing(path, like) as draft:
        try:
            safetensors.numpy.save_file(
                contiguous, draft, metadata | {_VERSION_KEY: FORMAT_VERSION}
            )
            with safetensors.safe_open(draft, "np"):
                pass
        except safetensors.SafetensorError as error:
            raise FailedPreconditionError(f"cannot write {path}: {error}") from None


class SafetensorsReader(CheckpointReader):
    """Reads a file of ours, or any other safetensors file, which then has no checksums."""

    def __init__(self, prefix: str) -> None:
        self._path = path = prefix + SUFFIX
        self._cleanup = contextlib.ExitStack()
        weakref.finalize(self, self._cleanup.close)
        with self._errors():
            self._file = file = self._open(self._cleanup.enter_context(disk.local_copy(path)))
            self._metadata = file.metadata() or {}
            self._keys = {key: key for key in file.keys()}  # noqa: SIM118
            if _CHECKSUM_KEY.format(_RESERVED) in self._metadata and _STAND_IN in self._keys:
                self._keys[_RESERVED] = self._keys.pop(_STAND_IN)
            slices = {name: file.get_slice(key) for name, key in self._keys.items()}
            described = {name: (x.get_dtype(), tuple(x.get_shape())) for name, x in slices.items()}
        version = self._metadata.get(_VERSION_KEY, FORMAT_VERSION)
        if version != FORMAT_VERSION:
            raise UnimplementedError(
                f"{path} has format version {version!r:.20}; upgrade tensorspan to read it"
            )
        stored = {}
        for name, (dtype, shape) in described.items():
            if dtype not in _DTYPES:
                raise UnimplementedError(f"{path} stores '{name}' as {dtype}, an unsupported dtype")
            limits.check_shape(shape, _DTYPES[dtype].size, limits.TENSOR_BYTES)
            stored[name] = Stored(_DTYPES[dtype], shape)
        super().__init__(prefix, stored)

    def _open(self, path: Path) -> Any:
        try:
            return safetensors.safe_open(path, "np")
        except safetensors.SafetensorError as error:
            if f"duplicate field `{_RESERVED}`" not in str(error):
                raise
        # The first release wrote tensors under the reserved key. Rename that one in a copy.
        copy = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()), "copy")
        shutil.copyfile(path, copy)
        with copy.open("rb+") as file, mmap.mmap(file.fileno(), 0) as data:
            if (quote := data.find(f'"{_RESERVED}":{{"dtype"'.encode())) >= 0:
                data[quote + 1 : quote + 1 + len(_STAND_IN)] = _STAND_IN.encode()
        return safetensors.safe_open(copy, "np")

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        with located(self._path):
            try:
                yield
            except safetensors.SafetensorError as error:
                raise DataLossError(f"{self._path} is cut short or damaged ({error})") from None

    def _read(self, name: str) -> NDArray:
        # Reading `numpy` teaches numpy the name bfloat16, by which safetensors asks for it.
        _ = self._stored[name].dtype.numpy
        with self._errors():
            array: NDArray = self._file.get_tensor(self._keys[name])
        is_ours = _VERSION_KEY in self._metadata
        if is_ours and self._metadata.get(_CHECKSUM_KEY.format(name)) != _checksum(array):
            raise DataLossError("its checksum is wrong, so the file is damaged")
        return dtypes.with_plain_bools(array)
