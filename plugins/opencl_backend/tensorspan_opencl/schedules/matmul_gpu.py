"""Matmul on a GPU: a group computes a tile from slices that it stages in local memory.

While the group multiplies one pair of slices, the next pair is on its way into registers, so one
barrier a step is enough. An operand is whatever was fused into it: for a convolution, the windows
of a padded image.
"""

from __future__ import annotations

import itertools

from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import vector, widen
from tensorspan_opencl.codegen.writer import BARRIER
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.matmul import Problem, accumulator
from tensorspan_opencl.schedules.tiles import Tile
from tensorspan_opencl.schedules.tiling import Fetch, Place, write_quads


class _Slices:
    """One operand's way from global memory, through [depth, outer] local memory, to the sums."""

    def __init__(self, body: Body, fetch: Fetch, name: str, first: str, quads: int) -> None:
        """An item reads `quads` fours, evenly spread, from four number `first`."""
        self._body, self._fetch, self._name = body, fetch, name
        self._first, self._quads = first, quads
        self._kind = kind = accumulator(fetch.operand.node.dtype)
        self._pitch = fetch.extent + 4 * fetch.along_depth
        self._size = fetch.depth * self._pitch
        self._slices = body.local_array(f"{kind}4", name, 2 * self._size // 4)
        body.line(f"{kind}4 {name}[2][{quads}];")
        spots = itertools.product(fetch.outers, fetch.deeps)
        self._registers = {spot: body.declare(vector(kind, fetch.width), 0).text for spot in spots}

    def fetch(self, number: str) -> None:
        body, fetch, node = self._body, self._fetch, self._fetch.operand.node
        body.line(*(f"{name} = 0;" for name in self._registers.values()))
        for deep in fetch.deeps:
            with body.block(f"if ({fetch.exists(deep, number)})"):
                for outer, position in fetch.positions(deep, number).items():
                    text = widen(body.value(node, position), node.dtype, fetch.width)
                    name = self._registers[outer, deep]
                    body.line(f"{name} = as_{vector(self._kind, fetch.width)}({text});")

    def stage(self) -> None:
        body, width = self._body, self._fetch.width
        start = f"(__local {self._kind} *){self._slices} + side * {self._size}"
        for (outer, deep), name in self._registers.items():
            at = f"({start} + {body.text(deep * self._pitch + outer)})"
            if width > 1 and self._fetch.along_depth:
                body.line(*(f"{at}[{i * self._pitch}] = {name}.s{i};" for i in range(width)))
            else:
                body.line(f"*(__local {vector(self._kind, width)} *){at} = {name};")

    def read(self, k: str) -> None:
        start = f"side * {self._size // 4} + ({k}) * {self._pitch // 4} + {self._first}"
        for i in range(self._quads):
            at = f"{start} + {i * self._fetch.extent // (4 * self._quads)}"
            self._body.line(f"{self._name}[({k}) % 2][{i}] = {self._slices}[{at}];")


def write_matmul_gpu(body: Body, kernel: Kernel, tile: Tile) -> None:
    dtype, place = Problem.of(kernel.first).dtype, Place(body, kernel, tile)
    kind, quads = accumulator(dtype), tile.item_columns // 4
    # 32 neighbouring items form a block of 4 by 8. Each shares its row or its column with a close
    # neighbour, which halves the cost of reading local memory on some devices.
    down, across = tile.rows // tile.item_rows, tile.columns // tile.item_columns
    y = body.integer(f"item / {4 * across} * 4 + item / 16 % 2 * 2 + item % 2")
    x = body.integer(f"item / 32 % {across // 8} * 8 + item / 2 % 8")
    fetches = [Fetch(body, kernel, place, tile, side) for side in (0, 1)]
    operands = (
        _Slices(body, fetches[0], "a", y, tile.item_rows // 4),
        _Slices(body, fetches[1], "b", x, quads),
    )
    body.line(f"{kind}4 sums[{tile.item_rows * quads}];", "int side = 0;")
    with body.loop(0, tile.item_rows * quads, unroll=True) as i:
        body.line(f"sums[{i}] = 0;")

    def publish() -> None:
        for slices in operands:
            slices.stage()
        body.line(BARRIER)
        for slices in operands:
            slices.read("0")

    def multiply(k: object) -> None:
        for i in range(tile.item_rows):
            for j in range(quads):
                total, b = f"sums[{i * quads + j}]", f"b[{k} % 2][{j}]"
                a = f"({kind}4)(a[{k} % 2][{i // 4}].s{i % 4})"
                step = f"fma({a}, {b}, {total})" if dtype.kind == "f" else f"{a} * {b} + {total}"
                body.line(f"{total} = {step};")

    for slices in operands:
        slices.fetch(place.start)
    publish()
    with body.loop(place.start, place.stop) as number:
        for slices in operands:
            slices.fetch(f"({number} + 1)")
        # Factors are read one step ahead, and the last products hide the wait for the next slices.
        with body.loop(0, tile.depth - 1, unroll=True) as k:
            for slices in operands:
                slices.read(f"{k} + 1")
            multiply(k)
        body.line("side ^= 1;")
        publish()
        multiply(tile.depth - 1)

    def quad(i: str) -> tuple[str, str, str]:
        row = f"({i} / {4 * quads} * {down} + {y}) * 4 + {i} / {quads} % 4"
        return row, f"({i} % {quads} * {across} + {x}) * 4", f"sums[{i}]"

    write_quads(body, kernel, place, fetches, tile.item_rows * quads, quad)
