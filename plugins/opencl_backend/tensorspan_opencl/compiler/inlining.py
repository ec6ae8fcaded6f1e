"""The first half of fusion: which values to compute where they are read.

Going from the outputs back, a node is inlined into its readers unless that would repeat work. Any
other node is the root of a stage. `fusion` then joins stages into kernels, so that many roots never
reach memory either.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from tensorspan.backend import Array, ancestors
from tensorspan_opencl.codegen.body import is_literal
from tensorspan_opencl.codegen.choices import CHOICES
from tensorspan_opencl.codegen.operations import COSTLY, OPS
from tensorspan_opencl.codegen.views import VIEWS, keeps_positions
from tensorspan_opencl.schedules.chunks import source_of
from tensorspan_opencl.target import Target

IN_PLACE = frozenset({"scatter", "scatter_sorted"})
POINTWISE = OPS | VIEWS | {*CHOICES, "full", "iota"}
"""The ops of which any one element can be computed on its own."""

_MAX_NODES = 96
_MAX_PATH = 8
_MAX_COPIES = 16


@dataclass(eq=False)
class Stage:
    root: Array
    nodes: list[Array] = field(default_factory=list)
    """The root and what is inlined into it, once for each copy of its code."""
    reads: dict[Array, None] = field(default_factory=dict)
    """The inputs and other roots that it reads."""
    chosen: set[Array] = field(default_factory=set)
    """Those of `reads` that an op such as pad or gather decides on at run time."""
    leaves: int = 1
    """An upper limit on `reads` and the numbers that are passed, known before they are."""


class _Repeats(IntEnum):
    """How often a reader asks for each element."""

    ONCE = 0
    BROADCAST = 1
    IN_A_LOOP = 2


class _Use(NamedTuple):
    stage: Stage
    path: tuple[Hashable, ...] = ()
    """The movements between the root and here. Uses with equal paths read the same position."""
    repeats: _Repeats = _Repeats.ONCE
    is_chosen: bool = False


def find_stages(outputs: Sequence[Array], target: Target) -> list[Stage]:
    """The stages that compute `outputs`, each after those that it reads."""
    stages: list[Stage] = []
    uses: defaultdict[Array, dict[_Use, None]] = defaultdict(dict)
    needs_memory = set(outputs)
    for node in reversed(ancestors(outputs)):
        own = list(uses.pop(node, ()))
        if node.op is None or node in needs_memory or not _can_inline(node, own, target):
            for use in own:
                use.stage.reads[node] = None
                use.stage.chosen.update([node] * use.is_chosen)
            if node.op is None or not node.size:
                continue
            stages.append(Stage(node))
            own = [_Use(stages[-1])]
        if node.op in IN_PLACE:
            needs_memory.update([node.operands[0], *node.operands[3:] * (node.op == "scatter")])
        elif node.op == "matmul" and node.attrs["tile"] and node.attrs["tile"].stages:
            needs_memory.update(map(source_of, node.operands))
        for use in own:
            use.stage.nodes.append(node)
            use.stage.leaves += _new_leaves(node)
            for number, operand in enumerate(node.operands):
                uses[operand][_use_of(node, number, use)] = None
    return stages[::-1]


def _new_leaves(node: Array) -> int:
    return max(sum(not is_literal(x) for x in node.operands) - 1, 0) + (node.op == "gather")


def _can_inline(node: Array, uses: Sequence[_Use], target: Target) -> bool:
    if node.op not in POINTWISE:
        return False
    if not node.operands:
        return True
    # A view gets more room, since it may be far larger than its operand.
    room = 2 if node.op in VIEWS else 1
    if len(uses) > _MAX_COPIES * room:
        return False
    for stage, path, *_ in uses:
        leaves = stage.leaves + _new_leaves(node) * sum(use.stage is stage for use in uses)
        too_wide = leaves >= target.max_buffers and _new_leaves(node)
        if too_wide or len(stage.nodes) >= _MAX_NODES + 16 * room or len(path) >= _MAX_PATH * room:
            return False
    if _is_free(node):
        return True
    is_costly = node.op in COSTLY or node.op == "random_bits"
    return len(uses) == 1 and uses[0].repeats <= (
        _Repeats.ONCE if is_costly else _Repeats.BROADCAST
    )


def _is_free(node: Array) -> bool:
    """Whether computing an element costs about as little as loading it would."""
    if node.op == "cast":
        return node.dtype.itemsize >= node.operands[0].dtype.itemsize
    return node.op in VIEWS or (node.op in CHOICES and node.op != "random_bits")


def _use_of(node: Array, number: int, use: _Use) -> _Use:
    """How a use of `node` uses its operand `number`."""
    (stage, path, repeats, is_chosen), operand = use, node.operands[number]
    if node.op not in POINTWISE:
        reads_once = node.op in ("reduce", "scan")
        return _Use(stage) if reads_once else _Use(stage, (number,), _Repeats.IN_A_LOOP)
    if node.op in CHOICES:
        path = (*path, (node.id, number))
    elif not keeps_positions(node, operand):
        path = (*path, (node.shape, operand.shape, node.attrs if node.op in VIEWS else None))
    if operand.size < node.size and node.op not in ("pad", "spread", "concat"):
        in_a_loop = node.op == "unfold" or stage.root.op not in POINTWISE
        repeats = max(repeats, _Repeats.IN_A_LOOP if in_a_loop else _Repeats.BROADCAST)
    return _Use(stage, path, repeats, is_chosen or node.op in CHOICES)
