"""Everything that a session keeps between runs, apart from its plans."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from dataclasses import dataclass

from tensorspan._engine.planner.placement.policy import Policy
from tensorspan._engine.runtime.program_cache import ProgramCache
from tensorspan._engine.runtime.resident import Resident
from tensorspan._engine.runtime.threads import Worker
from tensorspan._engine.runtime.transfers import TransferCache
from tensorspan._engine.runtime.variables import VariableStore
from tensorspan.backend.device import Device


@dataclass(eq=False)
class ConstantResults:
    """The outputs of a program that was run on constants.

    The ids of the inputs are part of the cache's key. `inputs` shows whether they have been reused.
    """

    inputs: list[weakref.ref[Resident]]
    outputs: list[Resident]


class SessionState:
    """A session's placement policy, variables and caches, which all of its plans share."""

    def __init__(
        self, policy: Policy, *, cache_bytes: int | None = None, log_placement: bool = False
    ) -> None:
        self.policy = policy
        self.log_placement = log_placement
        self.transfers = TransferCache(cache_bytes)
        self.variables = VariableStore()
        self.programs = ProgramCache(policy.budgets)
        self.constant_results: weakref.WeakValueDictionary[Hashable, ConstantResults] = (
            weakref.WeakValueDictionary()
        )
        self.is_promoting = False
        """Whether an exact stage is being built in the background. One at a time is."""
        self._workers: dict[Device, Worker] = {}

    def worker(self, device: Device) -> Worker:
        """The one thread that drives `device` while devices run side by side."""
        worker = self._workers.get(device)
        if worker is None or not worker.thread.is_alive():  # A forked process has no threads.
            worker = self._workers[device] = Worker(f"tensorspan {device.name}")
        return worker

    def release_memory(self) -> None:
        """Drop all spare copies, and have the devices free what they hold only for reuse."""
        self.transfers.evict()
        for device in list(self.programs.devices_used):
            device.release_memory()

    def close(self) -> None:
        """Drop the variables and the threads too."""
        self.variables.values.clear()
        self._workers.clear()
        self.release_memory()
