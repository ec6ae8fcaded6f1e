"""The GPU's schedule for matmul, in which a work group computes a tile from slices in local memory.

While the group multiplies one pair of slices, it reads the next pair into registers. Local memory
has room for both pairs, so one barrier for each pair is enough. An operand is whatever expression
was inlined into it. For a convolution, that is the windows of the padded image.
"""

from __future__ import annotations

import itertools

from tensorspan.backend import is_float
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import vector, widen
from tensorspan_opencl.codegen.writer import BARRIER
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.matmul import Problem, accumulator
from tensorspan_opencl.schedules.matmul_tiled import SliceReader, TilePlace, write_quads
from tensorspan_opencl.schedules.tiles import Tile


class Slices:
    """Moves one operand's slices from global memory into local memory.

    In local memory a slice is [depth, outer]. The C variable `side` says which of two copies is in
    use.
    """

    def __init__(self, body: Body, reader: SliceReader, name: str, is_padded: bool) -> None:
        """Declare the array. If it `is_padded`, neighbouring rows begin in different banks."""
        self._body, self._reader = body, reader
        self._kind = kind = accumulator(reader.operand.node.dtype)
        self._pitch = reader.extent + 4 * is_padded
        self._size = reader.depth * self._pitch
        self._slices = body.local_array(f"{kind}4", name, 2 * self._size // 4)
        spots = itertools.product(reader.outers, reader.deeps)
        self._registers = {spot: body.declare(vector(kind, reader.width), 0).text for spot in spots}

    def address(self, deep: str, outer: str) -> str:
        """Return the C address of an element of the current slice."""
        start = f"(__local {self._kind} *){self._slices} + side * {self._size}"
        return f"({start} + ({deep}) * {self._pitch} + {outer})"

    def read_global(self, number: str) -> None:
        """Read this item's share of slice `number` into registers, with zeros past the end."""
        body, reader, node = self._body, self._reader, self._reader.operand.node
        body.line(*(f"{name} = 0;" for name in self._registers.values()))
        for deep in reader.deeps:
            with body.block(f"if ({reader.exists(deep, number)})"):
                for outer, position in reader.positions(deep, number).items():
                    text = widen(body.value(node, position), node.dtype, reader.width)
                    name = self._registers[outer, deep]
                    body.line(f"{name} = as_{vector(self._kind, reader.width)}({text});")

    def write_local(self) -> None:
        """Copy the registers that `read_global` filled into local memory."""
        body, width = self._body, self._reader.width
        for (outer, deep), name in self._registers.items():
            at = self.address(body.text(deep), body.text(outer))
            if width > 1 and self._reader.along_depth:
                body.line(*(f"{at}[{i * self._pitch}] = {name}.s{i};" for i in range(width)))
            else:
                body.line(f"*(__local {vector(self._kind, width)} *){at} = {name};")


class _Factors(Slices):
    """Slices from which an item reads `quads` evenly spread quads, from quad `first` on."""

    def __init__(self, body: Body, reader: SliceReader, name: str, first: str, quads: int) -> None:
        super().__init__(body, reader, name, is_padded=reader.along_depth)
        self._name, self._first, self._quads = name, first, quads
        body.line(f"{self._kind}4 {name}[2][{quads}];")

    def read_local(self, k: str) -> None:
        """Read the factors that this item needs at depth `k` of the current slice."""
        start = f"side * {self._size // 4} + ({k}) * {self._pitch // 4} + {self._first}"
        for i in range(self._quads):
            at = f"{start} + {i * self._reader.extent // (4 * self._quads)}"
            self._body.line(f"{self._name}[({k}) % 2][{i}] = {self._slices}[{at}];")


def write_matmul_gpu(body: Body, kernel: Kernel, tile: Tile) -> None:
    """Write a matmul kernel for a GPU, with ordinary arithmetic."""
    dtype, place = Problem.of(kernel.first).dtype, TilePlace(body, kernel, tile)
    kind, quads = accumulator(dtype), tile.item_columns // 4
    # Each 32 neighbouring items form a block of 4 by 8. An item shares its row or its column with a
    # close neighbour, which halves the cost of reading local memory on some devices.
    down, across = tile.rows // tile.item_rows, tile.columns // tile.item_columns
    y = body.integer(f"item / {4 * across} * 4 + item / 16 % 2 * 2 + item % 2")
    x = body.integer(f"item / 32 % {across // 8} * 8 + item / 2 % 8")
    readers = [SliceReader(body, kernel, place, tile, side) for side in (0, 1)]
    operands = (
        _Factors(body, readers[0], "a", y, tile.item_rows // 4),
        _Factors(body, readers[1], "b", x, quads),
    )
    body.line(f"{kind}4 sums[{tile.item_rows * quads}];", "int side = 0;")
    with body.loop(0, tile.item_rows * quads, unroll=True) as i:
        body.line(f"sums[{i}] = 0;")

    def publish() -> None:
        for slices in operands:
            slices.write_local()
        body.line(BARRIER)
        for slices in operands:
            slices.read_local("0")

    def multiply(k: object) -> None:
        for i in range(tile.item_rows):
            for j in range(quads):
                total, b = f"sums[{i * quads + j}]", f"b[{k} % 2][{j}]"
                a = f"({kind}4)(a[{k} % 2][{i // 4}].s{i % 4})"
                step = f"fma({a}, {b}, {total})" if is_float(dtype) else f"{a} * {b} + {total}"
                body.line(f"{total} = {step};")

    for slices in operands:
        slices.read_global(place.start)
    publish()
    with body.loop(place.start, place.stop) as number:
        for slices in operands:
            slices.read_global(f"({number} + 1)")
        # Factors are read one step ahead. The last step's products come after the barrier, to hide
        # the wait for the first factors of the next slices.
        with body.loop(0, tile.depth - 1, unroll=True) as k:
            for slices in operands:
                slices.read_local(f"{k} + 1")
            multiply(k)
        body.line("side ^= 1;")
        publish()
        multiply(tile.depth - 1)

    def quad(i: str) -> tuple[str, str, str]:
        row = f"({i} / {4 * quads} * {down} + {y}) * 4 + {i} / {quads} % 4"
        return row, f"({i} % {quads} * {across} + {x}) * 4", f"sums[{i}]"

    write_quads(body, kernel, place, readers, tile.item_rows * quads, quad)
