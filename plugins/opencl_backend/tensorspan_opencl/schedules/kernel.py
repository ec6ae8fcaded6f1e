"""What a schedule is given."""

from __future__ import annotations

from dataclasses import dataclass

from tensorspan.backend import Array


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """Values that are computed together."""

    kind: str
    """`map`, or the op that shapes the loops, such as `reduce` or `matmul`."""
    roots: dict[Array, list[Array]]
    """In order, each with the other roots and the buffers that it reads."""
    reads: frozenset[Array]
    writes: list[Array]
    nodes: list[Array]

    @property
    def visits(self) -> int:
        """The size of the largest value that it computes or reduces."""
        return max((x.operands[0] if x.op == "reduce" else x).size for x in self.nodes)

    @property
    def first(self) -> Array:
        return next(iter(self.roots))
