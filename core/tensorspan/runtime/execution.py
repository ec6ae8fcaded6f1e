"""One run: stage after stage, with the host steps between them, and then the commit."""

from __future__ import annotations

import contextlib
import copy
import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensorspan.backend.device import Device
from tensorspan.dtypes import NDArray
from tensorspan.errors import Error, ResourceExhaustedError
from tensorspan.graph.op import UNSET, HostOp, Op
from tensorspan.planner.blame import blamed, uninitialised
from tensorspan.planner.block import StateKey, Step
from tensorspan.planner.partition import Partition
from tensorspan.runtime.deploying import adopt, deploy
from tensorspan.runtime.engine import Engine
from tensorspan.runtime.launching import Values, launch, launch_side_by_side, raise_failed_check
from tensorspan.runtime.plan import Plan
from tensorspan.runtime.report import Kernel, RunReport
from tensorspan.runtime.resident import HOST, Resident
from tensorspan.runtime.reviewing import forfeit, review
from tensorspan.runtime.stage import Deployment, Stage
from tensorspan.runtime.variables import uninterrupted
from tensorspan.spec import Spec

_NO_LOCK = contextlib.nullcontext()


class Run:
    """Every run passes through these methods, so they spend nothing on what is rare."""

    __slots__ = ("_busy", "_read", "engine", "report")

    def __init__(self, engine: Engine, report: RunReport) -> None:
        self.engine = engine
        self.report = report
        self._busy: set[Device] = set()
        self._read: weakref.WeakKeyDictionary[Resident, NDArray] | None = None

    def whole(self, plan: Plan, feeds: list[Resident], download: bool) -> list[Any]:
        """The plan's outputs, as numpy values or as residents. Its writes are committed."""
        routine, variables = plan.routine, self.engine.variables
        if not routine.reads:
            return self._whole(plan, feeds, download)
        with variables.writing if routine.writes else _NO_LOCK:
            state = variables.begin(routine.reads)
            try:
                return self._whole(plan, feeds + state, download)
            finally:
                variables.end()

    def _whole(self, plan: Plan, inputs: list[Resident], download: bool) -> list[Any]:
        transfers = self.engine.transfers
        try:
            stage, deployment, values = self._stages(plan, inputs)
        except BaseException:
            self._abandon()
            raise
        # A result that is also a variable's new value must be known as that before it is lent out.
        for key in stage.written.values():
            if key in values:
                values[key] = transfers.keep(values[key])

        results: list[Any] = []
        for key, name, same in stage.fetched:
            value = values[key]
            if value.dtype is UNSET:
                raise uninitialised(name)
            if not download:
                results.append(transfers.keep(value))
            elif same is not None:
                results.append(copy.copy(results[same]))
            else:
                array = transfers.array(value, name, self.report, False)
                results.append(array if value.shape else array[()])
        for device in self._busy:
            device.wait()
        if stage.written:
            self._commit(deployment, values, stage.written)
        return results

    def _abandon(self) -> None:
        """A device may still be reading a feed, which its owner is about to get back."""
        for device in self._busy:
            with contextlib.suppress(Exception):
                device.wait()

    def _commit(self, deployment: Deployment, values: Values, writes: dict[StateKey, int]) -> None:
        variables = self.engine.variables
        with variables.committing:
            if not deployment.at_commit:
                variables.replace(writes, values)
                return
            # What can fail comes first, while no buffer has been overwritten.
            replaced = [variables.values.get(name) for name in writes]
            in_place = [
                part
                for part in deployment.at_commit
                if variables.readers == 1 and _may_overwrite(part, values, replaced)
                # A worker can be lost at any time, which must leave the other devices untouched.
                if part.device.task is None or len(deployment.at_commit) == 1
            ]
            for part in deployment.at_commit:
                if part not in in_place:
                    self._launch_copying(deployment, part, values)
            for part in in_place:
                for key, name in part.inputs.items():
                    if part.device not in values[key].copies:
                        self.engine.transfers.buffer(values[key], part.device, name, self.report)
            with uninterrupted():
                for part in in_place:
                    launch(self.engine, self.report, part, deployment.compiled[part], values)
                for part in deployment.at_commit:
                    part.device.wait()
                    for key in part.outputs:
                        values[key].kept = values[key].owned = True
                variables.replace(writes, values)

    def _launch_copying(self, deployment: Deployment, part: Partition, values: Values) -> None:
        if part not in deployment.copying:
            program = replace(part.program, donated=frozenset())
            deployment.copying[part] = self.engine.compiler.compile(
                program, part.device, self.report
            )
        launch(self.engine, self.report, part, deployment.copying[part], values)

    def call(self, plan: Plan, inputs: list[Resident]) -> list[Resident]:
        stage, _, values = self._stages(plan, inputs)
        return [values[key] for key in stage.exits]

    def read(self, value: Resident, name: str) -> NDArray:
        if value.dtype == UNSET:
            raise uninitialised(name)
        if value.host is not None:
            return value.host
        # A loop reads its bound, or a shape, in every iteration.
        if self._read is None:
            self._read = weakref.WeakKeyDictionary()
        if value not in self._read:
            self._read[value] = self.engine.transfers.array(value, name, self.report, shared=True)
        return self._read[value]

    def _stages(self, plan: Plan, inputs: list[Resident]) -> tuple[Stage, Deployment, Values]:
        junction = plan.start
        while True:
            stage = plan.stage(junction, inputs, self.read)
            deployment = stage.deployment or self._deploy(plan, stage)
            values = deployment.given.copy()
            for i, key in enumerate(stage.inputs):
                values[key] = inputs[i]
            if stage.audition is None:
                self._launch(deployment, values)
            elif not self._launch_timed(plan, stage, deployment, values):
                continue
            for step, operands, results in stage.host_steps:
                outputs = self._host_step(plan, step, [*map(values.__getitem__, operands)])
                values.update(zip(results, outputs, strict=True))
            if stage.next is None:
                return stage, deployment, values
            junction, inputs = stage.next, [*map(values.__getitem__, stage.exits)]

    def _deploy(self, plan: Plan, stage: Stage) -> Deployment:
        with plan.lock:
            if stage.deployment:
                return stage.deployment
            deployment = deploy(self.engine, self.report, stage)
            self.report.stages_planned += 1
            return adopt(self.engine, stage, deployment)

    def _launch(self, deployment: Deployment, values: Values) -> None:
        self.report.placements[deployment] = deployment.placement
        self._busy |= deployment.devices
        if deployment.layout.overlaps:
            launch_side_by_side(self.engine, self.report, deployment, values)
        else:
            for part in deployment.each_run:
                launch(self.engine, self.report, part, deployment.compiled[part], values)
        if deployment.statuses:
            raise_failed_check(deployment.statuses, deployment.lowered, values)

    def _launch_timed(
        self, plan: Plan, stage: Stage, deployment: Deployment, values: Values
    ) -> bool:
        """False if the stage lacked memory, and is to be launched again where it ran before."""
        self.report.settled = False
        start = time.perf_counter()
        try:
            self._launch(deployment, values)
            if stage.audition and stage.audition.resting:
                self._rehearse_commit(deployment, values.copy())
            for device in deployment.devices:
                device.wait()
        except ResourceExhaustedError:
            with plan.lock:
                if not forfeit(self.engine, stage, deployment):
                    raise
            del self.report.placements[deployment]
            return False
        seconds = time.perf_counter() - start + deployment.layout.placement.download_seconds
        with plan.lock:
            review(self.engine, self.report, stage, deployment, seconds)
        return True

    def _rehearse_commit(self, deployment: Deployment, values: Values) -> None:
        """A variable that has to move may not fit, and at the commit it is too late to go back."""
        for part in deployment.at_commit:
            if any(part.device not in table.copies for table in _tables(part, values)):
                self._launch_copying(deployment, part, values)

    def _host_step(self, plan: Plan, step: Step, operands: list[Resident]) -> list[Resident]:
        assert isinstance(step.op, HostOp)
        call, start = plan.routine.calls.get(step), time.perf_counter()
        visible = len(operands) - (len(call.reads) if call else 0)
        state = dict(zip(call.reads, operands[visible:], strict=True)) if call else {}
        try:
            results: list[Any] = [
                *step.op.drive(_Host(self, plan, step, operands, state), *operands[:visible])
            ]
        except Error as error:
            seen = [Spec(value.dtype, value.shape) for value in operands[:visible]]
            raise blamed(error, step, seen) from error.__cause__
        if self.report.profiling:
            origin, seconds = step.origin, time.perf_counter() - start
            self.report.timeline.append(
                Kernel(
                    origin.type,
                    HOST,
                    start - self.report.started,
                    seconds,
                    (origin.name,),
                    (origin.type,),
                )
            )
        return results + [state[key] for key in call.writes] if call else results


