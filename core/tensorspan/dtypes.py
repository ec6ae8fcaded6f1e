"""The element types of tensors."""

from __future__ import annotations

import builtins
import functools
import importlib
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tensorspan.errors import InvalidTypeError

NDArray: TypeAlias = npt.NDArray[Any]
NumpyDType: TypeAlias = np.dtype[Any]

__all__ = [
    "DType",
    "as_dtype",
    "bfloat16",
    "bool",
    "double",
    "float4_e2m1fn",
    "float6_e2m3fn",
    "float6_e3m2fn",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float16",
    "float32",
    "float64",
    "half",
    "int2",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "string",
    "uint2",
    "uint4",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]


# These predicates take numpy dtypes. Use them in place of `dtype.kind`, which says nothing useful
# about the types that numpy does not define itself: bfloat16 has the kind "V", for raw bytes.


def is_float(dtype: NumpyDType) -> builtins.bool:
    """Return whether the numpy dtype `dtype` is a float type that devices compute with."""
    kind = dtype.kind
    return dtype.itemsize > 1 if kind == "f" else kind == "V" and is_bfloat16(dtype)


def is_half(dtype: NumpyDType) -> builtins.bool:
    """Return whether the numpy dtype `dtype` is float16 or bfloat16, which add up in float32."""
    return dtype.itemsize == 2 and is_float(dtype)


def is_bfloat16(dtype: NumpyDType) -> builtins.bool:
    """Return whether the numpy dtype `dtype` is bfloat16, without importing `ml_dtypes`."""
    return dtype.type.__name__ == "bfloat16"


def is_storage(dtype: NumpyDType) -> builtins.bool:
    """Return whether the numpy dtype `dtype` is a storage type, which is only moved and cast."""
    return dtype.type.__name__ in _STORAGE_NAMES


def is_integer(dtype: NumpyDType) -> builtins.bool:
    """Return whether the numpy dtype `dtype` is an integer type of at least 8 bits."""
    return dtype.kind in "iu"


def is_bool(dtype: NumpyDType) -> builtins.bool:
    """Return whether the numpy dtype `dtype` is bool."""
    return dtype.kind == "b"


def is_numeric(dtype: NumpyDType) -> builtins.bool:
    """Return whether the numpy dtype `dtype` holds numbers or bools, as a device can."""
    return dtype.kind in "biuf" or dtype.type.__name__ in _EXTRA_BY_NAME


def is_host_only(dtype: NumpyDType) -> builtins.bool:
    """Return whether only the host holds the numpy dtype `dtype`: objects and complex numbers."""
    return dtype.kind in "Oc"


def extra_name(dtype: NumpyDType) -> str | None:
    """Return the name of the numpy dtype `dtype` if it is in `EXTRA`, and otherwise None."""
    if dtype.kind == "u":
        return "uint64" if dtype.itemsize == 8 else None
    name = dtype.type.__name__
    return name if name in _EXTRA_BY_NAME else None


def finfo(dtype: NumpyDType) -> Any:
    """Return the limits of a float type as `numpy.finfo` does, also for bfloat16 and float8."""
    return (_ml_dtypes() if extra_name(dtype) else np).finfo(dtype)


def _ml_dtypes() -> Any:
    """Return the package that adds the narrow types to numpy. It is slow to import."""
    return importlib.import_module("ml_dtypes")


