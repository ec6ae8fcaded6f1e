"""Choosing the stage for a signature that no exact stage serves.

The first signature at an entry gets an exact stage, since many programs never see another. At the
next one, the sizes that differ become symbols, and the stage is planned for all their values at
once. Later signatures only have to match its pattern and pass its guards.

Planning with symbols is always optional. If it fails in any way, the signature is planned exactly,
so errors name real sizes, and an op or a device that knows nothing of symbols still works.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensorspan._engine.graph.gc_pause import gc_paused
from tensorspan._engine.planner.lowering.specialise import NeedsValues
from tensorspan._engine.planner.placement.placer import Placement
from tensorspan._engine.runtime.compile_stage import activate, compile_stage
from tensorspan._engine.runtime.launch import PartitionFailed, Values
from tensorspan._engine.runtime.plan import Plan
from tensorspan._engine.runtime.promotion import count_run
from tensorspan._engine.runtime.recovery import place_again
from tensorspan._engine.runtime.resident import Resident
from tensorspan._engine.runtime.signatures import Pattern, Signature, differences
from tensorspan._engine.runtime.stage import CompiledStage, Stage, StageEntry

if TYPE_CHECKING:
    from tensorspan._engine.runtime.run import Run

log = logging.getLogger("tensorspan.sizes")
# After this many failures in a row, an entry is no longer planned with symbols.
_MOST_FAILURES = 3

Choice = tuple[Stage, CompiledStage, Values]


def choose_stage(
    run: Run,
    plan: Plan,
    entry: StageEntry,
    signature: Signature,
    inputs: Sequence[Resident],
    exactly: bool,
) -> Choice:
    """A compiled stage for these inputs, with its first values. It is exact if `exactly`."""
    has_failed = False
    while not exactly:
        if found := matching_stage(entry, signature):
            stage, _, values = found
            count_run(run, plan, entry, stage, values.sizes, signature, inputs)
            return found
        try:
            with plan.lock:
                # Another thread may have planned the stage while this one waited.
                found = matching_stage(entry, signature)
                found = found or _new_sized_stage(run, plan, entry, signature, inputs)
        except NeedsValues:
            signature = plan.signature(entry, inputs, run.read)
            continue
        except Exception:
            log.debug("a stage cannot be planned with symbolic sizes", exc_info=True)
            has_failed = True
        if found:
            return found
        exactly = True

    stage = plan.exact_stage(entry, inputs, run.read)
    compiled = _compiled(run, stage)
    entry.failures += has_failed
    return stage, compiled, Values(compiled.constants)


def matching_stage(entry: StageEntry, signature: Signature) -> Choice | None:
    """The first sized stage at `entry` that serves `signature`, if any does."""
    for stage in entry.sized_stages:
        pattern, compiled = stage.pattern, stage.compiled
        assert pattern and compiled
        if (sizes := pattern.match(signature)) and compiled.guards_hold(*sizes):
            return stage, compiled, _values(compiled, sizes)
    return None


def _values(compiled: CompiledStage, sizes: tuple[int, ...]) -> Values:
    """The values that a sized stage starts from: its constants, and what follows from `sizes`."""
    values = Values(compiled.constants)
    values.sizes = sizes
    for key, value in compiled.size_values:
        values[key] = Resident.on_host(value(*sizes))
    return values


def _new_sized_stage(
    run: Run, plan: Plan, entry: StageEntry, signature: Signature, inputs: Sequence[Resident]
) -> Choice | None:
    """Plan and compile a stage with symbols for the sizes that have varied, if any have."""
    if entry.failures >= _MOST_FAILURES or not all(x.takes_sizes for x in run.state.policy.listed):
        return None
    entry.varying.update(differences(signature, entry.latest))
    start = time.perf_counter()
    if not entry.varying or not (pattern := Pattern(signature, entry.varying)).symbols.sizes:
        return None
    stage = plan.new_stage(entry, pattern, plan.homes(entry, inputs))
    compiled = _compiled(run, stage)
    stage.seconds_to_compile = time.perf_counter() - start
    log.debug("planned for %s where %s", pattern.signature, [*pattern.symbols.guards])
    plan.keep_sized(entry, stage)
    entry.latest, entry.failures = signature, 0
    return stage, compiled, _values(compiled, tuple(x.value for x in pattern.symbols.sizes))


def _compiled(run: Run, stage: Stage) -> CompiledStage:
    with stage.lock:
        if stage.compiled:  # Another thread got here first.
            return stage.compiled
        run.report.stages_planned += 1
        return _compile_somewhere(run, stage, None)


@gc_paused()
def _compile_somewhere(run: Run, stage: Stage, placement: Placement | None) -> CompiledStage:
    """Compile and activate a stage, placing it again for as long as a device declines its part."""
    while True:
        try:
            compiled = compile_stage(run.state, run.report, stage, placement)
        except PartitionFailed as failure:
            if stage.pattern:
                raise  # The device may well take the exact program.
            assert failure.placement
            placement = place_again(run.state, stage, failure.placement, failure)
        else:
            return activate(run.state, stage, compiled)


def move_stage(run: Run, stage: Stage, failed: CompiledStage, failure: PartitionFailed) -> None:
    """Compile an exact stage anew after one of its partitions has failed, or raise its error."""
    with stage.lock:
        if stage.compiled is failed:  # Otherwise another thread has moved it.
            placement = place_again(run.state, stage, failed.partitioning.placement, failure)
            failed.prepared = stage.trial = None
            _compile_somewhere(run, stage, placement)
