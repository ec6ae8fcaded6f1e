"""The commit, which makes all of a run's writes visible at once.

Most writes are new values, so the commit only swaps references. A sparse update is different: to
cost time only in the rows that it touches, it is put off until now and overwrites the variable's
own buffer. That cannot be undone, so everything that can fail is done before it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tensorspan._engine.planner.ir import StateKey
from tensorspan._engine.planner.placement.partition import Partition
from tensorspan._engine.runtime.launch import Launcher, Values
from tensorspan._engine.runtime.resident import Resident
from tensorspan._engine.runtime.signals import signals_held
from tensorspan._engine.runtime.stage import CompiledStage
from tensorspan._engine.runtime.variables import Snapshot, VariableStore
from tensorspan.backend import queries
from tensorspan.errors import Error


def commit(
    launcher: Launcher,
    snapshot: Snapshot,
    compiled: CompiledStage,
    values: Values,
    writes: Mapping[StateKey, int],
) -> bool:
    """Give each variable in `writes` the value with that id.

    The result is False, and nothing changes, if a signal handler has written one of those
    variables since the `snapshot` was taken.
    """
    variables = launcher.state.variables
    with variables.committing:
        if compiled.at_commit:
            return _commit_in_place(launcher, snapshot, compiled, values, writes)
        return variables.replace(snapshot, writes, values)


def _commit_in_place(
    launcher: Launcher,
    snapshot: Snapshot,
    compiled: CompiledStage,
    values: Values,
    writes: Mapping[StateKey, int],
) -> bool:
    """Like `commit`, for a stage with sparse updates that are still to be run."""
    variables = launcher.state.variables

    def may_overwrite(part: Partition) -> bool:
        # A worker can be lost at any time, which must leave the other devices untouched.
        is_safe = part.device.task is None or len(compiled.at_commit) == 1
        return is_safe and _are_unshared(part, values, variables, snapshot, writes)

    in_place = compiled.at_commit
    while True:
        # A signal handler may take a reference to a variable until the signals are held.
        in_place = _prepare(launcher, compiled, values, {x: may_overwrite(x) for x in in_place})
        with signals_held():
            if variables.have_changed(snapshot, writes):
                return False
            if all(map(may_overwrite, in_place)):
                _update_in_place(launcher, compiled, in_place, values)
                return variables.replace(snapshot, writes, values)


def donated_inputs(part: Partition, values: Values) -> list[Resident]:
    """The old values of the variables that a commit partition updates."""
    return [values[key] for i, key in enumerate(part.inputs) if i in part.program.donated]


def _are_unshared(
    part: Partition,
    values: Values,
    variables: VariableStore,
    snapshot: Snapshot,
    writes: Mapping[StateKey, int],
) -> bool:
    """Whether nobody can see the buffers that `part` would overwrite, once this run has ended."""
    replaced = [snapshot.values[name] for name in writes]
    return all(
        table.may_overwrite
        and list(table.copies) == [part.device]
        and table in replaced
        and not variables.is_read_elsewhere(table, snapshot)
        for table in donated_inputs(part, values)
    )


def _prepare(
    launcher: Launcher, compiled: CompiledStage, values: Values, in_place: Mapping[Partition, bool]
) -> list[Partition]:
    """Run the updates that need a copy, and bring the operands of the others to their devices."""
    report = launcher.report
    for part, overwrites in in_place.items():
        if overwrites:
            for key, name in part.inputs.items():
                if part.device not in values[key].copies:
                    launcher.state.transfers.copy_to(values[key], part.device, name, report)
        else:
            launcher.launch_copying(part, compiled, values)
            part.device.wait()
    return [part for part, overwrites in in_place.items() if overwrites]


def _update_in_place(
    launcher: Launcher, compiled: CompiledStage, in_place: list[Partition], values: Values
) -> None:
    for position, part in enumerate(in_place):
        try:
            launcher.launch(part, compiled.programs[part], values)
        except Error:
            # A program that fails has changed nothing. But once another device has made its
            # update there is no way back, so the host finishes the step.
            if position == 0 or not (hosts := queries.fallback_devices()):
                raise
            on_host = replace(part, device=hosts[0], program=part.program.at(values.sizes))
            launcher.launch_copying(on_host, compiled, values)
    for part in in_place:
        part.device.wait()
    for part in compiled.at_commit:
        for key in part.outputs:
            values[key].outlives_run = values[key].may_overwrite = True
