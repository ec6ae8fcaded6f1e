"""How much a file may ask for. Real models stay far below each limit."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorspan._engine.graph.limits import FUNCTION_DEPTH as FUNCTION_DEPTH
from tensorspan._engine.graph.limits import NESTING as NESTING
from tensorspan._engine.graph.limits import RANK as RANK
from tensorspan._engine.graph.limits import check as check

FILE_BYTES = 2**31 - 1
"""The size of a graph file, which is also the most that protobuf reads."""
CONSTANT_BYTES = 2**31
TENSOR_BYTES = 2**40
"""The size of any other tensor: a variable, or a node's output as far as its shape is known."""
OUTPUTS = 100_000
"""Of one node."""
TOSA_DEPTH = 32
"""How deep the blocks of a TOSA file may nest."""
INLINED_NODES = 1_000_000
"""The size of a graph once every call is replaced by its function."""
IMPLIED_BYTES = 2**27
"""The memory for all that a file implies without spelling it out."""


def check_shape(shape: Sequence[int | None], item_bytes: int, limit: int) -> None:
    check(len(shape), RANK, "the rank of a tensor")
    # numpy refuses huge sizes even beside a zero.
    if (nbytes := math.prod(size or 1 for size in shape) * item_bytes) > limit:
        check(nbytes, limit, f"the size in bytes of a tensor of shape {list(shape)}")


class Allowance:
    """Counts the memory that one file implies, so that many small requests are refused too."""

    def __init__(self, held: int = 0) -> None:
        self._spent = -held

    def spend(self, nbytes: int) -> None:
        self._spent += max(nbytes, 0)
        what = "the memory in bytes that the file asks for without holding the data"
        check(self._spent, IMPLIED_BYTES, what)
