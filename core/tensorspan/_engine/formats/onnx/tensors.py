"""The values of a model's tensors, from the model itself or from the files beside it."""

from __future__ import annotations

import math

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from tensorspan import dtypes
from tensorspan._engine.formats import limits
from tensorspan._engine.formats.onnx.external_data import ExternalData
from tensorspan._engine.formats.onnx.types import dtype_for
from tensorspan.dtypes import NDArray
from tensorspan.errors import DataLossError, require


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
    """Reads the tensors of one model."""

    def __init__(self, external: ExternalData) -> None:
        self._external = external
        self._implied = limits.Allowance()

    def read(self, tensor: TensorProto, raw: NDArray | None = None) -> NDArray:
        """Return a read-only array. `raw` holds the tensor's bytes, if they were taken out."""
        dtype, shape = dtype_for(tensor.data_type), tuple(tensor.dims)
        require(min(shape, default=0) >= 0, f"a tensor cannot have the shape {list(shape)}")
        limits.check_shape(shape, dtype.size, limits.TENSOR_BYTES)
        if tensor.data_location == TensorProto.EXTERNAL:
            raw = self._external.read(tensor, _stored_bytes(math.prod(shape), dtype.bits))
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
