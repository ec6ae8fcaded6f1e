"""Which values share memory, and so which arrays a node may overwrite or a program may return."""

from __future__ import annotations

from collections import defaultdict

from tensorspan.backend import Node, Program, Value
from tensorspan.backend.sizes import identical
from tensorspan_numpy.kernels import BUILDERS


class Storage:
    """Each block of memory is named by the value that first held it."""

    def __init__(self, program: Program) -> None:
        self._block = {value.id: value.id for value in program.inputs}
        # The values that cover, once each, all elements of a block that belongs to the program.
        self._owners = {program.inputs[position].id for position in program.donated}
        for node in program.nodes:
            self._add(node)

        self._last_read: dict[int, int] = {}
        for position, node in enumerate(program.nodes):
            self._last_read |= {value.id: position for value in (*node.inputs, node.output)}
        self._last_read |= {value.id: len(program.nodes) for value in program.outputs}
        self._block_ends: dict[int, int] = defaultdict(int)
        for value_id, position in self._last_read.items():
            block = self._block[value_id]
            self._block_ends[block] = max(self._block_ends[block], position)
        self._returned: set[int] = set()

    def _add(self, node: Node) -> None:
        result, kind = node.output.id, BUILDERS[node.op].result
        self._block[result] = self._block[node.inputs[0].id] if kind == "view" else result
        if kind == "new" or (node.op == "reshape" and node.inputs[0].id in self._owners):
            self._owners.add(result)

    def dies_at(self, value: Value, position: int) -> bool:
        return self._last_read[value.id] == position

    def may_overwrite(self, operand: Value, node: Node, position: int) -> bool:
        """Whether the node at `position` may write its result over `operand`."""
        block = self._block[operand.id]
        return (
            operand.id in self._owners
            and self._block_ends[block] == position
            and operand.dtype == node.output.dtype
            and identical(operand.shape, node.output.shape)
            and all(x.id == operand.id or self._block[x.id] != block for x in node.inputs)
        )

    def hand_over(self, output: Value) -> bool:
        """Give an output's memory to the caller. False if the caller must get a copy."""
        block = self._block[output.id]
        if output.id not in self._owners or block in self._returned:
            return False
        self._returned.add(block)
        return True
