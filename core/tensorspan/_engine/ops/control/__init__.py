"""Control flow: branches, loops and calls."""

from tensorspan._engine.ops.control import dataflow  # noqa: F401
from tensorspan._engine.ops.control.branches import case, cond, switch_case
from tensorspan._engine.ops.control.loops import while_loop
from tensorspan._engine.ops.control.map_scan import foldl, foldr, map_fn, scan
from tensorspan._engine.ops.lists import TensorArray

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
