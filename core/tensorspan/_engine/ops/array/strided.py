"""The geometry of a strided slice, for the ops that read one, write one, or undo one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, cast

from tensorspan._engine.graph.op import Op
from tensorspan._engine.ops.array.operands import along, check_value, concrete
from tensorspan.backend import primitives as p
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Dim, Dims
from tensorspan.backend.spec import NotKnown, Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require


class Pick(NamedTuple):
    """An axis of the input on which the run chooses one index: `begin[entry]`."""

    axis: int
    entry: int


@dataclass(frozen=True)
class Region:
    """The elements that a strided slice names, in an input of shape `dims`."""

    dims: Dims
    key: tuple[slice, ...]
    """For each axis of the input. That of a picked axis is the whole of it."""
    picks: tuple[Pick, ...]
    shape: Dims
    """The shape of the slice."""

    def read(self, x: Array, begin: Array) -> Array:
        x = x[self.key]
        for pick in self.picks:
            x = p.gather(x, self._index(pick, begin), pick.axis)
        return x.reshape(concrete(self.shape))

    def spread(self, values: Array, begin: Array) -> Array:
        """An array of the input's shape that has `values` in the region, and zeros elsewhere."""
        dims = concrete(self.dims)
        spans = list(map(shapes.span, dims, self.key))
        sizes, chosen = list(dims), []
        for pick in self.picks:
            places = p.iota(dims[pick.axis], begin.dtype)
            match = p.equal(places, self._index(pick, begin))
            chosen.append(match.reshape([match.size, *[1] * (len(dims) - 1 - pick.axis)]))
            spans[pick.axis], sizes[pick.axis] = shapes.Span(0, 1, 1), 1
        if not values.size:
            return p.full(dims, 0, values.dtype)

        values, widths = values.reshape(span.length for span in spans), []
        for axis, (first, length, step) in enumerate(spans):
            last = first + (length - 1) * step
            if step < 0:
                values, first, last = values[along(axis, slice(None, None, -1))], last, first
            widths.append((first, sizes[axis] - 1 - last))
        gaps = [abs(span.step) - 1 for span in spans]
        values = p.pad(values, widths, between=gaps)
        for match in chosen:
            values = p.select(match, values, 0)
        return values

    def write(self, x: Array, values: Array, begin: Array) -> Array:
        """`x` with `values`, broadcast to the slice's shape, in the region."""
        shape = concrete(self.shape)
        inside = self.spread(p.full(shape, True, bool), begin)
        return p.select(inside, self.spread(values.broadcast_to(shape), begin), x)

    def _index(self, pick: Pick, begin: Array) -> Array:
        size, index = concrete(self.dims)[pick.axis], begin[pick.entry : pick.entry + 1]
        check_value(
            index,
            lambda i: (i >= -size) & (i < size),
            lambda i: _out_of_range(i[0], pick.axis, size),
        )
        return p.select(index < 0, index + size, index)


def _out_of_range(index: int, axis: int, size: int) -> str:
    return f"index {index} of axis {axis} is not in [{-size}, {size})"


class _Entries:
    """The begins, ends or strides. Only an entry that is read makes a plan depend on them."""

    def __init__(self, operand: Spec, count: int) -> None:
        self.operand = operand
        self.known = (None,) * count if operand.known is None else operand.peek()

    def read(self, entry: int) -> Dim:
        if self.known[entry] is None and self.operand.shape == (len(self.known),):
            return self.operand.sizes()[entry]
        return self.known[entry]


class Strided(Op):
    """The base of ops that name a region. Bit i of each mask is about entry i of the bounds."""

    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0

    def region(self, dims: Dims, begin: Spec, end: Spec, strides: Spec) -> Region:
        bounds = (begin, end, strides)
        (count,) = shapes.merge(*(x.with_rank(1, "begin, end and strides") for x in bounds)) or ()
        if count is None:
            raise NotKnown(begin)
        starts, stops, steps = (_Entries(x, count) for x in bounds)

        key: list[slice] = []
        picks: list[Pick] = []
        shape: list[Dim] = []
        for entry in self._entries(count, len(dims)):
            if entry is not None and self.new_axis_mask >> entry & 1:
                shape.append(1)
                continue
            axis, part = len(key), slice(None)
            size = dims[axis]
            if entry is None:
                shape.append(size)
            elif self.shrink_axis_mask >> entry & 1:
                step, index = steps.read(entry), starts.known[entry]
                require(step is None or step > 0, f"a single index cannot have the stride {step}")
                if index is None:
                    picks.append(Pick(axis, entry))
                elif size is not None:
                    require(-size <= index < size, _out_of_range(index, axis, size))
                    part = slice(index, index + 1 or None)
            else:
                part, is_known = self._span(entry, starts, stops, steps)
                has_length = is_known and size is not None
                shape.append(shapes.span(cast(int, size), part).length if has_length else None)
            key.append(part)
        return Region(dims, tuple(key), tuple(picks), tuple(shape))

    def _entries(self, count: int, rank: int) -> list[int | None]:
        """The entries in order, with None for each axis that the ellipsis stands for."""
        ellipses = [i for i in range(count) if self.ellipsis_mask >> i & 1]
        require(len(ellipses) <= 1, "an index can hold only one ellipsis")
        at = ellipses[0] if ellipses else count
        used = sum(i != at and not self.new_axis_mask >> i & 1 for i in range(count))
        require(used <= rank, f"{used} indices are too many for rank {rank}")
        return [*range(at), *[None] * (rank - used), *range(at + 1, count)]

    def _span(
        self, entry: int, starts: _Entries, stops: _Entries, steps: _Entries
    ) -> tuple[slice, bool]:
        """An entry as a Python slice, which clamps in the same way, and whether it is all known."""
        open_start, open_stop = self.begin_mask >> entry & 1, self.end_mask >> entry & 1
        start = None if open_start else starts.read(entry)
        stop = None if open_stop else stops.read(entry)
        step = steps.read(entry)
        require(step != 0, "a stride must not be 0")
        unknown = (start, stop, step).count(None) - open_start - open_stop
        return slice(start, stop, step), not unknown
