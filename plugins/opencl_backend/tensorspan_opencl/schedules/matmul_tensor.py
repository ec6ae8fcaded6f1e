"""float16 matmul on NVIDIA's tensor cores.

Slices are copied to local memory in the background, in chunks of eight elements, and keep their
operand's layout. They lie in panels up to eight chunks wide. The chunks of each row are permuted,
so that any eight rows of a matrix are in different banks.
"""

from __future__ import annotations

from tensorspan_opencl.codegen import ptx
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.writer import BARRIER
from tensorspan_opencl.schedules.chunks import CHUNK, position_in_source, source_of
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.tiles import Tile
from tensorspan_opencl.schedules.tiling import Fetch, Place, write_quads

_BAND = 8


class _Slices:
    """One operand in local memory."""

    def __init__(self, body: Body, fetch: Fetch, name: str) -> None:
        self._body, self._fetch, self.name = body, fetch, name
        self.along_depth = fetch.along_depth
        self.chunks = fetch.extent * fetch.depth // CHUNK

    def address(self, stage: object, outer: str, deep: str) -> str:
        fetch = self._fetch
        row, column = (outer, deep) if self.along_depth else (deep, outer)
        rows = fetch.extent if self.along_depth else fetch.depth
        width, chunk = min(self.chunks // rows, 8), f"(uint)({column}) / {CHUNK}"
        turn = f"(uint)({row}) / {8 // width} % {width}"
        place = f"({chunk} / {width} * {rows} + {row}) * {width} + ({chunk} % {width} ^ {turn})"
        return f"{self.name} + {stage} * {self.chunks} + ({place})"

    def copy(self, number: str, stage: object) -> None:
        body, fetch, node = self._body, self._fetch, self._fetch.operand.node
        for deep in fetch.deeps:
            for outer, position in fetch.positions(deep, number).items():
                first = position_in_source(node, position).first_lane()
                assert first is not None
                to = self.address(stage, body.text(outer), body.text(deep))
                chunk = f"{body.buffer(source_of(node))} + ({body.text(first)})"
                body.line(f"COPY_CHUNK({to}, {chunk}, {fetch.exists(deep, number)});")


def write_matmul_tensor(body: Body, kernel: Kernel, tile: Tile) -> None:
    _Product(body, kernel, tile).write()


class _Product:
    """A warp of 32 items owns blocks of 16 by 16 sums, and each item has eight of every block."""

    def __init__(self, body: Body, kernel: Kernel, tile: Tile) -> None:
        self.body, self.kernel, self.tile = body, kernel, tile
        self.place = Place(body, kernel, tile, band=_BAND)
        self.fetches = [Fetch(body, kernel, self.place, tile, side) for side in (0, 1)]
        self.slices = [_Slices(body, *pair) for pair in zip(self.fetches, "ab", strict=True)]
        self.blocks = down, across = tile.item_rows // 2, tile.item_columns // 4
        warps = tile.columns // (16 * across)
        self.corner = (
            body.integer(f"item / 32 / {warps} * {16 * down}"),
            body.integer(f"item / 32 % {warps} * {16 * across}"),
        )

    def write(self) -> None:
        body, (down, across) = self.body, self.blocks
        body.operations.helpers.update(dict.fromkeys(ptx.COPIES))
        body.line(f"float sums[{8 * down * across}];", "int stage = 0;")
        with body.loop(0, 8 * down * across, unroll=True) as i:
            body.line(f"sums[{i}] = 0;")
        if body.target.warp_groups:
            self._multiply_in_warp_groups()
        else:
            self._multiply_in_warps()
        body.line("AWAIT_COPIES(0);")
        write_quads(body, self.kernel, self.place, self.fetches, 2 * down * across, self._quad)

    def _copy(self, number: str, stage: object) -> None:
        for slices in self.slices:
            slices.copy(number, stage)
        self.body.line("END_COPIES();")

    def _copy_first(self, count: int) -> None:
        with self.body.loop(0, count, unroll=True) as i:
            self._copy(f"({self.place.start} + {i})", i)

    def _advance(self) -> None:
        self.body.line(f"stage = stage == {self.tile.stages - 1} ? 0 : stage + 1;")

    def _multiply_in_warps(self) -> None:
        """Blocks go through registers, one step ahead of their products."""
        body, stages, steps = self.body, self.tile.stages, self.tile.depth // 16
        body.operations.helpers.update(dict.fromkeys(ptx.WARP_PRODUCTS))
        for slices, blocks in zip(self.slices, self.blocks, strict=True):
            # Copies to an array that starts within a line take nearly twice as long.
            aligned = " __attribute__((aligned(128)))"
            array = body.local_array("uint4", slices.name, stages * slices.chunks, aligned)
            body.line(f"__local uint4 *{slices.name} = {array};")
            body.line(f"uint {slices.name}_blocks[2][{blocks}][4];")
        self._copy_first(stages)
        body.line(f"AWAIT_COPIES({stages - 1});", BARRIER)
        self._load_blocks(0)
        with body.loop(self.place.start, self.place.stop) as number:
            for step in range(1, steps):
                self._load_blocks(step)
                self._multiply_blocks(step - 1)
            # The rest of this stage is in registers, so a later slice can take its place.
            body.line(f"AWAIT_COPIES({stages - 2});", BARRIER)
            free = body.declare("int", "stage")
            self._advance()
            self._load_blocks(0)
            self._copy(f"({number} + {stages})", free)
            self._multiply_blocks(steps - 1)

    def _load_blocks(self, step: int) -> None:
        """Each item names one row of one of a block's four 8 by 8 matrices."""
        low, high = "item / 8 % 2 * 8", "item / 16 % 2 * 8"
        for side, slices in enumerate(self.slices):
            with self.body.loop(0, self.blocks[side], unroll=True) as i:
                outer = f"{self.corner[side]} + {i} * 16 + {high if side else low}"
                deep = f"{step * 16} + {low if side else high}"
                if slices.along_depth:
                    row, how = slices.address("stage", f"{outer} + item % 8", deep), ""
                else:
                    row, how = slices.address("stage", outer, f"{deep} + item % 8"), ".trans"
                block = f"{slices.name}_blocks[{step % 2}][{i}]"
                self.body.line(f'LOAD_BLOCK({block}, {row}, "{how}");')

    def _multiply_blocks(self, step: int) -> None:
        body, (down, across) = self.body, self.blocks
        with body.loop(0, down, unroll=True) as i, body.loop(0, 2 * across, unroll=True) as j:
            a, b = f"a_blocks[{step % 2}][{i}]", f"b_blocks[{step % 2}][{j} / 2] + {j} % 2 * 2"
            body.line(f"MULTIPLY(sums + {i} * {8 * across} + {j} * 4, {a}, {b});")

    def _multiply_in_warp_groups(self) -> None:
        """The tensor cores read local memory themselves, and also run in the background."""
        body, stages, columns = self.body, self.tile.stages, self.tile.columns
        body.operations.helpers.update(dict.fromkeys(ptx.warp_group_products(columns)))
        a, b = self.slices
        body.line(
            "uint start;",
            f"RESERVE_LOCAL(start, {16 * stages * (a.chunks + b.chunks)});",
            f"__local uint4 *a = (__local uint4 *)(size_t)start, *b = a + {stages * a.chunks};",
        )
        # One stage is being multiplied, and the products of the one before may not be done yet.
        ahead = stages - 2
        self._copy_first(ahead)
        with body.loop(self.place.start, self.place.stop) as number:
            body.line(f"AWAIT_COPIES({ahead - 1});", "PUBLISH_COPIES();", BARRIER)
            matrices = self._described(a, "item / 128"), self._described(b, "0")
            body.line("BEGIN_PRODUCTS();")
            turns = ", ".join(str(int(not x.along_depth)) for x in self.slices)
            with body.loop(0, self.tile.depth // 16, unroll=True) as k:
                left, right = (
                    f"{first} + {k} * {2 if slices.along_depth else 128}"
                    for first, slices in zip(matrices, self.slices, strict=True)
                )
                body.line(f"MULTIPLY_{columns}(sums, {left}, {right}, {turns});")
            body.line("END_PRODUCTS();")
            free = f"stage + {ahead} - (stage + {ahead} < {stages} ? 0 : {stages})"
            self._copy(f"({number} + {ahead})", body.declare("int", free))
            self._advance()
            body.line(f"AWAIT_PRODUCTS_{columns}(sums, 1);")
        body.line(f"AWAIT_PRODUCTS_{columns}(sums, 0);")

    def _described(self, slices: _Slices, block: str) -> str:
        """The descriptor of a stage from row or column 64 * `block` on. It counts in chunks."""
        permuted, between_eights, between_panels = 1 << 62, 64 << 32, 512 << 16
        layout = permuted | between_eights | between_panels
        first = f"(uint)(size_t)({slices.name} + stage * {slices.chunks} + {block} * 512) / 16"
        return self.body.declare("ulong", f"{layout:#x}UL | {first} % {1 << 14}").text

    def _quad(self, i: str) -> tuple[str, str, str]:
        """An item has pairs of sums. It trades with its neighbour, so that each has a four."""
        body, across = self.body, self.blocks[1]
        kept, traded = [], []
        for n in (0, 1):
            at = f"{i} / 2 * 8 + {i} % 2 * 2 + {n}"
            even, odd = (body.declare("float", f"sums[{at} + {half}]").text for half in (0, 4))
            kept.append(body.declare("float", f"item % 2 ? {odd} : {even}").text)
            traded.append(body.declare("float", f"item % 2 ? {even} : {odd}").text)
            body.line(f"SWAP_WITH_NEIGHBOUR({traded[-1]});")
        pairs = zip(kept + traded, traded + kept, strict=True)
        four = ", ".join(f"item % 2 ? {odd} : {even}" for even, odd in pairs)
        return (
            f"{self.corner[0]} + {i} / {2 * across} * 16 + {i} % 2 * 8 + item % 32 / 4",
            f"{self.corner[1]} + {i} / 2 % {across} * 16 + item % 4 * 2 + item % 2 * 6",
            body.declare("float4", f"(float4)({four})").text,
        )
