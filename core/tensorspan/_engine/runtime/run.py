"""One run of a plan: its stages in turn, the host steps between them, and then the commit."""

from __future__ import annotations

import contextlib
import copy
import traceback
import weakref
from typing import Any

from tensorspan._engine.graph.op import UNSET
from tensorspan._engine.planner.blame import uninitialised
from tensorspan._engine.runtime.commit import commit
from tensorspan._engine.runtime.constants import NotConstant, start_stage
from tensorspan._engine.runtime.host_steps import run_host_step
from tensorspan._engine.runtime.launch import FailedSizedCheck, Launcher, PartitionFailed, Values
from tensorspan._engine.runtime.plan import TYPE_OF, Plan
from tensorspan._engine.runtime.promotion import count_run
from tensorspan._engine.runtime.report import RunReport
from tensorspan._engine.runtime.resident import Resident
from tensorspan._engine.runtime.stage import CompiledStage, Stage, StageEntry
from tensorspan._engine.runtime.stage_choice import choose_stage, move_stage
from tensorspan._engine.runtime.state import SessionState
from tensorspan._engine.runtime.trial_runs import launch_on_trial
from tensorspan._engine.runtime.variables import Snapshot
from tensorspan.dtypes import NDArray

_NO_LOCK = contextlib.nullcontext()


class Run(Launcher):
    """The state of one call of `Session.run`.

    Every run passes through these methods, so they spend no time on what is rare.
    """

    __slots__ = ("_downloaded", "snapshot")

    def __init__(self, state: SessionState, report: RunReport) -> None:
        self.state = state
        self.report = report
        self.busy = set()
        self.snapshot: Snapshot | None = None
        self._downloaded: weakref.WeakKeyDictionary[Resident, NDArray] | None = None

    def execute(self, plan: Plan, feeds: list[Resident], *, download: bool) -> list[Any]:
        """Run the plan and commit its writes. The results are numpy values, or else residents."""
        try:
            if not plan.routine.reads:
                stage, _, values = self._stages(plan, feeds)
                return self._fetch(stage, values, download)
            while (results := self._with_variables(plan, feeds, download)) is None:
                pass
            return results
        except BaseException:
            # A device may still be reading a feed, which its owner is about to get back.
            for device in self.busy:
                with contextlib.suppress(Exception):
                    device.wait()
            raise

    def _with_variables(
        self, plan: Plan, feeds: list[Resident], download: bool
    ) -> list[Any] | None:
        """The results, or None if a signal handler's write means that the run must start again."""
        routine, variables = plan.routine, self.state.variables
        with variables.writing if routine.writes else _NO_LOCK:
            snapshot = self.snapshot = Snapshot()
            try:
                inputs = feeds + variables.begin(snapshot, routine)
                stage, compiled, values = self._stages(plan, inputs)
                results = self._fetch(stage, values, download)
                if stage.written and not commit(self, snapshot, compiled, values, stage.written):
                    return None
                return results
            finally:
                variables.snapshots.discard(snapshot)

    def _fetch(self, stage: Stage, values: Values, download: bool) -> list[Any]:
        transfers = self.state.transfers
        # Mark new variable values first. Otherwise a fetch could return a view of the buffer, and
        # the caller could change the variable by writing to that array.
        for key in stage.written.values():
            if key in values:
                values[key] = transfers.keep(values[key])

        results: list[Any] = []
        arrays: dict[Resident, NDArray] = {}
        for key, name in stage.fetched:
            value = values[key]
            if value.dtype is UNSET:
                raise uninitialised(name)
            if not download:
                results.append(transfers.keep(value))
                continue
            # Two fetches can be one value, for example when a branch passes its operand on.
            if value in arrays:
                array = copy.copy(arrays[value])
            else:
                array = arrays[value] = transfers.array(value, name, self.report, shared=False)
            results.append(array if value.shape else array[()])
        for device in self.busy:
            device.wait()
        return results

    def call(self, plan: Plan, inputs: list[Resident]) -> list[Resident]:
        """Run a plan as a part of this run, and leave its results on their devices."""
        stage, _, values = self._stages(plan, inputs)
        return [values[key] for key in stage.exits]

    def read(self, value: Resident, name: str) -> NDArray:
        """The value on the host, for reading only. It is downloaded at most once in a run."""
        if value.dtype == UNSET:
            raise uninitialised(name)
        if value.host is not None:
            return value.host
        if self._downloaded is None:
            self._downloaded = weakref.WeakKeyDictionary()
        if value not in self._downloaded:
            array = self.state.transfers.array(value, name, self.report, shared=True)
            self._downloaded[value] = array
        return self._downloaded[value]

    def interrupts_another(self) -> bool:
        """Whether this thread was in the middle of another run when it began this one."""
        return sum(x.f_code is Run.execute.__code__ for x, _ in traceback.walk_stack(None)) > 1

    def _stages(self, plan: Plan, inputs: list[Resident]) -> tuple[Stage, CompiledStage, Values]:
        """Run every stage of the plan, and return the last one with its values."""
        entry, exactly = plan.entry, False
        while True:
            if entry.keyed_inputs:
                signature = plan.signature(entry, inputs, self.read)
            else:
                signature = tuple(map(TYPE_OF, inputs))
            stage = plan.exact_stages[entry.depth].get((entry, signature))
            if stage and (compiled := stage.compiled):
                values = Values(compiled.constants)
                if stage.may_unroll:
                    count_run(self, plan, entry, stage, (), signature, inputs)
            else:
                exactly = exactly or stage is not None
                stage, compiled, values = choose_stage(
                    self, plan, entry, signature, inputs, exactly
                )
            values.update(zip(stage.inputs, inputs))  # noqa: B905
            try:
                if stage.trial:
                    if not launch_on_trial(self, stage, compiled, values):
                        continue
                elif compiled.prepares:
                    start_stage(self, compiled, values)
                else:
                    self.launch_stage(compiled, values)
            except FailedSizedCheck:
                exactly = True
                continue
            except NotConstant as variables:
                plan.count_as_varying(stage, variables.ids)
                entry = StageEntry(entry.remaining, entry.depth) if entry.depth else plan.entry
                continue
            except PartitionFailed as failure:
                self.report.stages.pop(compiled, None)
                values.clear()
                if stage.pattern:
                    plan.forget(entry, stage)
                    entry.failures, exactly = entry.failures + 1, True
                elif stage.with_loops:
                    plan.keep_exact(entry, signature, stage.with_loops)
                else:
                    move_stage(self, stage, compiled, failure)
                continue
            for step, operands, results in stage.host_steps:
                outputs = run_host_step(self, plan, step, [*map(values.__getitem__, operands)])
                values.update(zip(results, outputs, strict=True))
            if stage.next is None:
                return stage, compiled, values
            entry, inputs, exactly = stage.next, [*map(values.__getitem__, stage.exits)], False
