"""Finding the sparse updates that can be applied directly to a variable's buffer.

A scatter that changes a few rows of a large table would normally copy the whole table, because
programs are pure and a failed run must leave variables unchanged. But if nothing in the run reads
the new table, the scatter can wait until the run has succeeded. It can then overwrite the old
buffer, and takes time only for the rows that it touches.
"""

from __future__ import annotations

from collections import Counter

from tensorspan._engine.planner.ir import Routine
from tensorspan._engine.planner.lowering.device_work import DeviceWork
from tensorspan._engine.planner.lowering.specialise import Lowered
from tensorspan.backend.catalog import PROGRAM_OPS


def in_place_updates(routine: Routine, lowered: Lowered, device_work: DeviceWork) -> set[int]:
    """Return the ids of the results of the scatters that can run in place when the run commits.

    Only the last stage has any. A scatter qualifies if its result is a variable's new value and has
    no other use, and if its table is an input of the stage that is no other operand of any scatter.
    Other nodes may read the old table, since they run before the commit.
    """
    scatters = {
        node.output.id: node
        for work in device_work.by_step
        for node in work.nodes
        if PROGRAM_OPS[node.op].updates_in_place
    }
    if lowered.rest is not None or not scatters:
        return set()
    taken = [*lowered.exits, *(slot for step in lowered.host_steps for slot in step.inputs)]
    uses = Counter(lowered.arrays[slot].id for slot in taken if slot in lowered.arrays)
    uses.update(array.id for _, check, _ in lowered.checks for array in check.witnesses)
    uses.update(x.id for work in device_work.by_step for node in work.nodes for x in node.inputs)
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
