"""The schedules of a GPU's radix sort of long rows of 64-bit keys, by their upper halves.

One pass orders the keys by one *digit* of 8 bits, and keeps keys with equal digits in their order.
A work group has a *block* of a row. `count_digits` counts each digit in each block. The running
sum of those counts then tells `place_digits` where each block's keys of each digit go.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tensorspan.backend import Array
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import Term
from tensorspan_opencl.codegen.indexing import Index, ravel, variable
from tensorspan_opencl.codegen.writer import BARRIER
from tensorspan_opencl.extents import ceil_div
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.target import Target

DIGITS = 256
"""The number of values that a digit can have. A group has one work item for each."""
_TURNS, _TEAM = 16, 32
BLOCK = DIGITS * _TURNS
_TEAMS = DIGITS // _TEAM


def suits(target: Target) -> bool:
    """Whether the target's groups are large enough, and have room for a block."""
    return target.gpu and target.group_size == DIGITS and target.local_bytes >= 9 * BLOCK


class _Block:
    """The keys of one work group. Each team of 32 items takes a stretch of them, in turns."""

    def __init__(self, body: Body, node: Array) -> None:
        self._body, self._keys = body, node.operands[0]
        rows, self.length = self._keys.shape
        self._blocks = ceil_div(self.length, BLOCK)
        body.groups, body.group_size = rows * self._blocks, DIGITS
        self.row, self._number = divmod(variable("group", body.groups), self._blocks)
        self._start = body.integer(f"({body.text(self._number)}) * {BLOCK}")
        self.count = body.integer(f"{body.argument(self.length)} - {self._start}")
        """How many keys the row has from the block's start on."""
        self._shift = body.argument(node.attrs["shift"], "int")

    def read(self) -> None:
        """Fill the item's array `keys`. Past the row's end it gets keys that sort last."""
        body = self._body
        body.line(f"long keys[{_TURNS}];")
        with body.loop(0, _TURNS, unroll=True) as turn:
            body.line(f"keys[{turn}] = LONG_MAX;")
            with self.if_present(turn) as place:
                column = body.variable(f"{self._start} + {place}", self.length)
                body.assign(Term(f"keys[{turn}]"), self._keys, self.row * self.length + column)

    @contextmanager
    def if_present(self, turn: str) -> Iterator[str]:
        """Open a branch for whether the item has a key in `turn`, and give its place."""
        stretch = f"item / {_TEAM} * {_TEAM * _TURNS}"
        place = self._body.integer(f"{stretch} + {turn} * {_TEAM} + item % {_TEAM}")
        with self._body.block(f"if ({place} < {self.count})"):
            yield place

    def digit(self, key: object) -> str:
        """Return the C for the digit of `key`. Turning the sign over puts negative keys first."""
        return f"(((uint)({key} >> 32) ^ 0x80000000u) >> {self._shift} & {DIGITS - 1})"

    def counted_at(self, counts: Array) -> Index:
        """Return the position of this block's count of the digit `item`, in [row, digit, block]."""
        shape = (counts.shape[0], DIGITS, self._blocks)
        return ravel([self.row, variable("item", DIGITS), self._number], shape)


def write_count_digits(body: Body, kernel: Kernel) -> None:
    """Write a kernel that counts how often each digit occurs in each block."""
    block, counts = _Block(body, kernel.first), body.local_array("uint", "counts", DIGITS)
    body.line(f"{counts}[item] = 0;", BARRIER)
    block.read()
    with body.loop(0, _TURNS, unroll=True) as turn, block.if_present(turn):
        body.line(f"atomic_inc({counts} + {block.digit(f'keys[{turn}]')});")
    body.line(BARRIER)
    body.store(kernel.first, block.counted_at(kernel.first), Term(f"(int){counts}[item]"))


def write_place_digits(body: Body, kernel: Kernel) -> None:
    """Write a kernel that moves each key to its place. The second operand has the running counts.

    The block is first ordered in local memory, so that neighbouring items store neighbours.
    """
    node, block = kernel.first, _Block(body, kernel.first)
    table = body.local_array("uint", "table", 2 * BLOCK)
    moves = body.local_array("int", "moves", DIGITS)
    block.read()
    end = body.value(node.operands[1], block.counted_at(node.operands[1]))
    _rank_within_teams(body, block, table)

    # Here the item looks after the digit `item`. It finds where each team's keys of it begin.
    counts = [body.declare("int", f"{table}[{i * DIGITS} + item]") for i in range(_TEAMS)]
    own = body.declare("int", " + ".join(map(str, counts)))
    total = body.declare("int", own)
    with body.block(f"for (int reach = 1; reach < {DIGITS}; reach *= 2)", unroll=True):
        body.line(f"{moves}[item] = {total};", BARRIER)
        body.line(f"if (item >= reach) {total} += {moves}[item - reach];", BARRIER)
    present = body.declare("int", f"{block.count} < {total} ? {block.count} : {total}")
    body.line(f"{moves}[item] = {end} - {present};", f"{total} -= {own};")
    for i, count in enumerate(counts):
        body.line(f"{table}[{i * DIGITS} + item] = {total};", f"{total} += {count};")
    body.line(BARRIER)

    with body.loop(0, _TURNS, unroll=True) as turn:
        body.line(f"ranks[{turn}] += {table}[{_team_place(block, turn)}];")
    body.line(BARRIER)
    with body.loop(0, _TURNS, unroll=True) as turn:
        body.line(
            f"{table}[ranks[{turn}]] = (uint)keys[{turn}];",
            f"{table}[{BLOCK} + ranks[{turn}]] = (uint)(keys[{turn}] >> 32);",
        )
    body.line(BARRIER)
    with body.shared_loop(BLOCK, unroll=True) as n, body.block(f"if ({n} < {block.count})"):
        key = body.declare("long", f"as_long((ulong){table}[{BLOCK} + {n}] << 32 | {table}[{n}])")
        column = body.variable(f"{moves}[{block.digit(key)}] + {n}", block.length)
        body.store(node, block.row * block.length + column, key)


def _team_place(block: _Block, turn: str) -> str:
    """Return the C for the place of the digit of the item's key, in a table of [team, digit]."""
    return f"item / {_TEAM} * {DIGITS} + {block.digit(f'keys[{turn}]')}"


def _rank_within_teams(body: Body, block: _Block, table: str) -> None:
    """Fill `ranks` with how many earlier keys of the team have the same digit as each key.

    `table` ends up with the counts of [team, digit]. Behind those it has two more such tables,
    used in turn, in which each member sets its own bit to show which digit it holds.
    """
    size = _TEAMS * DIGITS
    body.line(f"uint ranks[{_TURNS}], bit = 1u << item % {_TEAM};")
    with body.shared_loop(3 * size, unroll=True) as i:
        body.line(f"{table}[{i}] = 0;")
    body.line(BARRIER)
    with body.loop(0, _TURNS, unroll=True) as turn:
        count = body.declare("__local uint *", f"{table} + {_team_place(block, turn)}")
        holders = body.declare("__local uint *", f"{count} + (1 + {turn} % 2) * {size}")
        body.line(f"atomic_or({holders}, bit);", BARRIER)
        same = body.declare("uint", f"*{holders}")
        body.line(f"ranks[{turn}] = *{count} + popcount({same} & (bit - 1));", BARRIER)
        body.line(f"if ({same} / 2 < bit) *{count} = ranks[{turn}] + 1, *{holders} = 0;")
    body.line(BARRIER)
