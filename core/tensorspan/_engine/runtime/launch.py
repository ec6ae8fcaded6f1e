"""Launching a stage's partitions on their devices."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from queue import SimpleQueue

from tensorspan._engine.planner.blame import backend_fault, formula
from tensorspan._engine.planner.lowering.specialise import PASSED, Lowered
from tensorspan._engine.planner.placement.partition import Partition
from tensorspan._engine.planner.placement.placer import Placement
from tensorspan._engine.runtime.program_cache import CompiledProgram
from tensorspan._engine.runtime.report import KernelRecord, RunReport
from tensorspan._engine.runtime.resident import Resident
from tensorspan._engine.runtime.stage import CompiledStage
from tensorspan._engine.runtime.state import SessionState
from tensorspan.backend.device import Buffer, Device, Executable, KernelTime
from tensorspan.errors import (
    InternalError,
    InvalidArgumentError,
    OpError,
    ResourceExhaustedError,
    UnavailableError,
    UnimplementedError,
)

_SEQUENCES = (list, tuple)


class Values(dict[int, Resident]):
    """The values of a stage in one run, by their ids."""

    sizes: tuple[int, ...] = ()
    """The values of the symbols, if the stage is sized."""
    failed: Sequence[int] = ()
    """The statuses of the checks on constants that have failed."""


class FailedSizedCheck(Exception):
    """A check failed in a sized stage. Its message needs the real sizes, and so an exact stage."""


class PartitionFailed(Exception):
    """A partition's device has declined its program, or has no memory for it."""

    def __init__(self, part: Partition, error: OpError, placement: Placement | None = None) -> None:
        self.part, self.error = part, error
        self.placement = placement
        """The placement that the partition is of, if its stage had not been compiled yet."""


class Launcher:
    """Calls compiled programs on behalf of a session, and records that in a report."""

    __slots__ = ("busy", "report", "state")

    def __init__(self, state: SessionState, report: RunReport) -> None:
        self.state = state
        self.report = report
        self.busy: set[Device] = set()
        """The devices that have been given work, and may not have finished it."""

    def interrupts_another(self) -> bool:
        """Whether a caller further up this thread's stack may be holding a device's lock."""
        return False

    def launch_stage(self, compiled: CompiledStage, values: Values) -> None:
        """Launch the partitions that every run needs, and raise the error of a failed check."""
        self.report.stages[compiled] = values.sizes
        self.busy |= compiled.devices
        if not (compiled.partitioning.overlaps and self._launch_side_by_side(compiled, values)):
            readers = dict(compiled.readers) if compiled.readers else None
            for part in compiled.each_run:
                self.launch_or_fail(part, compiled.programs[part], values)
                if readers:
                    _release_inputs(part, readers, values)
        if compiled.statuses or values.failed:
            _raise_failed_check([*compiled.statuses, *values.failed], compiled.lowered, values)

    def launch_or_fail(self, part: Partition, program: CompiledProgram, values: Values) -> None:
        """Like `launch`, but raise `PartitionFailed` if another device might do the work."""
        try:
            self.launch(part, program, values)
        except ResourceExhaustedError as error:
            raise PartitionFailed(part, error) from None
        except (UnavailableError, UnimplementedError) as error:
            # A device may build at the first call. On a cluster, the error means a lost worker.
            if program.has_run or part.device.task is not None:
                raise
            raise PartitionFailed(part, error) from None

    def launch(self, part: Partition, program: CompiledProgram, values: Values) -> None:
        """Bring the partition's inputs to its device, call it, and add its outputs to `values`."""
        device, transfers, report = part.device, self.state.transfers, self.report
        inputs = transfers.buffers(values, part.inputs, device, report)
        if sizes := part.program.sizes and values.sizes:
            inputs += sizes
        with program.lock:
            while program.is_running:
                program = self.state.programs.spare(program, part.program, device, report)
            try:
                program.is_running = True
                if report.profiling:
                    outputs = _profiled(report, part, program, inputs, sizes)
                else:
                    outputs = program.call(*inputs)
            except (MemoryError, ResourceExhaustedError):
                again = functools.partial(program.call, *inputs)
                outputs = transfers.with_room(again, device, _describe_sizes(part, sizes))
            except Exception as error:
                backend_fault(device, "run a program", error)
            finally:
                program.is_running = False
        if not program.has_run:
            program.has_run, self.state.policy.failed_builds[device] = True, 0
        report.launches += program.launches
        shapes, operations = part.measure(*sizes) if sizes else part.fixed_measures
        report.operations += operations

        declared = part.program.outputs
        if not isinstance(outputs, _SEQUENCES) or len(outputs) != len(declared):
            raise InternalError(
                f"the backend '{device.backend}' gave {outputs!r:.60} for a program whose result "
                f"must be a list of {len(declared)} buffers"
            )
        for i, key in enumerate(part.outputs):
            values[key] = Resident(declared[i].dtype, shapes[i], None, {device: outputs[i]})

    def launch_copying(self, part: Partition, compiled: CompiledStage, values: Values) -> None:
        """Launch a commit partition in a form that leaves the variables' old values as they are."""
        self.launch(part, self.copying_program(part, compiled), values)

    def copying_program(self, part: Partition, compiled: CompiledStage) -> CompiledProgram:
        """The compiled program that `launch_copying` calls."""
        if part not in compiled.copying:
            program = replace(part.program, donated=frozenset())
            compiled.copying[part] = self.state.programs.compile(program, part.device, self.report)
        return compiled.copying[part]

    def _launch_side_by_side(self, compiled: CompiledStage, values: Values) -> bool:
        """Launch each partition on its device's thread, as soon as its inputs exist.

        The result is False, and nothing is launched, if no other thread can be used.
        """
        if self.interrupts_another():
            return False
        try:
            workers = {device: self.state.worker(device) for device in compiled.devices}
        except RuntimeError:
            return False
        finished: SimpleQueue[tuple[Partition, BaseException | None]] = SimpleQueue()

        def launch_and_tell(part: Partition) -> None:
            try:
                self.launch_or_fail(part, compiled.programs[part], values)
            except BaseException as error:
                finished.put((part, error))
            else:
                finished.put((part, None))

        waiting, running, readers = compiled.each_run, 0, dict(compiled.readers)
        failures: dict[Partition, BaseException | None] = {}
        while True:
            ready = [x for x in waiting if all(key in values for key in x.inputs)]
            waiting, running = [x for x in waiting if x not in ready], running + len(ready)
            for part in ready:
                workers[part.device].submit(functools.partial(launch_and_tell, part))
            if not running:
                break
            part, failures[part] = finished.get()
            running -= 1
            _release_inputs(part, readers, values)
        for error in filter(None, map(failures.get, compiled.each_run)):
            raise error
        return True


