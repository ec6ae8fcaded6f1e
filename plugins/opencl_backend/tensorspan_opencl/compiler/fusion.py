"""The second half of fusion: joining stages into kernels.

A stage joins a kernel that it reads from, if it reads each of that kernel's values just where the
work item has it in a register. It may also join one that reads the same data. Kernels are numbered
so that each comes after those that it needs. A stage joins only a kernel that is after all else
that the stage needs, or one that nothing needs yet, which can move to the end. So no cycle forms.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tensorspan.backend import Array
from tensorspan_opencl.codegen.body import Body, is_literal
from tensorspan_opencl.codegen.indexing import Index, variable
from tensorspan_opencl.compiler.inlining import POINTWISE, Stage
from tensorspan_opencl.schedules.kernel import Kernel
from tensorspan_opencl.schedules.rows import Rows
from tensorspan_opencl.target import Target

_MAX_NODES = 192


class _Group:
    """A kernel that is still growing."""

    def __init__(self, stage: Stage, target: Target) -> None:
        self.target = target
        self.stages: list[Stage] = []
        self.roots: set[Array] = set()
        self.buffers: set[Array] = set()
        self.numbers: set[Array] = set()
        self.kind = _kind(stage)
        self.size = _domain(stage)
        self.rows: Rows | None = None
        self.needs: set[_Group] = set()
        self.is_needed = False
        self.number = self.level = self.node_count = 0

    def add(self, stage: Stage) -> None:
        self.stages.append(stage)
        self.roots.add(stage.root)
        self.buffers |= {stage.root, *stage.reads}
        self.numbers |= _numbers(stage)
        self.node_count += len(stage.nodes)
        if stage.root.op == "reduce":
            self.kind, self.rows = "reduce", Rows.of_node(stage.root)

    def accepts(self, stage: Stage) -> bool:
        arguments = len(self.buffers | stage.reads.keys()) + len(self.numbers | _numbers(stage))
        if self.node_count + len(stage.nodes) > _MAX_NODES or arguments >= self.target.max_buffers:
            return False
        kind, size, rows = _kind(stage), _domain(stage), self.rows
        if self.roots.isdisjoint(stage.reads) and kind != self.kind:
            return False
        if kind == "reduce":
            rows = Rows.of_node(stage.root)
            if self.kind not in ("map", "reduce") or self.rows not in (None, rows):
                return False
        elif kind != "map" or self.kind not in ("map", "reduce", "matmul", "bilinear"):
            return False

        if rows is None:
            here = variable("here", self.size)
            return size == self.size and self._reads_only(stage, here, {size: here})
        row = variable("row", rows.count)
        homes = {rows.count: row, self.size: rows.position(row, variable("step", rows.length))}
        if rows.parts > 1 and any(x.op == "reduce" for x in self.roots & stage.reads.keys()):
            return False
        fits = size == self.size or (kind == "map" and size == rows.count and rows.parts == 1)
        return fits and self._reads_only(stage, homes[size], homes)

    def _reads_only(self, stage: Stage, position: Index, homes: dict[int, Index]) -> bool:
        """Whether the stage, at `position`, reads each root at the home for a value of its size."""
        if self.roots.isdisjoint(stage.reads):
            return True
        if not self.roots.isdisjoint(stage.chosen):
            return False
        trial = Body(self.target, stage.reads)
        trial.value(stage.root.operands[0] if stage.root.op == "reduce" else stage.root, position)
        # What is computed once for each row cannot read what is computed along the row.
        return all(
            at == homes[array.size] and array.size <= _domain(stage)
            for array, at in trial.reads
            if array in self.roots
        )


def _kind(stage: Stage) -> str:
    return "map" if stage.root.op in POINTWISE else str(stage.root.op)


def _numbers(stage: Stage) -> set[Array]:
    """The nodes that each need a number passed."""
    return {x for x in stage.nodes if x.op in ("full", "gather") and not is_literal(x)}


def _domain(stage: Stage) -> int:
    """How many positions the stage visits."""
    return (stage.root.operands[0] if stage.root.op == "reduce" else stage.root).size


def fuse(stages: Sequence[Stage], outputs: Sequence[Array], target: Target) -> list[list[Kernel]]:
    """Kernels in levels. Each needs only the results of earlier levels."""
    groups = _join(_by_depth(stages), target)
    for group in groups:
        group.level = max((needed.level + 1 for needed in group.needs), default=0)
    levels: list[list[Kernel]] = [[] for _ in range(max((g.level + 1 for g in groups), default=0))]
    stored = {*outputs, *(array for group in groups for array in group.buffers - group.roots)}
    for group in groups:
        roots = [stage.root for stage in group.stages]
        kernel = Kernel(
            kind=group.kind,
            roots={stage.root: list(stage.reads) for stage in group.stages},
            reads=frozenset(group.buffers - group.roots),
            writes=[root for root in roots if root in stored],
            nodes=[node for stage in group.stages for node in stage.nodes],
        )
        # Maps that nothing waits for, such as an optimizer's updates, gather at the end.
        levels[-1 if group.kind == "map" and not group.is_needed else group.level].append(kernel)
    return levels


def _by_depth(stages: Sequence[Stage]) -> list[Stage]:
    depths: dict[Array, int] = {}
    for stage in stages:
        depths[stage.root] = max((depths.get(x, 0) for x in stage.reads), default=0) + 1
    return sorted(stages, key=lambda stage: depths[stage.root])


def _join(stages: Sequence[Stage], target: Target) -> list[_Group]:
    numbers = itertools.count(1)
    made_by: dict[Array, _Group] = {}
    last_reader: dict[Array, _Group] = {}
    for stage in stages:
        needs = {made_by[x] for x in stage.reads if x in made_by}
        latest = max((group.number for group in needs), default=0)
        streamed = [x for x in stage.reads if x.size == _domain(stage)]
        candidates = sorted(needs, key=lambda group: -group.number)
        candidates += (last_reader[x] for x in streamed if x in last_reader)
        for group in dict.fromkeys(candidates):
            if (group.number >= latest or not group.is_needed) and group.accepts(stage):
                break
        else:
            group = _Group(stage, target)
        if not group.is_needed:
            group.number = next(numbers)
        group.add(stage)
        for needed in needs - {group}:
            group.needs.add(needed)
            needed.is_needed = True
        made_by[stage.root] = group
        last_reader.update(dict.fromkeys(streamed, group))
    return sorted(set(made_by.values()), key=lambda group: group.number)
