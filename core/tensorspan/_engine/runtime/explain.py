"""What a run would do, worked out without building or running anything."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tensorspan._engine.graph.upward import upward
from tensorspan._engine.planner.placement.partition import Partitioning, Phase, partition
from tensorspan._engine.runtime.plan import Plan
from tensorspan._engine.runtime.report import RunReport, Transfer
from tensorspan._engine.runtime.resident import HOST, Resident
from tensorspan._engine.runtime.run import Run
from tensorspan._engine.runtime.stage import Stage
from tensorspan._engine.runtime.state import SessionState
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
    _edges: dict[tuple[str, str], list[Transfer]] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        sections = {
            "Partitions": [
                f"{i}. {part.device}, {part.runs}: {_some(part.ops, ', ')}"
                for i, part in enumerate(self.partitions)
            ],
            "Fallbacks": [f"{op}: {reason}" for op, reason in self.fallbacks.items()],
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
    stage = plan.exact_stage(plan.entry, inputs, Run(state, RunReport()).read)
    compiled, lowered = stage.compiled, stage.lowered
    if compiled:
        partitioning, values = compiled.partitioning, dict(compiled.constants)
    else:
        partitioning = partition(stage.placer.device_work, stage.placer.place(), stage.in_place)
        values = {key: state.transfers.constant(x) for key, x in partitioning.constants.items()}
    values.update(zip(stage.inputs, inputs, strict=True))

    result = Explanation(
        [
            PartitionSummary(
                part.device.name,
                part.phase.value,
                tuple(dict.fromkeys(step.origin.name for step in part.steps if step)),
            )
            for part in partitioning.partitions
        ],
        {work.step.origin.name: reason for work, reason in partitioning.placement.reasons.items()},
        host_steps=[step.origin.name for step in lowered.host_steps],
        undecided=[*dict.fromkeys(x.origin.name for x in lowered.rest.steps)]
        if lowered.rest
        else [],
    )
    _add_transfers(result, plan, stage, partitioning, values)
    return result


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
        if part.phase is not Phase.ONCE or stage.compiled is None:
            for key, name in part.inputs.items():
                bring(key, name, part.device.name, f"p{i}")
        for key, value in zip(part.outputs, part.program.outputs, strict=True):
            boxes[key], sizes[key] = f"p{i}", value.nbytes
            places.setdefault(key, [part.device.name])
    for slot in plan.routine.outputs:
        if slot in stage.lowered.arrays and (key := stage.lowered.arrays[slot].id) in places:
            bring(key, slot.name, HOST, HOST)
