"""Wording errors so that they name the operation or the backend at fault."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from tensorspan._engine.graph.operation import describe_operands
from tensorspan._engine.planner.ir import Step
from tensorspan.backend.device import Device
from tensorspan.backend.spec import Spec
from tensorspan.errors import (
    Error,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    OpError,
)


def blamed(error: Error, step: Step, operands: Sequence[Spec] = ()) -> OpError:
    """Return the error that a run raises when `step` fails with `error`.

    The message gains the operation's name and the user's source line. An error from a shape or
    dtype rule becomes an `InvalidArgumentError`, and also lists the `operands`. An error that
    already names an operation is returned unchanged, so the innermost step takes the blame.
    """
    if not isinstance(error, OpError):
        seen = describe_operands(operands)
        return InvalidArgumentError(
            f"{step.origin.label}: {error}{seen}{formula(step)}", op=step.origin
        )
    if error.op is not None:
        return error
    return type(error)(f"{step.origin.label}: {error.message}", op=step.origin)


def formula(step: Step) -> str:
    """Return a closing sentence for an error message, which gives the step's result as a formula.

    The string is empty if the operation has no inputs or no outputs.
    """
    origin = step.origin
    return (
        f". It computes {origin.outputs[0].to_math()}" if origin.inputs and origin.outputs else ""
    )


def backend_fault(device: Device, doing: str, error: Exception) -> NoReturn:
    """Raise an `InternalError` that blames `device` for `error`, which one of its methods raised.

    `doing` completes the phrase "failed to". The contract lets a device raise `MemoryError` and
    tensorspan's own errors, so those are raised again unchanged.
    """
    if isinstance(error, Error | MemoryError):
        raise error
    raise InternalError(
        f"the backend '{device.backend}' failed to {doing} on {device.name}: "
        f"{type(error).__name__}: {error}"
    ) from error


def uninitialised(tensor_name: str) -> FailedPreconditionError:
    """Return the error for reading a variable that has no value yet."""
    return FailedPreconditionError(
        f"attempting to use the uninitialized variable '{tensor_name.removesuffix(':0')}'; "
        "run its initializer, or restore it, first"
    )
