"""Making a stage ready to run: partitioning it, compiling it, and computing its constants."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import numpy as np

from tensorspan._engine.planner.gc_pause import gc_paused
from tensorspan._engine.planner.lowering.specialise import PASSED
from tensorspan._engine.planner.placement.partition import Partition, Phase, partition
from tensorspan._engine.planner.placement.placer import Placement
from tensorspan._engine.runtime.launch import Launcher, Values
from tensorspan._engine.runtime.report import RunReport
from tensorspan._engine.runtime.stage import CompiledStage, Stage
from tensorspan._engine.runtime.state import ConstantResults, SessionState
from tensorspan.backend.sizes import Symbols
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import UnavailableError, UnimplementedError, printable


def compile_stage(
    state: SessionState, report: RunReport, stage: Stage, placement: Placement | None = None
) -> CompiledStage:
    """Compile a stage for `placement`, or else for the placement that suits a first run.

    For a first run, a device that cannot build its program is passed over, if the session's policy
    leaves another.
    """
    with gc_paused():
        chosen = placement or stage.placer.place()
        symbols = stage.pattern.symbols if stage.pattern else None
        if symbols and not chosen.takes_sizes:
            raise UnimplementedError("a device of the placement takes no symbolic sizes")
        partitioning = partition(stage.placer.device_work, chosen, stage.in_place, symbols)
    programs = {}
    for part in partitioning.partitions:
        try:
            programs[part] = state.programs.compile(part.program, part.device, report)
        except UnavailableError as error:
            if placement:
                raise
            _pass_over(state, part, error)
            return compile_stage(state, report, stage)

    constants = {key: state.transfers.constant(x) for key, x in partitioning.constants.items()}
    compiled = CompiledStage(partitioning, stage.lowered, programs, constants)
    for part in compiled.in_phase(Phase.ONCE):
        _compute_once(Launcher(state, report), compiled, part)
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
        for name, device in compiled.op_devices().items():
            print(f"{printable(name)} : {device}")
    stage.compiled = compiled
    return compiled


def _pass_over(state: SessionState, failed: Partition, error: UnavailableError) -> None:
    """Stop using a device that cannot build, or raise its error if the work may not move."""
    policy, device = state.policy, failed.device
    steps = [step for step in failed.steps if step]
    if not policy.fallback or (not policy.soft and any(map(policy.pinned, steps))):
        raise error
    policy.broken[device] = f"it cannot build kernels: {error}"
    warnings.warn(f"passing over {device.name}, as {policy.broken[device]}", stacklevel=2)


def _compute_once(launcher: Launcher, compiled: CompiledStage, part: Partition) -> None:
    """Run a partition of constants, unless another stage already holds its results."""
    state, values = launcher.state, Values(compiled.constants)
    inputs = [values[key] for key in part.inputs]
    key = (part.device, part.program, *map(id, inputs))
    results = state.constant_results.get(key)
    if results is None:
        launcher.launch(part, compiled.programs[part], values)
        outputs = [state.transfers.keep(values[output]) for output in part.outputs]
        results = state.constant_results[key] = ConstantResults(inputs, outputs)
    compiled.constants.update(zip(part.outputs, results.outputs, strict=True))
    compiled.shared_results.append(results)
    # A failed check on constants is raised by every run, in its turn among the other checks.
    compiled.statuses += [key for key in part.statuses if compiled.constants[key].numpy() != PASSED]