@dataclass
class _Host:
    """The `Host` that one host step is given. `state` holds the variables that its bodies use."""

    run: Run
    plan: Plan
    step: Step
    operands: list[Resident]
    state: dict[StateKey, Resident]

    def read(self, value: Any) -> NDArray:
        if value.host is not None:
            return value.host  # type: ignore[no-any-return]
        pairs = zip(self.step.inputs, self.operands, strict=True)
        name = next(
            (slot.name for slot, operand in pairs if operand is value), self.step.origin.name
        )
        return self.run.read(value, name)

    def hold(self, array: NDArray) -> Resident:
        return Resident.on_host(array)

    def apply(self, op: Op, *operands: Any) -> Sequence[Resident]:
        return self.run.call(self.plan.single_op(self.step, op, operands), list(operands))

    def call(self, body: int, operands: Sequence[Any]) -> Sequence[Resident]:
        plan = self.plan.bodies[self.step][body]
        routine = plan.routine
        results = self.run.call(plan, [*operands, *[self.state[key] for key in routine.reads]])
        self.state.update(zip(routine.writes, results[len(routine.outputs) :], strict=True))
        return results[: len(routine.outputs)]


def _tables(part: Partition, values: Values) -> list[Resident]:
    return [values[key] for i, key in enumerate(part.inputs) if i in part.program.donated]


def _may_overwrite(part: Partition, values: Values, replaced: list[Resident | None]) -> bool:
    """Whether each donated input is the only copy of a value that this commit leaves unused."""
    tables = _tables(part, values)
    return all(x.owned and list(x.copies) == [part.device] and x in replaced for x in tables)
