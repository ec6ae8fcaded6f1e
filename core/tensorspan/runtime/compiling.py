"""Compiling partitions. Equal programs on one device share one callable."""

from __future__ import annotations

import logging
import threading
import weakref
from dataclasses import dataclass, field

from tensorspan.backend.device import Compiled, Device, Executable
from tensorspan.backend.program import Program
from tensorspan.planner.blame import backend_fault
from tensorspan.runtime.report import RunReport

build_log = logging.getLogger("tensorspan.build")


@dataclass(eq=False)
class CompiledProgram:
    call: Compiled
    launches: int
    # The contract promises that a callable is never entered twice at once.
    lock: threading.Lock = field(default_factory=threading.Lock)


class Compiler:
    def __init__(self) -> None:
        self._compiled: weakref.WeakValueDictionary[tuple[Device, Program], CompiledProgram] = (
            weakref.WeakValueDictionary()
        )
        self.devices_used: set[Device] = set()

    def compile(self, program: Program, device: Device, report: RunReport) -> CompiledProgram:
        compiled = self._compiled.get((device, program))
        if compiled is None:
            build_log.debug("building %d nodes for %s", len(program.nodes), device.name)
            self.devices_used.add(device)
            try:
                call = device.compile(program)
            except Exception as error:
                backend_fault(device, "compile a program", error)
            launches, builds = (
                (call.launches, call.builds) if isinstance(call, Executable) else (1, 1)
            )
            report.builds += builds
            compiled = self._compiled[device, program] = CompiledProgram(call, launches)
        return compiled
