"""Converting TensorFlow 1's branches, made of Switch and Merge, into steps with bodies.

A Switch sends its input to just one of its outputs. A step that gets no value does not run, and a
Merge passes on whichever of its inputs has a value. For example:

    off, on = Switch(x, p)           way = Choose(p)
    a = neg(off)                     a = Region(way is 0): neg(x)
    b = exp(on)                      b = Region(way is 1): exp(x)
    y = Merge(a, b)                  y = Pick(a if way is 0, b if way is 1)

A *choice* is the decision that a Switch makes, and a *way* is the index of the output that it
takes. Each slot has a *condition*: the choices that must go a certain way for the slot to have a
value. A Switch adds a choice to the condition, a Merge takes one away, and any other step has the
conditions of all its inputs. Steps with the same condition are gathered into *regions*. Each region
becomes a step whose body runs only if the condition holds.

The two sides of a choice are not paired into one if-else step, because a gradient's branch reads
values from inside the forward branch long after that branch has been merged.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorspan import dtypes
from tensorspan._engine.graph.op import Held, Host, PureHostOp
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.ops.control.dataflow import ControlTrigger, Merge, Switching
from tensorspan._engine.ops.identity import Identity, NoOp
from tensorspan._engine.planner.ir import Block, Slot, Step
from tensorspan.errors import require

# A set of pairs, each of a choice's slot and the way that the choice must go.
Condition: TypeAlias = frozenset[tuple[Slot, int]]
_ALWAYS: Condition = frozenset()
# The output of a region that did not run. No op takes this dtype, and it is equal to no way.
_NO_VALUE = np.zeros((), "V2")


class Choose(PureHostOp):
    """The host op that turns a Switch's predicate or index into a way, from 0 to `ways` - 1.

    An index out of range means the last way.
    """

    signature = "selector: T -> way: int32"
    ways: int

    def drive(self, host: Host, *operands: Held) -> Sequence[Held]:
        """Read the selector on the host, and return the way."""
        require(not operands[0].shape, "a predicate must be a scalar")
        way = int(host.read(operands[0]))
        return [host.hold(np.array(way if 0 <= way < self.ways else self.ways - 1, np.int32))]


class Region(PureHostOp):
    """The host op that runs its body only if some choices went the given `ways`.

    The first operands are those choices, and the rest are the body's inputs. `results` is the
    number of outputs.
    """

    signature = "input: *Tin -> output: *Tout"
    ways: tuple[int, ...]
    results: int

    def drive(self, host: Host, *operands: Held) -> Sequence[Held]:
        """Return the body's results, or `_NO_VALUE` for each if the body does not run."""
        if _choices_match(host, operands, self.ways):
            return host.call(0, operands[len(self.ways) :])
        return [host.hold(_NO_VALUE)] * self.results


class Pick(PureHostOp):
    """The host op that replaces a Merge: it gives the first candidate that has a value.

    For each candidate i, the operands hold the choices that must go `ways[i]`, and then the
    candidate itself. The outputs are the value, the candidate's index, and a flag that is 1 if one
    was found. Finding none is an error only if the value is `required`.
    """

    signature = "input: *Tin -> value: T, index: int32, found: int32"
    ways: tuple[tuple[int, ...], ...]
    required: bool = False

    def drive(self, host: Host, *operands: Held) -> Sequence[Held]:
        """Return the three outputs, or `_NO_VALUE` for each if no candidate has a value."""
        for index, ways in enumerate(self.ways):
            if _choices_match(host, operands, ways):
                numbers = (host.hold(np.array(x, np.int32)) for x in (index, 1))
                return [operands[len(ways)], *numbers]
            operands = operands[len(ways) + 1 :]
        require(not self.required, "it has no value, as it is on a branch that was not taken")
        return [host.hold(_NO_VALUE)] * 3


def _choices_match(host: Host, choices: Sequence[Held], ways: Sequence[int]) -> bool:
    """Return whether the first of `choices` went these `ways`. Any further operands are ignored."""
    return all(host.read(x).item() == way for x, way in zip(choices, ways, strict=False))


class _Source(NamedTuple):
    """The meaning of an old slot once the Switches are gone.

    It has the value of `slot` whenever `condition` holds. Its users must also wait for `after`, the
    control dependencies of the Switches that were removed.
    """

    slot: Slot
    condition: Condition = _ALWAYS
    after: tuple[Slot, ...] = ()


@dataclass(eq=False)
class _Region:
    """Steps that have the same condition, and that will become the body of one `Region` step."""

    condition: Condition
    steps: list[Step] = field(default_factory=list)
    done: Slot = field(default_factory=Slot)


def without_switches(block: Block, require_outputs: bool = True) -> Block:
    """Replace the Switches and Merges in `block` by `Choose`, `Region` and `Pick` steps.

    If an output of the block is on a branch that was not taken, the run fails. With
    `require_outputs` false, that output is simply left without a value, as the body of a loop
    needs.
    """
    rewriter = _Rewriter()
    for step in block.steps:
        rewriter.add(step)
    outputs = tuple(
        rewriter.required_value(slot) if require_outputs else rewriter.source(slot).slot
        for slot in block.outputs
    )
    return replace(block, steps=rewriter.regions.steps(outputs), outputs=outputs)


