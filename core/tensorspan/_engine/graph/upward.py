"""The only way to call a higher layer: a table that those layers fill as they are imported."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from tensorspan._engine.graph.graph import Graph
    from tensorspan._engine.graph.op import Op
    from tensorspan._engine.graph.operation import Operation
    from tensorspan._engine.graph.tensor import IndexedSlices, Tensor


class _Convert(Protocol):
    def __call__(
        self, value: Any, dtype: Any = None, name: str | None = None, preferred_dtype: Any = None
    ) -> Tensor: ...


class Upward:
    # From ops/.
    apply: Callable[[Op, tuple[Any, ...], str | None], Operation]
    convert_to_tensor: _Convert
    densify: Callable[[IndexedSlices], Tensor]
    operators: dict[str, Callable[..., Tensor]]
    """By the special method's name without its underscores: "add", "neg", "getitem"."""
    to_math: Callable[[Tensor], str]
    load_ops: Callable[[], None]
    """Registers the families of ops that are not imported with the package."""
    # From planner/.
    replace_loops: Callable[[list[Operation], list[Tensor]], None]
    """Turns the Switch/Merge loops with these Exits into `While` operations."""
    # From runtime/.
    evaluate: Callable[[Tensor | Operation, Any, Any], Any]
    """Takes what to run, the feeds, and a session or None."""
    # From formats/.
    as_graph_def: Callable[[Graph, bool], Any]
    parse_from_string: Callable[[str], Graph]
    write_bytes: Callable[[str | os.PathLike[str], bytes], None]


upward = Upward()
upward.operators = {}
