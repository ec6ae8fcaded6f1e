"""Replacing each frame of Enter, NextIteration and Exit nodes by one step that repeats a block.

The block is one iteration, from the frame's Merges to its NextIterations. Its Switches on the
loop's condition stay for now: within one iteration they are those of any other branch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from tensorspan.errors import InvalidArgumentError
from tensorspan.graph.op import Held, Host, HostOp
from tensorspan.ops.control.dataflow import Enter, Exit, LoopCond, Merge, NextIteration
from tensorspan.ops.identity import NoOp
from tensorspan.planner.block import Block, Step
from tensorspan.planner.ordering import stable_order
from tensorspan.planner.structure.branches import Choose, without_switches


class Repeat(HostOp):
    """Its first `carried` operands change. Its body gives the exits, their next values, and
    whether to go on."""

    signature = "input: *Tin -> output: *Tout"
    carried: int

    def carried_to(self, result: int, outputs: int) -> int | None:
        return result - outputs if result >= outputs else None

    def drive(self, host: Host, *operands: Held) -> Sequence[Held]:
        values = list(operands)
        while True:
            *results, goes_on = host.call(0, values)
            exits = len(results) - self.carried
            if not host.read(goes_on):
                return results[:exits]
            values[: self.carried] = results[exits:]


@dataclass(eq=False)
class _Frame:
    """Each Enter opens one. Those that meet in a step are the same, whatever their names."""

    parent: _Frame | None = None
    same_as: _Frame | None = None

    def leader(self) -> _Frame:
        leader = self
        while leader.same_as:
            leader = leader.same_as
        if leader is not self:
            self.same_as = leader
        return leader


def without_frames(block: Block) -> Block:
    top = _Frame()
    members = _members(block, top)
    # A loop's step joins the frame around it, so the deepest go first.
    for frame in sorted(members.keys() - {top}, key=_depth, reverse=True):
        assert frame.parent
        members[frame.parent.leader()] += _repeated(members[frame])
    return replace(block, steps=_in_order(members[top]))


def _depth(frame: _Frame) -> int:
    depth = 0
    while frame.parent:
        depth, frame = depth + 1, frame.parent
    return depth


def _members(block: Block, top: _Frame) -> dict[_Frame, list[Step]]:
    """The steps of each frame, its own Enters and Exits included."""
    frames = dict.fromkeys(block.inputs, top)
    homes = []
    for step in block.steps:
        found = [frames[slot] for slot in step.inputs + step.after if slot in frames]
        frame = found[0] if found else top
        for other in found[1:]:
            _unite(frame, other, step)
        home = result = _Frame(frame) if isinstance(step.op, Enter) else frame
        if isinstance(step.op, Exit | NextIteration | LoopCond) and frame is top:
            _refuse(step, "it is not inside a loop")
        if isinstance(step.op, Exit) and frame.parent:
            result = frame.parent
        frames.update(dict.fromkeys((*step.outputs, step.done), result))
        homes.append(home)

    members: dict[_Frame, list[Step]] = defaultdict(list)
    asked = {*block.outputs, *block.effects}
    for step, home in zip(block.steps, homes, strict=True):
        if frames[step.done] is not top and not asked.isdisjoint(step.outputs):
            _refuse(step, "it is inside a loop, so it cannot be fetched")
        members[home.leader()].append(step)
    return members


def _unite(first: _Frame | None, second: _Frame | None, step: Step) -> None:
    while first and second and first.leader() is not second.leader():
        if bool(first.parent) != bool(second.parent):
            _refuse(step, "its inputs come from different loops, or one is fed inside a loop")
        second.leader().same_as = first.leader()
        first, second = first.parent, second.parent


def _repeated(steps: Sequence[Step]) -> list[Step]:
    enters = {step.outputs[0]: step for step in steps if isinstance(step.op, Enter)}
    nexts = {step.outputs[0]: step for step in steps if isinstance(step.op, NextIteration)}
    heads = [x for x in steps if isinstance(x.op, Merge) and not nexts.keys().isdisjoint(x.inputs)]
    exits = [step for step in steps if isinstance(step.op, Exit)]
    conditions = [step for step in steps if isinstance(step.op, LoopCond)]
    if len(conditions) != 1:
        _refuse(steps[0], f"its loop has {len(conditions)} LoopCond nodes, not one")
    (condition,) = conditions

    firsts, laters = [], []
    for head in heads:
        firsts += [enters[slot].inputs[0] for slot in head.inputs if slot in enters]
        laters += [nexts[slot].inputs[0] for slot in head.inputs if slot in nexts]
        if len(head.inputs) != 2 or len(firsts) != len(laters):
            _refuse(head, "a loop's Merge must join one Enter and one NextIteration")
    edges = {*enters.values(), *nexts.values(), *heads, *exits, condition}
    passed = {step.done for step in edges - {condition}}
    inner = [step for step in steps if step not in edges] + [replace(condition, op=Choose(ways=2))]
    inner = [replace(x, after=tuple(slot for slot in x.after if slot not in passed)) for x in inner]
    used = {slot for step in inner for slot in step.inputs}.union(laters)
    invariants = [slot for slot in enters if slot in used]
    iteration = Block(
        (*(head.outputs[0] for head in heads), *invariants),
        _in_order(inner),
        (*(step.inputs[0] for step in exits), *laters, condition.outputs[0]),
        captured=len(invariants),
    )
    loop = Step(
        Repeat(carried=len(heads)),
        (*firsts, *(enters[slot].inputs[0] for slot in invariants)),
        tuple(step.outputs[0] for step in exits),
        condition.origin,
        after=tuple(slot for step in enters.values() for slot in step.after),
        bodies=(without_switches(iteration, gives_all=False),),
    )
    return [loop, *(Step(NoOp(), (), (), x.origin, after=(loop.done,), done=x.done) for x in exits)]


def _in_order(steps: Sequence[Step]) -> tuple[Step, ...]:
    """A gradient adds to a loop after other nodes have used it, so its step has no one place."""
    makers = {slot: step for step in steps for slot in (*step.outputs, step.done)}

    def needs(step: Step) -> list[Step]:
        return [makers[slot] for slot in step.inputs + step.after if slot in makers]

    ordered = stable_order(steps, needs)
    places = {step: i for i, step in enumerate(ordered)}
    for step in ordered:
        if any(places[other] >= places[step] for other in needs(step)):
            _refuse(step, "it depends on its own result")
    return tuple(ordered)


def _refuse(step: Step, problem: str) -> NoReturn:
    raise InvalidArgumentError(f"{step.origin.label}: {problem}", op=step.origin)
