"""The CPU's schedule for attention, in which each lane of a vector is a row.

So the softmax never combines the lanes of a vector. A work item copies a block of keys and values,
and then takes its rows in *strips* of a few vectors. Both products multiply a strip's vectors by
single elements of the block, with the sums in registers.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorspan.backend import Array
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import INDEX, Term
from tensorspan_opencl.codegen.indexing import LANE, variable
from tensorspan_opencl.extents import ceil_div, is_single
from tensorspan_opencl.schedules.attention import Place
from tensorspan_opencl.schedules.kernel import Kernel

STRIP_VECTORS = 2
TOGETHER = 6
"""How many keys, or columns of values, a strip is multiplied by at once."""


def write_attention_cpu(body: Body, kernel: Kernel) -> None:
    """Write an attention kernel for a CPU."""
    _Strips(body, kernel).write()


class _Strips:
    """The state of the kernel while it is written. The C variable `s` counts the strips."""

    def __init__(self, body: Body, kernel: Kernel) -> None:
        self.body, self.place = body, Place(body, kernel)
        self.lanes = body.target.width
        self.wide, self.rows = f"float{self.lanes}", self.lanes * STRIP_VECTORS
        self.columns = ceil_div(self.place.width, TOGETHER) * TOGETHER

    def write(self) -> None:
        """Write the loops over blocks and strips."""
        body, place, tile, rows = self.body, self.place, self.place.tile, self.rows
        strips, each = tile.rows // rows, f"[{STRIP_VECTORS}]"
        body.line(
            f"{self.wide} queries[{strips}][{place.depth}]{each}, scores[{tile.keys}]{each};",
            f"{self.wide} sums[{strips}][{self.columns}]{each};",
            f"{self.wide} largest[{strips}]{each}, totals[{strips}]{each}, factors{each};",
            f"float keys[{tile.keys}][{place.depth}], values[{tile.keys}][{self.columns}];",
        )
        each_strip = f"for ({INDEX} s = 0; s * {rows} < {place.height}; s++)"
        with body.block(each_strip):
            self._start_strip()
        with body.loop(place.start, place.stop, tile.keys) as first:
            count = body.integer(f"min({place.stop} - {first}, ({INDEX}){tile.keys})")
            self._copy_block(first, count)
            with body.block(each_strip):
                stop = place.visible(f"s * {rows} + {rows - 1}")[1]
                seen = body.integer(f"min({stop} - {first}, {count})")
                self._find_scores(seen)
                self._mask(first, seen)
                self._weigh(seen)
                self._add_values(seen)
        with body.loop(0, place.height) as row:
            self._store(row)

    def _start_strip(self) -> None:
        """Transpose the strip's queries into its lanes, and clear its sums."""
        body, place = self.body, self.place
        with body.loop(0, self.rows) as lane:
            row = place.row(f"s * {self.rows} + {lane}")
            with body.loop(0, place.depth) as d:
                element = place.read_query(row, variable(d, place.depth))
                body.line(f"((float *)queries[s][{d}])[{lane}] = {element};")
        with body.loop(0, STRIP_VECTORS) as v:
            body.line(f"largest[s][{v}] = -INFINITY;", f"totals[s][{v}] = 0;")
            with body.loop(0, self.columns) as e:
                body.line(f"sums[s][{e}][{v}] = 0;")

    def _copy_block(self, first: str, count: str) -> None:
        """Copy `count` keys and values. The last is repeated up to a multiple of `TOGETHER`."""
        body, place = self.body, self.place

        def copy(name: str, operand: Array) -> None:
            size = operand.shape[3]
            width = math.gcd(size, self.lanes)
            with body.loop(0, size // width) as i:
                column = variable(i, size // width) * width + variable(LANE, width)
                text, to = place.read(operand, key, column), f"{name}[{j}]"
                body.line(
                    f"vstore{width}({text}, {i}, {to});" if width > 1 else f"{to}[{i}] = {text};"
                )

        with body.loop(0, f"({count} + {TOGETHER - 1}) / {TOGETHER} * {TOGETHER}") as j:
            key = place.key_number(f"{first} + {j}")
            copy("keys", place.key)
            copy("values", place.value)
            body.line(*(f"values[{j}][{e}] = 0;" for e in range(place.width, self.columns)))

    def _product(
        self, steps: object, vectors: str, element: Callable[[int, str], str]
    ) -> dict[tuple[int, int], Term]:
        """Return, for each (i, v), the sum over k of `element(i, k)` times `vectors[k][v]`."""
        body = self.body
        spots = [(i, v) for i in range(TOGETHER) for v in range(STRIP_VECTORS)]
        sums = {spot: body.declare(self.wide, 0) for spot in spots}
        with body.loop(0, steps) as k:
            body.line("#pragma OPENCL FP_CONTRACT ON")
            body.line(
                *(f"{x} += {element(i, k)} * {vectors}[{k}][{v}];" for (i, v), x in sums.items())
            )
        return sums

    def _find_scores(self, count: str) -> None:
        """Fill `scores` for the strip and the first `count` keys of the block."""
        body, place = self.body, self.place
        with body.loop(0, count, TOGETHER) as j:
            found = self._product(place.depth, "queries[s]", lambda i, d: f"keys[{j} + {i}][{d}]")
            for (i, v), product in found.items():
                body.line(f"scores[{j} + {i}][{v}] = {place.scaled(product, self.lanes)};")

    def _mask(self, first: str, count: str) -> None:
        """Apply the mask to `scores`, and hide the keys that a row's position rules out."""
        body, place, mask = self.body, self.place, self.place.mask
        if mask is not None and is_single(mask.shape[1] * mask.shape[2]):
            row = place.row("0")
            with body.loop(0, count) as j, body.loop(0, STRIP_VECTORS, unroll=True) as v:
                key = body.variable(f"{first} + {j}", place.keys)
                place.apply_mask(f"scores[{j}][{v}]", row, key, self.lanes)
        elif mask is not None:
            with body.loop(0, self.rows) as lane:
                row = place.row(f"s * {self.rows} + {lane}")
                with body.loop(0, count) as j:
                    key = body.variable(f"{first} + {j}", place.keys)
                    place.apply_mask(f"((float *)scores[{j}])[{lane}]", row, key)
        if place.attrs["causal"] or place.attrs["window"]:
            with body.loop(0, self.rows) as lane:
                low, high = place.visible(f"s * {self.rows} + {lane}")
                early = 0, f"min({low} - {first}, {count})"
                for start, stop in early, (f"max({high} - {first}, ({INDEX})0)", count):
                    with body.loop(start, stop) as j:
                        body.line(f"((float *)scores[{j}])[{lane}] = -INFINITY;")

    def _weigh(self, count: str) -> None:
        """Replace `scores` by their weights, and set the `factors` for the earlier sums."""
        body, place = self.body, self.place
        with body.loop(0, STRIP_VECTORS) as v:
            found, total = body.declare(self.wide, "-INFINITY"), body.declare(self.wide, 0)
            with body.loop(0, count) as j:
                body.line(f"{found} = scores[{j}][{v}] > {found} ? scores[{j}][{v}] : {found};")
            base, factor = place.raise_largest(f"largest[s][{v}]", found, self.lanes)
            with body.loop(0, count) as j:
                score = f"scores[{j}][{v}]"
                body.line(f"{total} += {score} = exp({score} - {base}) * {place.shrink};")
            body.line(f"totals[s][{v}] = totals[s][{v}] * {factor} + {total};")
            body.line(f"factors[{v}] = {factor};")

    def _add_values(self, count: str) -> None:
        """Add the block's weighted values to the strip's sums."""
        with self.body.loop(0, self.columns, TOGETHER) as e:
            found = self._product(count, "scores", lambda i, j: f"values[{j}][{e} + {i}]")
            for (i, v), product in found.items():
                total = f"sums[s][{e} + {i}][{v}]"
                self.body.line(f"{total} = {total} * factors[{v}] + {product};")

    def _store(self, row: str) -> None:
        """Store the results of one row."""
        body, place = self.body, self.place
        strip, lane, at = f"[{row} / {self.rows}]", f"[{row} % {self.rows}]", place.row(row)
        largest, total = (
            body.declare("float", f"((float *){name}{strip}){lane}").text
            for name in ("largest", "totals")
        )
        with body.loop(0, place.width) as e:
            sums = f"((float *)sums{strip}[{e}]){lane}"
            place.store(at, variable(e, place.width), sums, largest, total)