class _Rewriter:
    """Rewrites steps one at a time, keeping track of each slot's condition."""

    def __init__(self) -> None:
        self.regions = _Regions()
        self._sources: dict[Slot, _Source] = {}
        self._origins: dict[Slot, Operation] = {}
        # The slot of the choice made for each predicate, and the number of ways that each choice
        # has.
        self._choices: dict[object, Slot] = {}
        self._ways: dict[Slot, int] = {}
        # For a Merge's index output, the condition of each input. The Merge's gradient switches on
        # that index, which only repeats the choice that was merged, so the Switch reuses these
        # conditions.
        self._merged: dict[Slot, Sequence[Condition]] = {}
        # For each Identity's output, the slot at the start of its chain of Identities, and the
        # control dependencies along that chain.
        self._copies: dict[Slot, tuple[Slot, frozenset[Slot]]] = {}

    def source(self, slot: Slot) -> _Source:
        """Return the meaning of `slot`. By default, a slot stands for itself, with no condition."""
        return self._sources.get(slot) or _Source(slot)

    def add(self, step: Step) -> None:
        """Rewrite `step`, and add the steps that replace it to `regions`."""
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
            self._emit(step, self._condition_of(step.inputs + step.after))

    def _condition_of(self, slots: Iterable[Slot]) -> Condition:
        """Return the condition under which all of `slots` have values."""
        return _ALWAYS.union(*(self.source(slot).condition for slot in slots))

    def _after(self, inputs: Iterable[Slot], after: Iterable[Slot]) -> tuple[Slot, ...]:
        """Return the new control dependencies of a step with these `inputs` and this `after`."""
        waits = [x for slot in inputs for x in self.source(slot).after]
        waits += [x for source in map(self.source, after) for x in (source.slot, *source.after)]
        return tuple(dict.fromkeys(waits))

    def _emit(self, step: Step, condition: Condition) -> None:
        """Add `step`, with its inputs read past the removed Switches, to run under `condition`."""
        inputs = tuple(self.source(slot).slot for slot in step.inputs)
        after = self._after(step.inputs, step.after)
        self.regions.add(replace(step, inputs=inputs, after=after), condition)
        if condition:
            self._sources.update({x: _Source(x, condition) for x in (*step.outputs, step.done)})

    def _copied(self, slot: Slot, after: Iterable[Slot]) -> tuple[Slot, frozenset[Slot]]:
        """Follow `slot` back through Identities to its original, collecting their control edges."""
        slot = self.source(slot).slot
        original, waited = self._copies.get(slot, (slot, frozenset()))
        return original, waited.union(after)

    def _switch(self, step: Step) -> None:
        """Remove a Switch: each output becomes its data input, under one more choice."""
        data, pred = step.inputs
        sides = self._merged.get(pred, ())
        if len(sides) != len(step.outputs):
            choice = self._choice(step)
            sides = [
                self.source(choice).condition | {(choice, i)} for i in range(len(step.outputs))
            ]
        condition = self._condition_of([data, pred, *step.after])
        slot, after = self.source(data).slot, self._after([data], step.after)
        for side, output in zip(sides, step.outputs, strict=True):
            self._sources[output] = _Source(slot, condition | side, after)
        self._sources[step.done] = _Source(slot, condition, (self.source(pred).slot, *after))

    def _choice(self, step: Step) -> Slot:
        """Return the slot of a Switch's choice, adding a `Choose` step if the choice is new."""
        data, pred = step.inputs
        # The Switches of one `cond` get different copies of its predicate, but make one choice.
        # Copies of a variable count as the same only if they wait for the same writes.
        key = original, waited = self._copied(pred, step.after if data is pred else ())
        if key not in self._choices:
            self._choices[key] = choice = Slot(pred.name, dtypes.int32)
            self._ways[choice] = len(step.outputs)
            choose = Choose(ways=len(step.outputs))
            reader = Step(choose, (original,), (choice,), step.origin, after=tuple(waited))
            self._emit(reader, self._condition_of([original, *waited]))
        return self._choices[key]

    def _merge(self, step: Step) -> None:
        """Replace a Merge by a `Pick`, which runs under the condition that all its inputs share."""
        conditions = [self.source(slot).condition for slot in step.inputs]
        shared = frozenset.intersection(*conditions)
        extras = [condition - shared for condition in conditions]
        found = self._pick(step, extras, shared)
        is_one_choice = len({choice for extra in extras for choice, _ in extra}) == 1
        if is_one_choice and all(extras) and len(set(extras)) == len(extras):
            self._merged[step.outputs[1]] = conditions
        # If it can happen that no input has a value, then whether one was found is a new choice.
        if not self._is_exhaustive(extras):
            self._ways[found] = 2
            condition = shared | {(found, 1)}
            self._sources.update({x: _Source(x, condition) for x in (*step.outputs, step.done)})

    def _is_exhaustive(self, conditions: Sequence[Condition]) -> bool:
        """Return whether one of `conditions` is sure to hold.

        That is so if one is empty, or if they cover every way of a single choice.
        """
        lone = {pair for condition in conditions if len(condition) == 1 for pair in condition}
        return not all(conditions) or any(
            all((choice, way) in lone for way in range(self._ways[choice])) for choice, _ in lone
        )

    def _pick(
        self, step: Step, extras: Sequence[Condition], condition: Condition, **options: bool
    ) -> Slot:
        """Add a `Pick` among the inputs of `step`, and return the slot of its `found` flag.

        The `Pick` runs under `condition`, and input i has a value if `extras[i]` holds too.
        """
        found = Slot(step.origin.name, dtypes.int32)
        inputs = [
            slot
            for extra, candidate in zip(extras, step.inputs, strict=True)
            for slot in (*(choice for choice, _ in extra), candidate)
        ]
        op = Pick(ways=tuple(tuple(way for _, way in extra) for extra in extras), **options)
        self._emit(
            replace(step, op=op, inputs=tuple(inputs), outputs=(*step.outputs, found)), condition
        )
        return found

    def required_value(self, slot: Slot) -> Slot:
        """Return a slot with the value of `slot`, which fails the run if there is no value."""
        if not (condition := self.source(slot).condition):
            return slot
        value = Slot(slot.name, slot.dtype)
        step = Step(NoOp(), (slot,), (value, Slot()), self._origins[slot])
        self._pick(step, [condition], _ALWAYS, required=True)
        return value


