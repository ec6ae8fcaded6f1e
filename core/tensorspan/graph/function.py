"""Sub-graphs: the branches, loop bodies and functions that control flow runs."""

from __future__ import annotations

from tensorspan.graph.graph import Graph
from tensorspan.graph.operation import Operation
from tensorspan.graph.tensor import Tensor


class Function(Graph):
    """A graph with parameters and results, inside another."""

    def __init__(self, name: str, outer: Graph) -> None:
        super().__init__()
        self.name = name
        self.outer = outer
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.effects: list[Operation] = []
        """Operations that run whenever the function does, though no output needs them."""
        self.captured = 0
        """How many of the last inputs are outer tensors themselves, so a variable stays one."""

    @property
    def root(self) -> Graph:
        return self.outer.root
