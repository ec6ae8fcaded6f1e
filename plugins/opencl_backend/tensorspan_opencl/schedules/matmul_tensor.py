"""The schedule for a 16-bit matmul on NVIDIA's tensor cores.

Slices are copied to local memory in the background, in chunks of eight elements, and keep their
operand's layout. Local memory holds a ring of several slices, and the C variable `head` is the
place of the one that is being multiplied.

A slice lies in panels that are up to eight chunks wide. The chunks of each row are permuted, so
that eight neighbouring rows of a matrix are in different banks of local memory.
"""

from __future__ import annotations

from tensorspan_opencl.codegen import ptx
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.writer import BARRIER
from tensorspan_opencl.schedules import chunks
from tensorspan_opencl.schedules.chunks import CHUNK
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.matmul_tiled import SliceReader, TilePlace, write_quads
from tensorspan_opencl.schedules.tiles import Tile

_BAND = 8
_WARP_GROUP_ROWS = 64


class _Slices:
    """The ring of one operand's slices in local memory."""

    def __init__(self, body: Body, reader: SliceReader, name: str) -> None:
        self._body, self._reader, self.name = body, reader, name
        self.along_depth = reader.along_depth
        self.chunks = reader.extent * reader.depth // CHUNK

    def address(self, head: object, outer: str, deep: str) -> str:
        """Return the C address of the chunk at `outer` and `deep` in the slice at `head`."""
        reader = self._reader
        row, column = (outer, deep) if self.along_depth else (deep, outer)
        rows = reader.extent if self.along_depth else reader.depth
        width, chunk = min(self.chunks // rows, 8), f"(uint)({column}) / {CHUNK}"
        turn = f"(uint)({row}) / {8 // width} % {width}"
        place = f"({chunk} / {width} * {rows} + {row}) * {width} + ({chunk} % {width} ^ {turn})"
        return f"{self.name} + {head} * {self.chunks} + ({place})"

    def copy(self, number: str, head: object) -> None:
        """Start copying this item's chunks of slice `number` to the place `head`."""
        body, reader, node = self._body, self._reader, self._reader.operand.node
        for deep in reader.deeps:
            for outer, position in reader.positions(deep, number).items():
                to = self.address(head, body.text(outer), body.text(deep))
                chunk, is_inside = chunks.address(body, node, position)
                exists = f"{reader.exists(deep, number)} && {is_inside}"
                body.line(f"COPY_CHUNK({to}, {chunk}, {exists});")


def write_matmul_tensor(body: Body, kernel: Kernel, tile: Tile) -> None:
    """Write a matmul kernel for tensor cores."""
    _Product(body, kernel, tile).write()


class _Product:
    """The state of a tensor-core kernel while it is written.

    Each warp of 32 work items owns some blocks of 16 by 16 sums. An item has eight sums of every
    block.
    """

    def __init__(self, body: Body, kernel: Kernel, tile: Tile) -> None:
        self.body, self.kernel, self.tile = body, kernel, tile
        self.type = ptx.type_name(kernel.first.operands[0].dtype)
        self.place = TilePlace(body, kernel, tile, band=_BAND)
        self.readers = [SliceReader(body, kernel, self.place, tile, side) for side in (0, 1)]
        self.slices = [_Slices(body, *pair) for pair in zip(self.readers, "ab", strict=True)]
        self.blocks = down, across = tile.item_rows // 2, tile.item_columns // 4
        warps = tile.columns // (16 * across)
        self.in_groups = body.target.warp_groups and tile.rows >= _WARP_GROUP_ROWS
        self.apart = tile.rows // down if self.in_groups else 16
        """How many rows lie between the starts of a warp's blocks."""
        self.corner = (
            body.integer(f"item / 32 / {warps} * {16 if self.in_groups else 16 * down}"),
            body.integer(f"item / 32 % {warps} * {16 * across}"),
        )

    def write(self) -> None:
        """Write the kernel: clear the sums, multiply all the slices, and store the results."""
        body, (down, across) = self.body, self.blocks
        body.operations.helpers.update(dict.fromkeys(ptx.COPIES))
        body.line(f"float sums[{8 * down * across}];", "int head = 0;")
        with body.loop(0, 8 * down * across, unroll=True) as i:
            body.line(f"sums[{i}] = 0;")
        if self.in_groups:
            self._multiply_in_warp_groups()
        else:
            self._multiply_in_warps()
        body.line("AWAIT_COPIES(0);")
        write_quads(body, self.kernel, self.place, self.readers, 2 * down * across, self._quad)

    def _copy(self, number: str, head: object) -> None:
        """Start copying slice `number` of both operands to the place `head`."""
        for slices in self.slices:
            slices.copy(number, head)
        self.body.line("END_COPIES();")

    def _copy_first(self, count: int) -> None:
        """Start copying the first `count` slices."""
        with self.body.loop(0, count, unroll=True) as i:
            self._copy(f"({self.place.start} + {i})", i)

    def _advance(self) -> None:
        """Move `head` to the next place in the ring."""
        self.body.line(f"head = head == {self.tile.ring - 1} ? 0 : head + 1;")

    def _multiply_in_warps(self) -> None:
        """Write the main loop for `mma`, which multiplies registers.

        Blocks are loaded into registers one step ahead of their products.
        """
        body, ring, steps = self.body, self.tile.ring, self.tile.depth // 16
        body.operations.helpers.update(dict.fromkeys(ptx.WARP_PRODUCTS))
        for slices, blocks in zip(self.slices, self.blocks, strict=True):
            # Copies take nearly twice as long if the array does not start at the start of a cache
            # line.
            aligned = " __attribute__((aligned(128)))"
            array = body.local_array("uint4", slices.name, ring * slices.chunks, aligned)
            body.line(f"__local uint4 *{slices.name} = {array};")
            body.line(f"uint {slices.name}_blocks[2][{blocks}][4];")
        self._copy_first(ring)
        body.line(f"AWAIT_COPIES({ring - 1});", BARRIER)
        self._load_blocks(0)
        with body.loop(self.place.start, self.place.stop) as number:
            for step in range(1, steps):
                self._load_blocks(step)
                self._multiply_blocks(step - 1)
            # The rest of this slice is in registers by now, so a later slice can take its place.
            body.line(f"AWAIT_COPIES({ring - 2});", BARRIER)
            free = body.declare("int", "head")
            self._advance()
            self._load_blocks(0)
            self._copy(f"({number} + {ring})", free)
            self._multiply_blocks(steps - 1)

    def _load_blocks(self, step: int) -> None:
        """Load the blocks of `step` into registers.

        A block is four 8 by 8 matrices, and each item gives the address of one row of one of them.
        """
        low, high = "item / 8 % 2 * 8", "item / 16 % 2 * 8"
        for side, slices in enumerate(self.slices):
            with self.body.loop(0, self.blocks[side], unroll=True) as i:
                outer = f"{self.corner[side]} + {i} * 16 + {high if side else low}"
                deep = f"{step * 16} + {low if side else high}"
                if slices.along_depth:
                    row, how = slices.address("head", f"{outer} + item % 8", deep), ""
                else:
                    row, how = slices.address("head", outer, f"{deep} + item % 8"), ".trans"
                block = f"{slices.name}_blocks[{step % 2}][{i}]"
                self.body.line(f'LOAD_BLOCK({block}, {row}, "{how}");')

    def _multiply_blocks(self, step: int) -> None:
        """Add the products of the blocks of `step` to the sums."""
        body, (down, across) = self.body, self.blocks
        with body.loop(0, down, unroll=True) as i, body.loop(0, 2 * across, unroll=True) as j:
            a, b = f"a_blocks[{step % 2}][{i}]", f"b_blocks[{step % 2}][{j} / 2] + {j} % 2 * 2"
            body.line(f"MULTIPLY(sums + {i} * {8 * across} + {j} * 4, {a}, {b}, {self.type});")

    def _multiply_in_warp_groups(self) -> None:
        """Write the main loop for `wgmma`, which multiplies local memory in the background."""
        body, ring, columns = self.body, self.tile.ring, self.tile.columns
        body.operations.helpers.update(
            dict.fromkeys(ptx.WARP_GROUPS + ptx.warp_group_products(columns))
        )
        a, b = self.slices
        start = ptx.reserve_local(body, 16 * ring * (a.chunks + b.chunks))
        body.line(f"__local uint4 *a = {start}, *b = a + {ring * a.chunks};")
        sums = [f"sums + {i * columns // 2}" for i in range(self.blocks[0])]

        def await_products(pending: int) -> None:
            body.line(*(f"AWAIT_PRODUCTS_{columns}({x}, {pending});" for x in sums))

        # One place of the ring is being multiplied. If the ring is long enough, the products of the
        # slice before may still be under way in another.
        pending = int(ring > 3)
        ahead = ring - 1 - pending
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
                for i, block in enumerate(sums):
                    operands = f"{left} + {i * self.apart * CHUNK}, {right}, {turns}, {self.type}"
                    body.line(f"MULTIPLY_{columns}({block}, {operands});")
            body.line("END_PRODUCTS();")
            free = f"head + {ahead} - (head + {ahead} < {ring} ? 0 : {ring})"
            self._copy(f"({number} + {ahead})", body.declare("int", free))
            self._advance()
            await_products(pending)
        await_products(0)

    def _described(self, slices: _Slices, block: str) -> str:
        """Return the descriptor of the current slice, from row or column 64 * `block` on."""
        first = f"{slices.name} + head * {slices.chunks} + {block} * 512"
        return self.body.declare("ulong", ptx.descriptor(first, 512)).text

    def _quad(self, i: str) -> tuple[str, str, str]:
        """Return the row, column and sums of quad `i`, for `write_quads`.

        An item holds its sums in pairs. It swaps pairs with its neighbour, so that each has four in
        a row.
        """
        body, across = self.body, self.blocks[1]
        kept, traded = [], []
        for n in (0, 1):
            at = f"{i} / 2 * 8 + {i} % 2 * 2 + {n}"
            even, odd = (body.declare("float", f"sums[{at} + {half}]").text for half in (0, 4))
            kept.append(body.declare("float", f"item % 2 ? {odd} : {even}").text)
            traded.append(body.declare("float", f"item % 2 ? {even} : {odd}").text)
            body.line(f"SWAP_WITH_ITEM({traded[-1]}, 1);")
        pairs = zip(kept + traded, traded + kept, strict=True)
        four = ", ".join(f"item % 2 ? {odd} : {even}" for even, odd in pairs)
        return (
            f"{self.corner[0]} + {i} / {2 * across} * {self.apart} + {i} % 2 * 8 + item % 32 / 4",
            f"{self.corner[1]} + {i} / 2 % {across} * 16 + item % 4 * 2 + item % 2 * 6",
            body.declare("float4", f"(float4)({four})").text,
        )
