"""Finds the caches of keys and values that a program can extend without copying them.

Such a cache lies in a *store*, which has room for more rows along the axis that grows. The lowered
program takes the store in place of the cache, and an `append` node writes the new rows into it.
`runtime.stores` makes the stores, and shows them to everyone else as ordinary buffers.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from tensorspan.backend import Array, Program
from tensorspan.backend.sizes import exact_quotient
from tensorspan_opencl.compiler.nodes import new_node
from tensorspan_opencl.extents import ceil_div, is_symbolic, stays_within

# A store's length is a multiple of this, so a cache is copied once for this many new rows.
_ROOM = 64
# With longer rows, a short cache would take far more memory than it needs.
_MOST_ROW_BYTES = 2**17


@dataclass(frozen=True)
class Append:
    """A program's output that is one of its inputs, followed by `count` rows along `axis`."""

    input: int
    output: int
    axis: int
    count: int

    def store_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the shape of the store for an input of this `shape`."""
        length = ceil_div(shape[self.axis] + self.count, _ROOM) * _ROOM
        return (*shape[: self.axis], length, *shape[self.axis + 1 :])

    def lower(self, store: Array, start: int, rows: Array) -> tuple[Array, Array]:
        """Return `store` with `rows` written from `start` on, and the part of it that is used."""
        longer = new_node(
            "append", store.dtype, store.shape, store, rows, axis=self.axis, start=start
        )
        return longer, longer[(slice(None),) * self.axis + (slice(start + self.count),)]


def find_appends(program: Program) -> dict[int, Append]:
    """Return the concatenations that are worth doing in place, by the ids of their results."""
    if not program.growing or not any(node.op == "attention" for node in program.nodes):
        return {}
    uses = Counter(value.id for node in program.nodes for value in node.inputs)
    inputs = {value.id: i for i, value in enumerate(program.inputs)}
    outputs = {program.outputs[i].id: i for i in program.growing}
    found = {}
    for node in program.nodes:
        if node.output.id not in outputs or len(node.inputs) != 2:
            continue
        (cache, rows), axis = node.inputs, node.attrs["axis"]
        count = rows.shape[axis]
        if uses[cache.id] > 1 or is_symbolic(count) or not is_symbolic(cache.shape[axis]):
            continue
        row_bytes = exact_quotient(rows.nbytes, max(count, 1))
        if row_bytes and stays_within(row_bytes, _MOST_ROW_BYTES):
            found[node.output.id] = Append(inputs[cache.id], outputs[node.output.id], axis, count)
    return found
