"""The value of a list during a run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Held, Host
from tensorspan._engine.ops.lists.elements import Rows, boxed, joined, unboxed, zeros
from tensorspan._engine.ops.math.arithmetic import AddN
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.dtypes import DType, as_dtype
from tensorspan.errors import InvalidValueError, ResourceExhaustedError, require

Element: TypeAlias = Held | Rows

_MOST_ELEMENTS = 10_000_000


@dataclass(slots=True)
class TensorList:
    """A list that is never changed. An element that was never set reads as zeros.

    The elements hang in a tree of three levels, so a new version copies only one short path and a
    loop that fills a list stays linear.
    """

    dtype: DType
    element_shape: Shape
    length: int = 0
    like: TensorList | None = None
    """For a gradient, the list whose elements give the shapes of its zeros."""
    tree: dict[int, dict[int, dict[int, Element | None]]] = field(default_factory=dict)
    writes: int = 0

    def find(self, index: int) -> Element | None:
        return self.tree.get(index >> 12, {}).get(index >> 6, {}).get(index)

    def entries(self) -> Iterator[tuple[int, Element]]:
        leaves = (leaf for branch in self.tree.values() for leaf in branch.values())
        return ((i, x) for leaf in leaves for i, x in leaf.items() if x is not None)

    def updated(self, entries: Iterable[tuple[int, Element | None]], length: int) -> TensorList:
        _check_length(length)
        tree, writes = dict(self.tree), self.writes
        for index, element in entries:
            if element is not None and not shapes.compatible(element.shape, self.element_shape):
                raise InvalidValueError(
                    f"the list holds elements of shape {shapes.show(self.element_shape)}, "
                    f"but was given one of shape {shapes.show(element.shape)}"
                )
            branch = tree[index >> 12] = dict(tree.get(index >> 12, ()))
            branch[index >> 6] = {**branch.get(index >> 6, {}), index: element}
            writes += 1
        return TensorList(self.dtype, self.element_shape, length, self.like, tree, writes)

    def resized(self, length: int) -> TensorList:
        require(length >= 0, f"a list's length must not be negative, but is {length}")
        dropped = range(length, self.length)
        return self.updated(((i, None) for i in dropped if self.find(i) is not None), length)

    def check_index(self, index: int) -> None:
        if not 0 <= index < self.length:
            raise InvalidValueError(f"index {index} is outside a list of {self.length} elements")

    def get(self, host: Host, index: int, shape: Shape = None) -> Held:
        """`shape` is what the reader knows of the element, in case it is zeros."""
        self.check_index(index)
        element = self.find(index)
        if element is not None:
            return element.cut(host) if isinstance(element, Rows) else element
        model = self.like.find(index) if self.like else None
        if model is None:
            return zeros(host, self.dtype, self._shape_of_zeros(shape))
        if isinstance(model, Rows):
            return zeros(host, self.dtype, model.shape)
        return zeros_like(host, model)

    def _shape_of_zeros(self, asked: Shape) -> Any:
        shape = shapes.merge(asked, self.element_shape)
        for source in (self, self.like):
            if source and (shape is None or None in shape):
                shape = shapes.merge(shape, next((x.shape for _, x in source.entries()), None))
        require(
            shape is not None and None not in shape and self.dtype is not dtypes.variant,
            "the list has no element to read here, and the shape of its elements, "
            f"{shapes.show(shape)}, is too vague for zeros; write one, or give element_shape",
        )
        return shape

    def stacked(self, host: Host, indices: Sequence[int], shape: Shape) -> Held:
        if not indices:
            return zeros(host, self.dtype, (0, *self._shape_of_zeros(shape)))
        return joined(host, [self.get(host, i, shape) for i in indices], stacks=True)

    def concatenated(self, host: Host, shape: Shape, lengths: Sequence[int] = ()) -> list[Held]:
        """The elements end to end, and their lengths. `lengths` gives those of the zeros."""
        parts = [
            self.get(host, i, (lengths[i], *shape[1:]) if shape and i < len(lengths) else shape)
            for i in range(self.length)
        ]
        require(all(x.shape for x in parts), "scalars cannot be concatenated; stack them")
        found = host.hold(np.array([x.shape[0] for x in parts], np.int64))
        if parts:
            return [joined(host, parts, stacks=False), found]
        known = shapes.merge(shape, self.element_shape)
        row = TensorList(self.dtype, known and known[1:])
        return [row.stacked(host, [], None), found]

    def zeros(self) -> TensorList:
        like = self if self.tree else self.like
        return TensorList(self.dtype, self.element_shape, self.length, like)

    def added(self, host: Host, entries: Iterable[tuple[int, Element]], length: int) -> TensorList:
        result = self.updated((), length)
        for index, term in entries:
            if result.find(index) is not None:
                held = term.cut(host) if isinstance(term, Rows) else term
                term = total(host, result.get(host, index), held)
            result = result.updated([(index, term)], length)
        return result


def _check_length(length: int) -> None:
    if length > _MOST_ELEMENTS:
        raise ResourceExhaustedError(
            f"a list holds at most {_MOST_ELEMENTS:,} elements, but this would have {length:,}"
        )


def rows_of(tensor: Held) -> list[Rows]:
    require(tensor.shape, "a scalar has no rows to make a list of")
    _check_length(tensor.shape[0])
    return [Rows(tensor, np.array(i, np.int32)) for i in range(tensor.shape[0])]


def rows_at(tensor: Held, indices: Sequence[int]) -> list[tuple[int, Rows]]:
    rows = rows_of(tensor)
    require(len(rows) == len(indices), f"there are {len(indices)} indices for {len(rows)} rows")
    require(min(indices, default=0) >= 0, "an index into a list must not be negative")
    return list(zip(indices, rows, strict=True))


def pieces_of(tensor: Held, lengths: Sequence[int]) -> list[Rows]:
    require(
        tensor.shape[:1] == (sum(lengths),) and min(lengths, default=0) >= 0,
        f"cannot split the shape {shapes.show(tensor.shape)} into the lengths {list(lengths)}",
    )
    ends = zip(np.cumsum(lengths), lengths, strict=True)
    return [Rows(tensor, np.arange(end - length, end, dtype=np.int32)) for end, length in ends]


def list_in(host: Host, value: Held, dtype: DType | None = None) -> TensorList:
    """The list that a variant holds, whose elements must be of `dtype`."""
    items = unboxed(host, value) if value.dtype == object and not value.shape else None
    if not isinstance(items, TensorList):
        raise InvalidValueError("its input is not a list")
    if dtype is not None and items.dtype is not dtype:
        raise InvalidValueError(f"the list holds {items.dtype.name}, not {dtype.name}")
    return items


def zeros_like(host: Host, value: Held) -> Held:
    if value.dtype == object:
        return boxed(host, list_in(host, value).zeros())
    return zeros(host, as_dtype(value.dtype), value.shape)


def total(host: Host, first: Held, second: Held) -> Held:
    """The sum of two tensors or lists. For lists it takes time in the one with fewer elements."""
    if first.dtype != object:
        return host.apply(AddN(), first, second)[0]
    few, many = sorted((list_in(host, first), list_in(host, second)), key=lambda x: x.writes)
    summed = many.added(host, few.entries(), max(few.length, many.length))
    summed.like = many.like or few.like
    return boxed(host, summed)
