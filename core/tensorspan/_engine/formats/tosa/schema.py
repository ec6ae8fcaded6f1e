"""A TOSA file as plain records. Codes and slots follow Arm's schema, `tosa.fbs`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tensorspan import dtypes
from tensorspan._engine.formats import limits
from tensorspan._engine.formats.tosa.tables import BOOL, BYTE, UINT32, UINT64, Fields
from tensorspan.dtypes import DType, NDArray
from tensorspan.errors import DataLossError, InvalidTypeError, UnimplementedError, require

_OPERATORS = """UNKNOWN ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D
    RFFT2D TRANSPOSE_CONV2D CLAMP ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND
    BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR
    LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG
    LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL
    REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE
    TILE TRANSPOSE GATHER SCATTER RESIZE CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP
    VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE""".split()
_TYPES = """unknown bool int4 int8 int16 int32 int48 fp32 fp16 bf16 shape fp8e4m3 fp8e5m2 fp6e2m3
    fp6e3m2 fp4e2m1 fp8ue8m0 int64 mxint8""".split()
_DTYPES = {
    "bool": dtypes.bool,
    "int8": dtypes.int8,
    "int16": dtypes.int16,
    "int32": dtypes.int32,
    "fp16": dtypes.float16,
    "fp32": dtypes.float32,
}
# The attributes of each operator, by slot. `local_bound` only loosens the accuracy asked for.
_ATTRIBUTES = {
    "ARGMAX REDUCE_MAX REDUCE_MIN": "axis nan_mode",
    "ARITHMETIC_RIGHT_SHIFT": "round",
    "AVG_POOL2D": "kernel stride pad acc_type",
    "CLAMP": "min_val max_val nan_mode",
    "CONCAT REDUCE_ALL REDUCE_ANY REDUCE_PRODUCT REDUCE_SUM REVERSE": "axis",
    "COND_IF": "then_graph else_graph",
    "CONV2D CONV3D DEPTHWISE_CONV2D": "pad stride dilation local_bound acc_type",
    "MAXIMUM MINIMUM": "nan_mode",
    "MAX_POOL2D": "kernel stride pad nan_mode",
    "RESCALE": "scale32 rounding_mode per_channel input_unsigned output_unsigned",
    "RESIZE": "mode",
    "TRANSPOSE": "perms",
    "TRANSPOSE_CONV2D": "out_pad stride local_bound acc_type",
    "WHILE_LOOP": "cond_graph body_graph",
}
_SLOTS = {name: slots.split() for names, slots in _ATTRIBUTES.items() for name in names.split()}
# The most that TOSA's level 8K allows. Padding takes memory that no tensor of the file declares.
_RANK_LIMIT, _PADDING_LIMIT = 6, 8192


@dataclass(frozen=True)
class Declaration:
    """A tensor, or a `shape_t` as an int64 vector. A size of -1 is left open."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    data: NDArray

    def value(self) -> NDArray:
        require(-1 not in self.shape, f"the constant '{self.name}' must have a fixed shape")
        count = math.prod(self.shape)
        return decoded(self.data, self.dtype, count, f"'{self.name}'").reshape(self.shape)


@dataclass(frozen=True)
class Operator:
    name: str
    attributes: dict[str, Any]
    inputs: list[str]
    outputs: list[str]


@dataclass(frozen=True)
class Block:
    name: str
    operators: list[Operator]
    declarations: dict[str, Declaration]
    inputs: list[str]
    outputs: list[str]


def read_blocks(data: bytes) -> dict[str, Block]:
    """The block of each region, by name."""
    root = Fields(data)
    version = root.table(0)
    if version is None:
        raise DataLossError("the file states no version")
    major, minor = version.number(0, default=-1), version.number(1, default=-1)
    if major != 1:
        raise UnimplementedError(f"the file is TOSA {major}.{minor}; only TOSA 1 can be read")
    return _by_name(_block(block) for region in root.tables(1) for block in region.tables(1))


def decoded(data: NDArray, dtype: DType, count: int, what: str) -> NDArray:
    """`count` values from bytes, which may be padded."""
    if len(data) < count * dtype.size:
        raise DataLossError(f"{what} needs {count * dtype.size} bytes of data, but has {len(data)}")
    stored = data[: count * dtype.size].view(dtype.numpy.newbyteorder("<"))
    values: NDArray = data[:count] != 0 if dtype.is_bool else stored.astype(dtype.numpy)
    values.flags.writeable = False
    return values


