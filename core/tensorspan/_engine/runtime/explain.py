"""What a run would do, worked out without building or running anything."""

from __future__ import annotations

import math
import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tensorspan._engine.graph.upward import upward
from tensorspan._engine.planner.ir import Step
from tensorspan._engine.planner.lowering.device_work import StepNodes
from tensorspan._engine.planner.placement.memory import memory_use
from tensorspan._engine.planner.placement.partition import Partitioning, Phase
from tensorspan._engine.planner.placement.placer import Placement
from tensorspan._engine.runtime.compile_stage import reviewed_partitioning
from tensorspan._engine.runtime.plan import Plan
from tensorspan._engine.runtime.report import RunReport, Transfer
from tensorspan._engine.runtime.resident import HOST, Resident
from tensorspan._engine.runtime.run import Run
from tensorspan._engine.runtime.stage import Stage
from tensorspan._engine.runtime.stage_choice import matching_stage
from tensorspan._engine.runtime.state import SessionState
from tensorspan.backend.sizes import current
from tensorspan.errors import UnavailableError, printable, require

_COLOURS = ("#a6cee3", "#b2df8a", "#fdbf6f", "#cab2d6", "#fb9a99", "#ffff99")
_OPS_SHOWN = 12


@dataclass(frozen=True)
class PartitionSummary:
    """One program of an explained run.

    `runs` is "each run", "once" for work on constants, or "at commit" for a sparse update.
    """

    device: str
    runs: str
    ops: tuple[str, ...]
    reason: str
    """Why its ops are on that device."""


class Estimate(NamedTuple):
    """The expected seconds of one run and of the build, for a placement that prefers a device."""

    seconds: float
    build_seconds: float


class MemoryUse(NamedTuple):
    """The most bytes that a run holds on a device, and the most that the session may hold there."""

    needed: int
    budget: int | None


@dataclass(frozen=True)
class Explanation:
    """What `Session.explain` gives: where a run would work and what it would copy. It prints."""

    partitions: list[PartitionSummary] = field(default_factory=list)
    fallbacks: dict[str, str] = field(default_factory=dict)
    """For each op that is not on its first choice of device, the reason."""
    transfers: list[Transfer] = field(default_factory=list)
    """The copies that the next run would make; what is cached already is not among them."""
    host_steps: list[str] = field(default_factory=list)
    undecided: list[str] = field(default_factory=list)
    """Ops that wait for a host step or a computed shape, and are placed only when that is known."""
    estimates: dict[str, Estimate] = field(default_factory=dict)
    """If cost chose the placement, the estimates for each device that was considered."""
    timings: dict[str, float] = field(default_factory=dict)
    """If placements have been on trial, the usual seconds of a run with each device preferred."""
    memory: dict[str, MemoryUse] = field(default_factory=dict)
    _edges: dict[tuple[str, str], list[Transfer]] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        sections = {
            "Partitions": [
                f"{i}. {part.device}, {part.runs}: {_some(part.ops, ', ')} ({part.reason:.400})"
                for i, part in enumerate(self.partitions)
            ],
            "Fallbacks": [f"{op}: {reason}" for op, reason in self.fallbacks.items()],
            "Estimates": [
                f"{name}: {x.seconds * 1e3:.3g} ms a run, after {x.build_seconds:.2g} s to build"
                for name, x in self.estimates.items()
            ],
            "Timings": [f"{name}: {x * 1e3:.3g} ms a run" for name, x in self.timings.items()],
            "Memory": [
                f"{name}: {x.needed:,} bytes" + ("" if x.budget is None else f" of {x.budget:,}")
                for name, x in self.memory.items()
            ],
            "Transfers": [
                f"{x.tensor}: {x.source} -> {x.destination}, {x.nbytes:,} bytes"
                for x in self.transfers
            ],
            "Host steps": self.host_steps,
            "Placed during the run": [_some(self.undecided, ", ")] * bool(self.undecided),
        }
        return (
            "\n".join(
                "\n  ".join([title, *map(printable, lines)])
                for title, lines in sections.items()
                if lines
            )
            or "Nothing to compute"
        )

    def to_dot(self) -> str:
        """A drawing in Graphviz's language: a box for each partition, coloured by device."""
        devices = list(dict.fromkeys(part.device for part in self.partitions))
        lines = [f"{HOST} [shape=ellipse, fillcolor=white];"]
        for i, part in enumerate(self.partitions):
            label = _quoted(f"{part.device}, {part.runs}\n\n" + _some(part.ops, "\n"))
            colour = _COLOURS[devices.index(part.device) % len(_COLOURS)]
            lines.append(f'p{i} [label={label}, fillcolor="{colour}"];')
        for (source, destination), copies in self._edges.items():
            label = _some([f"{x.tensor} ({x.nbytes:,} B)" for x in copies], "\n")
            style = "solid" if copies else "dashed"
            lines.append(f"{source} -> {destination} [label={_quoted(label)}, style={style}];")
        header = ["digraph plan {", 'node [shape=box, style="filled,rounded"];']
        return "\n  ".join([*header, *lines]) + "\n}\n"

    def draw(self, path: str | os.PathLike[str]) -> None:
        """Write the drawing to a `.dot` file or, with Graphviz installed, to an `.svg` file."""
        file, drawing = Path(path), self.to_dot().encode()
        require(file.suffix in (".dot", ".svg"), f"cannot draw to '{file}': use .dot or .svg")
        if file.suffix == ".svg":
            dot = shutil.which("dot")
            if dot is None:
                raise UnavailableError("drawing SVG needs Graphviz's `dot`; a .dot file does not")
            drawing = subprocess.run(
                [dot, "-Tsvg"], input=drawing, capture_output=True, check=True
            ).stdout
        upward.write_bytes(path, drawing)


