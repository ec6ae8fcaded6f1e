"""Converting TensorFlow 1's loops into steps that repeat a block.

TensorFlow 1 writes a loop as a cycle in the graph. Each loop variable goes through these
operations, and one LoopCond holds the predicate that all the Switches use:

    Enter -> Merge -> Switch -> (false) Exit
               ^         |
               |         +----> (true) the body -> NextIteration
               +----------------------------------------+

The operations from a loop's Enters to its Exits form its *frame*. This module finds the frames, and
replaces each by one `Repeat` step, innermost first.

The step's body is one iteration, from the frame's Merges to its NextIterations. Within a single
iteration, the loop's Switches are just a branch between leaving and going on, so `without_switches`
converts them like any other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from tensorspan._engine.graph.op import Held, Host, PureHostOp
from tensorspan._engine.ops.control.dataflow import Enter, Exit, LoopCond, Merge, NextIteration
from tensorspan._engine.ops.identity import NoOp
from tensorspan._engine.planner.ir import Block, Step
from tensorspan._engine.planner.passes.structure.branches import Choose, without_switches
from tensorspan._engine.planner.toposort import stable_order
from tensorspan.errors import InvalidArgumentError


class Repeat(PureHostOp):
    """The host op that runs its body until the loop's condition is false.

    The first `carried` operands are the loop variables, and the rest stay the same in every
    iteration. The body returns the values of the Exits, then the next values of the loop variables,
    then whether to go on. The Exits have values only in the last iteration, and the next values
    only in the others.
    """

    signature = "input: *Tin -> output: *Tout"
    carried: int

    def _carried_to(self, result: int, outputs: int) -> int | None:
        """Return the operand that the body's `result` replaces, or None for an Exit's value."""
        return result - outputs if result >= outputs else None

    def drive(self, host: Host, *operands: Held) -> Sequence[Held]:
        """Run the loop, and return the values of its Exits."""
        values = list(operands)
        while True:
            *results, goes_on = host.call(0, values)
            exits = len(results) - self.carried
            if not host.read(goes_on):
                return results[:exits]
            values[: self.carried] = results[exits:]


@dataclass(eq=False)
class _Frame:
    """The frame of one loop, inside the frame `parent`.

    Frames are found from the graph's edges, not from their names. Each Enter opens a new frame, and
    two frames are united when a step reads from both. `same_as` links united frames, as in a
    union-find.
    """

    parent: _Frame | None = None
    same_as: _Frame | None = None

    def root(self) -> _Frame:
        """Return the one frame that represents all those united with this one."""
        root = self
        while root.same_as:
            root = root.same_as
        if root is not self:
            self.same_as = root
        return root


def without_frames(block: Block) -> Block:
    """Replace each loop of dataflow ops in `block` by a `Repeat` step."""
    top = _Frame()
    members = _steps_by_frame(block, top)
    # A loop's new step becomes a member of the frame around it, so the innermost loops go first.
    for frame in sorted(members.keys() - {top}, key=_depth, reverse=True):
        assert frame.parent
        members[frame.parent.root()] += _loop_steps(members[frame])
    return replace(block, steps=_in_order(members[top]))


def _depth(frame: _Frame) -> int:
    """Return how many frames enclose `frame`."""
    depth = 0
    while frame.parent:
        depth, frame = depth + 1, frame.parent
    return depth


def _steps_by_frame(block: Block, top: _Frame) -> dict[_Frame, list[Step]]:
    """Return the steps of each frame, including its own Enters and Exits. `top` is outside all."""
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
        members[home.root()].append(step)
    return members


def _unite(first: _Frame | None, second: _Frame | None, step: Step) -> None:
    """Make one frame of the two that `step` reads from, and likewise of the frames around them."""
    while first and second and first.root() is not second.root():
        if bool(first.parent) != bool(second.parent):
            _refuse(step, "its inputs come from different loops, or one is fed inside a loop")
        second.root().same_as = first.root()
        first, second = first.parent, second.parent


def _loop_steps(steps: Sequence[Step]) -> list[Step]:
    """Return the replacement for the `steps` of one frame.

    That is a `Repeat` step, and a NoOp in place of each Exit, for the steps that wait for that
    Exit.
    """
    enters = {step.outputs[0]: step for step in steps if isinstance(step.op, Enter)}
    nexts = {step.outputs[0]: step for step in steps if isinstance(step.op, NextIteration)}
    merges = [x for x in steps if isinstance(x.op, Merge) and not nexts.keys().isdisjoint(x.inputs)]
    exits = [step for step in steps if isinstance(step.op, Exit)]
    conditions = [step for step in steps if isinstance(step.op, LoopCond)]
    if len(conditions) != 1:
        _refuse(steps[0], f"its loop has {len(conditions)} LoopCond nodes, not one")
    (condition,) = conditions

    initial_values, next_values = [], []
    for merge in merges:
        initial_values += [enters[slot].inputs[0] for slot in merge.inputs if slot in enters]
        next_values += [nexts[slot].inputs[0] for slot in merge.inputs if slot in nexts]
        if len(merge.inputs) != 2 or len(initial_values) != len(next_values):
            _refuse(merge, "a loop's Merge must join one Enter and one NextIteration")
    boundary = {*enters.values(), *nexts.values(), *merges, *exits, condition}
    boundary_done = {step.done for step in boundary - {condition}}
    inner = [step for step in steps if step not in boundary] + [
        replace(condition, op=Choose(ways=2))
    ]
    inner = [
        replace(x, after=tuple(slot for slot in x.after if slot not in boundary_done))
        for x in inner
    ]
    used = {slot for step in inner for slot in step.inputs}.union(next_values)
    # An Enter that feeds the body directly, not through a Merge, brings a value that never changes.
    invariants = [slot for slot in enters if slot in used]
    iteration = Block(
        (*(merge.outputs[0] for merge in merges), *invariants),
        _in_order(inner),
        (*(step.inputs[0] for step in exits), *next_values, condition.outputs[0]),
        captured=len(invariants),
    )
    loop = Step(
        Repeat(carried=len(merges)),
        (*initial_values, *(enters[slot].inputs[0] for slot in invariants)),
        tuple(step.outputs[0] for step in exits),
        condition.origin,
        after=tuple(slot for step in enters.values() for slot in step.after),
        bodies=(without_switches(iteration, require_outputs=False),),
    )
    return [loop, *(Step(NoOp(), (), (), x.origin, after=(loop.done,), done=x.done) for x in exits)]


def _in_order(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Sort `steps` into an order in which they can run, and refuse a cycle.

    A loop's step cannot simply take the place of one of the loop's operations. Building a gradient
    adds operations to a loop after others have used its results, so they are scattered through the
    order.
    """
    producers = {slot: step for step in steps for slot in (*step.outputs, step.done)}

    def needs(step: Step) -> list[Step]:
        return [producers[slot] for slot in step.inputs + step.after if slot in producers]

    ordered = stable_order(steps, needs)
    places = {step: i for i, step in enumerate(ordered)}
    for step in ordered:
        if any(places[other] >= places[step] for other in needs(step)):
            _refuse(step, "it depends on its own result")
    return tuple(ordered)


def _refuse(step: Step, problem: str) -> NoReturn:
    """Raise the error for a malformed loop, naming the operation of `step`."""
    raise InvalidArgumentError(f"{step.origin.label}: {problem}", op=step.origin)
