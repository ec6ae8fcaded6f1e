"""Plans: a routine, with the stages that have been specialised from it."""

from __future__ import annotations

import operator
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from tensorspan._engine.graph.op import Op
from tensorspan._engine.planner.gc_pause import gc_paused
from tensorspan._engine.planner.ir import Routine, Slot, Step
from tensorspan._engine.planner.lowering.device_work import device_work
from tensorspan._engine.planner.lowering.in_place import in_place_updates
from tensorspan._engine.planner.lowering.specialise import NeedsValues, RemainingSteps, specialise
from tensorspan._engine.planner.placement.placer import Placer
from tensorspan._engine.planner.placement.policy import Policy
from tensorspan._engine.runtime.lru import LruCache
from tensorspan._engine.runtime.resident import Resident
from tensorspan._engine.runtime.stage import Stage, StageEntry
from tensorspan.dtypes import NDArray, as_dtype, is_numeric

Reader = Callable[[Resident, str], NDArray]
_TYPE = operator.attrgetter("dtype", "shape")


class Plan:
    """The cached way to run one routine. It keeps a `Stage` for each set of shapes seen lately.

    Its arguments are the feeds, then the variables read. Its results are the fetches, then the
    variables' new values. Only the plan of a whole run `commits`, and so may update variables in
    place. `downloads` tells the placer that the results will be copied to the host.
    """

    def __init__(
        self,
        routine: Routine,
        policy: Policy,
        *,
        max_stages: int,
        commits: bool = False,
        downloads: bool = False,
    ) -> None:
        self.routine = routine
        self.entry = StageEntry(
            RemainingSteps(routine.steps, (*routine.inputs, *routine.reads.values()))
        )
        self._lock = threading.RLock()
        self.bodies = {
            step: [Plan(body, policy, max_stages=max_stages) for body in call.bodies]
            for step, call in routine.calls.items()
        }
        self._policy, self._max_stages = policy, max_stages
        self._commits, self._downloads = commits, downloads
        self._stages: dict[int, LruCache[Stage]] = defaultdict(lambda: LruCache(max_stages))
        self._single_ops: LruCache[Plan] = LruCache(max_stages + len(routine.steps))

    def stage(self, entry: StageEntry, values: Sequence[Resident], read: Reader) -> Stage:
        """The stage that starts at `entry` with these values. It is planned if it is new."""
        found = self._stages[entry.depth].get((entry, *map(_TYPE, values)))
        return found or self._keyed_stage(entry, values, read)

    def _keyed_stage(self, entry: StageEntry, values: Sequence[Resident], read: Reader) -> Stage:
        stages, types = self._stages[entry.depth], [*map(_TYPE, values)]
        while True:
            keyed = {i: read(values[i], entry.remaining.slots[i].name) for i in entry.keyed_inputs}
            key: Hashable = (entry, *types, *[(i, x.tobytes()) for i, x in keyed.items()])
            if stage := stages.get(key):
                return stage
            with self._lock:
                try:
                    return stages.get(key) or stages.put(key, self._new(entry, values, keyed))
                except NeedsValues as needs:
                    entry.keyed_inputs = tuple(sorted(needs.positions.union(entry.keyed_inputs)))

    @gc_paused()
    def _new(
        self, entry: StageEntry, values: Sequence[Resident], keyed: dict[int, NDArray]
    ) -> Stage:
        routine = self.routine
        lowered = specialise(
            entry.remaining,
            [*map(_TYPE, values)],
            {i: array.copy() for i, array in keyed.items()},
            (*routine.outputs, *routine.writes.values()),
            self._policy.is_strict,
        )
        needed = device_work(lowered, routine.targets)
        variables = set(routine.reads.values())
        origins = {
            array.id: value.home
            for slot, array, value in zip(
                entry.remaining.slots, lowered.inputs, values, strict=True
            )
            if slot not in variables and is_numeric(value.dtype)
            if not (value.outlives_run and value.host is not None)
        }
        fetched = routine.outputs if self._downloads else ()
        downloads = [lowered.arrays[slot].as_value() for slot in fetched if slot in lowered.arrays]
        in_place = in_place_updates(routine, lowered, needed) if self._commits else set()
        placer = Placer(needed, self._policy, origins, downloads)
        return Stage(routine, lowered, placer, in_place, entry.depth)

    def single_op(self, step: Step, op: Op, operands: Sequence[Resident]) -> Plan:
        """The plan for one op that the host step `step` runs on the devices."""
        dtypes = [as_dtype(operand.dtype) for operand in operands]
        key = (step, type(op), *op.attrs.items(), *dtypes)
        if plan := self._single_ops.get(key):
            return plan
        name = step.origin.name
        inputs = tuple(Slot(name, dtype) for dtype in dtypes)
        outputs = tuple(Slot(name, dtype) for dtype in op.output_dtypes(dtypes))
        routine = Routine(
            inputs, {}, (Step(op, inputs, outputs, step.origin, step.device),), outputs, {}
        )
        return self._single_ops.put(key, Plan(routine, self._policy, max_stages=self._max_stages))
