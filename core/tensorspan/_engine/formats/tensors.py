"""Dtypes, shapes and arrays, to and from their messages."""

from __future__ import annotations

import itertools
import math
import re

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.formats import limits, schema
from tensorspan._engine.formats.schema import Proto
from tensorspan.backend.shapes import Shape
from tensorspan.dtypes import DType, NDArray
from tensorspan.errors import InvalidValueError, require

# A dtype that only TensorFlow has gets a stand-in, so that a graph which mentions it still loads.
_DTYPES = {
    value.number: DType(value.name.removeprefix("DT_").lower(), value.number)
    for value in schema.DataType.values
    if 0 < value.number < schema.REF_OFFSET
} | {dtype.as_datatype_enum: dtype for dtype in dtypes.ALL}
_SUPPORTED = frozenset(dtypes.ALL)
# Protobuf's 32-bit number: seven bits in each byte, and the top bit set in all but the last.
_VARINT = re.compile(rb"[\x80-\xff]{0,4}[\x00-\x7f]")

_VALUE_FIELDS = {
    **dict.fromkeys(dtypes.INTEGERS + dtypes.QUANTIZED, "int_val"),
    dtypes.int64: "int64_val",
    dtypes.uint32: "uint32_val",
    dtypes.uint64: "uint64_val",
    **dict.fromkeys(dtypes.HALVES, "half_val"),
    dtypes.float32: "float_val",
    dtypes.float64: "double_val",
    dtypes.complex64: "scomplex_val",
    dtypes.complex128: "dcomplex_val",
    dtypes.bool: "bool_val",
    dtypes.string: "string_val",
}


def read_dtype(number: int) -> DType:
    dtype = _DTYPES.get(number) or _DTYPES.get(number - schema.REF_OFFSET)
    if dtype is None:
        raise InvalidValueError(f"{number} is not the number of a dtype")
    return dtype


def is_supported(dtype: DType) -> bool:
    return dtype in _SUPPORTED


def has_plain_shape(dtype: DType) -> bool:
    """A handle has its value's shape here, and a shape of its own in TensorFlow."""
    return dtype not in (dtypes.resource, dtypes.variant)


def is_readable(tensor: Proto) -> bool:
    dtype = read_dtype(tensor.dtype)
    return dtype in _VALUE_FIELDS or (dtype.is_storage and bool(tensor.tensor_content))


def read_shape(shape: Proto) -> Shape:
    if shape.unknown_rank:
        return None
    sizes = [dim.size for dim in shape.dim]
    limits.check(len(sizes), limits.RANK, "the rank of a tensor")
    require(min(sizes, default=0) >= -1, f"the shape {sizes} has a negative size")
    return tuple(None if size < 0 else size for size in sizes)


def read_full_shape(shape: Proto) -> tuple[int, ...]:
    sizes = read_shape(shape)
    require(sizes is not None and None not in sizes, "a stored tensor's shape must be fully known")
    return tuple(size or 0 for size in sizes or ())


def write_shape(shape: Shape, into: Proto) -> None:
    into.SetInParent()
    into.unknown_rank = shape is None
    for size in shape or ():
        into.dim.add(size=-1 if size is None else size)


def from_bytes(data: bytes | NDArray, dtype: DType, shape: tuple[int, ...]) -> NDArray:
    """The array that is stored as these little-endian bytes."""
    wanted = math.prod(shape) * dtype.size
    require(
        is_supported(dtype) and not dtype.numpy.hasobject and len(data) == wanted,
        f"a tensor of {dtype.name}{list(shape)} cannot be stored in {len(data)} bytes",
    )
    size = dtype.size // 2 if dtype.is_complex else dtype.size
    bits = np.frombuffer(data, f"<u{size}").astype(f"=u{size}", copy=False)
    return (bits.astype(bool) if dtype.is_bool else bits.view(dtype.numpy)).reshape(shape)


def little_endian(array: NDArray) -> NDArray:
    """Return the bits of each element, as a contiguous array of little-endian unsigned integers."""
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], -1)
    bits = array.view(np.dtype(f"u{array.itemsize}").newbyteorder(array.dtype.byteorder))
    return np.ascontiguousarray(bits, f"<u{array.itemsize}")


def read_tensor(tensor: Proto, allowance: limits.Allowance) -> NDArray:
    """A read-only array. Where the message has too few values, its last one is repeated."""
    dtype, shape = read_dtype(tensor.dtype), read_full_shape(tensor.tensor_shape)
    limits.check_shape(shape, dtype.size, limits.CONSTANT_BYTES)
    if content := tensor.tensor_content:
        is_text = dtype is dtypes.string
        array = _packed_strings(content, shape) if is_text else from_bytes(content, dtype, shape)
    else:
        values = _listed_values(tensor, dtype)
        missing = math.prod(shape) - values.size
        require(missing >= 0, f"{values.size} values are too many for the shape {list(shape)}")
        if missing and values.size <= 1:
            zero = np.array(b"" if dtype is dtypes.string else 0, dtype.numpy)
            return np.broadcast_to(values.reshape(()) if values.size else zero, shape)
        allowance.spend(missing * dtype.size)
        array = (np.pad(values, (0, missing), "edge") if missing else values).reshape(shape)
    array.flags.writeable = False
    return array


def _packed_strings(content: bytes, shape: tuple[int, ...]) -> NDArray:
    """The strings in `tensor_content`, which holds each one's length and then all their bytes."""
    count = math.prod(shape)
    problem = f"{len(content)} bytes of tensor_content do not hold {count} strings"
    lengths, start = [], 0
    for _ in range(count):
        varint = _VARINT.match(content, start)
        if varint is None:
            raise InvalidValueError(problem)
        lengths.append(sum((byte & 0x7F) << 7 * place for place, byte in enumerate(varint[0])))
        start = varint.end()
    bounds = list(itertools.accumulate(lengths, initial=start))
    require(bounds[-1] == len(content), problem)
    return np.array([content[a:b] for a, b in itertools.pairwise(bounds)], object).reshape(shape)


def _listed_values(tensor: Proto, dtype: DType) -> NDArray:
    values = list(getattr(tensor, _VALUE_FIELDS[dtype]))
    if dtype in dtypes.HALVES:
        return np.array(values, np.int64).astype(np.uint16).view(dtype.numpy)
    if dtype.is_complex:
        require(len(values) % 2 == 0, "a complex number needs two parts")
        return np.array(values, f"f{dtype.size // 2}").view(dtype.numpy)
    wraps = dtype.is_integer and dtype.size < 8
    return np.array(values, np.int64 if wraps else dtype.numpy).astype(dtype.numpy)


def write_tensor(array: NDArray, into: Proto) -> None:
    dtype = dtypes.as_dtype(array.dtype)
    into.dtype = dtype.as_datatype_enum
    write_shape(array.shape, into.tensor_shape)
    is_one_value = array.size == 1 or (array.size and not any(array.strides))
    if (is_one_value and dtype in dtypes.PLAIN) or dtype is dtypes.string:
        values = array.flat[:1] if is_one_value else array.ravel()
        listed = values.view(np.uint16) if dtype in dtypes.HALVES else values
        getattr(into, _VALUE_FIELDS[dtype]).extend(listed.tolist())
    else:
        into.tensor_content = little_endian(array).tobytes()
