"""ONNX's types, as dtypes and shapes. A sequence or an optional is a scalar of dtype variant."""

from __future__ import annotations

import onnx
from onnx import TensorProto, TypeProto

from tensorspan import dtypes
from tensorspan.backend.shapes import Shape
from tensorspan.dtypes import DType
from tensorspan.errors import InvalidValueError, UnimplementedError

_NAMES = {number: name.lower() for name, number in TensorProto.DataType.items() if number}
# ONNX and tensorspan agree on the names of dtypes, but for these.
_OUR_NAMES = {
    "float": "float32",
    "double": "float64",
    "float8e4m3fn": "float8_e4m3fn",
    "float8e4m3fnuz": "float8_e4m3fnuz",
    "float8e5m2": "float8_e5m2",
    "float8e5m2fnuz": "float8_e5m2fnuz",
    "float8e8m0": "float8_e8m0fnu",
    "float6e2m3": "float6_e2m3fn",
    "float6e3m2": "float6_e3m2fn",
    "float4e2m1": "float4_e2m1fn",
}
_BY_NAME = {dtype.name: dtype for dtype in dtypes.ALL if not dtype.is_complex}
_DTYPES = {
    number: _BY_NAME[ours]
    for number, name in _NAMES.items()
    if (ours := _OUR_NAMES.get(name, name)) in _BY_NAME
}
_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()}


def dtype_for(number: int) -> DType:
    """Return the dtype for one of ONNX's element types, such as `TensorProto.FLOAT`."""
    if number not in _NAMES:
        raise InvalidValueError(f"ONNX has no element type {number}")
    if number not in _DTYPES:
        raise UnimplementedError(f"the dtype {_NAMES[number]}")
    return _DTYPES[number]


def tensor_type(dtype: DType, shape: Shape = None) -> TypeProto:
    """Return ONNX's type for a tensor."""
    return onnx.helper.make_tensor_type_proto(_NUMBERS.get(dtype, TensorProto.UNDEFINED), shape)


def dtype_and_shape(declared: TypeProto) -> tuple[DType, Shape]:
    """Return the dtype and the shape of the tensor that stands for a value of this type."""
    kind = declared.WhichOneof("value")
    if kind is None:
        raise InvalidValueError("it has no type")
    if kind in ("sequence_type", "optional_type"):
        return dtypes.variant, ()
    if kind != "tensor_type":
        raise UnimplementedError(f"the type {describe(declared)}")
    dims = named_dims(declared)
    shape = None if dims is None else tuple(n if isinstance(n, int) else None for n in dims)
    return dtype_for(declared.tensor_type.elem_type), shape


def named_dims(declared: TypeProto) -> list[int | str | None] | None:
    """Return each size of a tensor, or its symbolic name, or None if it has neither."""
    if not declared.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in declared.tensor_type.shape.dim
    ]


def describe(declared: TypeProto) -> str:
    """Spell a type as ONNX does: `tensor(float)`, or `seq(tensor(int64))`."""
    match declared.WhichOneof("value"):
        case "tensor_type":
            return f"tensor({_NAMES.get(declared.tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({describe(declared.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({describe(declared.optional_type.elem_type)})"
        case "map_type":
            pair = declared.map_type
            return f"map({_NAMES.get(pair.key_type)},{describe(pair.value_type)})"
        case other:
            return str(other).removesuffix("_type")
