"""Where values enter a graph: constants, placeholders, and Python values given to an op."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph import limits, registry
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation, describe_node, users_line
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import graph_for, name_scope
from tensorspan._engine.graph.signature import dtype_of
from tensorspan._engine.graph.tensor import Tensor, TensorLike
from tensorspan._engine.graph.tensor_shape import Dimension, TensorShape, as_shape
from tensorspan._engine.graph.upward import upward
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import DType, NDArray, as_dtype
from tensorspan.errors import InvalidArgumentError, InvalidTypeError, InvalidValueError, require

__all__ = ["constant", "convert_to_tensor", "placeholder", "placeholder_with_default"]


@register
class Const(Op):
    """`value` is never changed. One element repeated is stored as a broadcast view."""

    signature = "-> dtype"
    differentiable = False
    value: NDArray
    dtype: DType

    def infer(self) -> Shape:
        return self.value.shape

    def fold_specs(self) -> NDArray:
        return self.value

    def lower(self) -> Array:
        value = self.value
        if value.size > 1 and not any(value.strides) and not dtypes.is_host_only(value.dtype):
            return p.full(value.shape, value.flat[0], value.dtype)
        return p.constant(value)


@register
class Placeholder(Op):
    signature = "-> dtype"
    differentiable = False
    dtype: DType
    shape: Shape = None

    def infer(self) -> Shape:
        return self.shape

    def lower(self) -> Array:
        wanted = f"{self.dtype.name}{shapes.show(self.shape)}"
        raise InvalidArgumentError(f"you must feed a value for this placeholder, of {wanted}")


@register
class PlaceholderWithDefault(Op):
    signature = "input: dtype -> dtype"
    shape: Shape

    def infer(self, default: Spec) -> Shape:
        shapes.merge(self.shape, default.shape)
        return self.shape

    def lower(self, default: Array) -> Array:
        return default

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Tensor:
    """Return an input of the graph, whose value each run supplies in `feed_dict`.

    A size of None in `shape` accepts any size, and no `shape` at all accepts any shape.

    Example:
        >>> x = ts.placeholder(ts.float32, [None])
        >>> ts.Session().run(x * 2, {x: [1, 2]}).tolist()
        [2.0, 4.0]
    """
    return Placeholder(dtype=as_dtype(dtype), shape=as_shape(shape))(name=name)


def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """Return a placeholder that has the value of `input` in any run that does not feed it."""
    return PlaceholderWithDefault(shape=as_shape(shape))(input, name=name)


def constant(
    value: Any,
    dtype: Any = None,
    shape: Any = None,
    name: str | None = "Const",
    verify_shape: bool = False,
) -> Tensor:
    """Return a tensor with a fixed `value`: a number, a string, an array or nested lists.

    Python floats become float32 and Python integers int32, unless `dtype` is given. If `shape` has
    more elements than `value`, the last value is repeated.

    Example:
        >>> ts.constant([[1.0, 2.0]])
        <ts.Tensor 'Const:0' shape=(1, 2) dtype=float32>
    """
    array = as_array(value, None if dtype is None else as_dtype(dtype))
    if shape is not None:
        sizes = as_shape(shape)
        require(sizes is not None and None not in sizes, f"the shape {shape} is not fully known")
        if verify_shape and array.shape != sizes:
            raise InvalidTypeError(f"the value has shape {array.shape}, not {sizes}")
        array = _filled_to(array, tuple(size or 0 for size in sizes or ()))
    array.flags.writeable = False
    return Const(value=array, dtype=as_dtype(array.dtype))(name=name)


def _filled_to(array: NDArray, shape: tuple[int, ...]) -> NDArray:
    limits.check(len(shape), limits.RANK, "the rank of a constant")
    missing = math.prod(shape) - array.size
    require(
        missing >= 0 or array.size == 1,
        f"{array.size} values are too many for the shape {list(shape)}",
    )
    if missing and array.size <= 1:
        blank = np.array(b"" if array.dtype == object else 0, array.dtype)
        element = array.reshape(()) if array.size else blank
        return np.broadcast_to(element, shape)
    return (np.pad(array.ravel(), (0, missing), "edge") if missing else array).reshape(shape)


def static_value(value: Any) -> NDArray | None:
    """The value of a constant, of shape arithmetic or of plain data, if it is known now."""
    if not holds_tensors(value):
        return as_array(value, None)
    tensor = convert_to_tensor(value)
    definition = tensor.op.definition
    if not (isinstance(definition, Const) or tensor.spec.is_known):
        return None
    tensor.graph._root.built_in_values.add(tensor)
    return definition.value if isinstance(definition, Const) else tensor.spec.value()


def as_array(value: Any, dtype: DType | None) -> NDArray:
    """A new array for plain data. Python's numbers are float32 and int32 unless told otherwise."""
    is_numpy = isinstance(value, np.ndarray | np.generic)
    try:
        array = np.array(value if is_numpy else _without_dimensions(value), order="C")
    except ValueError:
        raise InvalidValueError("a constant's rows must all have the same length") from None
    if array.dtype.kind in "OSU":
        return _as_strings(value, dtype)
    array = dtypes.with_plain_bools(array)
    if dtype is None:
        return array.astype(
            as_dtype(array.dtype).numpy if is_numpy else _default_dtype(array), copy=False
        )
    if dtype.is_complex:
        return array.astype(dtype.numpy)
    is_whole = dtype.is_integer or dtype in dtypes.STORAGE_INTEGERS
    if is_numpy or not (is_whole or dtype.is_bool):
        fits = dtypes.is_numeric(array.dtype)
    else:
        array = with_exact_integers(array, value) if dtype is dtypes.uint64 else array
        fits = array.dtype.kind in ("biu" if is_whole else "b")
    if array.size and (not fits or dtype not in dtypes.ON_DEVICE):
        raise InvalidTypeError(f"expected {dtype.name}, but got {value!r:.80}")
    with np.errstate(over="ignore"):
        converted = array.astype(dtype.numpy, copy=False)
    if is_whole and not is_numpy and not np.array_equal(converted, array):
        raise InvalidTypeError(f"{value!r:.80} does not fit in {dtype.name}")
    return converted


