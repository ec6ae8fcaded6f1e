"""Running a stage whose placement is on trial: timing it, and moving it as the trial decides."""

from __future__ import annotations

import copy
import functools
import threading
import time
import warnings

from tensorspan._engine.planner.placement.trial import PlacementTrial
from tensorspan._engine.runtime import threads
from tensorspan._engine.runtime.commit import donated_inputs
from tensorspan._engine.runtime.compile_stage import activate, compile_stage
from tensorspan._engine.runtime.constants import start_stage
from tensorspan._engine.runtime.launch import Launcher, PartitionFailed, Values
from tensorspan._engine.runtime.report import RunReport
from tensorspan._engine.runtime.stage import CompiledStage, Review, Stage
from tensorspan._engine.runtime.state import SessionState
from tensorspan.backend.sizes import current
from tensorspan.errors import Error, ResourceExhaustedError, UnimplementedError


def launch_on_trial(
    launcher: Launcher, stage: Stage, compiled: CompiledStage, values: Values
) -> bool:
    """Launch a stage and time it.

    The result is False if this side of the trial has failed. The caller must then launch the
    stage again, which has moved back to the other side.
    """
    launcher.report.settled = False
    start, operations_before = time.perf_counter(), launcher.report.operations
    try:
        start_stage(launcher, compiled, values)
        if stage.trial and stage.trial.standby:
            _rehearse_commit(launcher, compiled, copy.copy(values))
        for device in compiled.devices:
            device.wait()
    except (PartitionFailed, ResourceExhaustedError):
        with stage.lock:
            if not _abandon_trial(launcher.state, stage, compiled):
                raise
        launcher.report.stages.pop(compiled, None)
        return False
    seconds = time.perf_counter() - start + compiled.partitioning.placement.download_seconds
    work = 1.0
    if values.sizes:
        # Runs at different sizes can be compared only by their time for the same amount of work.
        at_first = sum(current(part.operations) for part in compiled.each_run)
        work = (launcher.report.operations - operations_before + 1) / (at_first + 1)
    with stage.lock:
        _record_run(launcher, stage, compiled, seconds, work)
    return True


def _rehearse_commit(launcher: Launcher, compiled: CompiledStage, values: Values) -> None:
    """Find out whether the variables that must move will fit. At the commit it is too late."""
    for part in compiled.at_commit:
        if any(part.device not in table.copies for table in donated_inputs(part, values)):
            launcher.launch_copying(part, compiled, values)


def _record_run(
    launcher: Launcher, stage: Stage, running: CompiledStage, seconds: float, work: float
) -> None:
    """Count a run in the stage's trial, which may move the next run."""
    trial, review, state = stage.trial, stage.review, launcher.state
    if trial is None or stage.compiled is not running:  # Another thread has moved the stage.
        return
    if review is not None:
        # A run that shares the machine with a compiler says little, so it is not counted.
        if not review.is_done:
            return
        stage.review = None
        launcher.report.builds += review.report.builds
        if review.built:
            activate(state, stage, review.built)
            trial.swap(running)
        else:
            trial.record(seconds, work)
    elif trial.needs_review:
        # This is asked before the run is counted, so a job that runs once starts no thread.
        review = Review(RunReport())
        threads.in_background(functools.partial(_review, state, stage, trial, running, review))
        stage.review = review
    else:
        trial.record(seconds, work)
        stage.timings |= {x.name: trial.usual for x in running.partitioning.placement.preferred}
        activate(state, stage, trial.next_to_run(running))
    if trial.is_over:
        stage.trial = None


def _review(
    state: SessionState,
    stage: Stage,
    trial: PlacementTrial[CompiledStage],
    running: CompiledStage,
    review: Review,
) -> None:
    """Look for an alternative placement and build it, while the session keeps running."""
    try:
        placement, is_sized = running.partitioning.placement, stage.pattern is not None
        if alternative := trial.review(stage.placer, placement, is_sized=is_sized):
            review.built = compile_stage(state, review.report, stage, alternative)
    except (Error, PartitionFailed) as failure:
        trial.is_over = True
        error = failure.error if isinstance(failure, PartitionFailed) else failure
        is_declined = isinstance(error, ResourceExhaustedError | UnimplementedError)
        # The interpreter's exit ends the builds that are under way, which is not worth a warning.
        if threading.main_thread().is_alive() and not is_declined:
            warnings.warn(f"another placement could not be tried: {error}", stacklevel=1)
    finally:
        review.is_done = True


def _abandon_trial(state: SessionState, stage: Stage, failed: CompiledStage) -> bool:
    """End a trial in which one side ran out of memory, and say whether another side is left."""
    if stage.trial and stage.trial.standby:
        if stage.compiled is failed:
            activate(state, stage, stage.trial.standby)
        stage.trial = None
    return stage.compiled is not failed
