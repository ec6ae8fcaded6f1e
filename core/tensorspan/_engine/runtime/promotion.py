"""Giving a signature that stays for long a quicker stage.

A sized stage is a little slower than an exact one: its kernels cannot compile the sizes in, and
work that depends only on sizes is done at every run. So when one set of sizes keeps coming back, an
exact stage is planned and built for it in the background, and takes over once it is ready. In the
same way, an exact stage with loops gives way to one in which they are unrolled.
"""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Sequence

from tensorspan._engine.planner.lowering.specialise import NeedsValues
from tensorspan._engine.runtime import threads
from tensorspan._engine.runtime.compile_stage import activate, compile_stage
from tensorspan._engine.runtime.launch import Launcher, PartitionFailed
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
# Unrolling the loops of a stage is taken to need this long.
_SECONDS_TO_UNROLL = 0.5


def count_run(
    run: Launcher,
    plan: Plan,
    entry: StageEntry,
    stage: Stage,
    sizes: tuple[int, ...],
    signature: Signature,
    inputs: Sequence[Resident],
) -> None:
    """Note that a stage runs with these `sizes`, and promote them if they have stayed."""
    state, streak = run.state, stage.streaks.get(sizes)
    run.report.settled &= not stage.may_unroll
    if streak is None:
        stage.streaks.put(sizes, Streak(time.perf_counter()))
        return
    streak.runs += 1
    seconds = stage.seconds_to_compile if stage.pattern else _SECONDS_TO_UNROLL
    if (
        streak.runs >= _LEAST_RUNS
        and not (streak.is_promoted or state.is_promoting or (stage.pattern and stage.trial))
        and time.perf_counter() - streak.began >= _PATIENCE * seconds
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
    old: Stage,
    signature: Signature,
    homes: dict[int, Device | None],
) -> None:
    assert old.compiled
    try:
        state.is_promoting = True
        # If anything fails, such as an allocation, the old stage simply stays in use.
        with contextlib.suppress(Error, MemoryError, NeedsValues, PartitionFailed):
            if old.pattern:
                exact = plan.new_stage(entry, signature, homes, in_place_of=old)
                placement = exact.placer.preferring(old.compiled.partitioning.placement.preferred)
            else:
                # The old placement says nothing about where the loops' bodies ran.
                exact = plan.new_stage(entry, signature, homes, unrolls=True)
                placement, exact.with_loops = exact.placer.quickest(), old
                if placement.memory:
                    return
            activate(state, exact, compile_stage(state, RunReport(), exact, placement))
            plan.keep_exact(entry, signature, exact)
    finally:
        state.is_promoting = old.may_unroll = False