def with_exact_integers(array: NDArray, value: Any) -> NDArray:
    """Return `array`, which numpy made of `value`, as uint64 if numpy rounded integers to floats.

    numpy does so to a list in which only some of the integers are too large for int64.
    """
    if array.dtype != np.float64 or not isinstance(value, list | tuple):
        return array
    items = np.array(value, object)
    is_unsigned = all(isinstance(x, int | np.integer) and x >= 0 for x in items.flat)
    return items.astype(np.uint64) if is_unsigned else array


def _without_dimensions(value: Any, rank: int = 1) -> Any:
    if isinstance(value, TensorShape | Dimension):
        sizes = value.as_list() if isinstance(value, TensorShape) else [value.value]
        require(None not in sizes, f"the shape {value} is not fully known; use shape(x)")
        return np.array(sizes, int) if isinstance(value, TensorShape) else value.value
    if not isinstance(value, list | tuple):
        return value
    limits.check(rank, limits.RANK, "the rank of a constant")
    return [_without_dimensions(x, rank + 1) for x in value]


def _default_dtype(array: NDArray) -> Any:
    if array.dtype == np.float64:
        return np.float32
    if array.dtype == np.int64 and np.array_equal(array.astype(np.int32), array):
        return np.int32
    return as_dtype(array.dtype).numpy


def _as_strings(value: Any, dtype: DType | None) -> NDArray:
    items = np.array(value, object)
    if dtype not in (None, dtypes.string) or not all(
        isinstance(x, str | bytes) for x in items.flat
    ):
        wanted = dtype.name if dtype else "numbers or strings"
        raise InvalidTypeError(f"expected {wanted}, but got {value!r:.80}")
    encoded = [x.encode() if isinstance(x, str) else bytes(x) for x in items.flat]
    return np.array(encoded, object).reshape(items.shape)


