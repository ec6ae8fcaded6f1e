"""The lowering rule for products of one row, which joins those that share the row into one node."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from tensorspan.backend import Array, Node, Program, Value, composites, is_half
from tensorspan_opencl.compiler.nodes import new_node
from tensorspan_opencl.extents import is_single, is_symbolic
from tensorspan_opencl.schedules.matvec import LONGEST_VECTOR, PIECE_BYTES, Layout
from tensorspan_opencl.schedules.matvec_gpu import can_prepare
from tensorspan_opencl.target import Target

_LEAST_SIZE, _MOST_JOINED = 32, 4
# A matrix that is more than this many times as deep as it is wide is better cut along its depth.
_STEEPEST = 16


class Matvecs:
    """The products of a program that become `matvec` nodes."""

    def __init__(self, program: Program, target: Target) -> None:
        self._target = target
        self.makers = {node.output.id: node for node in program.nodes}
        self.joined: dict[int, list[Node]] = {}
        """For each such product's id, the products that share its node, itself among them."""
        latest: defaultdict[Hashable, list[Node]] = defaultdict(list)
        for node in program.nodes:
            if node.op not in ("matmul", "packed_matmul") or not self._suits(node):
                continue
            row, *weights = node.inputs
            # Only weights that the program is given are sure not to follow from another product.
            are_given = all(self._source(x).id not in self.makers for x in weights)
            kind = self._layout(node), node.attrs, *(x.dtype for x in weights)
            key = (self._source(row, ["reshape"]).id, *kind) if are_given else node.output.id
            if len(latest[key]) == min(_MOST_JOINED, target.max_buffers // 8):
                del latest[key]
            latest[key].append(node)
            self.joined[node.output.id] = latest[key]

    def _source(self, value: Value, views: Sequence[str] = ("reshape", "transpose")) -> Value:
        """Return the value of which `value` is a view."""
        while (node := self.makers.get(value.id)) and node.op in views:
            value = node.inputs[0]
        return value

    def _layout(self, node: Node) -> Layout:
        if node.op == "packed_matmul":
            return "packed"
        maker = self.makers.get(self._source(node.inputs[1], ["reshape"]).id)
        return "by column" if maker and maker.op == "transpose" else "by depth"

    def _suits(self, node: Node) -> bool:
        """Whether the schedules take a product, and are quicker for it than a plain reduction."""
        (row, weights, *_), (*rows, columns) = node.inputs, node.output.shape
        depth, target = row.shape[-1], self._target
        if not is_single(math.prod(rows)) or is_symbolic(depth) or is_symbolic(columns):
            return False
        is_even = {
            "by depth": columns % 4 == 0 or not target.gpu,
            "by column": depth % 8 == 0,
            "packed": node.attrs.get("bits") in (4, 8) and weights.shape[-1] % PIECE_BYTES == 0,
        }[self._layout(node)]
        return (
            is_even
            and (row.dtype == np.float32 or is_half(row.dtype))
            and min(depth, columns) >= _LEAST_SIZE
            and depth <= min(LONGEST_VECTOR, _STEEPEST * columns)
            and (not target.gpu or (target.group_size >= 32 and target.local_bytes >= 2**14))
        )

    def lower(
        self, products: Sequence[Node], row: Array, weights: Sequence[Sequence[Array]]
    ) -> dict[int, Array]:
        """Return the results of the joined `products` by id, given the `weights` of each."""
        layout, widths = self._layout(products[0]), tuple(x.output.size for x in products)
        if layout != "packed":
            matrices = [x.reshape(x.shape[-2:]) for (x,) in weights]
            weights = [[composites.swapped(x) if layout == "by column" else x] for x in matrices]
        whole = new_node(
            "matvec",
            np.float32,
            [sum(widths)],
            row,
            *(x for each in weights for x in each),
            layout=layout,
            widths=widths,
            bits=products[0].attrs.get("bits", 0),
            prepares=not self._target.gpu or can_prepare(row.size, self._target),
        ).astype(row.dtype)
        return {
            node.output.id: whole[sum(widths[:i]) : sum(widths[: i + 1])].reshape(node.output.shape)
            for i, node in enumerate(products)
        }
