"""The schedules of a merge sort of distinct 64-bit keys, along the last axis.

A work group holds a *block* of keys in local memory, and orders it with a bitonic network. That
network has a *phase* for each power of two. A phase takes stretches of that many keys which first
rise and then fall, and sorts them by comparing keys at ever halving distances. The stretches that
must fall for the next phase are held with all their bits inverted, so every comparison is alike.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import Term, vector
from tensorspan_opencl.codegen.indexing import Index, variable
from tensorspan_opencl.extents import ceil_div, floor_power_of_two, typical
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.target import Target

# A work item compares this many vectors of keys in registers, which covers four distances.
_HELD = 16
_LARGEST_BLOCK = 4096
_PROBES = 31


def largest_block(target: Target) -> int:
    """Return the most keys that one work group can sort."""
    return min(_LARGEST_BLOCK, floor_power_of_two(target.local_bytes // 9))


def _lanes(target: Target) -> int:
    """Return how many neighbouring keys are compared as one vector."""
    return 1 if target.gpu else target.width // 2


class _Block:
    """The keys of one work group in local memory. They are `size // run` separate runs."""

    def __init__(self, body: Body, size: int, run: int) -> None:
        self.body, self.size, self.run, self.width = body, size, run, _lanes(body.target)
        self.kind = vector("long", self.width)
        # On a GPU, a gap after each 16 keys puts neighbouring items' reads in different banks.
        self.gaps = size // _HELD * body.target.gpu
        # Mesa 22 mixes up an array of vectors that is also used through a pointer to scalars.
        self.keys = body.local_array("long", "keys", size + self.gaps)

    def _place(self, number: str) -> str:
        return f"({number}) + (({number}) >> 4)" if self.gaps else number

    def key(self, number: str) -> str:
        """Return the C for one key, which can be assigned to."""
        return f"{self.keys}[{self._place(number)}]"

    def _load(self, number: str) -> str:
        return f"vload{self.width}({number}, {self.keys})" if self.width > 1 else self.key(number)

    def _store(self, number: str, keys: str) -> str:
        whole = f"vstore{self.width}({keys}, {number}, {self.keys});"
        return whole if self.width > 1 else f"{self.key(number)} = {keys};"

    @contextmanager
    def each(self, count: int) -> Iterator[str]:
        """Share out `count` numbers among the items, and wait until all have finished."""
        with self.body.shared_loop(count, unroll=self.body.target.gpu) as number:
            yield number
        self.body.barrier()

    def inverter(self, position: str, phase: object) -> str:
        """Return the C for -1 if the key at `position` is held inverted in `phase`, or else 0."""
        return f"-(long)((({position}) & {self.run - 1} & {phase}) != 0)"

    def merge(self, phase: str) -> None:
        """Write one phase. `phase` is the C for the length of its stretches."""
        body = self.body
        # The distances below `limit` remain to be compared. They count vectors.
        limit = body.declare("int", f"{phase} / {self.width}")
        with body.block("for (;;)"):
            stride = body.declare("int", f"max({limit} / {_HELD}, 1)")
            with self.each(self.size // self.width // _HELD) as task:
                first = body.declare("int", f"{task} + ({task} & -{stride}) * {_HELD - 1}")
                numbers = [f"{first} + {i} * {stride}" for i in range(_HELD)]
                held = [body.declare(self.kind, self._load(number)).text for number in numbers]
                for distance in 8, 4, 2, 1:
                    with body.block(f"if ({distance} * {stride} < {limit})"):
                        self._compare_vectors(held, distance)
                with body.block(f"if ({stride} == 1)"):
                    self._compare_lanes(held, phase)
                    self._invert(held, numbers, phase)
                body.line(*map(self._store, numbers, held))
            body.line(f"if ({stride} == 1) break;", f"{limit} = {stride};")

    def _compare_vectors(self, held: list[str], distance: int) -> None:
        for i in (i for i in range(_HELD) if not i & distance):
            a, b = held[i], held[i + distance]
            least = self.body.declare(self.kind, f"min({a}, {b})")
            self.body.line(f"{b} ^= {a} ^ {least};", f"{a} = {least};")

    def _compare_lanes(self, held: list[str], phase: str) -> None:
        lanes = range(self.width)
        for distance in (x for x in (4, 2, 1) if x < self.width):
            partners = "".join(str(lane ^ distance) for lane in lanes)
            with self.body.block(f"if ({distance} < {phase})"):
                for x in held:
                    other = self.body.declare(self.kind, f"{x}.s{partners}")
                    low = self.body.declare(self.kind, f"min({x}, {other})")
                    high = self.body.declare(self.kind, f"max({x}, {other})")
                    chosen = (f"{high if lane & distance else low}.s{lane}" for lane in lanes)
                    self.body.line(f"{x} = ({self.kind})({', '.join(chosen)});")

    def _invert(self, held: list[str], numbers: list[str], phase: str) -> None:
        """Change the keys from the way in which `phase` holds them to that of the next phase."""
        lanes = f"({self.kind})({', '.join(map(str, range(self.width)))})"
        with self.body.block(f"if ({phase} < {self.run})"):
            for x, number in zip(held, numbers, strict=True):
                at = f"(({lanes} + (long)(({number}) * {self.width})) & {self.run - 1}L)"
                self.body.line(f"{x} ^= -(({at} ^ ({at} >> 1)) & (long){phase}) >> 63;")


def write_sort_runs(body: Body, kernel: Kernel) -> None:
    """Write a kernel that sorts each run of keys. A group takes several runs if they are short."""
    node, target = kernel.first, body.target
    (rows, length), run = node.shape, node.attrs["run"]
    runs = rows * ceil_div(length, run)
    # Blocks are full only if there are enough of them for every compute unit.
    busy = floor_power_of_two(typical(runs) * run // (2 * target.units))
    size = max(run, _HELD * _lanes(target), min(busy, largest_block(target)))
    block, body.groups = _Block(body, size, run), ceil_div(runs, size // run)

    @contextmanager
    def if_in_row(number: str) -> Iterator[Index]:
        which = body.integer(f"group * {size // run} + {number} / {run}")
        row, part = divmod(variable(which, runs), ceil_div(length, run))
        column = body.integer(f"({body.text(part)}) * {run} + {number} % {run}")
        with body.block(f"if ({which} < {body.argument(runs)} && {column} < {end})"):
            yield row * length + body.variable(column, length)

    end = body.argument(length)
    with block.each(size) as number:
        key = body.declare("long", "LONG_MAX")
        with if_in_row(number) as position:
            body.assign(key, node.operands[0], position)
        body.line(f"{block.key(number)} = {key} ^ {block.inverter(number, 2)};")
    with body.block(f"for (int phase = 2; phase <= {run} && phase / 2 < {end}; phase *= 2)"):
        block.merge("phase")
    with block.each(size) as number, if_in_row(number) as position:
        body.store(node, position, Term(block.key(number)))


def write_merge_runs(body: Body, kernel: Kernel) -> None:
    """Write a kernel that merges each pair of sorted runs. A group makes one block of the result.

    The group finds the pieces of the two runs that its block consists of. It holds the second piece
    backwards, so that one phase sorts the block.
    """
    node, size = kernel.first, kernel.first.attrs["block"]
    keys, (rows, length) = node.operands[0], node.shape
    block, body.groups = _Block(body, size, size), rows * ceil_div(length, size)
    row, part = divmod(variable("group", body.groups), ceil_div(length, size))
    run, end = body.argument(node.attrs["run"]), body.argument(length)
    here = body.integer(f"({body.text(part)}) * {size}")
    count = body.integer(f"{end} - {here} < {size} ? {end} - {here} : {size}")
    left = body.integer(f"{here} & -{run} & ~{run}")
    left_count = body.integer(f"min({run}, {end} - {left})")
    right = body.integer(f"{left} + {left_count}")
    right_count = body.integer(f"min({run}, {end} - {right})")

    def key_at(column: str) -> Term:
        return body.value(keys, row * length + body.variable(column, length))

    # For the block's start and for its end, search how many earlier results come from the left run.
    # The items probe several places at once, and narrow the bounds between them.
    bounds, probes = body.local_array("int", "bounds", 4), _PROBES if body.target.gpu else 1
    with block.each(2) as side:
        earlier = body.integer(f"{here} - {left} + {side} * {count}")
        body.line(
            f"{bounds}[{side}] = {earlier} - min({earlier}, {right_count});",
            f"{bounds}[2 + {side}] = min({earlier}, {left_count});",
        )
    with body.block("for (;;)"):
        known = body.declare("int4", f"(int4)({', '.join(f'{bounds}[{i}]' for i in range(4))})")
        body.barrier()
        body.line(f"if ({known}.x == {known}.z && {known}.y == {known}.w) break;")
        with block.each(2 * probes) as probe:
            side = body.integer(f"{probe} % 2")
            low = body.integer(f"{side} ? {known}.y : {known}.x")
            high = body.integer(f"{side} ? {known}.w : {known}.z")
            with body.block(f"if ({low} < {high})"):
                share = f"(long)({high} - {low}) * ({probe} / 2 + 1) / {probes + 1}"
                taken = body.declare("int", f"{low} + {share}")
                rival = f"{right} + ({here} - {left} + {side} * {count} - 1 - {taken})"
                body.line(
                    f"if ({key_at(f'{left} + {taken}')} < {key_at(rival)})",
                    f"  atomic_max({bounds} + {side}, {taken} + 1);",
                    f"else atomic_min({bounds} + 2 + {side}, {taken});",
                )

    from_left = body.integer(f"{bounds}[1] - {bounds}[0]")
    left_first = body.integer(f"{left} + {bounds}[0]")
    right_first = body.integer(f"{right} + ({here} - {left} - {bounds}[0])")
    with block.each(size) as number:
        key, backwards = body.declare("long", "LONG_MAX"), body.integer(f"{size - 1} - {number}")
        with body.block(f"if ({number} < {from_left} || {backwards} < {count} - {from_left})"):
            column = (
                f"{number} < {from_left} ? {left_first} + {number} : {right_first} + {backwards}"
            )
            body.line(f"{key} = {key_at(column)};")
        body.line(f"{block.key(number)} = {key};")
    block.merge(str(size))
    with block.each(size) as number, body.block(f"if ({number} < {count})"):
        position = row * length + body.variable(f"{here} + {number}", length)
        body.store(node, position, Term(block.key(number)))
