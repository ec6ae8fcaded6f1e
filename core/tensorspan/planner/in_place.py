"""Finding the sparse updates that can be applied to a variable's own buffer."""

from __future__ import annotations

from collections import Counter

from tensorspan.planner.block import Routine
from tensorspan.planner.specialise import Lowered
from tensorspan.planner.workload import DeviceWork


def in_place_updates(routine: Routine, lowered: Lowered, device_work: DeviceWork) -> set[int]:
    """The new values that are a scatter into the old value, and that the run never reads."""
    scatters = {
        node.output.id: node
        for work in device_work.works
        for node in work.nodes
        if node.op == "scatter"
    }
    if lowered.rest is not None or not scatters:
        return set()
    taken = [*lowered.exits, *(slot for step in lowered.host_steps for slot in step.inputs)]
    uses = Counter(lowered.arrays[slot].id for slot in taken if slot in lowered.arrays)
    uses.update(array.id for _, check, _ in lowered.checks for array in check.witnesses)
    uses.update(x.id for work in device_work.works for node in work.nodes for x in node.inputs)
    operands = Counter(value.id for node in scatters.values() for value in node.inputs)
    inputs = {array.id for array in lowered.inputs}

    updates = set()
    for slot in routine.writes.values():
        node = scatters.get(lowered.arrays[slot].id) if slot in lowered.arrays else None
        if node and uses[node.output.id] == 1:
            table = node.inputs[0].id
            if table in inputs and operands[table] == 1:
                updates.add(node.output.id)
    return updates