def _release_inputs(part: Partition, readers: dict[int, int], values: Values) -> None:
    """Count `part` off as a reader of its inputs, and free those that have no `readers` left."""
    for key in readers.keys() & part.inputs.keys():
        readers[key] -= 1
        if not readers[key]:
            del values[key]


def _describe_sizes(part: Partition, sizes: Sequence[int]) -> str:
    """What a partition needs memory for, as the message of a failed allocation says it."""
    program = part.program.at(sizes)
    i, largest = max(enumerate(program.nodes), key=lambda pair: pair[1].output.nbytes)
    step = part.steps[i]
    return (
        f"a partition with {sum(x.nbytes for x in program.inputs):,} bytes of inputs and "
        f"{sum(x.nbytes for x in program.outputs):,} of outputs, whose largest result is "
        f"{largest.output.nbytes:,} bytes{f' in {step.origin.label}' if step else ''}"
    )


def _profiled(
    report: RunReport,
    part: Partition,
    program: CompiledProgram,
    inputs: list[Buffer],
    sizes: Sequence[int],
) -> Sequence[Buffer]:
    """Call a program, and add the time of each of its kernels to the report."""
    part.device.wait()
    start = time.perf_counter()
    if isinstance(program.call, Executable):
        outputs, times = program.call.profile(*inputs)
    else:
        outputs = program.call(*inputs)
        part.device.wait()
        times = [KernelTime("program", 0.0, time.perf_counter() - start)]
    nodes = part.program.at(sizes).nodes if sizes else part.program.nodes
    for timed in times:
        positions = timed.nodes or range(len(part.steps))
        ops = dict.fromkeys(step.origin for i in positions if (step := part.steps[i]))
        report.timeline.append(
            KernelRecord(
                timed.name,
                part.device.name,
                start - report.started + timed.start,
                timed.seconds,
                tuple(op.name for op in ops),
                tuple(op.type for op in ops),
                nodes[max(positions)].output.shape,
            )
        )
    return outputs


def _raise_failed_check(statuses: Iterable[int], lowered: Lowered, values: Values) -> None:
    """Read the status words, and raise the error of the first check that failed."""
    first = min((int(values[key].numpy()) for key in statuses), default=PASSED)
    if first != PASSED:
        step, check, _ = lowered.checks[first]
        if values.sizes:
            raise FailedSizedCheck
        witnesses = [x.value() if x.is_known else values[x.id].numpy() for x in check.witnesses]
        message = f"{step.origin.label}: {check.describe(*witnesses)}{formula(step)}"
        raise InvalidArgumentError(message, op=step.origin)
