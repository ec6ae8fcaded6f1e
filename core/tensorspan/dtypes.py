"""The element types of tensors."""

from __future__ import annotations

import builtins
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tensorspan.errors import InvalidTypeError

NDArray: TypeAlias = npt.NDArray[Any]
NumpyDType: TypeAlias = np.dtype[Any]

__all__ = [
    "DType",
    "as_dtype",
    "bool",
    "double",
    "float16",
    "float32",
    "float64",
    "half",
    "int8",
    "int16",
    "int32",
    "int64",
    "string",
    "uint8",
    "uint16",
    "uint32",
]


# These predicates take numpy dtypes. Use them in place of `dtype.kind`, which says nothing useful
# about the types that numpy does not define itself: bfloat16 has the kind "V", for raw bytes.


def is_float(dtype: NumpyDType) -> builtins.bool:
    """Return whether the numpy dtype `dtype` is a floating-point type."""
    return dtype.kind == "f"


def is_integer(dtype: NumpyDType) -> builtins.bool:
    """Return whether the numpy dtype `dtype` is an integer type, signed or unsigned."""
    return dtype.kind in "iu"


def is_bool(dtype: NumpyDType) -> builtins.bool:
    """Return whether the numpy dtype `dtype` is bool."""
    return dtype.kind == "b"


def is_numeric(dtype: NumpyDType) -> builtins.bool:
    """Return whether the numpy dtype `dtype` holds numbers or bools, which devices compute with."""
    return dtype.kind in "biuf"


class DType:
    """The type of a tensor's elements, such as `ts.float32`.

    There is one instance of each type, which `as_dtype` looks up. It compares equal to its name and
    to its numpy type, so `ts.float32 == "float32"` and `ts.float32 == np.float32` both hold.

    `name` is TensorFlow's name for the type, and `as_datatype_enum` its number in graph files.
    `numpy` is the numpy dtype that holds its values, and `size` is the bytes in one element.
    `is_floating`, `is_integer`, `is_unsigned`, `is_bool` and `is_complex` tell its kind.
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
        self.is_complex = False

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
        if not (self.is_floating or self.is_integer):
            raise InvalidTypeError(f"{self.name} has no smallest or largest value")
        return np.finfo(self.numpy) if self.is_floating else np.iinfo(self.numpy)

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
bool = DType("bool", 10, np.bool_)
# Values of the next three types exist only on the host, as numpy arrays of Python objects.
string = DType("string", 7)
resource = DType("resource", 20)
variant = DType("variant", 21)
half, double = float16, float64

FLOATS = (float16, float32, float64)
SIGNED_INTEGERS = (int8, int16, int32, int64)
INTEGERS = (*SIGNED_INTEGERS, uint8, uint16, uint32)
NUMBERS = FLOATS + INTEGERS
ON_DEVICE = (*NUMBERS, bool)
ALL = (*ON_DEVICE, string, resource, variant)

_BY_NUMPY = {dtype.numpy: dtype for dtype in ON_DEVICE}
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
