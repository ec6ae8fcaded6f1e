"""The pass that keeps a loop's counters on the host.

The host needs a loop's counter in every iteration, to test the condition and to index lists. If a
device computed `i + 1`, the host would wait for that device each time, and could not run ahead of
it to queue more work. So inside loops, this pass turns arithmetic on integer and bool scalars into
host steps.

A step moves only if no device work in the same body feeds it or waits for it. Otherwise the host
step would cut the body into more stages.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorspan._engine.graph.op import Held, Host, HostOp, Op, PureHostOp
from tensorspan._engine.ops.control.functional import While
from tensorspan._engine.ops.identity import Identity
from tensorspan._engine.ops.sources import Const
from tensorspan._engine.planner.ir import Block, Slot, Step
from tensorspan._engine.planner.passes.structure.loops import Repeat
from tensorspan.backend.spec import NotKnown
from tensorspan.dtypes import NumpyDType


class _OnHost(PureHostOp):
    """The host op that computes the scalar `op` in numpy, with that op's value rule, `fold`.

    The op runs on a device after all if an operand turns out not to be a scalar, or if the rule
    gives no answer, as for a division by zero. In an unrolled loop, so does an op on data.
    """

    signature = "operands: *Tin -> T"
    op: Op
    dtype: NumpyDType

    def drive(self, host: Host, *operands: Held) -> Sequence[Held]:
        """Return the op's result, computed on the host if that is possible."""
        if not any(x.shape for x in operands):
            try:
                with np.errstate(all="raise"):
                    value = self.op.fold(*map(host.read, operands))
            except (ArithmeticError, NotKnown):
                value = None
            if value is not None:
                return [host.hold(np.asarray(value).astype(self.dtype))]
        return host.apply(self.op, *operands)


def count_on_host(block: Block, in_loop: bool = False) -> Block:
    """Move the scalar arithmetic of every loop in `block` to the host.

    `in_loop` says whether `block` is itself inside a loop.
    """
    moved = _steps_to_move(block) if in_loop else set()

    def rewritten(step: Step) -> Step:
        if step in moved:
            return replace(step, op=_OnHost(op=step.op, dtype=step.origin.outputs[0].dtype.numpy))
        if not step.bodies:
            return step
        repeats = in_loop or isinstance(step.op, While | Repeat)
        return replace(
            step, bodies=tuple(count_on_host(body, in_loop=repeats) for body in step.bodies)
        )

    return replace(block, steps=tuple(map(rewritten, block.steps)))


def _steps_to_move(block: Block) -> set[Step]:
    """Find the scalar arithmetic that neither depends on device work nor is needed by any."""
    # Going forwards, find the steps whose inputs are all available without device work.
    on_host = set(block.inputs)
    candidates = set()
    for step in block.steps:
        if _is_scalar_arithmetic(step) and on_host.issuperset(step.inputs):
            candidates.add(step)
        if step in candidates or isinstance(step.op, HostOp) or _is_scalar(step, Const):
            on_host.update(step.outputs)

    # Going backwards, keep those that no step on a device reads or waits for.
    moved = set()
    used_by_devices: set[Slot] = set()
    for step in reversed(block.steps):
        if step in candidates and used_by_devices.isdisjoint((*step.outputs, step.done)):
            moved.add(step)
        elif not isinstance(step.op, HostOp):
            used_by_devices.update(step.inputs + step.after)
    # An Identity costs nothing where it is, so it moves only if its input comes from a moved step.
    results: set[Slot] = set()
    for step in filter(moved.__contains__, block.steps):
        if type(step.op) is not Identity or step.inputs[0] in results:
            results.update(step.outputs)
    return {step for step in moved if step.outputs[0] in results}


def _is_scalar_arithmetic(step: Step) -> bool:
    """Return whether `step` is an unpinned op on integers or bools that can fold to a scalar."""
    return (
        type(step.op).fold is not Op.fold
        and not step.device
        and _is_scalar(step, Op)
        and all(x.dtype and x.dtype.numpy.kind in "ib" for x in step.inputs + step.outputs)
    )


def _is_scalar(step: Step, kind: type[Op]) -> bool:
    """Return whether `step` is an operation of the class `kind` whose one output may be a scalar.

    An output of unknown rank counts. A helper step that a pass added does not.
    """
    outputs = step.origin.outputs
    is_itself = isinstance(step.op, kind) and step.op is step.origin.definition
    return is_itself and len(outputs) == 1 and not outputs[0].spec.shape
