"""Naming the node or the backend at fault in an error from planning or running a step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from tensorspan.backend.device import Device
from tensorspan.errors import (
    Error,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    OpError,
)
from tensorspan.graph.operation import describe_operands
from tensorspan.planner.block import Step
from tensorspan.spec import Spec


def blamed(error: Error, step: Step, operands: Sequence[Spec] = ()) -> OpError:
    """`error` as a run raises it. One that already names a node stays as it is."""
    if not isinstance(error, OpError):
        seen = describe_operands(operands)
        return InvalidArgumentError(
            f"{step.origin.label}: {error}{seen}{formula(step)}", op=step.origin
        )
    if error.op is not None:
        return error
    return type(error)(f"{step.origin.label}: {error.message}", op=step.origin)


def formula(step: Step) -> str:
    """The end of a message about a node: what it computes."""
    origin = step.origin
    return (
        f". It computes {origin.outputs[0].to_math()}" if origin.inputs and origin.outputs else ""
    )


def backend_fault(device: Device, doing: str, error: Exception) -> NoReturn:
    """Raise again an exception from a device. One that the contract knows stays as it is."""
    if isinstance(error, Error | MemoryError):
        raise error
    raise InternalError(
        f"the backend '{device.backend}' failed to {doing} on {device.name}: "
        f"{type(error).__name__}: {error}"
    ) from error


def uninitialised(tensor_name: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"attempting to use the uninitialized variable '{tensor_name.removesuffix(':0')}'; "
        "run its initializer, or restore it, first"
    )
