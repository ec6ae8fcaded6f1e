"""The pass that leaves only structured control flow: steps with bodies, and no calls."""

from __future__ import annotations

from dataclasses import replace

from tensorspan import dtypes
from tensorspan.ops.control import dataflow
from tensorspan.ops.lists.arithmetic import FOR_LISTS
from tensorspan.planner.block import Block, Step
from tensorspan.planner.structure.branches import without_switches
from tensorspan.planner.structure.calls import without_calls
from tensorspan.planner.structure.loops import without_frames


def structure(block: Block) -> Block:
    block = without_calls(replace(block, steps=tuple(map(_structured, block.steps))))
    if any(isinstance(step.op, dataflow.Dataflow) for step in block.steps):
        return without_switches(without_frames(block))
    return block


def _structured(step: Step) -> Step:
    if step.bodies:
        return replace(step, bodies=tuple(map(structure, step.bodies)))
    if type(step.op) in FOR_LISTS and step.outputs[0].dtype is dtypes.variant:
        return replace(step, op=FOR_LISTS[type(step.op)])
    return step
