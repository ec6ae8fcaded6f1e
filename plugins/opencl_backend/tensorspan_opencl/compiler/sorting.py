"""The lowering rules for sorts and for scatter, which sorts its indices to run in parallel."""

from __future__ import annotations

import functools

import numpy as np

from tensorspan.backend import Array, composites, is_half
from tensorspan.backend import primitives as p
from tensorspan.backend.sizes import maximum, minimum, surely_at_most
from tensorspan_opencl.compiler.nodes import new_node, widened
from tensorspan_opencl.compiler.ranks import floats_with, ranks, with_positions
from tensorspan_opencl.compiler.reductions import COMBINERS, reduce, scan
from tensorspan_opencl.extents import (
    ceil_div,
    coarse_bound,
    floor_power_of_two,
    stays_within,
    typical,
)
from tensorspan_opencl.schedules import radix
from tensorspan_opencl.schedules.scatter import RUN
from tensorspan_opencl.schedules.sort import largest_block
from tensorspan_opencl.schedules.sums import LONGEST_SUM
from tensorspan_opencl.target import Target

# A scatter that adds more rows than this compensates its sums, however large its table is.
_ALWAYS_COMPENSATED = 2**20
# On a GPU, a radix sort is quicker than merging for many keys in long rows.
_LONGEST_MERGED, _MANY_KEYS = 2**14, 2**20


