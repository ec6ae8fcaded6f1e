"""What a session keeps between runs."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tensorspan.backend.device import Device
from tensorspan.planner.policy import Policy
from tensorspan.runtime.compiling import Compiler
from tensorspan.runtime.resident import Resident
from tensorspan.runtime.transfers import TransferCache
from tensorspan.runtime.variables import VariableStore


@dataclass(eq=False)
class ConstantResults:
    """The outputs of a program on constants. It holds its inputs, whose ids are in its key."""

    inputs: list[Resident]
    outputs: list[Resident]


class Engine:
    def __init__(self, policy: Policy, cache_bytes: int | None, log_placement: bool) -> None:
        self.policy = policy
        self.log_placement = log_placement
        self.transfers = TransferCache(cache_bytes)
        self.variables = VariableStore()
        self.compiler = Compiler()
        self.constant_results: weakref.WeakValueDictionary[Hashable, ConstantResults] = (
            weakref.WeakValueDictionary()
        )
        self._workers: dict[Device, ThreadPoolExecutor] = {}

    def worker(self, device: Device) -> ThreadPoolExecutor:
        """The one thread that drives `device` while devices run side by side."""
        if device not in self._workers:
            self._workers.setdefault(device, ThreadPoolExecutor(1, f"tensorspan {device.name}"))
        return self._workers[device]

    def release_memory(self) -> None:
        self.transfers.evict()
        for device in list(self.compiler.devices_used):
            device.release_memory()

    def close(self) -> None:
        self.variables.values.clear()
        for worker in self._workers.values():
            worker.shutdown()
        self.release_memory()
