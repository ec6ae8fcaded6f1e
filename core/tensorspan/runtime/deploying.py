"""Making a stage ready to run: partition it, compile it, and compute its constants."""

from __future__ import annotations

import warnings

from tensorspan.errors import UnavailableError, printable
from tensorspan.planner.partition import Partition, Phase, partition
from tensorspan.planner.placement import Placement
from tensorspan.planner.specialise import PASSED
from tensorspan.runtime.collection import collector_paused
from tensorspan.runtime.engine import ConstantResults, Engine
from tensorspan.runtime.launching import launch
from tensorspan.runtime.report import RunReport
from tensorspan.runtime.stage import Deployment, Stage


@collector_paused()
def deploy(
    engine: Engine, report: RunReport, stage: Stage, placement: Placement | None = None
) -> Deployment:
    """A device that cannot build is passed over, if the session's policy leaves another."""
    layout = partition(stage.placer.device_work, placement or stage.placer.place(), stage.in_place)
    compiled = {}
    for part in layout.partitions:
        try:
            compiled[part] = engine.compiler.compile(part.program, part.device, report)
        except UnavailableError as error:
            return _without(engine, report, stage, part, error)

    given = {key: engine.transfers.constant(array) for key, array in layout.constants.items()}
    deployment = Deployment(layout, stage.lowered, compiled, given)
    for part in deployment.in_phase(Phase.ONCE):
        _compute_once(engine, report, deployment, part)
    return deployment


def adopt(engine: Engine, stage: Stage, deployment: Deployment) -> Deployment:
    """Make this the deployment of the stage's next runs."""
    if engine.log_placement and deployment is not stage.deployment:
        for name, device in deployment.placement().items():
            print(f"{printable(name)} : {device}")
    stage.deployment = deployment
    return deployment


def _without(
    engine: Engine, report: RunReport, stage: Stage, failed: Partition, error: UnavailableError
) -> Deployment:
    policy, device = engine.policy, failed.device
    steps = [step for step in failed.steps if step]
    if not policy.fallback or (not policy.soft and any(map(policy.pinned, steps))):
        raise error
    policy.broken[device] = f"it cannot build kernels: {error}"
    warnings.warn(f"passing over {device.name}, as {policy.broken[device]}", stacklevel=2)
    return deploy(engine, report, stage)


def _compute_once(
    engine: Engine, report: RunReport, deployment: Deployment, part: Partition
) -> None:
    values = deployment.given
    inputs = [values[key] for key in part.inputs]
    key = (part.device, part.program, *map(id, inputs))
    results = engine.constant_results.get(key)
    if results is None:
        launch(engine, report, part, deployment.compiled[part], values)
        outputs = [engine.transfers.keep(values[output]) for output in part.outputs]
        results = engine.constant_results[key] = ConstantResults(inputs, outputs)
    values.update(zip(part.outputs, results.outputs, strict=True))
    deployment.shared_results.append(results)
    # A check on constants that fails does so in every run, in its turn among the others.
    deployment.statuses += [key for key in part.statuses if values[key].numpy() != PASSED]
