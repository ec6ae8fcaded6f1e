"""The schedule for a matmul with packed weights, which it expands only in registers.

A *team* of work items computes a few rows by a few columns of the result. Its members take turns
along the depth. Each reads a *piece* of a block of weights, and expands it eight weights at a time.
On a CPU a team is one work item, which goes through several teams' columns.
"""

from __future__ import annotations

import itertools
import math

from tensorspan.backend import is_float
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import vector, widen
from tensorspan_opencl.codegen.choices import zero_point
from tensorspan_opencl.codegen.indexing import LANE, Index, ravel, variable
from tensorspan_opencl.codegen.writer import BARRIER
from tensorspan_opencl.extents import ceil_div, floor_power_of_two, is_single, is_symbolic
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.lanes import sum_of_lanes
from tensorspan_opencl.schedules.maps import write_roots

TOGETHER = 8
"""How many weights are expanded at once. The length of a block must be a multiple of this."""

_MOST_ROWS, _COLUMNS = 4, 4
_CPU_ROWS, _CPU_COLUMNS, _LONGEST_KEPT = 64, 96, 2**14
_GPU_ITEMS, _GPU_MEMBERS = 128, 64
# With these bits set, a small integer becomes the float 2^23 plus that integer. A GPU takes several
# times as long for a conversion.
_BIAS_BITS, _BIAS = "0x4b000000u", "0x1p23f"


def write_packed_matmul(body: Body, kernel: Kernel) -> None:
    """Write a kernel for `packed_matmul`."""
    _Team(body, kernel).write()


