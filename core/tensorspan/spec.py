"""What is known of a tensor before it is computed.

Shape rules and lowerings read their operands through `Spec`, as if everything were known.
Reading something that is not raises `NotKnown`. While a graph is built, that leaves the result's
shape unknown. While a run is planned, it makes the planner specialise on that operand's value.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from tensorspan import shapes
from tensorspan.dtypes import NDArray, NumpyDType
from tensorspan.errors import InvalidValueError
from tensorspan.shapes import Dim, Dims, Shape

# Integer tensors up to this size count as shape arithmetic, and are followed by value.
SHORT = 64


class NotKnown(Exception):
    """A rule read a rank or a value that is not known yet."""

    def __init__(self, operand: Spec | None = None) -> None:
        self.operand = operand


class _Unknown:
    """An element of a partly known tensor. It absorbs arithmetic and refuses to be compared."""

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
    """A dtype, a shape, and perhaps a value.

    `known` is None, or the value, or an array of objects in which some elements are `UNKNOWN`.
    """

    __slots__ = ("dtype", "known", "shape")

    def __init__(self, dtype: NumpyDType, shape: Shape, known: NDArray | None = None) -> None:
        self.dtype = dtype
        self.shape = shape
        self.known = known

    @property
    def dims(self) -> Dims:
        if self.shape is None:
            raise NotKnown(self)
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    def with_rank(self, rank: int, what: str) -> Dims:
        """The dims of an operand that must have this rank."""
        if self.shape is None:
            return (None,) * rank
        if len(self.shape) != rank:
            shown = shapes.show(self.shape)
            raise InvalidValueError(f"{what} must have rank {rank}, but has shape {shown}")
        return self.shape

    @property
    def is_known(self) -> bool:
        return self.known is not None and self.known.dtype == self.dtype

    @property
    def is_short(self) -> bool:
        """Whether this is the kind of tensor that shape arithmetic works on."""
        if self.dtype.kind not in "ib" or self.shape is None or None in self.shape:
            return False
        return (shapes.product(self.shape) or 0) <= SHORT

    def value(self) -> NDArray:
        if self.known is None or not self.is_known:
            raise NotKnown(self)
        return self.known

    def item(self) -> Any:
        """The value of an operand that must hold one element, as a Python number."""
        if shapes.product(self.dims) not in (1, None):
            raise InvalidValueError(f"expected a scalar, but got shape {shapes.show(self.shape)}")
        return self.value().item()

    def ints(self) -> tuple[int, ...]:
        """All elements, flattened."""
        return tuple(self.value().ravel().tolist())

    def peek(self) -> tuple[Dim, ...]:
        """All elements, flattened, with None for each that is not known."""
        if self.known is not None:
            return tuple(None if x is UNKNOWN else int(x) for x in self.known.flat)
        count = shapes.product(self.dims)
        if count is None or count > SHORT:
            raise NotKnown(self)
        return (None,) * count

    def sizes(self) -> tuple[Dim, ...]:
        """The elements of an operand that decides the result's shape.

        This is `peek()` while a graph is built, and `ints()` while a run is planned.
        """
        return self.peek()


def partly_known(elements: Any, dtype: NumpyDType) -> NDArray | None:
    """The `known` for an array whose unknown elements are `UNKNOWN` or None."""
    array = np.asarray(elements)
    if array.dtype != object:
        return array.astype(dtype)
    missing = np.array([x is None or x is UNKNOWN for x in array.flat], bool).reshape(array.shape)
    if not missing.any():
        return array.astype(dtype)
    return None if missing.all() else np.where(missing, np.array(UNKNOWN), array)
