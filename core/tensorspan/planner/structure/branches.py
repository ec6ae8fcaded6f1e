"""Replacing Switch and Merge by steps with bodies.

Each slot has a guard: the choices that must go a certain way for it to have a value. A Switch adds
one, a Merge takes one away, and any other step has those of all its inputs. Steps with one guard
are gathered into regions, each of which runs as a body or not at all.

The two sides of a choice are not paired, because a gradient's branch reads values from inside the
forward branch long after that has been merged.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorspan import dtypes
from tensorspan.errors import require
from tensorspan.graph.op import Held, Host, HostOp
from tensorspan.graph.operation import Operation
from tensorspan.ops.control.dataflow import ControlTrigger, Merge, Switching
from tensorspan.ops.identity import Identity, NoOp
from tensorspan.planner.block import Block, Slot, Step

# Pairs of a choice's slot and the way that it must go.
Guard: TypeAlias = frozenset[tuple[Slot, int]]
_ALWAYS: Guard = frozenset()
# What a region that did not run gives. No op takes this dtype, and it equals no way.
_DEAD = np.zeros((), "V2")


class Choose(HostOp):
    """Which way a Switch goes, as a number on the host. Out of range means the last."""

    signature = "selector: T -> way: int32"
    ways: int

    def drive(self, host: Host, *operands: Held) -> Sequence[Held]:
        require(not operands[0].shape, "a predicate must be a scalar")
        way = int(host.read(operands[0]))
        return [host.hold(np.array(way if 0 <= way < self.ways else self.ways - 1, np.int32))]


class Region(HostOp):
    """Runs its body if its first operands, which are choices, went these `ways`."""

    signature = "input: *Tin -> output: *Tout"
    ways: tuple[int, ...]
    results: int

    def drive(self, host: Host, *operands: Held) -> Sequence[Held]:
        if _went(host, operands, self.ways):
            return host.call(0, operands[len(self.ways) :])
        return [host.hold(_DEAD)] * self.results


class Pick(HostOp):
    """A Merge. Each candidate among its operands follows the choices that must go its `ways`."""

    signature = "input: *Tin -> value: T, index: int32, found: int32"
    ways: tuple[tuple[int, ...], ...]
    insists: bool = False

    def drive(self, host: Host, *operands: Held) -> Sequence[Held]:
        for index, ways in enumerate(self.ways):
            if _went(host, operands, ways):
                numbers = (host.hold(np.array(x, np.int32)) for x in (index, 1))
                return [operands[len(ways)], *numbers]
            operands = operands[len(ways) + 1 :]
        require(not self.insists, "it has no value, as it is on a branch that was not taken")
        return [host.hold(_DEAD)] * 3


def _went(host: Host, choices: Sequence[Held], ways: Sequence[int]) -> bool:
    return all(host.read(x).item() == way for x, way in zip(choices, ways, strict=False))


class _Source(NamedTuple):
    """What a slot stands for once the Switches are gone."""

    slot: Slot
    guard: Guard = _ALWAYS
    after: tuple[Slot, ...] = ()


@dataclass(eq=False)
class _Region:
    guard: Guard
    steps: list[Step] = field(default_factory=list)
    done: Slot = field(default_factory=Slot)


def without_switches(block: Block, gives_all: bool = True) -> Block:
    """Unless it `gives_all`, an output of the block may be without a value."""
    rewriter = _Rewriter()
    for step in block.steps:
        rewriter.add(step)
    outputs = tuple(
        rewriter.insisted(slot) if gives_all else rewriter.source(slot).slot
        for slot in block.outputs
    )
    return replace(block, steps=rewriter.regions.steps(outputs), outputs=outputs)


class _Rewriter:
    def __init__(self) -> None:
        self.regions = _Regions()
        self._sources: dict[Slot, _Source] = {}
        self._origins: dict[Slot, Operation] = {}
        self._choices: dict[object, Slot] = {}
        self._ways: dict[Slot, int] = {}
        # A Merge's gradient switches on its index, which only repeats the choice that it merged.
        self._merged: dict[Slot, Sequence[Guard]] = {}
        # For each Identity's output: the slot that it copies in the end, and what it waited for.
        self._copies: dict[Slot, tuple[Slot, frozenset[Slot]]] = {}

    def source(self, slot: Slot) -> _Source:
        return self._sources.get(slot) or _Source(slot)

    def add(self, step: Step) -> None:
        self._origins.update(dict.fromkeys(step.outputs, step.origin))
        if isinstance(step.op, Switching):
            self._switch(step)
        elif isinstance(step.op, Merge):
            self._merge(step)
        elif isinstance(step.op, ControlTrigger):
            self._emit(replace(step, op=NoOp()), _ALWAYS)
        else:
            if type(step.op) is Identity:
                self._copies[step.outputs[0]] = self._copied(step.inputs[0], step.after)
            self._emit(step, self._guard(step.inputs + step.after))

    def _guard(self, slots: Iterable[Slot]) -> Guard:
        return _ALWAYS.union(*(self.source(slot).guard for slot in slots))

    def _after(self, inputs: Iterable[Slot], after: Iterable[Slot]) -> tuple[Slot, ...]:
        waits = [x for slot in inputs for x in self.source(slot).after]
        waits += [x for source in map(self.source, after) for x in (source.slot, *source.after)]
        return tuple(dict.fromkeys(waits))

    def _emit(self, step: Step, guard: Guard) -> None:
        inputs = tuple(self.source(slot).slot for slot in step.inputs)
        after = self._after(step.inputs, step.after)
        self.regions.add(replace(step, inputs=inputs, after=after), guard)
        if guard:
            self._sources.update({x: _Source(x, guard) for x in (*step.outputs, step.done)})

    def _copied(self, slot: Slot, after: Iterable[Slot]) -> tuple[Slot, frozenset[Slot]]:
        slot = self.source(slot).slot
        original, waited = self._copies.get(slot, (slot, frozenset()))
        return original, waited.union(after)

    def _switch(self, step: Step) -> None:
        data, pred = step.inputs
        sides = self._merged.get(pred, ())
        if len(sides) != len(step.outputs):
            choice = self._choice(step)
            sides = [self.source(choice).guard | {(choice, i)} for i in range(len(step.outputs))]
        guard = self._guard([data, pred, *step.after])
        slot, after = self.source(data).slot, self._after([data], step.after)
        for side, output in zip(sides, step.outputs, strict=True):
            self._sources[output] = _Source(slot, guard | side, after)
        self._sources[step.done] = _Source(slot, guard, (self.source(pred).slot, *after))

    def _choice(self, step: Step) -> Slot:
        data, pred = step.inputs
        # The Switches of one cond are given several copies of its predicate. Those of a variable
        # are the same only if they wait for the same writes.
        key = original, waited = self._copied(pred, step.after if data is pred else ())
        if key not in self._choices:
            self._choices[key] = choice = Slot(pred.name, dtypes.int32)
            self._ways[choice] = len(step.outputs)
            choose = Choose(ways=len(step.outputs))
            reader = Step(choose, (original,), (choice,), step.origin, after=tuple(waited))
            self._emit(reader, self._guard([original, *waited]))
        return self._choices[key]

    def _merge(self, step: Step) -> None:
        guards = [self.source(slot).guard for slot in step.inputs]
        shared = frozenset.intersection(*guards)
        rests = [guard - shared for guard in guards]
        found = self._pick(step, rests, shared)
        is_one_choice = len({choice for rest in rests for choice, _ in rest}) == 1
        if is_one_choice and all(rests) and len(set(rests)) == len(rests):
            self._merged[step.outputs[1]] = guards
        if not self._is_exhaustive(rests):
            self._ways[found] = 2
            guard = shared | {(found, 1)}
            self._sources.update({x: _Source(x, guard) for x in (*step.outputs, step.done)})

    def _is_exhaustive(self, guards: Sequence[Guard]) -> bool:
        lone = {pair for guard in guards if len(guard) == 1 for pair in guard}
        return not all(guards) or any(
            all((choice, way) in lone for way in range(self._ways[choice])) for choice, _ in lone
        )

    def _pick(self, step: Step, rests: Sequence[Guard], guard: Guard, **options: bool) -> Slot:
        found = Slot(step.origin.name, dtypes.int32)
        inputs = [
            slot
            for rest, candidate in zip(rests, step.inputs, strict=True)
            for slot in (*(choice for choice, _ in rest), candidate)
        ]
        op = Pick(ways=tuple(tuple(way for _, way in rest) for rest in rests), **options)
        self._emit(
            replace(step, op=op, inputs=tuple(inputs), outputs=(*step.outputs, found)), guard
        )
        return found

    def insisted(self, slot: Slot) -> Slot:
        """The slot's value. The run fails if it has none."""
        if not (guard := self.source(slot).guard):
            return slot
        value = Slot(slot.name, slot.dtype)
        step = Step(NoOp(), (slot,), (value, Slot()), self._origins[slot])
        self._pick(step, [guard], _ALWAYS, insists=True)
        return value


