"""Giving a size that stays for long a stage of its own.

A sized stage is a little slower than an exact one: its kernels cannot compile the sizes in, and
work that depends only on sizes is done at every run. So when one set of sizes keeps coming back, an
exact stage is planned and built for it in the background, and takes over once it is ready.
"""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Sequence

from tensorspan._engine.planner.lowering.specialise import NeedsValues
from tensorspan._engine.runtime import threads
from tensorspan._engine.runtime.compile_stage import activate, compile_stage
from tensorspan._engine.runtime.launch import PartitionFailed
from tensorspan._engine.runtime.plan import Plan
from tensorspan._engine.runtime.report import RunReport
from tensorspan._engine.runtime.resident import Resident
from tensorspan._engine.runtime.signatures import Signature
from tensorspan._engine.runtime.stage import Stage, StageEntry, Streak
from tensorspan._engine.runtime.state import SessionState
from tensorspan.backend.device import Device
from tensorspan.errors import Error

_LEAST_RUNS = 16
# A size must have stayed for this many times as long as its sized stage took to plan and to build.
_PATIENCE = 2.0


def count_run(
    state: SessionState,
    plan: Plan,
    entry: StageEntry,
    stage: Stage,
    sizes: tuple[int, ...],
    signature: Signature,
    inputs: Sequence[Resident],
) -> None:
    """Note that a sized stage runs with these `sizes`, and promote them if they have stayed."""
    streak = stage.streaks.get(sizes)
    if streak is None:
        stage.streaks.put(sizes, Streak(time.perf_counter()))
        return
    streak.runs += 1
    if (
        streak.runs >= _LEAST_RUNS
        and not (streak.is_promoted or stage.trial or state.is_promoting)
        and time.perf_counter() - streak.began >= _PATIENCE * stage.seconds_to_compile
    ):
        streak.is_promoted = True
        homes = plan.homes(entry, inputs)
        threads.in_background(
            functools.partial(_promote, state, plan, entry, stage, signature, homes)
        )


def _promote(
    state: SessionState,
    plan: Plan,
    entry: StageEntry,
    sized: Stage,
    signature: Signature,
    homes: dict[int, Device | None],
) -> None:
    assert sized.compiled
    try:
        state.is_promoting = True
        # If anything fails, such as an allocation, the sized stage simply stays in use.
        with contextlib.suppress(Error, MemoryError, NeedsValues, PartitionFailed):
            exact = plan.new_stage(entry, signature, homes, in_place_of=sized)
            placement = exact.placer.preferring(sized.compiled.partitioning.placement.preferred)
            activate(state, exact, compile_stage(state, RunReport(), exact, placement))
            plan.keep_exact(entry, signature, exact)
    finally:
        state.is_promoting = False
