"""The GPU's schedule for attention, with ordinary arithmetic.

Both products go through the same two arrays in local memory. For the scores, `left` holds a slice
of the queries and `right` a slice of the keys. For the sums, they hold the weights and a slice of
the values. A slice has as many columns as a block has keys, so heads of any size fit.

Eight neighbouring work items share their rows. Each has an eighth of the keys and of the columns.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorspan.backend import Array
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import vector
from tensorspan_opencl.codegen.indexing import LANE, Index, variable
from tensorspan_opencl.codegen.writer import BARRIER
from tensorspan_opencl.extents import ceil_div
from tensorspan_opencl.schedules.attention import AttentionTile, Place
from tensorspan_opencl.schedules.kernel import Kernel

_ACROSS = 8


def local_bytes(tile: AttentionTile) -> int:
    """Return the local memory that a group needs."""
    return 4 * ((tile.rows + tile.keys) * (tile.keys + 4) + tile.rows * _ACROSS)


def write_attention_gpu(body: Body, kernel: Kernel) -> None:
    """Write an attention kernel for a GPU."""
    _Slices(body, kernel).write()


class _Slices:
    """The state of the kernel while it is written.

    The item has the rows `y + i * down`, and the keys `x + j * 8` of a block.
    """

    def __init__(self, body: Body, kernel: Kernel) -> None:
        self.body, self.place = body, Place(body, kernel)
        self.tile = tile = self.place.tile
        self.down = tile.items // _ACROSS
        self.rows, self.keys = tile.rows // self.down, tile.keys // _ACROSS
        self.quads = ceil_div(self.place.width, 4 * _ACROSS)
        # The spare quad puts neighbouring rows into different banks of local memory.
        self.pitch = tile.keys // 4 + 1
        self.left = body.local_array("float4", "left", tile.rows * self.pitch)
        self.right = body.local_array("float4", "right", tile.keys * self.pitch)
        self.traded = body.local_array("float4", "traded", tile.rows * _ACROSS // 4)

    def write(self) -> None:
        """Write the loop over blocks."""
        body, place, rows = self.body, self.place, self.rows
        body.line(
            f"int x = item % {_ACROSS}, y = item / {_ACROSS};",
            f"float4 sums[{rows}][{self.quads}];",
            f"float scores[{rows}][{self.keys}], largest[{rows}], totals[{rows}];",
        )
        with body.loop(0, rows, unroll=True) as i:
            body.line(f"largest[{i}] = -INFINITY;", f"totals[{i}] = 0;")
            body.line(*(f"sums[{i}][{c}] = 0;" for c in range(self.quads)))
        with body.loop(place.start, place.stop, self.tile.keys) as first:
            self._find_scores(first)
            self._mask(first)
            self._weigh()
            self._add_values(first)
        self._store()

    def _row(self, i: str) -> str:
        return f"(y + {i} * {self.down})"

    def _offer(self, i: str, number: object) -> None:
        """Show a number of row `i` to the other items that have this row."""
        at = f"{self._row(i)} * {_ACROSS} + x"
        self.body.line(f"((__local float *){self.traded})[{at}] = {number};")

    def _offered(self, i: str, combine: str) -> str:
        """Combine what all items have offered for row `i`. `combine` is C with two holes."""
        body, at = self.body, f"{self.traded}[{self._row(i)} * 2"
        four = body.declare("float4", combine.format(f"{at}]", f"{at} + 1]"))
        two = body.declare("float2", combine.format(f"{four}.lo", f"{four}.hi"))
        return body.declare("float", combine.format(f"{two}.x", f"{two}.y")).text

    def _copy(
        self, to: str, count: int, size: int, start: object, read: Callable[[str, Index], str]
    ) -> None:
        """Copy the slice from column `start` of `count` rows that have `size` columns.

        `read` gives the C for some columns of a row. Columns past the edge are zeros.
        """
        body, lanes, items = self.body, math.gcd(size, 4), self.tile.items
        across, kind = self.tile.keys // lanes, vector("float", lanes)
        with body.loop(0, count * across // items, unroll=lanes == 4) as n:
            row = body.integer(f"item / {across} + {n} * {items // across}")
            step, part = body.integer(f"item % {across} + {start} / {lanes}"), body.declare(kind, 0)
            with body.block(f"if ({step} < {size // lanes})"):
                column = variable(step, size // lanes) * lanes + variable(LANE, lanes)
                body.line(f"{part} = {read(row, column)};")
            body.line(
                f"((__local {kind} *)({to} + {row} * {self.pitch}))[item % {across}] = {part};"
            )

    def _copy_block(self, operand: Array, first: str, start: object) -> None:
        """Copy a slice of the block's keys or values to `right`, with zeros after the last key."""
        place = self.place

        def read(j: str, column: Index) -> str:
            text = place.read(operand, place.key_number(f"{first} + {j}"), column)
            return f"{first} + {j} < {place.stop} ? {text} : 0"

        self._copy(self.right, self.tile.keys, operand.shape[3], start, read)

    def _read_left(self, k: str) -> None:
        """Read quad `k` of each of the item's rows of `left` into the array `a`."""
        quads = (f"{self.left}[{self._row(str(i))} * {self.pitch} + {k}]" for i in range(self.rows))
        self.body.line(f"float4 a[] = {{{', '.join(quads)}}};")

    def _find_scores(self, first: str) -> None:
        """Fill `scores` with the dot products of the item's rows and keys."""
        body, place, side = self.body, self.place, self.tile.keys
        with body.loop(0, self.rows, unroll=True) as i:
            body.line(*(f"scores[{i}][{j}] = 0;" for j in range(self.keys)))
        with body.loop(0, place.depth, side) as start:
            body.line(BARRIER)
            self._copy(
                *(self.left, self.tile.rows, place.depth, start),
                lambda row, column: place.read_query(place.row(row), column),
            )
            self._copy_block(place.key, first, start)
            body.line(BARRIER, "#pragma unroll 2")
            rest = f"{ceil_div(place.depth, 4)} - (int){start} / 4"
            with body.loop(0, f"min({side // 4}, {rest})") as k:
                self._read_left(k)
                with body.loop(0, self.keys, unroll=True) as j:
                    at = f"(x + {j} * {_ACROSS}) * {self.pitch} + {k}"
                    b = body.declare("float4", f"{self.right}[{at}]")
                    with body.loop(0, self.rows, unroll=True) as i:
                        total = f"scores[{i}][{j}]"
                        body.line(
                            *(f"{total} = fma(a[{i}].{n}, {b}.{n}, {total});" for n in "xyzw")
                        )

    def _mask(self, first: str) -> None:
        """Turn the dot products into scores, and offer the largest of each row."""
        body, place = self.body, self.place
        with body.loop(0, self.rows, unroll=True) as i:
            row, visible = place.row(self._row(i)), place.visible(self._row(i))
            found = body.declare("float", "-INFINITY")
            with body.loop(0, self.keys, unroll=True) as j:
                score, key = f"scores[{i}][{j}]", body.integer(f"{first} + x + {j} * {_ACROSS}")
                body.line(f"{score} = {place.scaled(score)};")
                place.apply_mask(score, row, place.key_number(key))
                place.hide(score, key, visible)
                body.line(f"{found} = fmax({found}, {score});")
            self._offer(i, found)

    def _weigh(self) -> None:
        """Put the weights into `left`, and scale the earlier sums to match."""
        body, place = self.body, self.place
        body.line(BARRIER)
        with body.loop(0, self.rows, unroll=True) as i:
            base, factor = place.raise_largest(f"largest[{i}]", self._offered(i, "fmax({}, {})"))
            body.line(f"totals[{i}] *= {factor};")
            body.line(*(f"sums[{i}][{c}] *= {factor};" for c in range(self.quads)))
            with body.loop(0, self.keys, unroll=True) as j:
                weight = body.declare("float", f"exp(scores[{i}][{j}] - {base}) * {place.shrink}")
                row = f"(__local float *)({self.left} + {self._row(i)} * {self.pitch})"
                body.line(f"totals[{i}] += {weight};", f"({row})[x + {j} * {_ACROSS}] = {weight};")

    def _add_values(self, first: str) -> None:
        """Add the block's weighted values to `sums`."""
        body, place, side = self.body, self.place, self.tile.keys
        for start in range(0, place.width, side):
            body.line(*[BARRIER] * (start > 0))
            self._copy_block(place.value, first, start)
            body.line(BARRIER, "#pragma unroll 2")
            quads = range(start // 32, min((start + side) // 32, self.quads))
            with body.loop(0, side // 4) as k:
                self._read_left(k)
                for n, c in ((n, c) for n in range(4) for c in quads):
                    at = f"({k} * 4 + {n}) * {self.pitch} + x + {(c - quads[0]) * _ACROSS}"
                    b = body.declare("float4", f"{self.right}[{at}]")
                    with body.loop(0, self.rows, unroll=True) as i:
                        total = f"sums[{i}][{c}]"
                        body.line(f"{total} = fma((float4)(a[{i}].s{n}), {b}, {total});")

    def _store(self) -> None:
        """Add up each row's total, and store the results."""
        body, place = self.body, self.place
        lanes = 4 if place.width % 4 == 0 else 1
        with body.loop(0, self.rows, unroll=True) as i:
            self._offer(i, f"totals[{i}]")
        body.line(BARRIER)
        with body.loop(0, self.rows, unroll=True) as i:
            row, total = place.row(self._row(i)), self._offered(i, "{} + {}")
            for c, n in ((c, n) for c in range(self.quads) for n in range(4 // lanes)):
                step = body.integer(f"(x + {c * _ACROSS}) * {4 // lanes} + {n}")
                steps, sums = place.width // lanes, f"sums[{i}][{c}]" + f".s{n}" * (lanes == 1)
                with body.block(f"if ({self._row(i)} < {place.height} && {step} < {steps})"):
                    column = variable(step, steps) * lanes + variable(LANE, lanes)
                    place.store(row, column, sums, f"largest[{i}]", total)