class _Regions:
    """Steps in order, with those of one guard gathered. A region grows until it is needed."""

    def __init__(self) -> None:
        self._sequence: list[Step | _Region] = []
        self._growing: dict[Guard, _Region] = {}
        self._homes: dict[Slot, _Region] = {}

    def add(self, step: Step, guard: Guard) -> None:
        for slot in (*step.inputs, *step.after, *(choice for choice, _ in guard)):
            home = self._homes.get(slot)
            if home and home.guard != guard and self._growing.get(home.guard) is home:
                self._sequence.append(self._growing.pop(home.guard))
        if not guard:
            self._sequence.append(step)
            return
        region = self._growing.get(guard) or self._growing.setdefault(guard, _Region(guard))
        region.steps.append(step)
        self._homes.update(dict.fromkeys((*step.outputs, step.done), region))

    def steps(self, outputs: Iterable[Slot]) -> tuple[Step, ...]:
        sequence = [*self._sequence, *self._growing.values()]
        exported = set(outputs)
        for item in sequence:
            if isinstance(item, Step):
                exported.update(item.inputs)
            else:
                exported.update(self._outer_inputs(item), (choice for choice, _ in item.guard))
        return tuple(
            self._as_step(item, exported)
            if isinstance(item, _Region)
            else replace(item, after=self._outer_waits(item.after, None))
            for item in sequence
        )

    def _outer_inputs(self, region: _Region) -> tuple[Slot, ...]:
        inputs = (slot for step in region.steps for slot in step.inputs)
        return tuple(dict.fromkeys(x for x in inputs if self._homes.get(x) is not region))

    def _outer_waits(self, slots: Iterable[Slot], region: _Region | None) -> tuple[Slot, ...]:
        homes = ((slot, self._homes.get(slot)) for slot in slots)
        waits = (home.done if home else x for x, home in homes if not home or home is not region)
        return tuple(dict.fromkeys(waits))

    def _as_step(self, region: _Region, exported: set[Slot]) -> Step:
        inputs = self._outer_inputs(region)
        outputs = tuple(x for step in region.steps for x in step.outputs if x in exported)
        steps = tuple(
            replace(step, after=tuple(x for x in step.after if self._homes.get(x) is region))
            for step in region.steps
        )
        choices, ways = zip(*region.guard, strict=True)
        return Step(
            Region(ways=ways, results=len(outputs)),
            choices + inputs,
            outputs,
            region.steps[-1].origin,
            after=self._outer_waits((x for step in region.steps for x in step.after), region),
            done=region.done,
            bodies=(Block(inputs, steps, outputs, captured=len(inputs)),),
        )