class DType:
    """The type of a tensor's elements, such as `ts.float32`.

    There is one instance of each type, which `as_dtype` looks up. It compares equal to its name and
    to its numpy type, so `ts.float32 == "float32"` and `ts.float32 == np.float32` both hold.

    `name` is TensorFlow's name for the type, and `as_datatype_enum` its number in graph files.
    `numpy` is the numpy dtype that holds its values, and `size` is the bytes in one element.
    `is_floating`, `is_integer`, `is_unsigned`, `is_bool` and `is_complex` tell its kind.

    Floats of fewer than 16 bits and integers of fewer than 8 are *storage types*, for which only
    `is_storage` is true. Their tensors can be moved and cast, but not computed with. An element has
    `bits` bits, and takes a whole byte in memory.
    """

    def __init__(self, name: str, enum: int, numpy: npt.DTypeLike = object) -> None:
        self.name = name
        self.as_datatype_enum = enum
        self.numpy: NumpyDType = np.dtype(numpy)
        self.size = self.numpy.itemsize
        self.is_floating = is_float(self.numpy)
        self.is_integer = is_integer(self.numpy)
        self.is_unsigned = self.numpy.kind == "u"
        self.is_bool = is_bool(self.numpy)
        self.is_complex = self.numpy.kind == "c"
        self.is_storage = False
        self.bits = 8 * self.size

    @property
    def base_dtype(self) -> DType:
        """The type itself. Unlike in TensorFlow, a variable has the same dtype as its value."""
        return self

    @property
    def as_numpy_dtype(self) -> Any:
        """The numpy scalar type for this type, such as `np.float32`."""
        return self.numpy.type

    @property
    def min(self) -> Any:
        """The lowest finite value of a float or integer type."""
        return self._limits().min

    @property
    def max(self) -> Any:
        """The highest finite value of a float or integer type."""
        return self._limits().max

    def _limits(self) -> Any:
        if self in STORAGE_INTEGERS:
            return _ml_dtypes().iinfo(self.numpy)
        if not (self.is_floating or self.is_integer or self.is_storage):
            raise InvalidTypeError(f"{self.name} has no smallest or largest value")
        return np.iinfo(self.numpy) if self.is_integer else finfo(self.numpy)

    def is_compatible_with(self, other: Any) -> builtins.bool:
        """Return whether `other`, which is anything that `as_dtype` takes, is this type."""
        return self is as_dtype(other)

    def __eq__(self, other: object) -> builtins.bool:
        try:
            return self is other or self is as_dtype(other)
        except InvalidTypeError:
            return False

    def __hash__(self) -> int:
        return self.as_datatype_enum

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return f"ts.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: '{self.name}'>"


class _AddedDType(DType):
    """A type that numpy gets from `ml_dtypes`, which is imported once `numpy` is first read."""

    def __init__(self, name: str, enum: int, bits: int) -> None:
        super().__init__(name, enum, np.float16 if bits == 16 else "V1")
        del self.numpy  # The stand-in has given the size and the kind.
        self.bits, self.is_storage = bits, bits < 16

    @functools.cached_property
    def numpy(self) -> NumpyDType:  # type: ignore[override]
        """The numpy dtype that holds the type's values."""
        dtype: NumpyDType = np.dtype(getattr(_ml_dtypes(), self.name))
        return dtype


bfloat16: DType = _AddedDType("bfloat16", 14, 16)
float16 = DType("float16", 19, np.float16)
float32 = DType("float32", 1, np.float32)
float64 = DType("float64", 2, np.float64)
int8 = DType("int8", 6, np.int8)
int16 = DType("int16", 5, np.int16)
int32 = DType("int32", 3, np.int32)
int64 = DType("int64", 9, np.int64)
uint8 = DType("uint8", 4, np.uint8)
uint16 = DType("uint16", 17, np.uint16)
uint32 = DType("uint32", 22, np.uint32)
uint64 = DType("uint64", 23, np.uint64)
bool = DType("bool", 10, np.bool_)
float8_e5m2: DType = _AddedDType("float8_e5m2", 24, 8)
float8_e4m3fn: DType = _AddedDType("float8_e4m3fn", 25, 8)
float8_e4m3fnuz: DType = _AddedDType("float8_e4m3fnuz", 26, 8)
float8_e5m2fnuz: DType = _AddedDType("float8_e5m2fnuz", 28, 8)
int4: DType = _AddedDType("int4", 29, 4)
uint4: DType = _AddedDType("uint4", 30, 4)
int2: DType = _AddedDType("int2", 31, 2)
uint2: DType = _AddedDType("uint2", 32, 2)
float4_e2m1fn: DType = _AddedDType("float4_e2m1fn", 33, 4)
# TensorFlow lacks the next three types, so their numbers are ours.
float6_e2m3fn: DType = _AddedDType("float6_e2m3fn", 97, 6)
float6_e3m2fn: DType = _AddedDType("float6_e3m2fn", 98, 6)
float8_e8m0fnu: DType = _AddedDType("float8_e8m0fnu", 99, 8)
# Values of the next three types exist only on the host, as numpy arrays of Python objects.
string = DType("string", 7)
resource = DType("resource", 20)
variant = DType("variant", 21)
# Only imported graphs have the next types. Complex numbers, too, exist only on the host.
complex64 = DType("complex64", 8, np.complex64)
complex128 = DType("complex128", 18, np.complex128)
# These are integers that stand for floats. `Dequantize` tells which.
qint8 = DType("qint8", 11, np.int8)
quint8 = DType("quint8", 12, np.uint8)
qint16 = DType("qint16", 15, np.int16)
quint16 = DType("quint16", 16, np.uint16)
qint32 = DType("qint32", 13, np.int32)
half, double = float16, float64

