"""Placing a stage again after a device has declined a program or run out of memory.

A stage's device work has no effects until the commit, so it can simply be launched again elsewhere.
No host step is repeated.
"""

from __future__ import annotations

import warnings

from tensorspan._engine.planner.placement.memory import memory_use
from tensorspan._engine.planner.placement.placer import Placement
from tensorspan._engine.runtime.launch import PartitionFailed
from tensorspan._engine.runtime.stage import Stage
from tensorspan._engine.runtime.state import SessionState
from tensorspan.backend.sizes import current
from tensorspan.errors import OpError, ResourceExhaustedError, UnavailableError

# A device whose compiler has failed on this many programs in a row is not asked again.
_MOST_FAILED_BUILDS = 3


def place_again(
    state: SessionState, stage: Stage, failed: Placement, failure: PartitionFailed
) -> Placement:
    """Return a placement that avoids the failure, or raise its error if the work cannot move."""
    policy, device, error = state.policy, failure.part.device, failure.error
    was_learnt = dict(policy.budgets.learnt)
    if isinstance(error, ResourceExhaustedError):
        own = memory_use(stage.placer.device_work, failed.devices, current)[device]
        others = policy.budgets.taken_by_others(stage.placer.own_keys)[device]
        policy.budgets.lower(device, own + others)
    else:
        reason = f"it cannot build the program: {error}"
        stage.placer.refuse(device, dict.fromkeys(filter(None, failure.part.works), reason))
    try:
        placement = stage.placer.place()
    except OpError:
        placement = failed
    if placement.devices == failed.devices:
        policy.budgets.learnt = was_learnt
        raise error from error.__cause__

    if isinstance(error, UnavailableError):
        policy.failed_builds[device] += 1
        if policy.failed_builds[device] == 1:
            warnings.warn(f"passing over {device.name}, as {reason}", stacklevel=2)
        elif policy.failed_builds[device] >= _MOST_FAILED_BUILDS:
            policy.broken[device] = f"it cannot build kernels: {error}"
    return placement
