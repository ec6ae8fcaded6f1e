"""Making a stage ready to run: partitioning it, and compiling its programs."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tensorspan._engine.graph.gc_pause import gc_paused
from tensorspan._engine.planner.blame import backend_fault
from tensorspan._engine.planner.placement.partition import Partitioning, partition
from tensorspan._engine.planner.placement.placer import Placement
from tensorspan._engine.runtime.launch import Launcher, PartitionFailed
from tensorspan._engine.runtime.report import RunReport
from tensorspan._engine.runtime.stage import CompiledStage, Stage
from tensorspan._engine.runtime.state import SessionState
from tensorspan.backend.sizes import Symbols
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import (
    ResourceExhaustedError,
    UnavailableError,
    UnimplementedError,
    printable,
)


def compile_stage(
    state: SessionState, report: RunReport, stage: Stage, placement: Placement | None = None
) -> CompiledStage:
    """Compile a stage for `placement`, or else for the placement that suits a first run.

    If a device declines a program, this raises `PartitionFailed`.
    """
    partitioning = reviewed_partitioning(stage, placement)
    symbols = stage.placer.symbols
    programs = {}
    for part in partitioning.partitions:
        try:
            programs[part] = state.programs.compile(part.program, part.device, report)
        except (ResourceExhaustedError, UnavailableError, UnimplementedError) as error:
            raise PartitionFailed(part, error, partitioning.placement) from None

    work = stage.placer.device_work
    constants = {key: state.transfers.constant(x) for key, x in partitioning.constants.items()}
    compiled = CompiledStage(
        partitioning, stage.lowered, work, programs, constants, work.constant_variables
    )
    if symbols:
        # Devices add guards as they compile, so all programs must exist before the guards are read.
        for part in compiled.at_commit:
            Launcher(state, report).copying_program(part, compiled)
        compiled.size_values = [
            (key, _from_sizes(symbols, array))
            for key, array in stage.placer.device_work.size_values.items()
        ]
        compiled.guards_hold = symbols.guard_function()
    return compiled


@gc_paused()
def reviewed_partitioning(stage: Stage, placement: Placement | None = None) -> Partitioning:
    """Partition a stage, and move the ops that a device declines once it sees its program."""
    placer = stage.placer
    placement = placement or placer.place()
    while True:
        if placer.symbols and not placement.takes_sizes:
            raise UnimplementedError("a device of the placement takes no symbolic sizes")
        partitioning = partition(
            placer.device_work, placement, stage.in_place, placer.symbols, placer.downloads
        )
        is_accepted = True
        for part in partitioning.partitions:
            try:
                answers = part.device.review(part.program).items()
                declined = {work: why for i, why in answers if (work := part.works[i])}
            except Exception as error:
                backend_fault(part.device, "review a program", error)
            placer.refuse(part.device, declined)
            is_accepted &= not declined
        if is_accepted:
            return partitioning
        placement = placer.preferring(placement.preferred)


def _from_sizes(symbols: Symbols, array: Array) -> Callable[..., NDArray]:
    """Return a function from the values of the symbols to the value of `array`."""
    compute, sizes = array.recipe or (lambda *elements: elements, array.ints())
    filled_in, dtype = symbols.function((sizes, array.shape)), array.dtype

    def value(*numbers: int) -> NDArray:
        arguments, shape = filled_in(*numbers)
        return np.array(compute(*arguments), dtype).reshape(shape)

    return value


def activate(state: SessionState, stage: Stage, compiled: CompiledStage) -> CompiledStage:
    """Make `compiled` the form in which the stage runs from now on."""
    if state.log_placement and compiled is not stage.compiled:
        for name, device in compiled.op_devices.items():
            print(f"{printable(name)} : {device}")
    budgets, devices = state.policy.budgets, compiled.partitioning.placement.devices
    if compiled is not stage.compiled and any(budgets.of(x) < math.inf for x in compiled.devices):
        budgets.claims[stage] = stage.placer.cutter.claims(devices)
    stage.compiled = compiled
    return compiled
