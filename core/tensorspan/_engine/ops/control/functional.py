"""The ops that run functions: branches, loops and calls."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

from tensorspan import dtypes
from tensorspan._engine.graph.function import Function
from tensorspan._engine.graph.op import Gradient, Held, Host, PureHostOp
from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan.backend import shapes
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.dtypes import DType, NDArray
from tensorspan.errors import InvalidTypeError, require


class RunsOnce(PureHostOp):
    """An op that runs one of its bodies, once, and gives that body's results."""

    takes_raw_gradients = True
    selectors: ClassVar[int] = 1
    """How many leading inputs choose the body."""

    @staticmethod
    def choose(count: int, *selectors: Any) -> int:
        """Which of `count` bodies runs."""
        return 0

    @classmethod
    def of(cls, bodies: Sequence[Function]) -> RunsOnce:
        """This kind of op, for these functions."""
        raise NotImplementedError

    def output_dtypes(self, inputs: Sequence[DType]) -> list[DType]:
        outputs = super().output_dtypes(inputs)
        require(self._bodies, "it has no branch to run")
        for body in self._bodies:
            _check_dtypes(body, "takes", body.inputs, inputs[self.selectors :])
            _check_dtypes(body, "returns", body.outputs, outputs)
        return outputs

    def infer(self, *operands: Spec) -> list[Shape]:
        results = zip(*(body.outputs for body in self._bodies), strict=True)
        found = [functools.reduce(shapes.common, (x.spec.shape for x in xs)) for xs in results]
        declared = self.attrs.get("output_shapes", ())
        if len(declared) != len(found):
            return found
        triples = zip(self._bodies[0].outputs, found, declared, strict=True)
        return [a if x.dtype is dtypes.resource else shapes.merge(a, b) for x, a, b in triples]

    def drive(self, host: Host, *operands: Held) -> Sequence[Held]:
        body = self.choose(len(self._bodies), *map(host.read, operands[: self.selectors]))
        return host.call(body, operands[self.selectors :])

    def gradient(self, op: Operation, *grads: Gradient, wanted: Sequence[bool]) -> list[Gradient]:
        from tensorspan._engine.ops.control.branch_gradient import branch_gradient

        return branch_gradient(op, self, grads, wanted)


@register
class If(RunsOnce):
    signature = "cond: Tcond, input: *Tin -> output: *Tout"
    then_branch: Function
    else_branch: Function
    Tout: tuple[DType, ...]
    output_shapes: tuple[Shape, ...] = ()

    @property
    def _bodies(self) -> tuple[Function, ...]:
        return self.then_branch, self.else_branch

    @staticmethod
    def choose(count: int, *selectors: Any) -> int:
        return 0 if _is_true(*selectors) else 1

    @classmethod
    def of(cls, bodies: Sequence[Function]) -> If:
        return If(then_branch=bodies[0], else_branch=bodies[1], Tout=_result_dtypes(bodies))


@register
class StatelessIf(If):
    pass


@register
class Case(RunsOnce):
    signature = "branch_index: int32, input: *Tin -> output: *Tout"
    branches: tuple[Function, ...]
    Tout: tuple[DType, ...]
    output_shapes: tuple[Shape, ...] = ()

    @property
    def _bodies(self) -> tuple[Function, ...]:
        return self.branches

    @staticmethod
    def choose(count: int, *selectors: Any) -> int:
        (index,) = selectors
        require(index.ndim == 0, f"the branch index must be a scalar, not {list(index.shape)}")
        return int(index) if 0 <= index < count else count - 1

    @classmethod
    def of(cls, bodies: Sequence[Function]) -> Case:
        return Case(branches=tuple(bodies), Tout=_result_dtypes(bodies))


@register
class StatelessCase(Case):
    pass


@register
class StatefulPartitionedCall(RunsOnce):
    """The planner inlines it."""

    inert_attributes = frozenset({"config", "config_proto", "executor_type"})
    signature = "args: *Tin -> output: *Tout"
    selectors = 0
    f: Function
    Tout: tuple[DType, ...]

    @property
    def _bodies(self) -> tuple[Function, ...]:
        return (self.f,)

    @classmethod
    def of(cls, bodies: Sequence[Function]) -> StatefulPartitionedCall:
        return StatefulPartitionedCall(f=bodies[0], Tout=_result_dtypes(bodies))


@register
class PartitionedCall(StatefulPartitionedCall):
    pass


@register
class While(PureHostOp):
    """Runs its body on its own results, for as long as `cond` gives true."""

    inert_attributes = frozenset({"parallel_iterations"})
    signature = "input: *T -> output: *T"
    takes_raw_gradients = True
    cond: Function
    body: Function
    output_shapes: tuple[Shape, ...] = ()

    @classmethod
    def of(cls, cond: Function, body: Function) -> While:
        """The loop whose variables keep the shapes of the body's parameters."""
        # To TensorFlow a handle is a scalar. Here it has its variable's shape.
        invariants = (() if x.dtype is dtypes.resource else x.spec.shape for x in body.inputs)
        return While(cond=cond, body=body, output_shapes=tuple(invariants))

    @property
    def _bodies(self) -> tuple[Function, ...]:
        return self.cond, self.body

    def _carried_to(self, result: int, outputs: int) -> int | None:
        return result

    def output_dtypes(self, inputs: Sequence[DType]) -> list[DType]:
        require(len(self.cond.outputs) == 1, f"'{self.cond.name}' must return one tensor")
        _check_dtypes(self.cond, "takes", self.cond.inputs, inputs)
        _check_dtypes(self.body, "takes", self.body.inputs, inputs)
        _check_dtypes(self.body, "returns", self.body.outputs, inputs)
        return list(inputs)

    def infer(self, *operands: Spec) -> list[Shape]:
        pairs = zip(operands, self.body.outputs, strict=True)
        found = [shapes.common(first.shape, later.spec.shape) for first, later in pairs]
        if len(self.output_shapes) != len(found):
            return found
        triples = zip(self.body.outputs, found, self.output_shapes, strict=True)
        return [a if x.dtype is dtypes.resource else b for x, a, b in triples]

    def drive(self, host: Host, *operands: Held) -> Sequence[Held]:
        values: Sequence[Held] = operands
        while _is_true(host.read(host.call(0, values)[0])):
            values = host.call(1, values)
        return values

    def gradient(self, op: Operation, *grads: Gradient, wanted: Sequence[bool]) -> list[Gradient]:
        from tensorspan._engine.ops.control.loop_gradient import loop_gradient

        return loop_gradient(op, self, grads, wanted)


@register
class StatelessWhile(While):
    pass


def _is_true(cond: NDArray) -> bool:
    """TensorFlow's rule: a scalar is true unless zero or "", and anything else unless empty."""
    return bool(cond.size if cond.ndim else cond.item())


def _result_dtypes(bodies: Sequence[Function]) -> tuple[DType, ...]:
    return tuple(x.dtype for x in bodies[0].outputs)


def _check_dtypes(
    function: Function, verb: str, tensors: Sequence[Tensor], wanted: Sequence[DType]
) -> None:
    if [x.dtype for x in tensors] != list(wanted):
        has = ", ".join(x.dtype.name for x in tensors)
        needs = ", ".join(dtype.name for dtype in wanted)
        raise InvalidTypeError(f"the function '{function.name}' {verb} ({has}), not ({needs})")