class _Team:
    """The state of the kernel while it is written."""

    def __init__(self, body: Body, kernel: Kernel) -> None:
        self.body, self.kernel, self.node = body, kernel, kernel.first
        self.x, self.packed, self.scales, *self.zero_points = self.node.operands
        self.bits, (rows, _) = self.node.attrs["bits"], self.node.shape
        _, blocks, block_bytes = self.packed.shape
        self.piece_bytes = math.gcd(block_bytes, 16)
        self.block_pieces = block_bytes // self.piece_bytes
        self.pieces = blocks * self.block_pieces
        tiles = ceil_div(rows, _MOST_ROWS)
        self.rows = _MOST_ROWS if is_symbolic(rows) else ceil_div(rows, tiles)
        self.items = min(body.target.group_size, _GPU_ITEMS)
        self.members = min(floor_power_of_two(self.pieces), _GPU_MEMBERS, self.items)
        self.steps = self.piece_bytes // self.bits
        is_short = self.pieces * self.steps * TOGETHER <= _LONGEST_KEPT
        self.keeps_weights = not body.target.gpu and not is_single(tiles) and is_short
        """Whether a few columns of weights are expanded into the cache, to serve many rows."""
        # A CPU has registers for about twelve vectors of sums and weights.
        self.columns = _COLUMNS if body.target.gpu or self.rows < 3 else 2 + self.keeps_weights

    def write(self) -> None:
        """Write the kernel, and set the size of the launch."""
        body, (rows, columns) = self.body, self.node.shape
        teams = self.items // self.members
        share = teams * self.columns if body.target.gpu else _CPU_COLUMNS
        height = _CPU_ROWS if self.keeps_weights else self.rows
        down = ceil_div(rows, height)
        body.groups, body.group_size = down * ceil_div(columns, share), self.items
        top = body.integer(f"group % {body.argument(down)} * {height}")
        start = body.integer(f"group / {body.argument(down)} * {share}")
        if body.target.gpu:
            left = body.integer(f"{start} + item / {self.members} * {self.columns}")
            self._store(top, left, self._multiply(top, left))
            return
        bottom = body.integer(f"min({top} + {height}, {body.argument(rows)})")
        stop = body.integer(f"min({start} + {share}, {body.argument(columns)})")
        with body.loop(start, stop, self.columns) as left:
            if self.keeps_weights:
                self._keep_weights(left)
            with body.loop(top, bottom, self.rows) as row:
                self._store(row, left, self._multiply(row, left))

    def _following(self, first: str, count: int, size: int) -> list[Index]:
        """Return `count` indices from `first` on. Past `size`, the last is repeated."""
        last = self.body.argument(size - 1)
        return [self.body.variable(f"min({first} + {i}, {last})", size) for i in range(count)]

    def _keep_weights(self, left: str) -> None:
        """Expand the weights of the columns from `left` into the array `kept`."""
        body = self.body
        body.line(f"float8 kept[{self.pieces * self.steps}][{self.columns}];")
        columns = self._following(left, self.columns, self.node.shape[1])
        with body.loop(0, self.pieces) as number:
            for j, column in enumerate(columns):
                texts = self._weights(column, variable(number, self.pieces))
                for i, text in enumerate(texts):
                    body.line(f"kept[{number} * {self.steps} + {i}][{j}] = {text};")

    def _multiply(self, top: str, left: str) -> list[str]:
        """Return this member's sums for the rows from `top` and the columns from `left`."""
        body, x = self.body, self.x
        rows = self._following(top, self.rows, self.node.shape[0])
        columns = self._following(left, self.columns, self.node.shape[1])
        lanes = 1 if body.target.gpu else TOGETHER
        spots = itertools.product(range(self.rows), range(self.columns))
        sums = {spot: body.declare(vector("float", lanes), 0, lanes) for spot in spots}
        # From the cache, one step at a time leaves the most registers for the sums.
        steps = 1 if self.keeps_weights else self.steps
        count = self.pieces * self.steps // steps
        with body.loop(f"item % {self.members}", count, self.members) as number:
            piece = variable(number, count)
            expansions = [
                [f"kept[{number}][{j}]"] if self.keeps_weights else self._weights(column, piece)
                for j, column in enumerate(columns)
            ]
            for step in range(steps):
                deep = (piece * steps + step) * TOGETHER + variable(LANE, TOGETHER)
                weights = [body.declare("float8", texts[step]) for texts in expansions]
                for i, row in enumerate(rows):
                    factor = widen(body.value(x, ravel([row, deep], x.shape)), x.dtype, TOGETHER)
                    with body.block():
                        body.line("#pragma OPENCL FP_CONTRACT ON")
                        for j, n in itertools.product(range(self.columns), range(0, 8, lanes)):
                            lane = f".s{n}" * (lanes == 1)
                            body.line(f"{sums[i, j]} += {factor}{lane} * {weights[j]}{lane};")
        return [sum_of_lanes(body, total) for total in sums.values()]

    def _weights(self, column: Index, piece: Index) -> list[str]:
        """Read a piece of the weights of `column`, and return the C for each eight of them."""
        body, bits, block = self.body, self.bits, piece // self.block_pieces
        scale = body.value(self.scales, ravel([column, block], self.scales.shape))
        zero = zero_point(body, self.zero_points, bits, column, block)
        # Only a whole zero point can be added to the bias without rounding.
        if any(is_float(x.dtype) for x in self.zero_points):
            lowered = f"{_BIAS} - {zero}"
        else:
            lowered = body.declare("float", f"{_BIAS} + {zero}").text
        position = (column * self.pieces + piece) * self.piece_bytes
        address = f"{body.buffer(self.packed)} + ({body.text(position)})"
        steps, word = self.steps, {2: "ushort", 4: "uint", 8: "ulong"}[bits]
        if body.target.gpu:
            kind = vector(word, steps)
            whole = body.declare(kind, f"*(__global const {kind} *)({address})")
            words = [f"{whole}" + f".s{i}" * (steps > 1) for i in range(steps)]
        else:  # A CPU may have borrowed an array that is not aligned.
            words = [f"vload{bits}({i}, {address})" for i in range(steps)]
        shifts = ", ".join(str(i * bits) for i in range(TOGETHER))
        fields = f"(uint8)((uint)as_{word}({{}})) >> (uint8)({shifts}) & {2**bits - 1}u"
        fields = "CONVERT(uint8, as_uchar8({}))" if bits == 8 else fields
        return [
            f"(as_float8({fields.format(x)} | {_BIAS_BITS}) - {lowered}) * {scale}" for x in words
        ]

    def _store(self, top: str, left: str, sums: list[str]) -> None:
        """Add up the `sums` of the team's members, and compute and store the kernel's roots."""
        body, (rows, columns), pitch = self.body, self.node.shape, self.items + 1
        if body.target.gpu:
            shared = body.local_array("float", "sums", len(sums) * pitch)
            body.line(
                *(f"{shared}[{n * pitch} + item] = {x};" for n, x in enumerate(sums)), BARRIER
            )
        else:
            body.line(f"float sums[] = {{{', '.join(sums)}}};")
        with body.loop(f"item % {self.members}", len(sums), self.members) as n:
            total = body.declare("float", 0 if body.target.gpu else f"sums[{n}]")
            if body.target.gpu:
                first = f"{n} * {pitch} + item / {self.members} * {self.members}"
                with body.loop(0, self.members, unroll=True) as member:
                    body.line(f"{total} += {shared}[{first} + {member}];")
            row = body.integer(f"{top} + {n} / {self.columns}")
            column = body.integer(f"{left} + {n} % {self.columns}")
            with body.block(
                f"if ({row} < {body.argument(rows)} && {column} < {body.argument(columns)})"
            ):
                body.held[self.node] = total
                write_roots(
                    body, self.kernel, variable(row, rows) * columns + variable(column, columns)
                )
