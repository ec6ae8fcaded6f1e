"""Control flow: branches, loops and calls."""

from tensorspan.ops.control import dataflow  # noqa: F401
from tensorspan.ops.control.branches import case, cond, switch_case
from tensorspan.ops.control.loops import while_loop
from tensorspan.ops.control.sequences import foldl, foldr, map_fn, scan
from tensorspan.ops.lists import TensorArray

__all__ = [
    "TensorArray",
    "case",
    "cond",
    "foldl",
    "foldr",
    "map_fn",
    "scan",
    "switch_case",
    "while_loop",
]
