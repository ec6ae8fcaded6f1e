"""The pass that reduces all control flow to one form: a step with bodies.

Graphs express control flow in three ways: operations with bodies, such as If and While; calls of
functions; and TensorFlow 1's dataflow ops, such as Switch, Merge and Enter. This pass inlines the
calls and converts the dataflow ops, so that no later pass has to understand either.
"""

from __future__ import annotations

from dataclasses import replace

from tensorspan import dtypes
from tensorspan._engine.ops import host_values
from tensorspan._engine.ops.control import dataflow
from tensorspan._engine.ops.lists.arithmetic import FOR_LISTS
from tensorspan._engine.planner.ir import Block, Step
from tensorspan._engine.planner.passes.structure.branches import without_switches
from tensorspan._engine.planner.passes.structure.calls import without_calls
from tensorspan._engine.planner.passes.structure.loops import without_frames


def structure(block: Block) -> Block:
    """Return `block` with no calls and no dataflow ops, either in it or in its bodies."""
    block = without_calls(replace(block, steps=tuple(map(_structured, block.steps))))
    if any(isinstance(step.op, dataflow.Dataflow) for step in block.steps):
        # Loops go first, because a loop is built from Switches and Merges too.
        return without_switches(without_frames(block))
    return block


def _structured(step: Step) -> Step:
    """Structure the bodies of `step`, or give it a host op if it computes with host values.

    Those are strings, complex numbers and lists, to which gradients apply AddN and ZerosLike.
    """
    if step.bodies:
        return replace(step, bodies=tuple(map(structure, step.bodies)))
    if type(step.op) in FOR_LISTS and step.outputs[0].dtype is dtypes.variant:
        return replace(step, op=FOR_LISTS[type(step.op)])
    if host_values.is_computed_on_host(step.op, [x.dtype for x in step.inputs + step.outputs]):
        return replace(step, op=host_values.ComputeOnHost(op=step.op))
    return step