class Sorter:
    """Lowers argsort and sort. A program that needs both for one array sorts it only once."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._keys = functools.cache(self._sorted_keys)

    def _sorted_keys(self, x: Array, descending: bool) -> Array:
        return _sorted(self._target, _ranked_rows(x, descending))

    def argsort(self, x: Array, descending: bool) -> Array:
        """Numbers of 64 bits are sorted by their low halves, and then by their high ones."""
        if x.dtype.itemsize < 8:
            return self._keys(x, descending).astype(np.int32).reshape(x.shape)
        rows = _ranked_rows(x, descending)
        by_low = _sorted(self._target, ranks(rows.astype(np.uint32))).astype(np.int32)
        high = composites.taken_from_rows((rows >> 32).astype(np.int32), by_low)
        by_high = _sorted(self._target, high).astype(np.int32)
        return composites.taken_from_rows(by_low, by_high).reshape(x.shape)

    def sort(self, x: Array, descending: bool) -> Array | None:
        """Take float32 numbers back out of their keys, which saves reading them out of order.

        Only zeros and NaNs are read, since their keys do not tell them apart.
        """
        if x.dtype != np.float32:
            return None
        keys = self._keys(x, descending)

        def unpacked() -> tuple[Array, Array]:
            """Each reader gets nodes of its own, so that none is stored."""
            order = (keys >> 32).astype(np.int32)
            numbers = floats_with(~order if descending else order)
            return numbers, p.equal(numbers, 0) | p.is_nan(numbers)

        places = p.select(unpacked()[1], keys.astype(np.int32), 0)
        numbers, is_unclear = unpacked()
        originals = composites.taken_from_rows(x.reshape(keys.shape), places)
        return p.select(is_unclear, originals, numbers)


def _ranked_rows(x: Array, descending: bool) -> Array:
    """Return a matrix of integers whose rows, sorted upwards, are in the order that is wanted."""
    rows = ranks(x).reshape([x.size // x.shape[-1], x.shape[-1]])
    return ~rows if descending else rows


def _sorted(target: Target, rows: Array, largest: int | None = None) -> Array:
    """Return each of the int32 `rows` in order, as the keys of `with_positions`.

    If the numbers are known to go from 0 to some `largest`, a radix sort needs fewer passes.
    `sort_runs` orders runs of `run` keys, and each `merge_runs` joins pairs of runs.
    """
    # A merge of runs that are longer than the row changes nothing. The positions are int32.
    longest = min(coarse_bound(rows.shape[1], 256, 16), 2**31)
    if longest > _LONGEST_MERGED and typical(rows.size) >= _MANY_KEYS and radix.suits(target):
        bits = 32 if largest is None else (coarse_bound(largest + 1, 256, 256) - 1).bit_length()
        return _sorted_by_digits(target, rows, bits)
    block = run = min(floor_power_of_two(2 * longest - 1), largest_block(target))
    keys = new_node("sort_runs", np.int64, rows.shape, with_positions(rows, 1), run=run)
    while run < longest:
        keys = new_node("merge_runs", np.int64, rows.shape, keys, run=run, block=block)
        run *= 2
    return keys


def _sorted_by_digits(target: Target, rows: Array, bits: int) -> Array:
    """Return the same as `_sorted`, by a radix sort of the lowest `bits`. See `schedules.radix`."""
    keys, (count, length) = with_positions(rows, 1), rows.shape
    counted = (count, radix.DIGITS * ceil_div(length, radix.BLOCK))
    # The last digit may overlap the one before. A digit with few values would be slow to count.
    for shift in (*range(0, bits - 8, 8), max(bits - 8, 0)):
        ends = scan(
            target, "add", new_node("count_digits", np.int32, counted, keys, shift=shift), 1
        )
        # With a node of its own for each reader, the first keys are never stored.
        keys = keys if shift else with_positions(rows, 1)
        keys = new_node("place_digits", np.int64, rows.shape, keys, ends, shift=shift)
    return keys


def scatter(target: Target, table: Array, indices: Array, rows: Array, combine: str) -> Array:
    """Lower a scatter to a node that writes into the buffer of `table`.

    A `scatter` node takes the indices one after another, which suits a CPU or a few indices. A
    `scatter_sorted` node handles all the table's rows in parallel. It also serves every float16
    sum, because it rounds only once for each element of the table.
    """
    combine = COMBINERS.get(combine, combine)
    rounds = combine == "add" and is_half(table.dtype)
    if not rounds and (not target.gpu or surely_at_most(indices.size, RUN)):
        operands = [table, indices, rows]
        # Compensation needs a second table for the rounding errors. Clearing that table would cost
        # too much in an update of a few rows.
        few = minimum(maximum(table.shape[0], LONGEST_SUM), _ALWAYS_COMPENSATED)
        if combine == "add" and table.dtype == np.float32 and indices.size > few:
            operands.append(p.full(table.shape, 0, table.dtype))
        return new_node("scatter", table.dtype, table.shape, *operands, combine=combine)

    # After sorting, the rows for one index are neighbours, so one work item can combine them all.
    indices, order = _in_order(target, indices, table.shape[0])
    rows = widened(rows).reshape([indices.size, rows.size // indices.size])
    operands = [table, indices, p.gather(rows, order)]
    if combine != "set" and (count := indices.size // RUN) >= 16:
        # In case an index has very many rows, the total of each run of rows is computed beforehand,
        # in parallel. A run of mixed indices needs none, so it reads the first run, from the cache.
        runs, places = (x[: count * RUN].reshape([count, RUN]) for x in (indices, order))
        needed = p.select(p.equal(runs[:, 0], runs[:, -1]), p.iota(count), 0)
        in_runs = p.gather(rows, p.gather(places, needed))
        operands.append(reduce(target, combine, in_runs, [1], split=not target.gpu))
    return new_node("scatter_sorted", table.dtype, table.shape, *operands, combine=combine)


def _in_order(target: Target, indices: Array, size: int) -> tuple[Array, Array]:
    """Return the `indices` into a table of `size` rows in order, and the places that they had."""
    if not stays_within(size, 2**31 - 1):
        order = Sorter(target).argsort(indices, descending=False)
        return p.gather(indices, order), order
    bounded = p.select((indices >= 0) & (indices < size), indices, size).astype(np.int32)
    keys = _sorted(target, bounded[None], largest=size)[0]
    return (keys >> 32).astype(np.int32), keys.astype(np.int32)
