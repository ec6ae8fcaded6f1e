"""Plans: a routine with the stages that have been specialised from it."""

from __future__ import annotations

import operator
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from tensorspan.dtypes import NDArray, as_dtype
from tensorspan.graph.op import Op
from tensorspan.planner.block import Routine, Slot, Step
from tensorspan.planner.in_place import in_place_updates
from tensorspan.planner.placement import Placer
from tensorspan.planner.policy import Policy
from tensorspan.planner.specialise import Frontier, NeedsValues, specialise
from tensorspan.planner.workload import device_work
from tensorspan.runtime.collection import collector_paused
from tensorspan.runtime.lru import LruCache
from tensorspan.runtime.resident import Resident
from tensorspan.runtime.stage import Junction, Stage

Reader = Callable[[Resident, str], NDArray]
_TYPE = operator.attrgetter("dtype", "shape")


class Plan:
    """Takes the routine's inputs and then its reads; gives its outputs and then its writes.

    At each depth it keeps the `capacity` stages that were used last. Only the plan of a whole run
    `commits`, and so may update variables in place.
    """

    def __init__(
        self,
        routine: Routine,
        policy: Policy,
        capacity: int,
        commits: bool = False,
        downloads: bool = False,
    ) -> None:
        self.routine = routine
        self.start = Junction(Frontier(routine.steps, (*routine.inputs, *routine.reads.values())))
        self.lock = threading.RLock()
        self.bodies = {
            step: [Plan(body, policy, capacity) for body in call.bodies]
            for step, call in routine.calls.items()
        }
        self._policy, self._capacity = policy, capacity
        self._commits, self._downloads = commits, downloads
        self._stages: dict[int, LruCache[Stage]] = defaultdict(lambda: LruCache(capacity))
        self._single_ops: LruCache[Plan] = LruCache(capacity + len(routine.steps))

    def stage(self, junction: Junction, values: Sequence[Resident], read: Reader) -> Stage:
        """The stage that starts at `junction` with these values."""
        found = self._stages[junction.depth].get((junction, *map(_TYPE, values)))
        return found or self._guarded_stage(junction, values, read)

    def _guarded_stage(self, junction: Junction, values: Sequence[Resident], read: Reader) -> Stage:
        stages, types = self._stages[junction.depth], [*map(_TYPE, values)]
        while True:
            guarded = {i: read(values[i], junction.frontier.slots[i].name) for i in junction.guards}
            key: Hashable = (junction, *types, *[(i, x.tobytes()) for i, x in guarded.items()])
            if stage := stages.get(key):
                return stage
            with self.lock:
                try:
                    return stages.get(key) or stages.put(key, self._new(junction, values, guarded))
                except NeedsValues as needs:
                    junction.guards = tuple(sorted(needs.positions.union(junction.guards)))

    @collector_paused()
    def _new(
        self, junction: Junction, values: Sequence[Resident], guarded: dict[int, NDArray]
    ) -> Stage:
        routine = self.routine
        lowered = specialise(
            junction.frontier,
            [*map(_TYPE, values)],
            {i: array.copy() for i, array in guarded.items()},
            (*routine.outputs, *routine.writes.values()),
            self._policy.is_strict,
        )
        needed = device_work(lowered, routine.targets)
        variables = set(routine.reads.values())
        origins = {
            array.id: value.home
            for slot, array, value in zip(
                junction.frontier.slots, lowered.inputs, values, strict=True
            )
            if slot not in variables and value.dtype.kind in "biuf"
            if not (value.kept and value.host is not None)
        }
        fetched = routine.outputs if self._downloads else ()
        downloads = [lowered.arrays[slot].as_value() for slot in fetched if slot in lowered.arrays]
        in_place = in_place_updates(routine, lowered, needed) if self._commits else set()
        placer = Placer(needed, self._policy, origins, downloads)
        return Stage(routine, lowered, placer, in_place, junction.depth)

    def single_op(self, step: Step, op: Op, operands: Sequence[Resident]) -> Plan:
        """The plan for an op that the host step `step` applies."""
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
        return self._single_ops.put(key, Plan(routine, self._policy, self._capacity))
