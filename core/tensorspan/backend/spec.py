"""`Spec`: everything that is known about a tensor before it is computed.

An op's shape rule and its lowering get a `Spec` for each operand, and are written as if everything
were known: they simply call `x.rank` or `axis.item()`. Reading something that is not known yet
raises `NotKnown`, and the caller of the rule decides what follows:

- While a graph is built, the shape of the op's result is left unknown.
- While a run is planned, the planner obtains the operand's value and specialises the stage on it.

A value can also be partly known. If `x` has the shape [?, 3], then the value of `shape(x)` is
[UNKNOWN, 3], which is enough to tell that `zeros(shape(x))` has three columns.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dim, Dims, Shape
from tensorspan.backend.sizes import Size, holds_size
from tensorspan.dtypes import NDArray, NumpyDType
from tensorspan.errors import InvalidValueError

# An integer or bool tensor with at most this many elements may be part of a calculation of shapes,
# so its value is tracked before the run.
SHORT = 64


class NotKnown(Exception):
    """A rule read a rank or a value that is not known yet.

    `operand` is the spec that was read, or None if the rule used an `UNKNOWN` element.
    """

    def __init__(self, operand: Spec | None = None) -> None:
        self.operand = operand


class _Unknown:
    """The type of `UNKNOWN`, which stands for a missing element of a partly known tensor.

    Arithmetic on it gives `UNKNOWN` again. Comparing or converting it raises `NotKnown`.
    """

    def _absorb(self, *_: object) -> _Unknown:
        return self

    def _refuse(self, *_: object) -> NoReturn:
        raise NotKnown

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _absorb
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _absorb
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __bool__ = __int__ = __index__ = _refuse


UNKNOWN = _Unknown()


class Spec:
    """A tensor's dtype, with as much of its shape and its value as is known.

    `dtype` is a numpy dtype. `shape` is None if the rank is unknown, and otherwise has None for
    each unknown size. `known` is one of three things: the whole value, an array of Python objects
    in which some elements are `UNKNOWN` or symbolic sizes, or None if no element is known.
    """

    __slots__ = ("dtype", "known", "shape")

    def __init__(self, dtype: NumpyDType, shape: Shape, known: NDArray | None = None) -> None:
        self.dtype = dtype
        self.shape = shape
        self.known = known

    @property
    def dims(self) -> Dims:
        """The size of each axis, or None where unknown. An unknown rank raises `NotKnown`."""
        if self.shape is None:
            raise NotKnown(self)
        return self.shape

    @property
    def rank(self) -> int:
        """The number of axes. An unknown rank raises `NotKnown`."""
        return len(self.dims)

    def with_rank(self, rank: int, what: str) -> Dims:
        """Check that the tensor can have this `rank`, and return the size of each axis.

        `what` names the operand in the error message.
        """
        if self.shape is None:
            return (None,) * rank
        if len(self.shape) != rank:
            shown = shapes.show(self.shape)
            raise InvalidValueError(f"{what} must have rank {rank}, but has shape {shown}")
        return self.shape

    @property
    def is_known(self) -> bool:
        """Whether every element of the value is known."""
        return self.known is not None and self.known.dtype == self.dtype

    @property
    def is_sized(self) -> bool:
        """Whether some elements are symbolic sizes, and all the others are known."""
        if self.known is None or self.is_known:
            return False
        return not any(x is UNKNOWN for x in self.known.flat)

    @property
    def is_short(self) -> bool:
        """Whether this is an integer or bool tensor, known to have at most `SHORT` elements."""
        if self.dtype.kind not in "ib" or self.shape is None or None in self.shape:
            return False
        return not holds_size(self.shape) and (shapes.product(self.shape) or 0) <= SHORT

    def value(self) -> NDArray:
        """Return the whole value as a numpy array, or raise `NotKnown`.

        This pins any symbolic size in the value, which `item` and `ints` do not.
        """
        return self._elements().astype(self.dtype, copy=False)

    def _elements(self) -> NDArray:
        if self.known is None or not (self.is_known or self.is_sized):
            raise NotKnown(self)
        return self.known

    def item(self) -> Any:
        """Return the tensor's only element as a Python number, or raise `NotKnown`."""
        if shapes.product(self.dims) not in (1, None):
            raise InvalidValueError(f"expected a scalar, but got shape {shapes.show(self.shape)}")
        return self._elements().item()

    def ints(self) -> tuple[int, ...]:
        """Return the elements of an integer tensor as a flat tuple, or raise `NotKnown`."""
        return tuple(self._elements().ravel().tolist())

    def peek(self) -> tuple[Dim, ...]:
        """Return the elements as a flat tuple, with None for each that is not known.

        If nothing is known of the value, and its length is unknown or above `SHORT`, raise
        `NotKnown`.
        """
        if self.known is not None:
            return tuple(
                None if x is UNKNOWN else x if type(x) is Size else int(x) for x in self.known.flat
            )
        count = shapes.product(self.dims)
        if count is None or count > SHORT:
            raise NotKnown(self)
        return (None,) * count

    def sizes(self) -> tuple[Dim, ...]:
        """Return the elements of an operand that gives the result's shape, as that of `Fill` does.

        While a graph is built, this is `peek()`, since a partly known shape is still useful. While
        a run is planned, it is `ints()`, since devices need exact shapes.
        """
        return self.peek()


def partly_known(elements: Any, dtype: NumpyDType) -> NDArray | None:
    """Convert `elements`, where `UNKNOWN` or None marks a gap, to the form of `Spec.known`."""
    array = np.asarray(elements)
    if array.dtype != object:
        return array.astype(dtype)
    array = array.copy()
    for i, x in enumerate(array.flat):
        if type(x) is Size:
            # A size that its dtype cannot hold must wrap, which only a plain number can do.
            fits = dtype != np.bool_ and np.iinfo(dtype).min <= x <= np.iinfo(dtype).max
            array.flat[i] = x if fits else np.array(int(x)).astype(dtype).item()
        elif x is None:
            array.flat[i] = UNKNOWN
    if all(x is UNKNOWN for x in array.flat) and array.size:
        return None
    is_plain = not any(x is UNKNOWN or type(x) is Size for x in array.flat)
    return array.astype(dtype) if is_plain else array
