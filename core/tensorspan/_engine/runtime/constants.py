"""Running the partitions of a stage that depend only on constants, and keeping their results.

A variable that a plan only reads counts as a constant too. Results that follow from one are
computed again when it has been written.
"""

from __future__ import annotations

import weakref

from tensorspan._engine.planner.lowering.specialise import PASSED
from tensorspan._engine.planner.placement.partition import Phase
from tensorspan._engine.runtime.launch import Launcher, Values
from tensorspan._engine.runtime.room import make_room
from tensorspan._engine.runtime.stage import CompiledStage, Prepared
from tensorspan._engine.runtime.state import ConstantResults

# A variable that has changed before this many runs in a row stops counting as a constant.
_MOST_CHANGES = 3
_WORTH_DROPPING_BYTES = 2**16


class NotConstant(Exception):
    """The stage's inputs with these ids are variables that change too often to be constants."""

    def __init__(self, ids: list[int]) -> None:
        self.ids = ids


def start_stage(launcher: Launcher, compiled: CompiledStage, values: Values) -> None:
    """Launch a stage whose inputs are in `values`, after making sure that it has its constants."""
    if compiled.partitioning.placement.memory:
        values.update(compiled.prepared.values if compiled.prepared else {})
        make_room(launcher, compiled, values)
    if compiled.prepares:
        prepared = _prepared(launcher, compiled, values)
        values.update(prepared.values)
        values.failed = prepared.failed
    launcher.launch_stage(compiled, values)


def _prepared(launcher: Launcher, compiled: CompiledStage, values: Values) -> Prepared:
    """Return the results of the stage's constant work for these `values`, computed if need be."""
    variables, old = [values[key] for key in compiled.constant_variables], compiled.prepared
    if old and [read() for read in old.variables] == variables:
        old.changes = 0
        return old
    changes = old.changes + 1 if old else 0
    # A sparse update reuses its buffer, so a device could not tell that the contents are new.
    unsteady = [
        key
        for i, key in enumerate(compiled.constant_variables)
        if values[key].may_overwrite
        or (old and changes >= _MOST_CHANGES and old.variables[i]() is not values[key])
    ]
    if unsteady:
        raise NotConstant(unsteady)

    compiled.prepared = old = None  # The old results go first, to leave room for the new ones.
    state, values = launcher.state, Values(values)
    prepared = Prepared([*map(weakref.ref, variables)], changes)
    for part in (once := compiled.in_phase(Phase.ONCE)):
        inputs = [values[key] for key in part.inputs]
        cache_key = (part.device, part.program, *map(id, inputs))
        results = state.constant_results.get(cache_key)
        if results is None or [read() for read in results.inputs] != inputs:
            launcher.launch_or_fail(part, compiled.programs[part], values)
            outputs = [state.transfers.keep(values[key]) for key in part.outputs]
            results = ConstantResults([*map(weakref.ref, inputs)], outputs)
            state.constant_results[cache_key] = results
        prepared.shared.append(results)
        prepared.values.update(zip(part.outputs, results.outputs, strict=True))
        values.update(prepared.values)
        prepared.failed += [key for key in part.statuses if values[key].numpy() != PASSED]
    # Operands that only this work has used need not stay on its device.
    operands = {(values[key], part.device) for part in once for key in part.inputs}
    later = [*compiled.each_run, *compiled.at_commit]
    for value, device in operands - {(values.get(k), x.device) for x in later for k in x.inputs}:
        if value.home is not device and value.nbytes >= _WORTH_DROPPING_BYTES:
            value.copies.pop(device, None)
    compiled.prepared = prepared
    return prepared
