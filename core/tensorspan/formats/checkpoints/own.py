"""Our checkpoints: one safetensors file, with a format version and a checksum for each tensor."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import safetensors.numpy

from tensorspan import dtypes
from tensorspan.dtypes import NDArray
from tensorspan.errors import DataLossError, FailedPreconditionError, UnimplementedError
from tensorspan.formats import disk, limits
from tensorspan.formats.checkpoints.reader import CheckpointReader, Stored

SUFFIX = ".safetensors"
FORMAT_VERSION = "1"

_VERSION_KEY = "tensorspan.format_version"
_CHECKSUM_KEY = "crc32c:{}"
# safetensors calls float32 "F32" and uint8 "U8".
_DTYPES = {re.sub(r"(?<=.)[a-z]+", "", d.name).upper(): d for d in dtypes.NUMBERS} | {
    "BOOL": dtypes.bool
}


def _checksum(array: NDArray) -> str:
    stored = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return f"{google_crc32c.value(stored):08x}"


def write(path: Path, arrays: Mapping[str, NDArray]) -> None:
    for name, array in arrays.items():
        if array.dtype == object:
            raise UnimplementedError(f"a checkpoint holds only numbers and bools, so not '{name}'")
    metadata = {_CHECKSUM_KEY.format(name): _checksum(array) for name, array in arrays.items()}
    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    with disk.replacing(path) as draft:
        try:
            safetensors.numpy.save_file(
                contiguous, draft, metadata | {_VERSION_KEY: FORMAT_VERSION}
            )
        except safetensors.SafetensorError as error:
            raise FailedPreconditionError(f"cannot write {path}: {error}") from None


class SafetensorsReader(CheckpointReader):
    """Reads a file of ours, or any other safetensors file, which then has no checksums."""

    def __init__(self, prefix: str) -> None:
        self._path = path = Path(prefix + SUFFIX)
        with self._errors():
            file: Any = safetensors.safe_open(path, "np")
            self._file = file
            self._metadata = file.metadata() or {}
            slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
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

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            with disk.os_errors(self._path):
                yield
        except safetensors.SafetensorError as error:
            raise DataLossError(f"{self._path} is cut short or damaged ({error})") from None

    def _read(self, name: str) -> NDArray:
        with self._errors():
            array: NDArray = self._file.get_tensor(name)
        is_ours = _VERSION_KEY in self._metadata
        if is_ours and self._metadata.get(_CHECKSUM_KEY.format(name)) != _checksum(array):
            raise DataLossError("its checksum is wrong, so the file is damaged")
        return dtypes.with_plain_bools(array)
