"""The values of a model's tensors, from the model itself or from the files beside it."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from tensorspan import dtypes
from tensorspan._engine.formats import limits
from tensorspan._engine.formats.filesystems import located
from tensorspan._engine.formats.onnx.files import read_bytes
from tensorspan._engine.formats.onnx.types import dtype_for
from tensorspan.dtypes import NDArray
from tensorspan.errors import DataLossError, FailedPreconditionError, require


def _stored_bytes(count: int, bits: int) -> int:
    return -(-count * bits // 8)


def _unpacked(raw: NDArray, count: int, bits: int) -> NDArray:
    """Give a byte to each of the `count` elements that are packed into `raw`, low bits first."""
    if raw.size != _stored_bytes(count, bits):
        raise ValueError
    # The shortest run of bytes that holds whole elements is read as one word.
    word_bytes = math.lcm(bits, 8) // 8
    runs = np.pad(raw, (0, -raw.size % word_bytes)).reshape(-1, word_bytes)
    words = runs if word_bytes == 1 else np.pad(runs, [(0, 0), (0, 4 - word_bytes)]).view("<u4")
    shifts = range(0, 8 * word_bytes, bits)
    elements = np.concatenate([words >> shift & 2**bits - 1 for shift in shifts], 1)
    return elements.astype(np.uint8, copy=False).ravel()[:count]


class TensorReader:
    """Reads the tensors of the model at `path`, which is None for a model given as bytes."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._implied = limits.Allowance()
        self._read_from: dict[Path, int] = {}

    def read(self, tensor: TensorProto, raw: NDArray | None = None) -> NDArray:
        """Return a read-only array. `raw` holds the tensor's bytes, if they were taken out."""
        dtype, shape = dtype_for(tensor.data_type), tuple(tensor.dims)
        require(min(shape, default=0) >= 0, f"a tensor cannot have the shape {list(shape)}")
        limits.check_shape(shape, dtype.size, limits.TENSOR_BYTES)
        if tensor.data_location == TensorProto.EXTERNAL:
            raw = self._external_bytes(tensor, _stored_bytes(math.prod(shape), dtype.bits))
        try:
            if dtype is dtypes.string:
                array = np.array(list(tensor.string_data), object).reshape(shape)
            elif raw is None:
                array = numpy_helper.to_array(tensor)
            else:
                whole = _unpacked(raw, math.prod(shape), dtype.bits) if dtype.bits < 8 else raw
                array = whole.view(dtype.numpy).reshape(shape)
        except ValueError:
            wanted = f"{dtype.name}{list(shape)}"
            raise DataLossError(f"the data of '{tensor.name}' does not fill {wanted}") from None
        if dtype.is_bool:
            array = np.asarray(array.view(np.uint8) != 0)  # A file may store true as any byte.
        array.flags.writeable = False
        return array

    def read_sparse(self, tensor: SparseTensorProto) -> NDArray:
        """Return a sparse tensor as a dense, read-only array."""
        values, indices = self.read(tensor.values), self.read(tensor.indices)
        shape = tuple(tensor.dims)
        self._implied.spend(math.prod(shape) * values.itemsize)
        try:
            dense = np.full(shape, b"" if values.dtype == object else 0, values.dtype)
            flat = np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices
            dense.reshape(-1)[flat] = values
        except (ValueError, IndexError, TypeError):
            raise DataLossError(f"the sparse tensor '{tensor.values.name}' is damaged") from None
        dense.flags.writeable = False
        return dense

    def _external_bytes(self, tensor: TensorProto, size: int) -> NDArray:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path = self._locate(entries.get("location", ""))
        offset, length = entries.get("offset", "0"), entries.get("length", str(size))
        if not offset.isdecimal() or length != str(size):
            raise DataLossError(f"'{tensor.name}' has a wrong offset or length in {path.name}")
        with located(path), path.open("rb") as file:
            available = path.stat().st_size
            if int(offset) + size > available:
                raise DataLossError(f"{path} is cut short: it ends before '{tensor.name}' does")
            # Tensors may share bytes, but a small file must not fill the memory that way.
            self._read_from[path] = total = self._read_from.get(path, 0) + size
            limits.check(total, 2 * available + limits.IMPLIED_BYTES, f"the data read from {path}")
            return read_bytes(file, int(offset), int(offset) + size)

    def _locate(self, location: str) -> Path:
        if self._path is None:
            raise FailedPreconditionError(
                f"its weights are in the file '{location}'; open the model by its path instead"
            )
        relative = Path(location)
        outside = FailedPreconditionError(f"'{location}' is outside the model's folder")
        if "\0" in location or relative.anchor or ".." in relative.parts:
            raise outside
        with located(self._path.parent / relative):
            try:
                path = (self._path.parent / relative).resolve(strict=True)
            except RuntimeError:
                raise FailedPreconditionError(f"'{location}' is a loop of links") from None
        # In a download cache, the model and its data are both links into one other folder.
        folders = self._path.parent.resolve(), self._path.resolve().parent
        if not any(map(path.is_relative_to, folders)):
            raise outside
        if not path.is_file():
            raise FailedPreconditionError(f"'{location}' is not a file")
        return path
