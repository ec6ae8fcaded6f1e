"""Finding the op that first makes a NaN or an infinity."""

from __future__ import annotations

from typing import Any

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.scopes import get_default_graph
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.checks import check
from tensorspan._engine.ops.identity import group
from tensorspan.backend import primitives as p
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array

__all__ = ["add_check_numerics_ops", "check_numerics", "verify_tensor_all_finite"]


@register
class CheckNumerics(Op):
    signature = "tensor: T=float -> T"
    message: str

    def infer(self, x: Spec) -> Shape:
        return x.shape

    def lower(self, x: Array) -> Array:
        def describe(has_inf: bool, has_nan: bool) -> str:
            found = " and ".join(["Inf"] * bool(has_inf) + ["NaN"] * bool(has_nan))
            return f"{self.message} : Tensor had {found} values"

        has_inf, has_nan = p.reduce_max(p.is_inf(x)), p.reduce_max(p.is_nan(x))
        check(~(has_inf | has_nan), describe, has_inf, has_nan)
        return x

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return check_numerics(grad, f"in the gradient of {self.message}")


@register
class CheckNumericsV2(CheckNumerics):
    pass


def check_numerics(tensor: Any, message: str, name: str | None = None) -> Tensor:
    """Pass `tensor` on, but fail the run with `message` if it or its gradient is not finite."""
    return CheckNumerics(message=message)(tensor, name=name)


def verify_tensor_all_finite(
    t: Any = None,
    msg: str | None = None,
    name: str | None = None,
    x: Any = None,
    message: str | None = None,
) -> Tensor:
    """Like `check_numerics`. The arguments may be called `t` and `msg`, or `x` and `message`."""
    return check_numerics(x if t is None else t, msg or message or "", name or "VerifyFinite")


def add_check_numerics_ops() -> Operation:
    """Return an operation that checks every float tensor in the default graph for NaN and infinity.

    The earliest tensors are checked first. It checks what control flow returns, but not the insides
    of the bodies.
    """
    checks, restoring = [], set()
    for operation in get_default_graph().get_operations():
        # To check what a restore, an assignment or an optimizer step gives would be to run it.
        if operation.type == "RestoreV2" or any(x.op in restoring for x in operation.inputs):
            restoring.add(operation)
        elif not (operation.definition.updates or operation.definition._is_variable):
            floats = [x for x in operation.outputs if x.dtype.is_floating]
            checks += [check_numerics(x, f"{x.name}, made by {operation.label}") for x in floats]
    return group(checks)
