"""Moving a stage as its audition decides. The caller holds the plan's lock."""

from __future__ import annotations

from tensorspan.errors import ResourceExhaustedError
from tensorspan.runtime.deploying import adopt, deploy
from tensorspan.runtime.engine import Engine
from tensorspan.runtime.report import RunReport
from tensorspan.runtime.stage import Deployment, Stage


def review(
    engine: Engine, report: RunReport, stage: Stage, running: Deployment, seconds: float
) -> None:
    """Count a run in the stage's audition, which may move the next one."""
    audition = stage.audition
    if audition is None or stage.deployment is not running:  # Another thread has moved it.
        return
    # The challenge comes before the count, so that a job that runs once never waits for it.
    challenger = audition.challenger(stage.placer, running.layout.placement)
    audition.record(seconds)
    if challenger:
        try:
            adopt(engine, stage, deploy(engine, report, stage, challenger))
            audition.rest(running)
        except ResourceExhaustedError:
            audition.is_over = True
    else:
        adopt(engine, stage, audition.successor(running))
    if audition.is_over:
        stage.audition = None


def forfeit(engine: Engine, stage: Stage, failed: Deployment) -> bool:
    """End a trial in which one side ran out of memory. Whether another side is left to run."""
    if stage.audition and stage.audition.resting:
        if stage.deployment is failed:
            adopt(engine, stage, stage.audition.resting)
        stage.audition = None
    return stage.deployment is not failed
