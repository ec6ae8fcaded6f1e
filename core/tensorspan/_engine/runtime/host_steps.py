"""Host steps: the ops that the session runs itself, such as control flow and `py_func`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensorspan._engine.graph.op import HostOp, Op
from tensorspan._engine.planner.blame import blamed
from tensorspan._engine.planner.ir import StateKey, Step
from tensorspan._engine.runtime.plan import Plan
from tensorspan._engine.runtime.report import KernelRecord
from tensorspan._engine.runtime.resident import HOST, Resident
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import NDArray
from tensorspan.errors import Error

if TYPE_CHECKING:
    from tensorspan._engine.runtime.run import Run


def run_host_step(run: Run, plan: Plan, step: Step, operands: list[Resident]) -> list[Resident]:
    """Run one host step.

    If the step has bodies, its last operands are the variables that they read, and its last
    results are the new values of those that they write.
    """
    assert isinstance(step.op, HostOp)
    call, start = plan.routine.calls.get(step), time.perf_counter()
    visible, variables = plan.routine.split_operands(step, operands)
    host, snapshot = _Host(run, plan, step, operands, variables), run.snapshot
    try:
        if snapshot and step.op.calls_user_code:
            snapshot.callback = step.origin
        results: list[Any] = [*step.op.drive(host, *visible)]
    except Error as error:
        seen = [Spec(value.dtype, value.shape) for value in visible]
        raise blamed(error, step, seen) from error.__cause__
    finally:
        if snapshot:
            snapshot.callback = None
    if run.report.profiling:
        origin, seconds = step.origin, time.perf_counter() - start
        began = start - run.report.started
        record = KernelRecord(origin.type, HOST, began, seconds, (origin.name,), (origin.type,))
        run.report.timeline.append(record)
    return results + [variables[key] for key in call.writes] if call else results


@dataclass
class _Host:
    """The services of the `Host` protocol, for one host step."""

    run: Run
    plan: Plan
    step: Step
    operands: list[Resident]
    variables: dict[StateKey, Resident]
    """The current values of the variables that the step's bodies use."""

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
        results = self.run.call(plan, [*operands, *[self.variables[key] for key in routine.reads]])
        self.variables.update(zip(routine.writes, results[len(routine.outputs) :], strict=True))
        return results[: len(routine.outputs)]
