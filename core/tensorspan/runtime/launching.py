"""Running a stage's partitions on their devices."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, wait

from tensorspan.backend.device import Buffer, Executable, KernelTime
from tensorspan.errors import InternalError, InvalidArgumentError, ResourceExhaustedError
from tensorspan.planner.blame import backend_fault, formula
from tensorspan.planner.partition import Partition
from tensorspan.planner.specialise import PASSED, Lowered
from tensorspan.runtime.compiling import CompiledProgram
from tensorspan.runtime.engine import Engine
from tensorspan.runtime.report import Kernel, RunReport
from tensorspan.runtime.resident import Resident
from tensorspan.runtime.stage import Deployment

# A stage's values, by id.
Values = dict[int, Resident]


def launch(
    engine: Engine,
    report: RunReport,
    partition: Partition,
    compiled: CompiledProgram,
    values: Values,
) -> None:
    """Bring the partition's inputs to its device, call it, and add its outputs to `values`."""
    device, transfers, inputs = partition.device, engine.transfers, []
    for key, name in partition.inputs.items():
        inputs.append(transfers.buffer(values[key], device, name, report))
    with compiled.lock:
        try:
            if report.profiling:
                outputs = _profiled(report, partition, compiled, inputs)
            else:
                outputs = compiled.call(*inputs)
        except (MemoryError, ResourceExhaustedError):
            again = functools.partial(compiled.call, *inputs)
            outputs = transfers.with_room(again, device, _sizes(partition))
        except Exception as error:
            backend_fault(device, "run a program", error)
    report.launches += compiled.launches
    report.operations += partition.operations

    declared = partition.program.outputs
    if not isinstance(outputs, (list, tuple)) or len(outputs) != len(declared):
        raise InternalError(
            f"the backend '{device.backend}' gave {outputs!r:.60} for a program whose result "
            f"must be a list of {len(declared)} buffers"
        )
    for i, key in enumerate(partition.outputs):
        values[key] = Resident(declared[i].dtype, declared[i].shape, None, {device: outputs[i]})


def _sizes(partition: Partition) -> str:
    program = partition.program
    i, largest = max(enumerate(program.nodes), key=lambda pair: pair[1].output.nbytes)
    step = partition.steps[i]
    return (
        f"a partition with {sum(x.nbytes for x in program.inputs):,} bytes of inputs and "
        f"{sum(x.nbytes for x in program.outputs):,} of outputs, whose largest result is "
        f"{largest.output.nbytes:,} bytes{f' in {step.origin.label}' if step else ''}"
    )


def _profiled(
    report: RunReport, partition: Partition, compiled: CompiledProgram, inputs: list[Buffer]
) -> Sequence[Buffer]:
    partition.device.wait()
    start = time.perf_counter()
    if isinstance(compiled.call, Executable):
        outputs, times = compiled.call.profile(*inputs)
    else:
        outputs = compiled.call(*inputs)
        partition.device.wait()
        times = [KernelTime("program", 0.0, time.perf_counter() - start)]
    for timed in times:
        positions = timed.nodes or range(len(partition.steps))
        ops = dict.fromkeys(step.origin for i in positions if (step := partition.steps[i]))
        report.timeline.append(
            Kernel(
                timed.name,
                partition.device.name,
                start - report.started + timed.start,
                timed.seconds,
                tuple(op.name for op in ops),
                tuple(op.type for op in ops),
                partition.program.nodes[max(positions)].output.shape,
            )
        )
    return outputs


def launch_side_by_side(
    engine: Engine, report: RunReport, deployment: Deployment, values: Values
) -> None:
    """Run each device's partitions in its own thread, each as soon as its inputs exist."""

    def after(earlier: set[Future[None]], partition: Partition) -> None:
        for future in earlier:
            future.result()
        launch(engine, report, partition, deployment.compiled[partition], values)

    futures: list[Future[None]] = []
    makers: dict[int, Future[None]] = {}
    for partition in deployment.each_run:
        earlier = {makers[key] for key in partition.inputs if key in makers}
        futures.append(engine.worker(partition.device).submit(after, earlier, partition))
        makers.update(dict.fromkeys(partition.outputs, futures[-1]))
    wait(futures)
    for future in futures:
        future.result()


def raise_failed_check(statuses: Iterable[int], lowered: Lowered, values: Values) -> None:
    """Read the status words, and raise the error of the first check that failed."""
    first = min((int(values[key].numpy()) for key in statuses), default=PASSED)
    if first != PASSED:
        step, check, _ = lowered.checks[first]
        witnesses = [x.value() if x.is_known else values[x.id].numpy() for x in check.witnesses]
        message = f"{step.origin.label}: {check.describe(*witnesses)}{formula(step)}"
        raise InvalidArgumentError(message, op=step.origin)
