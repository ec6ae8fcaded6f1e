"""Plans: a routine, with the stages that have been specialised from it."""

from __future__ import annotations

import contextlib
import functools
import operator
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from tensorspan._engine.graph.gc_pause import gc_paused
from tensorspan._engine.graph.op import Op
from tensorspan._engine.planner.ir import Routine, Slot, StateKey, Step
from tensorspan._engine.planner.lowering.body_weights import body_weights
from tensorspan._engine.planner.lowering.device_work import device_work
from tensorspan._engine.planner.lowering.in_place import in_place_updates
from tensorspan._engine.planner.lowering.recognition import with_composites
from tensorspan._engine.planner.lowering.simplify import simplify
from tensorspan._engine.planner.lowering.specialise import (
    NeedsValues,
    RemainingSteps,
    StageBuilder,
    specialise,
)
from tensorspan._engine.planner.lowering.unrolling import Unroller, has_loops
from tensorspan._engine.planner.placement.narrowing import narrowed
from tensorspan._engine.planner.placement.placer import Placer
from tensorspan._engine.planner.placement.policy import Policy
from tensorspan._engine.planner.placement.support import has_kernels
from tensorspan._engine.runtime.lru import LruCache
from tensorspan._engine.runtime.resident import Resident
from tensorspan._engine.runtime.signatures import Pattern, Signature, elements, keyed_values
from tensorspan._engine.runtime.stage import Stage, StageEntry
from tensorspan.backend.device import Device
from tensorspan.dtypes import NDArray, as_dtype, is_numeric

Reader = Callable[[Resident, str], NDArray]
TYPE_OF = operator.attrgetter("dtype", "shape")


