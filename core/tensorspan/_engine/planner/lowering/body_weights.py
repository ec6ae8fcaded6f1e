"""Finding the weights that a loop or a branch gets from outside.

To a body, a constant of the enclosing graph is an input like any other. A session with a precision
would convert it in every iteration, and a device that takes only constant weights would refuse it.
So there, the body's plan treats it like a variable that the run only reads. As with those, each run
checks that the value is still the one that was converted.
"""

from __future__ import annotations

from collections.abc import Iterable

from tensorspan import dtypes
from tensorspan._engine.graph.op import HostOp
from tensorspan._engine.ops.identity import Identity
from tensorspan._engine.ops.sources import Const
from tensorspan._engine.planner.ir import Routine, Slot, Step
from tensorspan._engine.planner.lowering.precision import WIDE, fits
from tensorspan.dtypes import NumpyDType


def body_weights(routine: Routine, constant_inputs: Iterable[Slot], dtype: NumpyDType) -> set[Slot]:
    """Return the float32 inputs of the routine's bodies that follow from constants alone.

    A constant that does not fit `dtype` is left out. A body cannot see its value, and would narrow
    the arithmetic with it.
    """
    constants, weights = set(constant_inputs), set[Slot]()
    for step in routine.steps if routine.calls else ():
        if isinstance(step.op, Const):
            if step.op.value.dtype != WIDE or fits(step.op.value, dtype):
                constants.update(step.outputs)
        elif not (isinstance(step.op, HostOp) or step.op.has_state):
            if constants.issuperset(step.inputs):
                constants.update(step.outputs)
        elif call := routine.calls.get(step):
            operands = step.inputs[: len(step.inputs) - len(call.reads)]
            results = len(step.outputs) - len(call.writes)
            changed = {i for body in call.bodies for i in _changed_inputs(step, body, results)}
            for body in call.bodies:
                given = operands[len(operands) - len(body.inputs) :]
                weights.update(
                    slot
                    for i, slot in enumerate(body.inputs)
                    if slot.dtype is dtypes.float32 and given[i] in constants and i not in changed
                )
    return weights


def _changed_inputs(step: Step, body: Routine, results: int) -> set[int]:
    """Return the positions of the inputs that an iteration of `body` gives a new value."""
    sources: dict[Slot, Slot] = {}
    for inner in body.steps:
        if isinstance(inner.op, Identity):
            sources[inner.outputs[0]] = sources.get(inner.inputs[0], inner.inputs[0])
    return {
        position
        for i, slot in enumerate(body.outputs)
        if slot.dtype is not dtypes.bool  # A loop's condition is a result that replaces no input.
        if (position := step.op._carried_to(i, results)) is not None
        if sources.get(slot, slot) not in body.inputs[position : position + 1]
    }
