"""Groups nodes into expressions, by deciding which are computed where they are read.

This is the first half of fusion. The pass walks from the outputs back to the inputs. It inlines a
node into its readers unless that would repeat work or make an expression too large. Any other node
becomes the root of a new expression. `fusion` then joins expressions into kernels, so that many
roots are never stored either.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tensorspan.backend import Array, ancestors
from tensorspan.backend.sizes import identical, surely_at_most
from tensorspan_opencl.codegen.body import is_literal
from tensorspan_opencl.codegen.choices import CHOICES
from tensorspan_opencl.codegen.operations import COSTLY, OPS
from tensorspan_opencl.codegen.views import VIEWS, keeps_positions
from tensorspan_opencl.extents import typical
from tensorspan_opencl.schedules.chunks import source_of
from tensorspan_opencl.schedules.matvec import is_statistic, matrices_of
from tensorspan_opencl.target import Target

IN_PLACE = frozenset({"append", "scatter", "scatter_sorted"})
"""The ops that write their result into the buffer of their first operand."""
POINTWISE = OPS | VIEWS | {*CHOICES, "full", "iota"}
"""The ops for which any one element of the result can be computed on its own."""
# These ops are not pointwise, but they read each element of their operands only once.
_READ_ONCE = frozenset(
    {"append", "count_digits", "first_extreme", "place_digits", "reduce", "scan", "sort_runs"}
)

# These limits keep a kernel quick to build. They bound the nodes of an expression, the movement ops
# between its root and a node, and the places into which one node is inlined.
_MAX_NODES = 96
_MAX_PATH = 8
_MAX_COPIES = 16


@dataclass(eq=False)
class Expression:
    """A node, called the root, together with the nodes that are inlined into it."""

    root: Array
    nodes: list[Array] = field(default_factory=list)
    """The root and the inlined nodes. A node is listed once for each copy of its code."""
    reads: dict[Array, None] = field(default_factory=dict)
    """The program inputs and the other roots that the expression reads."""
    chosen: set[Array] = field(default_factory=set)
    """The members of `reads` that are read through an op of `CHOICES`, such as pad or gather."""
    leaves: int = 1
    """An upper limit on the kernel arguments that the expression reads. It grows as nodes are
    inlined.
    """


class _Repeats(IntEnum):
    """How often a reader asks for each element of a value."""

    ONCE = 0
    BROADCAST = 1
    IN_A_LOOP = 2


class _Use(NamedTuple):
    """One way in which an expression reads a node."""

    expression: Expression
    path: tuple[Hashable, ...] = ()
    """The movement ops between the root and the node. Uses with equal paths read the same position.
    """
    repeats: _Repeats = _Repeats.ONCE
    is_chosen: bool = False
    is_prepared: bool = False
    """Whether the node goes into the vector of a `matvec` that prepares that vector itself."""


def find_expressions(outputs: Sequence[Array], target: Target) -> list[Expression]:
    """Return the expressions that compute `outputs`. Each comes after those that it reads."""
    expressions: list[Expression] = []
    uses: defaultdict[Array, dict[_Use, None]] = defaultdict(dict)
    needs_memory, nodes = set(outputs), ancestors(outputs)
    untailed = _outside_tails(nodes)
    for node in reversed(nodes):
        own = list(uses.pop(node, ()))
        is_prepared = node in untailed and all(
            use.is_prepared and use.expression is own[0].expression for use in own
        )
        if node in needs_memory or not _can_inline(node, own, is_prepared, target):
            for use in own:
                use.expression.reads[node] = None
                use.expression.chosen.update([node] * use.is_chosen)
            if node.op is None or not node.size:
                continue
            expressions.append(Expression(node))
            own = [_Use(expressions[-1])]
        if node.op in IN_PLACE:
            needs_memory.update(_overwritten_by(node))
        elif node.op == "packed_matmul":
            needs_memory.add(node.operands[1])  # The weights are read as words.
        elif node.op == "matvec" and node.attrs["bits"]:
            needs_memory.update(matrix.operands[0] for matrix in matrices_of(node))
        elif (tile := node.attrs.get("tile")) and tile.uses_tensor_cores:
            # Tensor cores copy their operands straight from buffers.
            needs_memory.update(map(source_of, node.operands[:3]))
        for use in own:
            use.expression.nodes.append(node)
            use.expression.leaves += _new_leaves(node)
            for number, operand in enumerate(node.operands):
                uses[operand][_use_of(node, number, use)] = None
    return expressions[::-1]


def _outside_tails(nodes: Sequence[Array]) -> set[Array]:
    """Return the nodes that no earlier product's kernel can compute, but a later `matvec` can.

    Each follows from a statistic of a whole vector, or from the results of joined products.
    """
    found: set[Array] = set()
    for node in nodes if any(x.op == "matvec" for x in nodes) else ():
        are_joined = (x.op == "matvec" and len(x.attrs["widths"]) > 1 for x in node.operands)
        follows = any(are_joined) or not found.isdisjoint(node.operands)
        if is_statistic(node) or (node.op in POINTWISE and follows):
            found.add(node)
    return found


def _overwritten_by(node: Array) -> list[Array]:
    """Return the operands that an op of `IN_PLACE` writes into, each of which needs a buffer."""
    table, excesses = node.operands[0], node.operands[3:]
    return [table, *excesses] if node.op == "scatter" else [table]


def _new_leaves(node: Array) -> int:
    """Return how many more kernel arguments an expression may need if `node` is inlined."""
    return max(sum(not is_literal(x) for x in node.operands) - 1, 0) + (node.op == "gather")


def _can_inline(node: Array, uses: Sequence[_Use], is_prepared: bool, target: Target) -> bool:
    """Whether `node` should be computed at each of its `uses`, in place of being stored."""
    if (node.op not in POINTWISE and not is_prepared) or "is_stored" in node.attrs:
        return False
    if not node.operands:
        return True
    # The limits are higher for a view, since storing one can take far more memory than its operand
    # has.
    room = 2 if node.op in VIEWS else 1
    if len(uses) > _MAX_COPIES * room:
        return False
    for expression, path, *_ in uses:
        leaves = expression.leaves + _new_leaves(node) * sum(
            use.expression is expression for use in uses
        )
        too_wide = leaves >= target.max_buffers and _new_leaves(node)
        if (
            too_wide
            or len(expression.nodes) >= _MAX_NODES + 16 * room
            or len(path) >= _MAX_PATH * room
        ):
            return False
    if is_prepared or _is_free(node):
        return True
    is_costly = node.op in COSTLY or node.op == "random_bits"
    return len(uses) == 1 and uses[0].repeats <= (
        _Repeats.ONCE if is_costly else _Repeats.BROADCAST
    )


def _is_free(node: Array) -> bool:
    """Whether computing an element of `node` costs about as little as loading it would."""
    if node.op == "cast":
        source = node.operands[0].dtype
        is_low_half = source == np.int64 and node.dtype == np.int32
        return is_low_half or node.dtype.itemsize >= source.itemsize
    if node.op == "shift_right":
        return is_literal(node.operands[1])
    return node.op in (*VIEWS, "to_scaled") or (node.op in CHOICES and node.op != "random_bits")


def _use_of(node: Array, number: int, use: _Use) -> _Use:
    """Return the use that `node`, which is itself read by `use`, makes of its operand `number`."""
    (expression, path, repeats, is_chosen, is_prepared), operand = use, node.operands[number]
    if node.op in _READ_ONCE:
        return _Use(expression, (node.id,) * is_prepared, is_prepared=is_prepared)
    if node.op == "attention" and node.attrs["tile"].schedule == "thin":
        return _Use(expression, (number,), _Repeats.BROADCAST)
    if node.op not in POINTWISE:
        is_prepared = number == 0 and node.attrs.get("prepares", False)
        return _Use(expression, (number,), _Repeats.IN_A_LOOP, is_prepared=is_prepared)
    if node.op in CHOICES:
        path = (*path, (node.id, number))
    elif not keeps_positions(node, operand):
        path = (*path, (node.shape, operand.shape, node.attrs if node.op in VIEWS else None))
    if _is_smaller(operand.size, node.size) and node.op not in ("pad", "spread", "concat"):
        in_a_loop = node.op == "unfold" or expression.root.op not in POINTWISE
        repeats = max(repeats, _Repeats.IN_A_LOOP if in_a_loop else _Repeats.BROADCAST)
    return _Use(expression, path, repeats, is_chosen or node.op in CHOICES, is_prepared)


def _is_smaller(size: int, other: int) -> bool:
    """Whether `size` is less than `other` as a rule, if not in every call."""
    if identical(size, other):
        return False
    return typical(size) < typical(other) or surely_at_most(size, other)