class Plan:
    """The cached way to run one routine. It keeps the stages that recent runs have needed.

    Its arguments are the feeds, then the variables read. Its results are the fetches, then the
    variables' new values. Only the plan of a whole run `commits`, and so may update variables in
    place. `downloads` tells the placer that the results will be copied to the host. The
    plan of a body is told which variables are `written` by the run that it is a part of, and
    which of its inputs are constant `weights`.
    """

    def __init__(
        self,
        routine: Routine,
        policy: Policy,
        *,
        max_stages: int,
        commits: bool = False,
        downloads: bool = False,
        written: Collection[StateKey] = (),
        weights: Collection[Slot] = (),
    ) -> None:
        self.routine = routine
        written = {*written, *routine.writes}
        self._is_constant = {slot: key not in written for key, slot in routine.reads.items()}
        self._is_constant |= {slot: True for slot in routine.inputs if slot in weights}
        if policy.precision is not None:
            constants = filter(self._is_constant.get, self._is_constant)
            weights = body_weights(routine, constants, policy.precision)
        self.entry = StageEntry(RemainingSteps((), 0, (*routine.inputs, *routine.reads.values())))
        self.lock = threading.RLock()
        self.bodies = {
            step: [
                Plan(body, policy, max_stages=max_stages, written=written, weights=weights)
                for body in call.bodies
            ]
            for step, call in routine.calls.items()
        }
        self._policy, self._max_stages = policy, max_stages
        self._commits, self._downloads = commits, downloads
        self.exact_stages: dict[int, LruCache[Stage]] = defaultdict(lambda: LruCache(max_stages))
        """For each depth, the exact stages, by their entry and their signature."""
        self._single_ops: LruCache[Plan] = LruCache(max_stages + len(routine.steps))

    def signature(self, entry: StageEntry, inputs: Sequence[Resident], read: Reader) -> Signature:
        """The signature of a run that reaches `entry` with these inputs."""
        slots = entry.remaining.slots
        keyed = [(i, elements(read(inputs[i], slots[i].name))) for i in entry.keyed_inputs]
        return (*map(TYPE_OF, inputs), *keyed)

    def exact_stage(self, entry: StageEntry, inputs: Sequence[Resident], read: Reader) -> Stage:
        """The stage for exactly these inputs. It is planned if it is new, but not compiled."""
        with self.lock:
            while True:
                signature = self.signature(entry, inputs, read)
                if stage := self.exact_stages[entry.depth].get((entry, signature)):
                    return stage
                with contextlib.suppress(NeedsValues):
                    stage = self.new_stage(entry, signature, self.homes(entry, inputs))
                    entry.latest = signature
                    return self.keep_exact(entry, signature, stage)

    def keep_exact(self, entry: StageEntry, signature: Signature, stage: Stage) -> Stage:
        """Make `stage` the one for runs that reach `entry` with this very signature."""
        return self.exact_stages[entry.depth].put((entry, signature), stage)

    def keep_sized(self, entry: StageEntry, stage: Stage) -> None:
        """Add a compiled stage to those that serve many signatures at `entry`."""
        entry.sized_stages = (*entry.sized_stages, stage)[-self._max_stages :]

    def forget(self, entry: StageEntry, stage: Stage) -> None:
        """Stop using a sized stage."""
        entry.sized_stages = tuple(x for x in entry.sized_stages if x is not stage)

    def count_as_varying(self, stage: Stage, ids: Collection[int]) -> None:
        """Plan everything again, no longer taking these inputs of `stage` for constants."""
        arrays = stage.lowered.arrays
        with self.lock:
            for slot in self._is_constant:
                self._is_constant[slot] &= slot not in arrays or arrays[slot].id not in ids
            self.entry = StageEntry(self.entry.remaining)
            self.exact_stages.clear()

    def homes(self, entry: StageEntry, inputs: Sequence[Resident]) -> dict[int, Device | None]:
        """Where the inputs that may have to be copied at each run arrive, by their positions."""
        variables = set(self.routine.reads.values())
        return {
            i: value.home
            for i, (slot, value) in enumerate(zip(entry.remaining.slots, inputs, strict=True))
            if slot not in variables and is_numeric(value.dtype)
            if not (value.outlives_run and value.host is not None)
        }

    @gc_paused()
    def new_stage(
        self,
        entry: StageEntry,
        shapes: Signature | Pattern,
        homes: Mapping[int, Device | None],
        in_place_of: Stage | None = None,
        unrolls: bool = False,
    ) -> Stage:
        """Lower the stage at `entry` for one signature, or for all that match a pattern.

        If that needs the values of more inputs, they become keyed inputs and `NeedsValues` is
        raised. A stage that is `in_place_of` another leads on to the same later stages if it can.
        """
        routine, count = self.routine, len(entry.remaining.slots)
        pattern = shapes if isinstance(shapes, Pattern) else None
        signature = shapes.signature if isinstance(shapes, Pattern) else shapes
        builder = (Unroller if unrolls else StageBuilder)(routine, self._policy.is_strict)
        try:
            values = keyed_values(signature, count)
            lowered = specialise(builder, entry.remaining, signature[:count], values)
        except NeedsValues as needs:
            entry.keyed_inputs += tuple(sorted(needs.positions.difference(entry.keyed_inputs)))
            raise
        if isinstance(builder, Unroller):
            builder.check(lowered)
        following = in_place_of.next if in_place_of else None
        rest = lowered.rest and (lowered.rest.waiting, lowered.rest.unseen)
        if following and rest == (following.remaining.waiting, following.remaining.unseen):
            lowered = replace(lowered, rest=following.remaining, exits=following.remaining.slots)
        else:
            following = StageEntry.after(lowered, entry.depth)

        symbols = pattern.symbols if pattern else None
        if pattern:
            # A check that fails here is repeated in an exact stage, which words the error.
            checks = [(step, replace(x, witnesses=()), at) for step, x, at in lowered.checks]
            lowered = replace(lowered, checks=checks)
        lowered = with_composites(
            simplify(lowered, symbols),
            routine.targets,
            functools.partial(has_kernels, self._policy),
        )
        needed = narrowed(device_work(lowered, routine.targets, self._is_constant), self._policy)
        origins = {lowered.inputs[i].id: home for i, home in homes.items()}
        fetched = routine.outputs if self._downloads else ()
        downloads = [lowered.arrays[slot].as_value() for slot in fetched if slot in lowered.arrays]
        in_place = in_place_updates(routine, lowered, needed) if self._commits else set()
        placer = Placer(needed, self._policy, origins, downloads, symbols)
        stage = Stage(routine, lowered, placer, in_place, following, pattern)
        stage.may_unroll = not (unrolls or pattern or entry.depth) and has_loops(routine)
        return stage

    def single_op(self, step: Step, op: Op, operands: Sequence[Resident]) -> Plan:
        """The plan for one op that the host step `step` runs on the devices."""
        dtypes = [as_dtype(operand.dtype) for operand in operands]
        key = (step.done, type(op), *op.attrs.items(), *dtypes)
        if plan := self._single_ops.get(key):
            return plan
        name = step.origin.name
        inputs = tuple(Slot(name, dtype) for dtype in dtypes)
        outputs = tuple(Slot(name, dtype) for dtype in op.output_dtypes(dtypes))
        routine = Routine(
            inputs, {}, (Step(op, inputs, outputs, step.origin, step.device),), outputs, {}
        )
        return self._single_ops.put(key, Plan(routine, self._policy, max_stages=self._max_stages))
