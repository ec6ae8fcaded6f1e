"""The cache of compiled programs, through which equal programs on one device share a callable."""

from __future__ import annotations

import logging
import threading
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from tensorspan._engine.planner.blame import backend_fault
from tensorspan._engine.planner.placement.memory import Budgets
from tensorspan._engine.runtime.report import RunReport
from tensorspan.backend.device import Compiled, Device, Executable
from tensorspan.backend.program import Program
from tensorspan.errors import ResourceExhaustedError

build_log = logging.getLogger("tensorspan.build")


@dataclass(eq=False)
class CompiledProgram:
    """A device's callable for one program.

    The contract promises that a callable is never entered twice at once. `lock` keeps other
    threads out. `is_running` tells a signal handler on the same thread to use the `spare`.
    """

    call: Compiled
    launches: int
    lock: threading.RLock = field(default_factory=threading.RLock)
    is_running: bool = False
    has_run: bool = False
    spare: CompiledProgram | None = None


class ProgramCache:
    """Keeps each compiled program for as long as a stage of any plan uses it."""

    def __init__(self, budgets: Budgets) -> None:
        self._budgets = budgets
        self._compiled: weakref.WeakValueDictionary[Hashable, CompiledProgram] = (
            weakref.WeakValueDictionary()
        )
        self.devices_used: set[Device] = set()

    def compile(self, program: Program, device: Device, report: RunReport) -> CompiledProgram:
        """The program's callable. The device compiles it unless an equal program is in use."""
        program = self._for_device(program, device)
        key = frozenset([(device, program)])  # A set keeps its hash, which is slow to compute.
        compiled = self._compiled.get(key)
        if compiled is None:
            compiled = self._compiled[key] = self._build(program, device, report)
        return compiled

    def spare(
        self, running: CompiledProgram, program: Program, device: Device, report: RunReport
    ) -> CompiledProgram:
        """A second callable for a program whose first is `running`."""
        running.spare = running.spare or self._build(
            self._for_device(program, device), device, report
        )
        return running.spare

    def _for_device(self, program: Program, device: Device) -> Program:
        return replace(program, is_memory_tight=True) if self._budgets.is_tight(device) else program

    def _build(self, program: Program, device: Device, report: RunReport) -> CompiledProgram:
        build_log.debug("building %d nodes for %s", len(program.nodes), device.name)
        self.devices_used.add(device)
        try:
            call = device.compile(program)
        except MemoryError as error:
            message = f"{device.name} has no memory to compile a program: {error}"
            raise ResourceExhaustedError(message) from None
        except Exception as error:
            backend_fault(device, "compile a program", error)
        launches, builds = (call.launches, call.builds) if isinstance(call, Executable) else (1, 1)
        report.builds += builds
        return CompiledProgram(call, launches)