HALVES = (float16, bfloat16)
FLOATS = (*HALVES, float32, float64)
SIGNED_INTEGERS = (int8, int16, int32, int64)
INTEGERS = (*SIGNED_INTEGERS, uint8, uint16, uint32, uint64)
NUMBERS = FLOATS + INTEGERS
PLAIN = (*NUMBERS, bool)
STORAGE_INTEGERS = (int4, uint4, int2, uint2)
STORAGE = (
    *(float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz, float8_e8m0fnu),
    *(float6_e2m3fn, float6_e3m2fn, float4_e2m1fn, *STORAGE_INTEGERS),
)
ON_DEVICE = PLAIN + STORAGE
COMPLEX = (complex64, complex128)
QUANTIZED = (qint8, quint8, qint16, quint16, qint32)
ALL = (*ON_DEVICE, *COMPLEX, *QUANTIZED, string, resource, variant)
EXTRA = (bfloat16, uint64, *STORAGE)
"""The types that are offered only to a device that names them in its `extra_dtypes`."""

_EXTRA_BY_NAME = {dtype.name: dtype for dtype in EXTRA}
_STORAGE_NAMES = frozenset(dtype.name for dtype in STORAGE)
_BY_NUMPY = {dtype.numpy: dtype for dtype in PLAIN + COMPLEX if dtype is not bfloat16}
_BY_KEY: dict[object, DType] = {
    **{dtype.name: dtype for dtype in ALL},
    **{dtype.as_datatype_enum: dtype for dtype in ALL},
    float: float32,
    "float": float32,
}


def as_dtype(type_value: Any) -> DType:
    """Return the `DType` for a name, a numpy or Python type, or TensorFlow's number for a type.

    As in TensorFlow, Python's `float` means float32. An unsupported type raises `InvalidTypeError`.
    """
    if isinstance(type_value, DType):
        return type_value
    if isinstance(type_value, str | int | type) and type_value in _BY_KEY:
        return _BY_KEY[type_value]
    try:
        # Only names and types go to numpy. It would read None as float64, and any object that has a
        # `dtype` attribute as that dtype.
        numpy = np.dtype(type_value) if isinstance(type_value, str | type | np.dtype) else None
    except TypeError:
        numpy = None
    if numpy is not None and numpy.kind in "OSU":
        return string
    if numpy is not None and (name := extra_name(numpy)):
        return _EXTRA_BY_NAME[name]
    if numpy is not None and (native := numpy.newbyteorder("=")) in _BY_NUMPY:
        return _BY_NUMPY[native]
    names = ", ".join(dtype.name for dtype in (*ON_DEVICE, string))
    raise InvalidTypeError(f"{type_value!r} is not a supported dtype; these are: {names}")


def with_plain_bools(array: NDArray) -> NDArray:
    """Return `array`, or a copy of it in which every true bool is the byte 1.

    numpy takes any byte but 0 for True, and Pillow's 1-bit images use 255. Devices may compute with
    the bytes, so every array from outside passes through here.
    """
    if array.dtype != np.bool_ or array.view(np.uint8).max(initial=0) <= 1:
        return array
    return array.view(np.uint8).astype(np.bool_)
