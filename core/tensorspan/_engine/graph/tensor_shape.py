"""TensorFlow 1's classes for static shapes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, overload

from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dim, Shape
from tensorspan.errors import InvalidTypeError, InvalidValueError, require


def _arithmetic(apply: Callable[[int, int], int], swap: bool = False) -> Callable[..., Any]:
    def method(self: Dimension, other: Any) -> Any:
        try:
            left, right = self.value, Dimension(other).value
        except (InvalidTypeError, InvalidValueError):
            return NotImplemented
        if left is None or right is None:
            return Dimension(None)
        return Dimension(apply(right, left) if swap else apply(left, right))

    return method


def _comparison(apply: Callable[[int, int], bool]) -> Callable[..., Any]:
    def method(self: Dimension, other: Any) -> Any:
        try:
            left, right = self.value, Dimension(other).value
        except (InvalidTypeError, InvalidValueError):
            return NotImplemented
        return None if left is None or right is None else apply(left, right)

    return method


class Dimension:
    """The size of one axis. Arithmetic and comparisons with an unknown size give unknown."""

    __slots__ = ("value",)
    value: Dim

    def __init__(self, value: Any) -> None:
        if value is None or isinstance(value, Dimension):
            self.value = value if value is None else value.value
            return
        try:
            self.value = size = operator.index(value)
        except TypeError:
            raise InvalidTypeError(f"a size must be an integer or None, not {value!r}") from None
        require(size >= 0, f"a size must not be negative, but is {size}")

    def is_compatible_with(self, other: Any) -> bool:
        """Return whether the two sizes could be equal: they are, or one is unknown."""
        return shapes.compatible([self.value], [Dimension(other).value])

    def merge_with(self, other: Any) -> Dimension:
        """Return whichever of the two sizes is known. They must be compatible."""
        return Dimension(shapes.merge_dims(self.value, Dimension(other).value, "the sizes"))

    def __index__(self) -> int:
        if self.value is None:
            raise InvalidTypeError("this size is not known until the graph runs; use shape(x)")
        return self.value

    def __bool__(self) -> bool:
        return bool(self.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return f"Dimension({self.value})"

    def __str__(self) -> str:
        return "?" if self.value is None else str(self.value)

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, swap=True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, swap=True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, swap=True)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)


def as_shape(dims: Any) -> Shape:
    """A shape as users give it (None, a size, a sequence or a `TensorShape`) as a plain tuple."""
    if dims is None or isinstance(dims, TensorShape):
        return dims if dims is None else dims._sizes
    try:
        sizes = iter(dims)
    except TypeError:
        sizes = iter([dims])
    return tuple(Dimension(size).value for size in sizes)


class TensorShape:
    """What is known of a tensor's shape before a run.

    `TensorShape([None, 3])` has two axes, the first of unknown size. `TensorShape(None)` has an
    unknown number of axes.
    """

    __slots__ = ("_sizes",)

    def __init__(self, dims: Any) -> None:
        self._sizes = as_shape(dims)

    @property
    def ndims(self) -> int | None:
        """The number of axes, or None if it is unknown."""
        return None if self._sizes is None else len(self._sizes)

    rank = ndims

    @property
    def dims(self) -> list[Dimension] | None:
        """A `Dimension` for each axis, or None if the rank is unknown."""
        return None if self._sizes is None else [Dimension(size) for size in self._sizes]

    def as_list(self) -> list[Dim]:
        """Return the sizes as a list, with None for each unknown one. The rank must be known."""
        if self._sizes is None:
            raise InvalidValueError("the rank of this shape is not known")
        return list(self._sizes)

    def is_fully_defined(self) -> bool:
        """Return whether the rank and every size are known."""
        return self._sizes is not None and None not in self._sizes

    def num_elements(self) -> int | None:
        """Return the product of the sizes, or None if any of them is unknown."""
        return shapes.product(self.as_list()) if self.is_fully_defined() else None

    def merge_with(self, other: Any) -> TensorShape:
        """Return the shape that combines what this one and `other` know. They must agree."""
        return TensorShape(shapes.merge(self._sizes, as_shape(other)))

    def concatenate(self, other: Any) -> TensorShape:
        """Return the shape with this one's axes followed by those of `other`."""
        rest = as_shape(other)
        return TensorShape(None if self._sizes is None or rest is None else self._sizes + rest)

    def with_rank(self, rank: int) -> TensorShape:
        """Return this shape as one with `rank` axes, or raise an error if it has another rank."""
        return self.merge_with([None] * rank)

    def with_rank_at_least(self, rank: int) -> TensorShape:
        """Return this shape, or raise an error if it is known to have fewer than `rank` axes."""
        require(self._sizes is None or len(self) >= rank, f"{self} must have rank {rank} or more")
        return self

    def is_compatible_with(self, other: Any) -> bool:
        """Return whether one tensor could have both this shape and `other`."""
        return shapes.compatible(self._sizes, as_shape(other))

    def assert_is_compatible_with(self, other: Any) -> None:
        """Raise an error unless one tensor could have both this shape and `other`."""
        self.merge_with(other)

    def assert_has_rank(self, rank: int) -> None:
        """Raise an error if the rank is known and is not `rank`."""
        self.with_rank(rank)

    def assert_is_fully_defined(self) -> None:
        """Raise an error unless the rank and every size are known."""
        require(self.is_fully_defined(), f"the shape {self} is not fully defined")

    @overload
    def __getitem__(self, key: int) -> Dimension: ...
    @overload
    def __getitem__(self, key: slice) -> TensorShape: ...
    def __getitem__(self, key: int | slice) -> Dimension | TensorShape:
        if isinstance(key, slice):
            return TensorShape(None if self._sizes is None else self._sizes[key])
        return Dimension(None if self._sizes is None else self._sizes[key])

    def __iter__(self) -> Iterator[Dimension]:
        return map(Dimension, self.as_list())

    def __len__(self) -> int:
        return len(self.as_list())

    def __bool__(self) -> bool:
        return self._sizes is not None

    def __add__(self, other: Any) -> TensorShape:
        return self.concatenate(other)

    def __radd__(self, other: Any) -> TensorShape:
        return TensorShape(other).concatenate(self)

    def __eq__(self, other: object) -> bool:
        try:
            return self._sizes == as_shape(other)
        except (InvalidTypeError, InvalidValueError):
            return False

    def __hash__(self) -> int:
        return hash(self._sizes)

    def __repr__(self) -> str:
        return f"TensorShape({self.dims})"

    def __str__(self) -> str:
        if self._sizes is None:
            return "<unknown>"
        return f"({', '.join(map(str, self))}{',' if len(self._sizes) == 1 else ''})"