def _some(names: Sequence[str], separator: str) -> str:
    more = [f"and {len(names) - _OPS_SHOWN} more"] * (len(names) > _OPS_SHOWN)
    return separator.join([*names[:_OPS_SHOWN], *more])


def _quoted(text: str) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "&": "&amp;"}
    return '"' + "".join(escapes.get(c, c if c.isprintable() else "?") for c in text) + '"'


def explain(state: SessionState, plan: Plan, feeds: list[Resident]) -> Explanation:
    """Describe the first stage of the run that `plan` would make with these feeds."""
    inputs = feeds + state.variables.current(plan.routine.reads)
    read = Run(state, RunReport()).read
    signature = plan.signature(plan.entry, inputs, read)
    is_exact = plan.exact_stages[0].get((plan.entry, signature))
    if not is_exact and (found := matching_stage(plan.entry, signature)):
        # The run would use a sized stage. An exact one on the same devices has the real sizes.
        chosen, placed = found[0], found[1].partitioning.placement
        stage = plan.new_stage(plan.entry, signature, plan.homes(plan.entry, inputs))
        placement = stage.placer.preferring(placed.preferred)
    else:
        chosen = stage = plan.exact_stage(plan.entry, inputs, read)
        placement = None
    compiled, lowered = stage.compiled, stage.lowered
    partitioning = compiled.partitioning if compiled else reviewed_partitioning(stage, placement)
    placement = partitioning.placement
    values = {key: state.transfers.constant(x) for key, x in partitioning.constants.items()}
    values.update(compiled.prepared.values if compiled and compiled.prepared else {})
    values.update(zip(stage.inputs, inputs, strict=True))

    rest = lowered.rest
    later = [*rest.waiting, *plan.routine.steps[rest.unseen :]] if rest else []
    result = Explanation(
        [
            PartitionSummary(
                part.device.name,
                part.phase.value,
                tuple(dict.fromkeys(step.origin.name for step in part.steps if step)),
                "; ".join(dict.fromkeys(_why(x, placement, state) for x in part.works if x)),
            )
            for part in partitioning.partitions
        ],
        {x.step.origin.name: why for x, why in placement.refusals.items() if x.is_main}
        | _pinned_host_steps(lowered.host_steps, plan),
        host_steps=[step.origin.name for step in lowered.host_steps],
        undecided=[*dict.fromkeys(step.origin.name for step in later)],
        estimates={x.name: Estimate(*times) for x, times in chosen.placer.estimates.items()},
        timings=dict(chosen.timings),
        memory={
            device.name: MemoryUse(nbytes, None if math.isinf(budget) else int(budget))
            for device, nbytes in memory_use(
                stage.placer.device_work, placement.devices, current
            ).items()
            for budget in [state.policy.budgets.of(device)]
        },
    )
    _add_transfers(result, plan, stage, partitioning, values)
    return result


def _pinned_host_steps(steps: Sequence[Step], plan: Plan) -> dict[str, str]:
    """A reason for each host step whose pin cannot hold. One with bodies passes its pin on."""
    return {
        step.origin.name: f"it is pinned to '{step.device}', but only the host can run it"
        for step in steps
        if step.device and step not in plan.bodies
    }


def _why(work: StepNodes, placement: Placement, state: SessionState) -> str:
    """The reason why a step is on its device."""
    if work.converts:
        return "it converts an operand or a result for the session's precision"
    if reason := placement.moves.get(work) or placement.refusals.get(work):
        return reason
    if work.serves:
        return _why(work.serves, placement, state)
    if state.policy.pinned(work.step):
        return f"it is pinned to '{work.step.device}'"
    return "it is the first listed device" if state.policy.listed else "it is chosen by cost"


def _add_transfers(
    result: Explanation,
    plan: Plan,
    stage: Stage,
    partitioning: Partitioning,
    values: dict[int, Resident],
) -> None:
    """Follow the values through the partitions, and note each copy that would be made."""
    # For each value, these give the box of the drawing that it comes from, its size, and the places
    # that hold it, with its home first.
    boxes = dict.fromkeys(values, HOST)
    sizes = {key: value.nbytes for key, value in values.items()}
    places = {
        key: [HOST] * (value.host is not None) + [device.name for device in value.copies]
        for key, value in values.items()
    }

    def bring(key: int, name: str, place: str, box: str) -> None:
        copies = result._edges.setdefault((boxes[key], box), []) if boxes[key] != box else []
        if places[key] and place not in places[key]:
            copies.append(Transfer(name, places[key][0], place, sizes[key]))
            result.transfers.append(copies[-1])
            places[key].append(place)

    for i, part in enumerate(partitioning.partitions):
        if part.phase is not Phase.ONCE or not (stage.compiled and stage.compiled.prepared):
            for key, name in part.inputs.items():
                bring(key, name, part.device.name, f"p{i}")
        for key, value in zip(part.outputs, part.program.outputs, strict=True):
            boxes[key], sizes[key] = f"p{i}", value.nbytes
            places.setdefault(key, [part.device.name])
    for slot in plan.routine.outputs:
        if slot in stage.lowered.arrays and (key := stage.lowered.arrays[slot].id) in places:
            bring(key, slot.name, HOST, HOST)
