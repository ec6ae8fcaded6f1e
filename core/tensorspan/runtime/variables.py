"""A session's variables, and the commit that makes a run's writes visible all at once."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping

from tensorspan.graph.op import UNSET
from tensorspan.planner.block import StateKey
from tensorspan.runtime.resident import Resident

_NO_VALUE = Resident(UNSET, (), None, {})


class VariableStore:
    def __init__(self) -> None:
        self.values: dict[StateKey, Resident] = {}
        self.writing = threading.RLock()
        """Held by a run that writes, from its reads to its commit, so that no update is lost."""
        self.committing = threading.Lock()
        self.readers = 0
        """The runs in progress. A buffer may be overwritten only while there is one."""

    def begin(self, keys: Iterable[StateKey]) -> list[Resident]:
        """The variables' values as of one moment. `end` must follow."""
        with self.committing:
            values = self.current(keys)
            self.readers += 1
        return values

    def current(self, keys: Iterable[StateKey]) -> list[Resident]:
        return [self.values.get(key) or self._first_value(key) for key in keys]

    def replace(self, writes: Mapping[StateKey, int], values: Mapping[int, Resident]) -> None:
        """In one call, which not even Ctrl-C can cut in two."""
        self.values.update({name: values[key] for name, key in writes.items()})

    def end(self) -> None:
        with self.committing:
            self.readers -= 1

    def _first_value(self, key: StateKey) -> Resident:
        if isinstance(key, str) or not key.definition.has_state:
            return _NO_VALUE
        return Resident.on_host(key.definition.initial_state())


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C, which would leave some buffers overwritten and others not."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if held:
            signal.raise_signal(signal.SIGINT)
