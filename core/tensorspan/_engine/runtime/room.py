"""Keeping a session within its budget on a device that is short of memory.

The planner sees to it that one stage fits. What other stages have left on the device, such as
variables that were initialised there, is moved off it here, as far as that is needed.
"""

from __future__ import annotations

from tensorspan._engine.runtime.launch import Launcher, Values
from tensorspan._engine.runtime.stage import CompiledStage


def make_room(launcher: Launcher, compiled: CompiledStage, values: Values) -> None:
    """Take values that this stage does not use off its devices, until the stage fits."""
    state = launcher.state
    for device, planned in compiled.partitioning.placement.memory.items():
        if not state.policy.budgets.is_tight(device):
            continue
        parts = [part for part in compiled.partitioning.partitions if part.device is device]
        used = {values[key] for part in parts for key in part.inputs if key in values}
        kept = [*state.transfers.cached(), *state.variables.values.values()]
        kept += [x for results in list(state.constant_results.values()) for x in results.outputs]
        unused = [x for x in dict.fromkeys(kept) if device in x.copies and x not in used]
        excess = planned + sum(x.nbytes for x in unused) - state.policy.budgets.of(device)
        if excess <= 0:
            continue
        for value in unused:
            if excess > 0:
                state.transfers.take_off(value, device, launcher.report)
                excess -= value.nbytes
        device.release_memory()
