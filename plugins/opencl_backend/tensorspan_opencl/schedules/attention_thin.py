"""The schedule for attention with few rows, as when a model generates one token.

Reading the keys and values is then all that takes time, so the lanes of a vector run along them.
For the scores, each work item takes whole keys. For the sums, the items form *teams*: a team takes
every few values of a block, and each member has some of their columns. On a CPU, the one work item
is the only team.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import INDEX, vector
from tensorspan_opencl.codegen.indexing import LANE, Index, variable
from tensorspan_opencl.extents import ceil_div, floor_power_of_two
from tensorspan_opencl.schedules.attention import Place
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import sum_of_lanes
from tensorspan_opencl.schedules.sums import add_products

_READS = 16


def write_attention_thin(body: Body, kernel: Kernel) -> None:
    """Write an attention kernel for a few rows, on a GPU or a CPU."""
    _Teams(body, kernel).write()


class _Teams:
    """The state of the kernel while it is written."""

    def __init__(self, body: Body, kernel: Kernel) -> None:
        self.body, self.place = body, Place(body, kernel)
        place, self.tile = self.place, self.place.tile
        most = 16 // place.query.dtype.itemsize if body.target.gpu else body.target.width
        self.key_lanes, self.lanes = (math.gcd(n, most) for n in (place.depth, place.width))
        self.wide, self.vectors = vector("float", self.lanes), place.width // self.lanes
        self.members = min(floor_power_of_two(2 * self.vectors - 1), self.tile.items)
        self.teams, self.own = self.tile.items // self.members, ceil_div(self.vectors, self.members)
        self.reads = _READS if body.target.gpu else 1
        """How many vectors an item reads before it uses any."""
        self.rows = [place.row(str(r)) for r in range(self.tile.rows)]

    def _shared(self, kind: str, name: str, count: int) -> str:
        """Declare an array that the group's items share, and return its name."""
        if self.tile.items > 1:
            return self.body.local_array(kind, name, count)
        self.body.line(f"{kind} {name}[{count}];")
        return name

    def write(self) -> None:
        """Write the loop over blocks."""
        body, place, tile = self.body, self.place, self.tile
        steps = place.depth // self.key_lanes
        queries = self._shared(vector("float", self.key_lanes), "queries", tile.rows * steps)
        scores, weights = (self._shared("float", x, tile.rows * tile.keys) for x in ("s", "w"))
        body.line(f"{self.wide} sums[{tile.rows}][{self.own}];")
        body.line(f"float largest[{tile.rows}], totals[{tile.rows}];")
        for r, row in enumerate(self.rows):
            body.line(f"largest[{r}] = -INFINITY;", f"totals[{r}] = 0;")
            body.line(*(f"sums[{r}][{c}] = 0;" for c in range(self.own)))
            with body.loop("item", steps, tile.items) as i:
                text = place.read_query(row, self._depths(i))
                body.line(f"{queries}[{r * steps} + {i}] = {text};")
        visible = [place.visible(str(r)) for r in range(tile.rows)]
        body.barrier()
        with body.loop(place.start, place.stop, tile.keys) as first:
            count = body.integer(f"min({place.stop} - {first}, ({INDEX}){tile.keys})")
            # On a GPU a block is always whole. The keys past its end are hidden.
            with body.loop("item", tile.keys if body.target.gpu else count, tile.items) as j:
                key = place.key_number(f"{first} + {j}")
                for r, product in enumerate(self._products(queries, key)):
                    score = body.declare("float", place.scaled(product)).text
                    place.apply_mask(score, self.rows[r], key)
                    place.hide(score, f"{first} + {j}", visible[r])
                    body.line(f"{scores}[{r * tile.keys} + {j}] = {score};")
            body.barrier()
            with body.loop(0, tile.rows, unroll=body.target.gpu) as n:
                self._weigh(n, scores, weights, count)
            body.barrier()
            self._add_values(weights, first, count)
        self._store()

    def _depths(self, step: str) -> Index:
        """Return the elements of a query or a key that are in its vector number `step`."""
        lanes = self.key_lanes
        return variable(step, self.place.depth // lanes) * lanes + variable(LANE, lanes)

    def _columns(self, own: str) -> Index:
        """Return the columns of the item's vector `own`. Past the edge, the last is repeated."""
        number = f"item % {self.members} + {own} * {self.members}"
        step = self.body.variable(f"min({number}, ({INDEX}){self.vectors - 1})", self.vectors)
        return step * self.lanes + variable(LANE, self.lanes)

    def _products(self, queries: str, key: Index) -> list[str]:
        """Return the dot product of each row with `key`."""
        body, place, lanes = self.body, self.place, self.key_lanes
        steps = place.depth // lanes
        sums = [body.declare(vector("float", lanes), 0, lanes) for _ in self.rows]
        together = math.gcd(steps, self.reads)
        with body.loop(0, steps, together, unroll=steps <= 32) as first:
            numbers = [body.integer(f"{first} + {i}") for i in range(together)]
            parts = [place.read(place.key, key, self._depths(i)) for i in numbers]
            body.finish_reads()
            for i, part in zip(numbers, parts, strict=True):
                factors = (f"{queries}[{r * steps} + {i}]" for r in range(len(sums)))
                add_products(body, *((x, y, part) for x, y in zip(sums, factors, strict=True)))
        return [sum_of_lanes(body, total) for total in sums]

    def _weigh(self, r: str, scores: str, weights: str, count: str) -> None:
        """Turn the scores of row `r` into weights, and scale the row's earlier sums to match."""
        body, place, start = self.body, self.place, f"{r} * {self.tile.keys}"
        found = body.declare("float", "-INFINITY")
        is_gpu = body.target.gpu
        with body.loop(0, self.tile.keys if is_gpu else count, unroll=is_gpu) as j:
            score = body.declare("float", f"{scores}[{start} + {j}]")
            body.line(f"{found} = {score} > {found} ? {score} : {found};")
        base, factor = place.raise_largest(f"largest[{r}]", found)
        body.line(f"totals[{r}] *= {factor};")
        body.line(*(f"sums[{r}][{c}] *= {factor};" for c in range(self.own)))
        # A CPU's `exp` is quick only for vectors. The lanes past `count` are never used.
        lanes = 1 if self.tile.items > 1 else body.target.width
        with body.loop("item", count, self.tile.items * lanes) as j:
            at = f"{start} + {j}"
            given = f"vload{lanes}(0, {scores} + {at})" if lanes > 1 else f"{scores}[{at}]"
            weight = f"exp({given} - {base}) * {place.shrink}"
            vectors = f"vstore{lanes}({weight}, 0, {weights} + {at});"
            body.line(vectors if lanes > 1 else f"{weights}[{at}] = {weight};")

    def _add_values(self, weights: str, first: str, count: str) -> None:
        """Add the team's share of the block's weighted values to `sums`."""
        body, place, tile = self.body, self.place, self.tile
        # With a fixed count and no branch, a GPU has many of these reads under way at once.
        is_fixed, turns = tile.items > 1, tile.keys // self.teams
        together = math.gcd(turns, floor_power_of_two(self.reads // self.own))
        with body.loop(0, turns if is_fixed else count, together) as n:
            numbers = [
                body.integer(f"({n} + {i}) * {self.teams} + item / {self.members}")
                for i in range(together)
            ]
            keys = [place.key_number(f"{first} + {j}") for j in numbers]
            columns = [self._columns(str(c)) for c in range(self.own)]
            values = [[place.read(place.value, key, x) for x in columns] for key in keys]
            body.finish_reads()
            for j, parts in zip(numbers, values, strict=True):
                with body.block(f"if ({j} < {count})" if is_fixed else ""):
                    self._add_value(weights, j, parts)

    def _add_value(self, weights: str, j: str, parts: Sequence[object]) -> None:
        """Add the item's `parts` of the block's value `j` to each row's sums, with its weight."""
        for r in range(self.tile.rows):
            weight = self.body.declare("float", f"{weights}[{r * self.tile.keys} + {j}]")
            self.body.line(f"totals[{r}] += {weight};")
            add_products(self.body, *((f"sums[{r}][{c}]", weight, x) for c, x in enumerate(parts)))

    def _store(self) -> None:
        """Add up the sums and the totals of all teams, and store the results."""
        body, place, items = self.body, self.place, self.tile.items
        sums, totals = self._shared(self.wide, "all_sums", items), self._shared("float", "t", items)
        with (
            body.loop(0, self.tile.rows, unroll=body.target.gpu) as r,
            body.loop(0, self.own, unroll=body.target.gpu) as c,
        ):
            body.line(f"{sums}[item] = sums[{r}][{c}];", f"{totals}[item] = totals[{r}];")
            body.barrier()
            exists = f"item + {c} * {self.members} < {self.vectors} && {r} < {place.height}"
            with body.block(f"if (item < {self.members} && {exists})"):
                whole, total = body.declare(self.wide, 0).text, body.declare("float", 0).text
                with body.loop("item", items, self.members) as i:
                    body.line(f"{whole} += {sums}[{i}];", f"{total} += {totals}[{i}];")
                place.store(place.row(r), self._columns(c), whole, f"largest[{r}]", total)
            body.barrier()
