"""The schedule for a float64 matmul on the tensor cores of compute capability 9.0.

Slices reach local memory as in `matmul_gpu`. Each warp of 32 work items owns some blocks of 16 by
16 sums. The instruction's rows and columns are dealt out so that an item reads two neighbouring
factors at once, and ends up with two rows of four neighbouring sums in each block.
"""

from __future__ import annotations

import itertools

from tensorspan_opencl.codegen import ptx
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.writer import BARRIER
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.matmul_gpu import Slices
from tensorspan_opencl.schedules.matmul_tiled import SliceReader, TilePlace, write_quads
from tensorspan_opencl.schedules.tiles import Tile

_BAND, _STEP = 8, 4


def write_matmul_double(body: Body, kernel: Kernel, tile: Tile) -> None:
    """Write a float64 matmul kernel for tensor cores."""
    body.operations.helpers[ptx.DOUBLE_PRODUCT] = None
    place = TilePlace(body, kernel, tile, band=_BAND)
    readers = [SliceReader(body, kernel, place, tile, side) for side in (0, 1)]
    operands = [
        Slices(body, x, name, is_padded=True) for x, name in zip(readers, "ab", strict=True)
    ]
    blocks = down, across = tile.item_rows // 2, tile.item_columns // 4
    warps = tile.columns // (16 * across)
    corner = (
        body.integer(f"item / 32 / {warps} * {16 * down}"),
        body.integer(f"item / 32 % {warps} * {16 * across}"),
    )
    body.line(f"double sums[{down * across}][2][4];", "int side = 0;")
    with body.loop(0, 8 * down * across, unroll=True) as i:
        body.line(f"sums[{i} / 8][{i} / 4 % 2][{i} % 4] = 0;")

    def factors(side: int, k: str) -> list[str]:
        first = operands[side].address(f"{k} + item % 4", f"{corner[side]} + item % 32 / 4 * 2")
        pairs = (f"*(__local double2 *)({first} + {16 * i})" for i in range(blocks[side]))
        return [body.declare("double2", pair).text for pair in pairs]

    for slices in operands:
        slices.read_global(place.start)
    with body.loop(place.start, place.stop) as number:
        for slices in operands:
            slices.write_local()
        body.line(BARRIER)
        for slices in operands:
            slices.read_global(f"({number} + 1)")
        with body.loop(0, tile.depth, _STEP, unroll=True) as k:
            for n, (a, b) in enumerate(itertools.product(factors(0, k), factors(1, k))):
                body.line(*(f"MULTIPLY_DOUBLES(sums[{n}][{j}], {a}, {b}.s{j});" for j in (0, 1)))
        body.line("side ^= 1;")

    def quad(i: str) -> tuple[str, str, str]:
        four = ", ".join(f"sums[{i} / 2][{n % 2}][{i} % 2 * 2 + {n // 2}]" for n in range(4))
        return (
            f"{corner[0]} + {i} / {2 * across} * 16 + item % 32 / 4 * 2 + {i} % 2",
            f"{corner[1]} + {i} / 2 % {across} * 16 + item % 4 * 4",
            body.declare("double4", f"(double4)({four})").text,
        )

    write_quads(body, kernel, place, readers, 2 * down * across, quad)
