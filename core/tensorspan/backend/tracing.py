"""Tracing: building a program by running Python code on symbolic arrays.

An `Array` holds no data. Applying an op to arrays makes a new array that remembers the op and its
operands, so a result carries its whole history. `trace` turns that history into a `Program`. Graph
ops are lowered in this way, and composites are defined in this way.

Each array gets a higher id than every array before it, so sorting arrays by id puts operands before
their users.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
import numpy.typing as npt

from tensorspan.backend import shapes
from tensorspan.backend.catalog import PROGRAM_OPS
from tensorspan.backend.program import Attributes, Node, Program, Value, renumbered
from tensorspan.backend.sizes import Size, holds_size, identical
from tensorspan.backend.spec import Spec, partly_known
from tensorspan.dtypes import NDArray, NumpyDType, is_float, is_host_only, with_plain_bools
from tensorspan.errors import InvalidTypeError, UnimplementedError, require

Operand: TypeAlias = "Array | float"

Recipe: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]
"""A function that computes an array on the host, and its arguments, which hold symbolic sizes."""

_BOOL = np.dtype(bool)
_NO_ATTRIBUTES = Attributes()
_ids = itertools.count()


def _operator(op: str, *, swap: bool = False, compare: bool = False) -> Callable[..., Array]:
    """Make the method for a binary operator. `swap` reverses the operands; `compare` gives bool."""

    def apply(self: Array, other: Operand) -> Array:
        operands = (other, self) if swap else (self, other)
        return elementwise(op, *operands, dtype=_BOOL if compare else None)

    return apply


class Array(Spec):
    """A symbolic array, which records the program ops that are applied to it.

    An array has a numpy `dtype` and a fully known `shape`. Use its operators, its methods, and the
    functions of `primitives` and `composites` to compute with it. It differs from a numpy array in
    these ways:

    - Operators broadcast, but never promote. Both operands must have the same dtype, and a Python
      number takes the dtype of the other operand.
    - `/` on integers truncates toward 0, and gives integers.
    - `==` tests whether two arrays are the same object. Use `primitives.equal` to compare elements.
    - An array has no truth value. Use `primitives.select` in place of `if`.

    A compiler can walk what was recorded: `op`, `operands` and `attrs` say how the array is made,
    and `id` is higher than that of each operand. `op` is None for an input.
    """

    __slots__ = ("attrs", "id", "op", "operands", "recipe")
    # This makes numpy leave `numpy_scalar * array` to our `__rmul__`.
    __array_ufunc__ = None
    shape: tuple[int, ...]

    def __init__(
        self,
        dtype: npt.DTypeLike,
        shape: Iterable[int],
        op: str | None = None,
        operands: Sequence[Array] = (),
        attrs: Attributes = _NO_ATTRIBUTES,
    ) -> None:
        """Make the result of applying `op` to `operands`, or a program input if `op` is None."""
        super().__init__(np.dtype(dtype), tuple(shape))
        self.id = next(_ids)
        self.op = op
        self.operands = tuple(operands)
        self.attrs = attrs
        self.recipe: Recipe | None = None
        """For a `table` of symbolic sizes, how the session computes it in each run."""

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def sizes(self) -> tuple[int, ...]:
        """Return the elements of an operand that gives a shape. Here, all must be known."""
        return self.ints()

    def as_value(self) -> Value:
        """Return the `Value` that stands for this array in a program."""
        return Value(self.id, self.dtype, self.shape)

    def as_node(self) -> Node:
        """Return the `Node` that computes this array, which must not be a program input."""
        assert self.op is not None
        return Node(
            self.op, tuple(x.as_value() for x in self.operands), self.as_value(), self.attrs
        )

    def astype(self, dtype: npt.DTypeLike) -> Array:
        """Convert the elements to `dtype`, by recording a `cast` unless they have that dtype."""
        dtype = np.dtype(dtype)
        return self if dtype == self.dtype else emit("cast", [self], dtype, self.shape, dtype=dtype)

    def reshape(self, shape: Iterable[int]) -> Array:
        """Give the elements a new `shape`, in row-major order. No size may be -1."""
        shape = whole_numbers(shape)
        require(
            all(size >= 0 for size in shape) and math.prod(shape) == self.size,
            f"cannot reshape {shapes.show(self.shape)} to {shapes.show(shape)}",
        )
        if identical(shape, self.shape):
            return self
        return emit("reshape", [self], self.dtype, shape, shape=shape)

    def transpose(self, axes: Iterable[int]) -> Array:
        """Reorder the axes, so that axis i of the result is axis `axes[i]` of this array."""
        axes, same = whole_numbers(axes), tuple(range(self.rank))
        require(tuple(sorted(axes)) == same, f"{list(axes)} is no permutation of {len(same)} axes")
        if axes == same:
            return self
        return emit("transpose", [self], self.dtype, (self.shape[i] for i in axes), axes=axes)

    def broadcast_to(self, shape: Iterable[int]) -> Array:
        """Repeat the elements to fill `shape`, by numpy's rules of broadcasting."""
        shape = whole_numbers(shape)
        require(
            shapes.broadcast(self.shape, shape) == shape,
            f"cannot broadcast {shapes.show(self.shape)} to {shapes.show(shape)}",
        )
        if identical(shape, self.shape):
            return self
        return emit("broadcast", [self], self.dtype, shape, shape=shape)

    def __getitem__(self, key: Any) -> Array:
        """Index as numpy's basic indexing does, with integers, slices, None and an ellipsis."""
        parts = list(key) if isinstance(key, tuple) else [key]
        if ... not in parts:
            parts.append(...)
        at, indexed = parts.index(...), sum(part is not None for part in parts) - 1
        parts[at : at + 1] = [slice(None)] * (self.rank - indexed)

        spans, shape, sizes = [], [], iter(self.shape)
        for part in parts:
            if part is None:
                shape.append(1)
            elif isinstance(part, slice):
                spans.append(shapes.span(next(sizes), part))
                shape.append(spans[-1].length)
            else:
                size, (index,) = next(sizes), whole_numbers([part])
                if not -size <= index < size:
                    raise IndexError(f"index {index} is outside an axis of size {size}")
                spans.append(shapes.Span(index + size if index < 0 else index, 1, 1))
        return self._slice(spans).reshape(shape)

    def _slice(self, spans: Sequence[shapes.Span]) -> Array:
        """Record a `slice` that takes the positions `spans[i]` along each axis i."""
        starts, shape, steps = (tuple(span[i] for span in spans) for i in range(3))
        if identical(shape, self.shape) and all(identical(step, 1) for step in steps):
            return self
        return emit("slice", [self], self.dtype, shape, starts=starts, steps=steps, shape=shape)

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __floordiv__, __mod__ = _operator("floor_div"), _operator("floor_mod")
    __and__, __or__, __xor__ = _operator("bit_and"), _operator("bit_or"), _operator("bit_xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__ = _operator("less", compare=True)
    __le__ = _operator("less_equal", compare=True)
    __gt__ = _operator("less", swap=True, compare=True)
    __ge__ = _operator("less_equal", swap=True, compare=True)

    def __neg__(self) -> Array:
        return elementwise("neg", self)

    def __abs__(self) -> Array:
        return elementwise("abs", self)

    def __invert__(self) -> Array:
        return elementwise("bit_not", self)

    def __bool__(self) -> NoReturn:
        raise InvalidTypeError("an Array has no value yet; choose with primitives.select")


def whole_numbers(numbers: Iterable[int]) -> tuple[int, ...]:
    """Convert numpy integers to Python's, so that attributes stay plain data. Sizes stay."""
    return tuple([x if type(x) is Size else int(x) for x in numbers])


def emit(
    op: str, operands: Sequence[Array], dtype: NumpyDType, shape: Iterable[int], /, **attrs: Any
) -> Array:
    """Record one node, and return its result, which has the given `dtype` and `shape`.

    A node with an empty result has nothing to compute, so a `full` is recorded in its place. That
    is why devices see no other op with an empty result.
    """
    if is_host_only(dtype) or any(is_host_only(x.dtype) for x in operands):
        _require_only_moves(op, attrs)
    shape = tuple(shape)
    if 0 in shape and op != "full":
        return full(shape, 0, dtype)
    return Array(dtype, shape, op, operands, Attributes(**attrs) if attrs else _NO_ATTRIBUTES)


def _require_only_moves(op: str, attrs: dict[str, Any]) -> None:
    """Refuse a node that would compute with elements that only the host holds.

    A node that only moves them is recorded, but reaches no device: the planner then leaves the
    whole graph op to the host.
    """
    moves = PROGRAM_OPS[op].family == "movement" or op == "select" or attrs.get("combine") == "set"
    if not moves or attrs.get("value"):
        raise UnimplementedError("it cannot compute with strings, complex numbers or handles")


def full(shape: Iterable[int], value: float, dtype: npt.DTypeLike) -> Array:
    """Return an array of `shape` and `dtype` in which every element is `value`.

    The node has no operands, and has the attributes `shape`, `value` and `dtype`.
    """
    dtype, shape = np.dtype(dtype), whole_numbers(shape)
    require(all(size >= 0 for size in shape), f"sizes must not be negative, but are {list(shape)}")
    if type(value) is Size:
        return _full_of_size(shape, value, dtype)
    with np.errstate(over="ignore"):
        element = np.array(value, dtype)
    result = emit("full", [], dtype, shape, shape=shape, value=element.item(), dtype=dtype)
    if not holds_size(shape) and result.size <= 1:
        result.known = np.full(shape, element)
    return result


def _full_of_size(shape: tuple[int, ...], value: int, dtype: NumpyDType) -> Array:
    """Like `full`, for a value that is a symbolic size."""
    known = None if is_float(dtype) else partly_known(value, dtype)
    if known is not None and known.dtype == dtype:
        return full(shape, known.item(), dtype)
    result = emit("full", [], dtype, shape, shape=shape, value=value, dtype=dtype)
    if known is not None and identical(result.size, 1):
        result.known = known.reshape(shape)
    return result


def constant(value: NDArray, dtype: NumpyDType | None = None) -> Array:
    """Return an array with the fixed `value`, which the caller must not change afterwards.

    A value with at most one element becomes a `full` node. A larger one becomes a program input
    that the session provides. An array of objects that holds symbolic sizes needs its `dtype`.
    """
    dtype = value.dtype if dtype is None else dtype
    if value.size <= 1 and not is_host_only(dtype):
        return full(value.shape, value.item() if value.size else 0, dtype)
    result = Array(dtype, value.shape)
    result.known = with_plain_bools(value)
    return result


def table(
    compute: Callable[..., Any], sizes: Sequence[Any], shape: Iterable[int], dtype: npt.DTypeLike
) -> Array:
    """Return the array `compute(*sizes)`, which numpy works out, with this `shape` and `dtype`.

    Use it for a small table that follows from sizes alone, such as the positions that a resize
    reads. Each of `sizes` is a size or a tuple of them, and `compute` always gets plain ints. If
    none is symbolic, the result is a constant. Otherwise the session calls `compute` in each run,
    so the function must use no size except those that it is given.
    """
    result = Array(dtype, shape)
    if 0 in result.shape:
        return full(result.shape, 0, dtype)
    if holds_size(sizes):
        result.recipe = compute, tuple(sizes)
        return result
    return constant(np.asarray(compute(*sizes)).astype(dtype).reshape(result.shape))


def of_one_dtype(op: str, operands: Sequence[Operand]) -> list[Array]:
    """Check that the operands have one dtype, which `op` takes, and return them as arrays.

    A Python number becomes a scalar of the other operands' dtype.
    """
    dtype = next(x.dtype for x in operands if isinstance(x, Array))
    arrays = [x if isinstance(x, Array) else full((), x, dtype) for x in operands]
    if not is_host_only(dtype) and (
        not PROGRAM_OPS[op].takes(dtype) or any(x.dtype != dtype for x in arrays)
    ):
        raise InvalidTypeError(f"{op} does not take {', '.join(str(x.dtype) for x in arrays)}")
    return arrays


def broadcast_shape(arrays: Iterable[Array]) -> tuple[int, ...]:
    """Return the shape that the arrays broadcast to."""
    given = [x.shape for x in arrays if x.shape] or [()]
    if all(identical(shape, given[0]) for shape in given[1:]):
        return given[0]
    return tuple(size or 0 for size in shapes.broadcast(*given))


def elementwise(op: str, *operands: Operand, dtype: NumpyDType | None = None) -> Array:
    """Record the elementwise `op`. The result has `dtype`, or by default that of the operands."""
    arrays = of_one_dtype(op, operands)
    return emit(op, arrays, arrays[0].dtype if dtype is None else dtype, broadcast_shape(arrays))


def ancestors(results: Iterable[Array], after: int = -1) -> list[Array]:
    """Return `results` and every array that they are computed from, operands first.

    The search stops at arrays whose id is `after` or lower, and leaves them out.
    """
    found: dict[int, Array] = {}
    pending = list(results)
    while pending:
        array = pending.pop()
        if array.id > after and array.id not in found:
            found[array.id] = array
            pending += array.operands
    return [found[key] for key in sorted(found)]


def next_id() -> int:
    """Reserve and return an id that is higher than that of every array made so far."""
    return next(_ids)


def trace(
    function: Callable[..., Array | Sequence[Array]], *inputs: Value | Array | NDArray
) -> Program:
    """Call `function` on symbolic arrays, and return the program that it records.

    `function` gets one `Array` for each of `inputs`, of which only the dtypes and shapes are used.
    It returns an array or a sequence of arrays, which become the program's outputs:

        program = trace(lambda a: a * a + a, np.zeros(2, np.float32))
    """
    arguments = [Array(x.dtype, x.shape) for x in inputs]
    returned = function(*arguments)
    outputs: list[Array] = []
    for result in [returned] if isinstance(returned, Array) else returned:
        # Each output must be the result of a node of its own, so inputs and repeats are copied.
        needs_node = result.op is None or result in outputs
        outputs.append(elementwise("copy", result) if needs_node else result)
    arrays = ancestors(outputs)
    require(
        all(x.op is not None or x in arguments for x in arrays),
        "a traced function must take every array that it uses as an argument",
    )
    return renumbered(
        [x.as_value() for x in arguments],
        [x.as_node() for x in arrays if x.op is not None],
        [x.as_value() for x in outputs],
    )