class _Regions:
    """Puts steps in order, gathering those with the same condition into regions.

    A region stays open to more steps until a step with another condition needs one of its results.
    It then takes its place in the order, and a later step with the same condition starts a new
    region.
    """

    def __init__(self) -> None:
        self._sequence: list[Step | _Region] = []
        self._open: dict[Condition, _Region] = {}
        self._region_of: dict[Slot, _Region] = {}

    def add(self, step: Step, condition: Condition) -> None:
        """Add `step` under `condition`, after closing the other regions that it depends on."""
        for slot in (*step.inputs, *step.after, *(choice for choice, _ in condition)):
            home = self._region_of.get(slot)
            if home and home.condition != condition and self._open.get(home.condition) is home:
                self._sequence.append(self._open.pop(home.condition))
        if not condition:
            self._sequence.append(step)
            return
        region = self._open.get(condition) or self._open.setdefault(condition, _Region(condition))
        region.steps.append(step)
        self._region_of.update(dict.fromkeys((*step.outputs, step.done), region))

    def steps(self, outputs: Iterable[Slot]) -> tuple[Step, ...]:
        """Return the final steps, one for each region. `outputs` are the block's outputs."""
        sequence = [*self._sequence, *self._open.values()]
        exported = set(outputs)
        for item in sequence:
            if isinstance(item, Step):
                exported.update(item.inputs)
            else:
                exported.update(self._outer_inputs(item), (choice for choice, _ in item.condition))
        return tuple(
            self._as_step(item, exported)
            if isinstance(item, _Region)
            else replace(item, after=self._outer_waits(item.after, None))
            for item in sequence
        )

    def _outer_inputs(self, region: _Region) -> tuple[Slot, ...]:
        """Return the slots that the region's steps read from outside the region."""
        inputs = (slot for step in region.steps for slot in step.inputs)
        return tuple(dict.fromkeys(x for x in inputs if self._region_of.get(x) is not region))

    def _outer_waits(self, slots: Iterable[Slot], region: _Region | None) -> tuple[Slot, ...]:
        """Translate control dependencies for a step that stands for `region`, or is outside all.

        A wait for a slot in another region becomes a wait for that whole region. A wait for a slot
        in `region` itself is dropped.
        """
        homes = ((slot, self._region_of.get(slot)) for slot in slots)
        waits = (home.done if home else x for x, home in homes if not home or home is not region)
        return tuple(dict.fromkeys(waits))

    def _as_step(self, region: _Region, exported: set[Slot]) -> Step:
        """Return the `Region` step for `region`, which outputs those of its slots in `exported`."""
        inputs = self._outer_inputs(region)
        outputs = tuple(x for step in region.steps for x in step.outputs if x in exported)
        steps = tuple(
            replace(step, after=tuple(x for x in step.after if self._region_of.get(x) is region))
            for step in region.steps
        )
        choices, ways = zip(*region.condition, strict=True)
        return Step(
            Region(ways=ways, results=len(outputs)),
            choices + inputs,
            outputs,
            region.steps[-1].origin,
            after=self._outer_waits((x for step in region.steps for x in step.after), region),
            done=region.done,
            bodies=(Block(inputs, steps, outputs, captured=len(inputs)),),
        )
