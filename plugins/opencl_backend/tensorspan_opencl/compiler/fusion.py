"""Joins expressions into kernels. This is the second half of fusion, after `inlining`.

An expression can join a kernel whose values it reads, if it reads each of them at the position that
the work item already has in a register. It can also join a kernel that reads the same buffer, which
saves a pass over that buffer.

Joining must not make two kernels wait for each other. So the kernels are numbered, each after those
that it needs. An expression joins only a kernel that comes after everything else that the
expression needs, or a kernel that nothing needs yet, which can then move to the end.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence

from tensorspan.backend import Array
from tensorspan.backend.sizes import identical, surely_at_most
from tensorspan_opencl.codegen.body import Body, is_literal
from tensorspan_opencl.codegen.indexing import Index, variable
from tensorspan_opencl.compiler.inlining import POINTWISE, Expression
from tensorspan_opencl.compiler.nodes import outline
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.rows import Rows
from tensorspan_opencl.target import Target

_MAX_NODES = 192
_TAKE_MAPS = ("map", "reduce", "matmul", "matvec", "packed_matmul", "bilinear", "scan")


class _Probes:
    """Finds where expressions read their buffers. Equal expressions are examined only once."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._found: dict[Hashable, list[tuple[int, Index]]] = {}

    def reads(self, expression: Expression, position: Index) -> list[tuple[Array, Index]]:
        """Return each array that `expression` loads to compute `position`, and where."""
        places, description = outline(expression.nodes, expression.reads)
        found = self._found.get((description, position))
        if found is None:
            root, probe = expression.root, Body(self.target, expression.reads)
            probe.value(root.operands[0] if root.op == "reduce" else root, position)
            found = self._found[description, position] = [(places[x], at) for x, at in probe.reads]
        arrays = list(places)
        return [(arrays[place], at) for place, at in found]


class _Draft:
    """A kernel that more expressions may still join."""

    def __init__(self, expression: Expression, probes: _Probes) -> None:
        self.probes, self.target = probes, probes.target
        self.expressions: list[Expression] = []
        self.roots: set[Array] = set()
        self.buffers: set[Array] = set()
        self.numbers: set[Array] = set()
        self.kind = _kind(expression)
        self.size = _domain(expression)
        self.rows: Rows | None = None
        self.needs: set[_Draft] = set()
        self.is_needed = False
        self.number = self.level = self.node_count = 0

    def add(self, expression: Expression) -> None:
        """Make `expression` a part of this kernel."""
        self.expressions.append(expression)
        self.roots.add(expression.root)
        self.buffers |= {expression.root, *expression.reads}
        self.numbers |= _numbers(expression)
        self.node_count += len(expression.nodes)
        if expression.root.op == "reduce":
            self.kind, self.rows = "reduce", Rows.of_node(expression.root)

    def accepts(self, expression: Expression) -> bool:
        """Whether `expression` fits this kernel's loops, and stays within its limits."""
        arguments = len(self.buffers | expression.reads.keys()) + len(
            self.numbers | _numbers(expression)
        )
        if (
            self.node_count + len(expression.nodes) > _MAX_NODES
            or arguments >= self.target.max_buffers
        ):
            return False
        kind, size, rows = _kind(expression), _domain(expression), self.rows
        if self.roots.isdisjoint(expression.reads) and kind != self.kind:
            return False
        if kind == "reduce":
            rows = Rows.of_node(expression.root)
            if self.kind not in ("map", "reduce") or (self.rows and not self.rows.match(rows)):
                return False
        elif kind != "map" or self.kind not in _TAKE_MAPS:
            return False

        if rows is None:
            here = variable("here", self.size)
            return identical(size, self.size) and self._reads_only(expression, here, {size: here})
        row = variable("row", rows.count)
        homes = {rows.count: row, self.size: rows.position(row, variable("step", rows.length))}
        # A row that is cut into parts has no total until a later kernel has combined them.
        if rows.is_split and any(x.op == "reduce" for x in self.roots & expression.reads.keys()):
            return False
        is_per_row = kind == "map" and identical(size, rows.count) and not rows.is_split
        fits = is_per_row or identical(size, self.size)
        return fits and self._reads_only(expression, homes[size], homes)

    def _reads_only(self, expression: Expression, position: Index, homes: dict[int, Index]) -> bool:
        """Whether `expression`, at `position`, reads this kernel's roots only from registers.

        `homes` maps the size of a root to the position at which a work item computes it.
        """
        if self.roots.isdisjoint(expression.reads):
            return True
        if not self.roots.isdisjoint(expression.chosen):
            return False
        # A value that is computed once for each row cannot read one that is computed along the row.
        return all(
            at == homes[array.size] and surely_at_most(array.size, _domain(expression))
            for array, at in self.probes.reads(expression, position)
            if array in self.roots
        )


