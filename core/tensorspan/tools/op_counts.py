"""Counting the ops that a device ran itself."""

from __future__ import annotations

from tensorspan._engine.ops.sources import Const
from tensorspan._engine.planner.placement.policy import Policy
from tensorspan._engine.runtime.report import RunReport
from tensorspan._engine.runtime.stage import CompiledStage


def op_counts(report: RunReport, policy: Policy) -> tuple[int, int]:
    """Return how many ops of a run worked where `policy` wants them, and how many fell back.

    Constants are not counted, nor are ops that only pass a value on, such as Identity.
    """
    is_in_place = {
        work.step.origin: device in (policy.pinned(work.step) or policy.listed)
        for stage in report.stages
        if isinstance(stage, CompiledStage)
        for work, device in stage.partitioning.placement.devices.items()
        if work.nodes and not work.serves and not isinstance(work.step.op, Const)
    }
    own = sum(is_in_place.values())
    return own, len(is_in_place) - own
