"""A session's variables. A run reads them all at one moment, and writes them all at another."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from typing import cast

from tensorspan._engine.graph.op import UNSET
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.ops.state.tables import TableKey
from tensorspan._engine.planner.ir import Routine, StateKey
from tensorspan._engine.runtime.resident import Resident
from tensorspan.errors import FailedPreconditionError

_NO_VALUE = Resident(UNSET, (), None, {})


class Snapshot:
    """The variables as one run in progress saw them when it began."""

    values: Mapping[StateKey, Resident | None] = {}
    """A variable that had no value yet has None."""
    commits = 0
    """How many commits the session had made."""
    thread = 0
    callback: Operation | None = None
    """The op whose Python function the run is calling at this moment, if it is calling one."""


class VariableStore:
    """The current value of each variable, with the locks that order the runs that use them."""

    def __init__(self) -> None:
        self.values: dict[StateKey, Resident] = {}
        self.writing = threading.RLock()
        """Held by a run that writes, from its reads to its commit, so that no update is lost."""
        self.committing = threading.RLock()
        """Held during a commit, so that no other thread reads a buffer as it is overwritten."""
        self.snapshots: set[Snapshot] = set()
        """Those of the runs in progress. Each run removes its own when it ends."""
        self._commits = 0

    def begin(self, snapshot: Snapshot, routine: Routine) -> list[Resident]:
        """Fill in and register a run's snapshot, and return the values that the routine reads."""
        snapshot.thread = threading.get_ident()
        if self.snapshots and routine.writes:
            self._refuse_write_from_callback(snapshot, routine)
        with self.committing:
            self.snapshots.add(snapshot)
            snapshot.commits = self._commits
            # Built-ins do all of this line, so no signal handler can write half way through it.
            snapshot.values = dict(zip(routine.reads, map(self.values.get, routine.reads)))  # noqa: B905
        if all(found := [*snapshot.values.values()]):
            return cast("list[Resident]", found)
        return [value or _first_value(key) for key, value in snapshot.values.items()]

    def current(self, keys: Iterable[StateKey]) -> list[Resident]:
        """The variables' values, for a caller that keeps writers out or needs only their shapes."""
        return [self.values.get(key) or _first_value(key) for key in keys]

    def have_changed(self, snapshot: Snapshot, keys: Iterable[StateKey]) -> bool:
        """Whether any of these variables has been written since the snapshot was taken."""
        return self._commits != snapshot.commits and any(
            self.values.get(key) is not snapshot.values[key] for key in keys
        )

    def replace(
        self, snapshot: Snapshot, writes: Mapping[StateKey, int], values: Mapping[int, Resident]
    ) -> bool:
        """Give each variable in `writes` the value with that id, unless any has just changed."""
        new_values = {name: values[key] for name, key in writes.items()}
        while True:
            commits = self._commits
            if commits != snapshot.commits and self.have_changed(snapshot, new_values):
                return False
            # No signal handler can run from this test to the end of `update`.
            if self._commits == commits:
                self._commits += 1
                self.values.update(new_values)
                return True

    def is_read_elsewhere(self, value: Resident, own: Snapshot) -> bool:
        """Whether a run other than that of the snapshot `own` may still read `value`."""
        return any(value in x.values.values() for x in list(self.snapshots) if x is not own)

    def _refuse_write_from_callback(self, snapshot: Snapshot, routine: Routine) -> None:
        """The run that called the function has read its variables, so it would miss the write."""
        for outer in list(self.snapshots):
            if outer.callback and outer.thread == snapshot.thread:
                for key in routine.writes.keys() & outer.values.keys():
                    raise FailedPreconditionError(
                        f"the function of {outer.callback.label} cannot write "
                        f"'{routine.reads[key].name}' while the run that called it uses that "
                        "variable; return the value, and assign it in the graph"
                    )


def _first_value(key: StateKey) -> Resident:
    """The value of state that has never been written. Tables and random ops have one."""
    if isinstance(key, TableKey):
        return Resident.on_host(key.empty.boxed())
    if not isinstance(key, Operation) or not key.definition.has_state:
        return _NO_VALUE
    return Resident.on_host(key.definition.initial_state())