def _kind(expression: Expression) -> str:
    """Return the kind of kernel that `expression` needs: `map`, or the op of its root."""
    return "map" if expression.root.op in POINTWISE else str(expression.root.op)


def _numbers(expression: Expression) -> set[Array]:
    """Return the nodes of `expression` that each take a number as a kernel argument."""
    return {x for x in expression.nodes if x.op in ("full", "gather") and not is_literal(x)}


def _domain(expression: Expression) -> int:
    """Return how many positions `expression` visits: for a reduction, all of its operand."""
    return (expression.root.operands[0] if expression.root.op == "reduce" else expression.root).size


def fuse(
    expressions: Sequence[Expression], outputs: Sequence[Array], target: Target
) -> list[list[Kernel]]:
    """Join `expressions` into kernels, and sort those into levels.

    A kernel needs only the results of earlier levels, so the kernels of one level can share a
    launch.
    """
    drafts = _join(_by_depth(expressions), target)
    for draft in drafts:
        draft.level = max((needed.level + 1 for needed in draft.needs), default=0)
    levels: list[list[Kernel]] = [[] for _ in range(max((x.level + 1 for x in drafts), default=0))]
    stored = {*outputs, *(array for draft in drafts for array in draft.buffers - draft.roots)}
    for draft in drafts:
        roots = [expression.root for expression in draft.expressions]
        kernel = Kernel(
            kind=draft.kind,
            roots={expression.root: list(expression.reads) for expression in draft.expressions},
            reads=frozenset(draft.buffers - draft.roots),
            writes=[root for root in roots if root in stored],
            nodes=[node for expression in draft.expressions for node in expression.nodes],
        )
        # Maps that no kernel reads, such as an optimizer's updates, go to the last level to share a
        # launch.
        levels[-1 if draft.kind == "map" and not draft.is_needed else draft.level].append(kernel)
    return levels


def _by_depth(expressions: Sequence[Expression]) -> list[Expression]:
    """Sort `expressions` by the length of the longest chain of expressions that leads to each."""
    depths: dict[Array, int] = {}
    for expression in expressions:
        depths[expression.root] = max((depths.get(x, 0) for x in expression.reads), default=0) + 1
    return sorted(expressions, key=lambda expression: depths[expression.root])


def _join(expressions: Sequence[Expression], target: Target) -> list[_Draft]:
    """Put each expression into the first kernel that accepts it, or else into a new one."""
    numbers, probes = itertools.count(1), _Probes(target)
    made_by: dict[Array, _Draft] = {}
    last_reader: dict[Array, _Draft] = {}
    readers = Counter(x for expression in expressions for x in expression.reads)
    for expression in expressions:
        needs = {made_by[x] for x in expression.reads if x in made_by}
        latest = max((draft.number for draft in needs), default=0)
        streamed = [x for x in expression.reads if identical(x.size, _domain(expression))]
        candidates = sorted(needs, key=lambda draft: -draft.number)
        if not target.gpu and any(x.op == "matmul" and readers[x] > 1 for x in streamed):
            # Such a tail, as of Adam, has many buffers, and a CPU would cross them tile by tile.
            candidates = [draft for draft in candidates if draft.kind != "matmul"]
        candidates += (last_reader[x] for x in streamed if x in last_reader)
        for draft in dict.fromkeys(candidates):
            if (draft.number >= latest or not draft.is_needed) and draft.accepts(expression):
                break
        else:
            draft = _Draft(expression, probes)
        if not draft.is_needed:
            draft.number = next(numbers)
        draft.add(expression)
        for needed in needs - {draft}:
            draft.needs.add(needed)
            needed.is_needed = True
        made_by[expression.root] = draft
        last_reader.update(dict.fromkeys(streamed, draft))
    return sorted(set(made_by.values()), key=lambda draft: draft.number)
