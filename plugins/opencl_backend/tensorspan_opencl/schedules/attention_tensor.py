"""The schedule for 16-bit attention on NVIDIA's tensor cores.

Each warp of 32 work items has 16 rows, and keeps their scores and sums in registers. Of
each 16 by 8 numbers, an item has two neighbours in row `item % 32 / 4`, and two in the row that is
8 further down. The scores come out in the layout in which the second product takes its weights.
Sixteen bits are too few for a weight, so each is the sum of two such numbers.

A block's values are copied to local memory during the first product, and the next block's keys
during the second. Both lie there as the slices of `matmul_tensor` do.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tensorspan.backend import Array
from tensorspan_opencl.codegen import ptx
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import Term
from tensorspan_opencl.codegen.indexing import LANE, ravel, variable
from tensorspan_opencl.codegen.writer import BARRIER
from tensorspan_opencl.extents import ceil_div
from tensorspan_opencl.schedules.attention import Place
from tensorspan_opencl.schedules.chunks import CHUNK, address
from tensorspan_opencl.schedules.kernel import Kernel

_LOG2_E = f"{math.log2(math.e)}f"
_PANEL = 8


def write_attention_tensor(body: Body, kernel: Kernel) -> None:
    """Write an attention kernel for tensor cores."""
    _Warps(body, kernel).write()


class _Warps:
    """The state of the kernel while it is written."""

    def __init__(self, body: Body, kernel: Kernel) -> None:
        self.body, self.place = body, Place(body, kernel)
        self.tile, self.type = self.place.tile, ptx.type_name(self.place.query.dtype)
        self.in_groups = body.target.warp_groups and self.place.width % (_PANEL * CHUNK) == 0
        """Whether the group's four warps multiply together, with `wgmma`."""
        self.unit = "0x1p14f" if self.place.query.dtype == np.float16 else self.place.shrink.text
        """The largest weight. Sums of float16 cannot overflow, so its whole range is used."""
        self.rows = [body.integer(f"item / 32 * 16 + item % 32 / 4 + {n}") for n in (0, 8)]
        self.visible = [self.place.visible(row) for row in self.rows]
        first, last = (self.place.visible(str(row)) for row in (0, self.tile.rows - 1))
        self.seen_by_all = last[0], first[1]
        """All the tile's rows see the keys between these two."""

    def write(self) -> None:
        """Write the kernel."""
        body, place, tile = self.body, self.place, self.tile
        body.operations.helpers.update(dict.fromkeys(ptx.COPIES + ptx.SOFTMAX))
        self._declare_blocks()
        self._copy("keys", place.key, place.start)
        self._read_queries()
        body.line(
            f"float sums[{place.width // 2}], scores[{tile.keys // 2}];",
            "float largest[] = {-INFINITY, -INFINITY}, totals[] = {0, 0};",
            f"uint weights[{tile.keys // 2}];",
        )
        self._clear("sums", place.width // 2)
        arrive = ["AWAIT_COPIES(0);", *["PUBLISH_COPIES();"] * self.in_groups, BARRIER]
        with body.loop(place.start, place.stop, tile.keys) as first:
            body.line(*arrive)
            self._copy("values", place.value, first)
            self._find_scores()
            body.line(*arrive)
            self._copy("keys", place.key, f"{first} + {tile.keys}")
            self._weigh(self._exponentiate(first))
            self._add_values()
        body.line("AWAIT_COPIES(0);")
        for half in (0, 1):
            self._store(half)

    def _declare_blocks(self) -> None:
        """Declare the arrays in local memory, each in whole panels."""
        body, place, tile = self.body, self.place, self.tile
        deep, wide = (_PANEL * ceil_div(n, _PANEL * CHUNK) for n in (place.depth, place.width))
        keys, both = tile.keys * deep, tile.keys * (deep + wide)
        if self.in_groups:
            products = ptx.warp_group_products(tile.keys) + ptx.warp_group_products(place.width)
            body.operations.helpers.update(dict.fromkeys(ptx.WARP_GROUPS + products))
            start = ptx.reserve_local(body, 16 * (both + tile.rows * deep))
            start += f", *queries = keys + {both}"
        else:
            body.operations.helpers.update(dict.fromkeys(ptx.WARP_PRODUCTS))
            start = body.local_array("uint4", "blocks", both, " __attribute__((aligned(128)))")
        body.line(f"__local uint4 *keys = {start}, *values = keys + {keys};")

    def _clear(self, array: str, count: int) -> None:
        with self.body.loop(0, count, unroll=True) as i:
            self.body.line(f"{array}[{i}] = 0;")

    def _copy(self, to: str, operand: Array, first: str = "") -> None:
        """Start copying the tile's queries, or else the block from key `first`.

        Zeros take the place of whatever comes after the group's last key.
        """
        body, place, chunks = self.body, self.place, operand.shape[3] // CHUNK
        count, across = self.tile.keys if first else self.tile.rows, math.gcd(chunks, _PANEL)
        down = self.tile.items // across
        with body.loop(0, ceil_div(count, down), unroll=True) as i:
            j = body.integer(f"item / {across} + {i} * {down}")
            row = place.key_row(place.key_number(f"{first} + {j}")) if first else place.row(j)
            exists = f"{first} + {j} < {place.stop}" if first else "1"
            with body.block(f"if ({j} < {count})"), body.loop(0, chunks // across, 1, True) as n:
                chunk = body.integer(f"item % {across} + {n} * {across}")
                position = ravel([*row, variable(chunk, chunks) * CHUNK], operand.shape)
                source, is_inside = address(body, operand, position)
                target = _address(to, count, j, chunk)
                body.line(f"COPY_CHUNK({target}, {source}, {exists} && {is_inside});")
        body.line("END_COPIES();")

    def _read_queries(self) -> None:
        """Read the item's share of the queries into registers, or for `wgmma` into local memory.

        With `wgmma`, queries that stayed in registers gave wrong results from the second block on.
        """
        body, place = self.body, self.place
        if self.in_groups:
            self._copy("queries", place.query)
            return
        body.line(f"uint queries[{place.depth // 4}];")
        for half in (0, 1):
            row = place.row(self.rows[half])
            with body.loop(0, place.depth // 8, unroll=True) as n:
                pair = body.variable(f"{n} * 4 + item % 4", place.depth // 2)
                position = ravel([*row, pair * 2], place.query.shape)
                source, is_inside = address(body, place.query, position)
                word = f"{is_inside} ? *(__global const uint *)({source}) : 0"
                body.line(f"queries[{n} * 2 + {half}] = {word};")

    def _find_scores(self) -> None:
        """Fill `scores` with the products of the queries and the keys."""
        body, tile = self.body, self.tile
        self._clear("scores", tile.keys // 2)
        if not self.in_groups:
            self._multiply_in_warps("scores", "queries", "keys", tile.keys, self.place.depth)
            return
        queries = body.declare("ulong", ptx.descriptor("queries", 0))
        keys = body.declare("ulong", ptx.descriptor("keys", tile.keys * _PANEL))
        body.line(f"SETTLE_{tile.keys}(scores);", "BEGIN_PRODUCTS();")
        for i in range(self.place.depth // 16):
            a, b = (i // 4 * rows * _PANEL + i % 4 * 2 for rows in (tile.rows, tile.keys))
            operands = f"{queries} + {a}, {keys} + {b}, 0, 0, {self.type}"
            body.line(f"MULTIPLY_{tile.keys}(scores, {operands});")
        body.line("END_PRODUCTS();", f"AWAIT_PRODUCTS_{tile.keys}(scores, 0);")

    def _add_values(self) -> None:
        """Add the products of both parts of the weights and the values to `sums`."""
        body, keys, width = self.body, self.tile.keys, self.place.width
        if not self.in_groups:
            self._multiply_in_warps("sums", "weights", "values", width, keys)
            return
        values = body.declare("ulong", ptx.descriptor("values", keys * _PANEL))
        body.line(f"SETTLE_{width}(sums);", "BEGIN_PRODUCTS();")
        for i in range(2 * keys // 16):
            operands = f"weights + {4 * i}, {values} + {i * 16 % keys * _PANEL}, 1, {self.type}"
            body.line(f"MULTIPLY_REGISTERS_{width}(sums, {operands});")
        body.line("END_PRODUCTS();", f"AWAIT_PRODUCTS_{width}(sums, 0);")

    def _multiply_in_warps(
        self, sums: str, left: str, block: str, columns: int, depth: int
    ) -> None:
        """Add to `sums` the product of `left` and `block`, which is `depth` deep.

        The keys lie along the depth of their product. The values lie across it, and are multiplied
        by both parts of the weights.
        """
        body, is_turned = self.body, block == "values"
        parts = [f"{left} + {i * depth // 4}" for i in range(1 + is_turned)]
        low, high = "item / 8 % 2", "item / 16 % 2"
        with body.loop(0, depth // 16, unroll=True) as k, body.loop(0, columns // 16, 1, True) as n:
            key, chunk = f"{n} * 16 + {high} * 8", f"{k} * 2 + {low}"
            if is_turned:
                key, chunk = f"{k} * 16 + {low} * 8", f"{n} * 2 + {high}"
            row = _address(block, self.tile.keys, f"{key} + item % 8", chunk)
            body.line("uint b[4];", f'LOAD_BLOCK(b, {row}, "{".trans" * is_turned}");')
            for part, j in itertools.product(parts, (0, 1)):
                operands = f"{part} + {k} * 4, b + {2 * j}, {self.type}"
                body.line(f"MULTIPLY({sums} + {n} * 8 + {4 * j}, {operands});")

    def _mask(self, first: str) -> None:
        """Turn the dot products into scores."""
        body, place = self.body, self.place
        for half in (0, 1):
            row = place.row(self.rows[half])
            with body.loop(0, self.tile.keys // 4, unroll=True) as n:
                score = _own("scores", half, n)
                body.line(f"{score} = {place.scaled(score)};")
                place.apply_mask(score, row, place.key_number(_key(first, n)))
        low, high = self.seen_by_all
        with body.block(f"if ({first} < {low} || {first} + {self.tile.keys} > {high})"):
            for half in (0, 1):
                with body.loop(0, self.tile.keys // 4, unroll=True) as n:
                    place.hide(_own("scores", half, n), _key(first, n), self.visible[half])

    def _across_row(self, number: object, combine: str) -> None:
        """Combine the variable `number` of the four items of a row. `combine` has two holes."""
        for distance in (1, 2):
            other = self.body.declare("float", number)
            self.body.line(f"SWAP_WITH_ITEM({other}, {distance});")
            self.body.line(f"{number} = {combine.format(number, other)};")

    def _exponentiate(self, first: str) -> list[Term]:
        """Turn the dot products into weights, in `scores`. Return both rows' factors."""
        body, place, count, factors = self.body, self.place, self.tile.keys // 4, []
        self._mask(first)
        for half in (0, 1):
            found = body.declare("float", "-INFINITY")
            with body.loop(0, count, unroll=True) as n:
                body.line(f"{found} = fmax({found}, {_own('scores', half, n)});")
            self._across_row(found, "fmax({}, {})")
            base, factor = place.raise_largest(f"largest[{half}]", found)
            body.line(f"totals[{half}] *= {factor};")
            with body.loop(0, count, unroll=True) as n:
                score = _own("scores", half, n)
                body.line(f"{score} = ({score} - {base}) * {_LOG2_E};", f"POWER_OF_TWO({score});")
                body.line(f"totals[{half}] += {score};")
            factors.append(factor)
        return factors

    def _weigh(self, factors: Sequence[Term]) -> None:
        """Fill `weights` from `scores`, and scale the earlier sums to match."""
        body, count = self.body, self.tile.keys // 4
        for half, factor in enumerate(factors):
            with body.loop(0, self.place.width // 4, unroll=True) as n:
                body.line(f"{_own('sums', half, n)} *= {factor};")
        with body.loop(0, count, unroll=True) as n:
            pair = (self._in_two_parts(f"scores[{n} * 2 + {j}]") for j in (0, 1))
            for i, (low, high) in enumerate(zip(*pair, strict=True)):
                body.line(f"ROUND_PAIR(weights[{i * count} + {n}], {low}, {high}, {self.type});")

    def _in_two_parts(self, weight: str) -> tuple[Term, Term]:
        """Return the leading digits of `weight` times `unit`, which fit 16 bits, and the rest.

        The rest is never 0 unless the weight is, or an infinite value would give NaN.
        """
        spare_bits = 13 if self.place.query.dtype == np.float16 else 16
        less = f"as_uint({weight} * ({self.unit} * 0x0.ffffp0f))"
        leading = self.body.declare("float", f"as_float({less} & ~{2**spare_bits - 1}u)")
        return leading, self.body.declare("float", f"fma({weight}, {self.unit}, -{leading})")

    def _store(self, half: int) -> None:
        """Store the results of one of the item's rows."""
        body, place, total = self.body, self.place, f"totals[{half}]"
        self._across_row(total, "{} + {}")
        body.line(f"{total} *= {self.unit};")
        with body.block(f"if ({self.rows[half]} < {place.height})"):
            row = place.row(self.rows[half])
            with body.loop(0, place.width // 8, unroll=True) as n:
                pair = body.variable(f"{n} * 4 + item % 4", place.width // 2)
                sums = f"(float2)(sums[{n} * 4 + {2 * half}], sums[{n} * 4 + {2 * half + 1}])"
                place.store(row, pair * 2 + variable(LANE, 2), sums, f"largest[{half}]", total)


def _address(array: str, rows: int, row: str, chunk: str) -> str:
    """Return the C address of a chunk of one of the `rows` rows of an array in local memory."""
    row, chunk = f"(uint)({row})", f"(uint)({chunk})"
    start = f"({chunk} / {_PANEL} * {rows} + {row}) * {_PANEL}"
    return f"{array} + {start} + ({chunk} % {_PANEL} ^ {row} % {_PANEL})"


def _own(array: str, half: int, n: str) -> str:
    """Return the C for the item's number `n` of its upper or lower row in `array`."""
    return f"{array}[{n} / 2 * 4 + {2 * half} + {n} % 2]"


def _key(first: str, n: str) -> str:
    """Return the C for the key of the item's score `n` in a row."""
    return f"{first} + {n} / 2 * 8 + item % 4 * 2 + {n} % 2"