_Named = TypeVar("_Named", Block, Declaration)


def _by_name(items: Iterable[_Named]) -> dict[str, _Named]:
    found: dict[str, _Named] = {}
    for item in items:
        require(item.name, "a block or a tensor has no name")
        require(found.setdefault(item.name, item) is item, f"'{item.name}' is declared twice")
    return found


def _block(fields: Fields) -> Block:
    declarations = _by_name([*map(_tensor, fields.tables(2)), *map(_shape, fields.tables(5))])
    operators = list(map(_operator, fields.tables(1)))
    return Block(fields.text(0), operators, declarations, fields.texts(3), fields.texts(4))


def _tensor(fields: Fields) -> Declaration:
    name = fields.text(0)
    dtype, shape = _dtype(fields, 2, f"'{name}'"), _sizes(fields, 1)
    if fields.number(5, BOOL) or fields.number(11, UINT32):
        raise UnimplementedError(f"'{name}' is unranked or block-scaled, which is not supported")
    limits.check(len(shape), _RANK_LIMIT, f"the rank of '{name}'")
    limits.check_shape(shape, dtype.size, limits.CONSTANT_BYTES)
    stored_outside = fields.number(8, UINT64)
    if stored_outside:
        return Declaration(
            name, dtype, shape, fields.span(fields.number(7, UINT64), stored_outside)
        )
    return Declaration(name, dtype, shape, fields.numbers(3, BYTE))


def _shape(fields: Fields) -> Declaration:
    length = fields.number(1, UINT32)
    limits.check(length, 2 * _RANK_LIMIT, "the length of a shape")
    return Declaration(fields.text(0), dtypes.int64, (length,), fields.numbers(2, BYTE))


def _operator(fields: Fields) -> Operator:
    code = fields.number(0, UINT32)
    if not 0 < code < len(_OPERATORS):
        raise UnimplementedError(f"the operator with code {code} is not part of TOSA 1.0")
    name, table = _OPERATORS[code], fields.table(2)
    attributes = {}
    if name == "CAST" and table and table.number(0, BOOL):
        raise UnimplementedError("CAST's input_unsigned is not part of TOSA 1.0")
    for slot, attribute in enumerate(_SLOTS.get(name, ())):
        if table is None or fields.number(1, BYTE) != code:
            raise DataLossError(f"a {name} operator lacks its attributes")
        if attribute != "local_bound":
            attributes[attribute] = _READERS[attribute](table, slot)
    return Operator(name, attributes, fields.texts(3), fields.texts(4))


def _dtype(fields: Fields, slot: int, what: str = "an accumulator") -> DType:
    name = _one_of(_TYPES)(fields, slot)
    if name not in _DTYPES:
        supported = ", ".join(_DTYPES)
        raise InvalidTypeError(f"{what} is {name}, which is not supported; these are: {supported}")
    return _DTYPES[name]


def _one_of(names: Sequence[str]) -> Callable[[Fields, int], str]:
    def read(fields: Fields, slot: int) -> str:
        code = fields.number(slot, UINT32)
        return names[code] if code < len(names) else f"code {code}"

    return read


def _sizes(fields: Fields, slot: int) -> tuple[int, ...]:
    sizes = fields.numbers(slot)
    limits.check(len(sizes), limits.RANK, "the number of axes")
    return tuple(sizes.tolist())


def _padding(fields: Fields, slot: int) -> tuple[int, ...]:
    padding = _sizes(fields, slot)
    limits.check(max(padding, default=0), _PADDING_LIMIT, "the padding of an image")
    return padding


_READERS: dict[str, Callable[[Fields, int], Any]] = {
    "acc_type": _dtype,
    "axis": Fields.number,
    "mode": _one_of(["UNKNOWN", "NEAREST", "BILINEAR"]),
    # Writers leave it out for integers.
    "nan_mode": _one_of(["PROPAGATE", "PROPAGATE", "IGNORE"]),
    "pad": _padding,
    "rounding_mode": _one_of(["UNKNOWN", "SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"]),
    **dict.fromkeys(["min_val", "max_val"], lambda fields, slot: fields.numbers(slot, BYTE)),
    **dict.fromkeys("dilation kernel out_pad perms stride".split(), _sizes),
    **dict.fromkeys("body_graph cond_graph else_graph then_graph".split(), Fields.text),
    **dict.fromkeys(
        "input_unsigned output_unsigned per_channel round scale32".split(),
        lambda fields, slot: bool(fields.number(slot, BOOL)),
    ),
}