def holds_tensors(value: Any, rank: int = 1) -> bool:
    """Whether `value` is a tensor, or has one somewhere in its nested lists."""
    if isinstance(value, list | tuple):
        limits.check(rank, limits.RANK, "the rank of a tensor")
        return any(map(holds_tensors, value, itertools.repeat(rank + 1)))
    return isinstance(value, TensorLike)


def convert_to_tensor(
    value: Any,
    dtype: Any = None,
    name: str | None = None,
    preferred_dtype: Any = None,
    dtype_hint: Any = None,
) -> Tensor:
    """Return `value` as a tensor.

    It may be a tensor, a variable, an array, a number, or nested lists of those. `dtype` is
    required of the result, while `preferred_dtype` is used only if the value allows it.
    """
    preferred_dtype = dtype_hint if preferred_dtype is None else preferred_dtype
    wanted = None if dtype is None else as_dtype(dtype)
    if isinstance(value, TensorLike):
        tensor = value._as_tensor()
    elif holds_tensors(value):
        pack = registry.lookup("Pack")
        assert pack is not None
        tensor = pack()(*value, name=name or "packed")
    else:
        if value is None:
            raise InvalidValueError("None cannot be a tensor's value")
        if (
            wanted is None
            and preferred_dtype is not None
            and _suits(value, as_dtype(preferred_dtype))
        ):
            wanted = as_dtype(preferred_dtype)
        return constant(value, wanted, name=name)
    if wanted is not None and tensor.dtype is not wanted:
        raise InvalidValueError(f"{tensor.op.label} is {tensor.dtype.name}, not {wanted.name}")
    return tensor


def _suits(value: Any, dtype: DType) -> bool:
    if isinstance(value, np.ndarray | np.generic) and value.size:
        # numpy does not count bfloat16 among the floats.
        given, wanted = ("f" if dtypes.is_bfloat16(x) else x for x in (value.dtype, dtype.numpy))
        return bool(np.can_cast(given, wanted, "same_kind"))
    try:
        as_array(value, dtype)
    except InvalidTypeError:
        return False
    return True


def _apply(op: Op, inputs: Sequence[Any], name: str | None) -> Operation:
    graph = graph_for(inputs)
    name = name or op.type_name
    name = name[:-1] if str(name).endswith("/") else graph.unique_name(name)
    if not all(isinstance(value, Tensor) for value in inputs):
        with graph.as_default(), name_scope(f"{name}/"):
            inputs = _converted(op, inputs, name)
    return graph._add_operation(op, inputs, name)


def _converted(op: Op, inputs: Sequence[Any], name: str) -> list[Tensor]:
    """Plain data takes the dtype that the signature and the tensors beside it ask for."""
    parameters, bound = op._parsed_signature.parameters(len(inputs)), op.attrs
    tensors: dict[int, Tensor] = {}
    for i in sorted(range(len(inputs)), key=lambda i: not holds_tensors(inputs[i])):
        value, parameter = inputs[i], parameters[i]
        wanted = None if parameter.is_mixed or holds_tensors(value) else dtype_of(parameter, bound)
        # Without a hint, an empty list of axes would be float32.
        hint = (
            dtypes.int32
            if parameter.family == "index" and isinstance(value, list | tuple)
            else None
        )
        try:
            tensors[i] = convert_to_tensor(value, wanted, parameter.name, hint)
        except (InvalidTypeError, InvalidValueError) as error:
            label = describe_node(name, op.type_name, users_line())
            raise type(error)(f"{label}: for '{parameter.name}', {error}") from None
        bound.setdefault(parameter.type, tensors[i].dtype)
    return [tensors[i] for i in range(len(inputs))]


upward.apply = _apply
upward.convert_to_tensor = convert_to_tensor
