"""The parts that all attention schedules share. None of them stores the scores.

A work group takes a tile of *rows*, and goes through their keys in *blocks*. A row is one query of
one head. The heads that share their keys lie side by side, so a tile reads each key only once.

Each row keeps its largest score so far, the total of its weights, and the sums of its weighted
values. A weight is exp(score - largest). When a block raises the largest score, the total and the
sums are multiplied by a factor that makes up for it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tensorspan.backend import Array, is_bool
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import INDEX, Term, literal, vector, widen
from tensorspan_opencl.codegen.indexing import Index, ravel
from tensorspan_opencl.extents import ceil_div, is_single, typical
from tensorspan_opencl.schedules.kernel import Kernel

FLOAT = np.dtype(np.float32)
# The keys and values of a band of matrices should stay in a GPU's cache.
_BAND_BYTES = 2**26


@dataclass(frozen=True)
class AttentionTile:
    """The share of one work group: `rows` rows, which `items` work items take `keys` at a time."""

    schedule: Literal["cpu", "gpu", "tensor", "thin"]
    rows: int
    keys: int
    items: int

    @property
    def uses_tensor_cores(self) -> bool:
        """Whether the tile is for the schedule in `attention_tensor`."""
        return self.schedule == "tensor"


class Place:
    """The rows and the keys of one work group, with the code that reads and stores for them.

    Making a place sets the size of the launch. The group has `height` rows, and the keys from
    `start` to `stop`. Those are the keys that its rows can see, or one part of them. In the methods
    here, a `row` is the C for a row's number in the tile.
    """

    def __init__(self, body: Body, kernel: Kernel) -> None:
        self.body, self.node = body, kernel.first
        self.attrs = self.node.attrs
        self.tile: AttentionTile = self.attrs["tile"]
        self.query, self.key, self.value, offsets, *masks = self.node.operands
        self.mask = masks[0] if masks else None
        batch, heads, length, self.depth = self.query.shape
        _, key_heads, self.keys, self.width = self.value.shape
        self._share, parts = heads // key_heads, self.attrs["parts"]
        self._rows = self._share * length

        tiles, matrices = ceil_div(self._rows, self.tile.rows), batch * key_heads
        body.groups, body.group_size = parts * matrices * tiles, self.tile.items
        # Later rows of a causal attention have more keys. A GPU starts with those of a whole band
        # of matrices, so that it ends with short ones. A CPU's threads take long runs of groups,
        # so there the long and the short tiles alternate.
        down = body.argument(tiles)
        if body.target.gpu:
            nbytes = typical(self.keys) * (self.depth + self.width) * self.key.dtype.itemsize
            most = body.argument(max(_BAND_BYTES // nbytes, 1))
            first = body.integer(f"group / {down} / {most} * {most}")
            band = body.integer(f"min({body.argument(parts * matrices)} - {first}, {most})")
            own = body.integer(f"group - {first} * {down}")
            turn, task = f"{down} - 1 - {own} / {band}", f"{first} + {own} % {band}"
        else:
            n = body.integer(f"group % {down}")
            turn, task = f"{n} % 2 ? {n} / 2 : {down} - 1 - {n} / 2", f"group / {down}"
        self._top = body.integer(f"({turn}) * {self.tile.rows}")
        rest = f"{body.argument(self._rows)} - {self._top}"
        self.height = body.integer(f"min({rest}, ({INDEX}){self.tile.rows})")
        self._part, matrix = divmod(body.variable(task, parts * matrices), matrices)
        self._batch, self._key_head = divmod(matrix, key_heads)

        if self.attrs["causal"] or self.attrs["window"]:
            offset = body.value(offsets, ravel([self._batch], offsets.shape))
            self._offset = body.declare("long", offset)
        self.start, self.stop = self.visible("0")[0], self.visible(str(self.tile.rows - 1))[1]
        if not is_single(parts):
            span = body.integer(f"{body.argument(parts)} * {self.tile.keys}")
            blocks = f"({self.stop} - {self.start} + {span} - 1) / {span}"
            each = body.integer(f"{blocks} * {self.tile.keys}")
            self.start = body.integer(f"{self.start} + ({body.text(self._part)}) * {each}")
            self.stop = body.integer(f"min({self.start} + {each}, {self.stop})")
        count = f"(ulong){body.argument(self.keys)}"
        self.shrink = body.declare("float", f"as_float((63 + (uint)clz({count})) << 23)")
        """A power of two below 1 / keys. With weights this small, sums of finite values are finite.
        """

    def row(self, row: str) -> list[Index]:
        """Return the batch, head and query of `row`. Past the edge, the last row is repeated."""
        number = f"{self._top} + min(({INDEX})({row}), {self.height} - 1)"
        query, head = divmod(self.body.variable(number, self._rows), self._share)
        return [self._batch, self._key_head * self._share + head, query]

    def visible(self, row: str) -> tuple[str, str]:
        """Return the first key that `row` may see, and the one after its last."""
        body, window = self.body, min(self.attrs["window"], 2**62)
        low, high = "0", body.argument(self.keys)
        if self.attrs["causal"] or window:
            after = body.declare("long", f"{self._offset} + {body.text(self.row(row)[2])} + 1")
            if window:
                low = f"clamp({after} - {window}L, 0L, (long){high})"
            if self.attrs["causal"]:
                high = f"clamp({after}, 0L, (long){high})"
        return body.integer(low), body.integer(high)

    def key_number(self, key: str) -> Index:
        """Return the index for the C expression `key`. Past the edge, the last key is repeated."""
        last = self.body.argument(self.keys - 1, key=f"last_key{self.node.id}")
        return self.body.variable(f"min(({INDEX})({key}), {last})", self.keys)

    def key_row(self, key: Index) -> list[Index]:
        """Return the batch, head and number of one of the group's keys or values."""
        return [self._batch, self._key_head, key]

    def read(self, operand: Array, key: Index, column: Index) -> str:
        """Return the C for the elements at `column` of one of the group's keys or values."""
        term = self.body.value(operand, ravel([*self.key_row(key), column], operand.shape))
        return widen(term, FLOAT, column.width)

    def read_query(self, row: list[Index], column: Index) -> str:
        """Return the C for the elements at `column` of a query. `row` is a result of `self.row`."""
        term = self.body.value(self.query, ravel([*row, column], self.query.shape))
        return widen(term, FLOAT, column.width)

    def _rounded(self, score: object, width: int) -> str:
        """Return the C for `score`, rounded to the operands' dtype if the node asks for that."""
        if not self.attrs["round_scores"]:
            return str(score)
        return self.body.operations.cast(str(score), FLOAT, self.query.dtype, width)

    def scaled(self, product: object, width: int = 1) -> str:
        """Return the C for the score that a dot product gives before any mask."""
        score, cap = self._rounded(product, width), self.attrs["softcap"]
        score = self._rounded(f"{score} * {literal('float', self.attrs['scale'])}", width)
        if not cap:
            return score
        limit = literal("float", cap)
        ratio = self.body.declare(vector("float", width), f"{score} / {limit}")
        return f"({self.body.operations.apply('tanh', FLOAT, [ratio.text], width)}) * {limit}"

    def apply_mask(self, score: str, row: list[Index], key: Index, width: int = 1) -> None:
        """Apply the mask, if there is one, to the variable `score`."""
        if self.mask is None:
            return
        term = self.body.value(self.mask, ravel([*row, key], self.mask.shape))
        if is_bool(self.mask.dtype):
            self.body.line(f"if (!{term}) {score} = -INFINITY;")
        else:
            self.body.line(f"{score} = {self._rounded(f'{score} + {term}', width)};")

    def hide(self, score: str, key: str, visible: tuple[str, str]) -> None:
        """Set the variable `score` to -inf if `key` is outside a result of `self.visible`."""
        is_early = f"{key} < {visible[0]} || " if self.attrs["window"] else ""
        self.body.line(f"if ({is_early}{key} >= {visible[1]}) {score} = -INFINITY;")

    def raise_largest(self, largest: str, found: object, width: int = 1) -> tuple[Term, Term]:
        """Update the variable `largest` for a block whose own largest score is `found`.

        Return what to subtract from the block's scores, and the factor for all earlier weights.
        A NaN never counts as the largest. It reaches the result through its own weight.
        """
        body, kind = self.body, vector("float", width)
        new = body.declare(kind, f"{found} > {largest} ? {found} : {largest}")
        base = body.declare(kind, f"{new} == -INFINITY ? ({kind})(0) : {new}", width)
        factor = body.declare(kind, f"exp({largest} - {base})", width)
        body.line(f"{largest} = {new};")
        return base, factor

    def store(self, row: list[Index], column: Index, sums: str, largest: str, total: str) -> None:
        """Store the results at `column` of a row. A part stores `largest` and `total` with them."""
        body, node, width = self.body, self.node, column.width
        start = ravel([self._part, *row, Index()], node.shape)
        if is_single(self.attrs["parts"]):
            divisor = f"({total} == 0 ? 1 : {total})" if self.attrs["zero_masked_rows"] else total
            sums = f"{sums} * (1 / {divisor})"
        else:
            with body.block(f"if ({body.text(column.first_lane() or Index())} == 0)"):
                body.store(node, start + self.width, Term(largest))
                body.store(node, start + self.width + 1, Term(total))
        body.store(node, start + column, body.declare(vector("float", width), sums, width))
