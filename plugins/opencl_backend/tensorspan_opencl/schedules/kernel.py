"""The description of a kernel, which fusion makes and a schedule writes the code for."""

from __future__ import annotations

from dataclasses import dataclass

from tensorspan.backend import Array
from tensorspan_opencl.extents import typical


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """The values that one kernel computes together."""

    kind: str
    """The schedule to use: `map`, or the op that shapes the loops, such as `reduce` or `matmul`."""
    roots: dict[Array, list[Array]]
    """The roots of the kernel's expressions, in order. Each maps to the other roots and the buffers
    it reads.
    """
    reads: frozenset[Array]
    """The arrays that the kernel loads from buffers."""
    writes: list[Array]
    """The roots that the kernel stores, because they are outputs or another kernel reads them."""
    nodes: list[Array]
    """All the nodes that the kernel computes, the inlined ones included."""

    @property
    def visits(self) -> int:
        """The typical size of the largest value that the kernel computes or reduces."""
        return max(typical((x.operands[0] if x.op == "reduce" else x).size) for x in self.nodes)

    @property
    def is_product(self) -> bool:
        """Whether the kernel multiplies matrices, and so does much work for each result."""
        return self.kind in ("attention", "matmul", "matvec", "packed_matmul")

    @property
    def first(self) -> Array:
        """The first root. In a matmul, scan, sort or scatter, this node shapes the loops."""
        return next(iter(self.roots))
