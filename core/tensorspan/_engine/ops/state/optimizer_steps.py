"""The ops that take one optimizer step on a variable and its slots.

Each class holds its formula once. The forms for resource variables and for sparse gradients are
made from it. A formula that needs only operators and `_sqrt` also works on graph tensors.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops import math
from tensorspan._engine.ops.checks import check, check_indices
from tensorspan._engine.ops.state.assignments import shape_of_both
from tensorspan._engine.ops.state.handles import require_dtype
from tensorspan._engine.ops.state.scatters import require_rows
from tensorspan._engine.ops.state.update import Update, for_resources, with_resource_form
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import widened
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.errors import require

_V = TypeVar("_V", Array, Tensor)
_Operand = TypeVar("_Operand")


def _sqrt(x: _V) -> _V:
    return p.sqrt(x) if isinstance(x, Array) else math.sqrt(x)


def _signature(variables: str, operands: str) -> str:
    refs = ", ".join(f"{name}: &T" for name in variables.split()).replace("&T", "&T=float", 1)
    return f"{refs}, {', '.join(f'{name}: T' for name in operands.split())} -> out: &T"


class Step(Update):
    """Its inputs are the variable, its slots, and then scalars among which is `grad`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.updates = getattr(cls, "signature", "").partition("->")[0].count("&") or cls.updates

    def step(self, *operands: Any, **_: Any) -> Sequence[Any]:
        """The new values of the variable and its slots."""
        raise NotImplementedError

    def named(self, operands: Sequence[_Operand]) -> dict[str, _Operand]:
        names = [parameter.name for parameter in self._parsed_signature.inputs]
        return dict(zip(names, operands, strict=True))

    def infer(self, *operands: Spec) -> Shape:
        variable, named = operands[0], self.named(operands)
        for position, (name, operand) in enumerate(named.items()):
            if position < self.updates:
                require_dtype(operand, named["grad"].dtype)
                require_rows(operand, variable.shape, f"'{name}'")
            elif name not in ("grad", "indices"):
                operand.with_rank(0, f"'{name}'")
        self.require_gradient(variable, named)
        return variable.shape

    def require_gradient(self, variable: Spec, named: dict[str, Spec]) -> None:
        shape_of_both(variable, named["grad"], "the gradient")

    def lower(self, *operands: Array) -> Sequence[Array]:
        return [x.astype(operands[0].dtype) for x in self.step(*map(widened, operands))]


class _SparseStep(Step):
    """The step on the rows at `indices` alone."""

    def require_gradient(self, variable: Spec, named: dict[str, Spec]) -> None:
        require(variable.shape != (), "a scalar variable has no rows to update")
        count = named["indices"].with_rank(1, "'indices'")
        if variable.shape is not None:
            require_rows(named["grad"], count + variable.shape[1:], "the gradient")

    def lower(self, *operands: Array) -> Sequence[Array]:
        named = self.named(operands)
        indices, tables = named.pop("indices"), operands[: self.updates]
        check_indices(indices, tables[0].shape[0])
        ordered = p.gather(indices, p.argsort(indices))
        # TensorFlow's optimizers merge them first. Its kernel would take one step for each.
        check(p.not_equal(ordered[1:], ordered[:-1]), lambda: "an index repeats; sum its rows")
        rows = [p.gather(table, indices) for table in tables]
        stepped = super().lower(*rows, *list(named.values())[self.updates :])
        return [p.scatter(x, indices, new) for x, new in zip(tables, stepped, strict=True)]


_Step = TypeVar("_Step", bound=type[Step])


def _sparse_form(op: type[Step]) -> type[Step]:
    signature = op.signature.replace("grad: T", "grad: T, indices: Tindices=index")
    members = {
        "signature": signature,
        "_attribute_types": op._attribute_types,
        "__module__": __name__,
    }
    return type(f"Sparse{op.__name__}", (_SparseStep, op), members)


def _in_four_forms(op: _Step) -> _Step:
    with_resource_form()(_sparse_form(op))
    return with_resource_form()(op)


@with_resource_form()
class ApplyGradientDescent(Step):
    signature = _signature("var", "alpha grad")

    def step(self, var: _V, alpha: _V, grad: _V) -> Sequence[_V]:
        return [var - grad * alpha]


@_in_four_forms
class ApplyMomentum(Step):
    signature = _signature("var accum", "lr grad momentum")
    use_nesterov: bool = False

    def step(self, var: _V, accum: _V, lr: _V, grad: _V, momentum: _V) -> Sequence[_V]:
        accum = accum * momentum + grad
        return var - (grad + accum * momentum if self.use_nesterov else accum) * lr, accum


@_in_four_forms
class ApplyAdagrad(Step):
    signature = _signature("var accum", "lr grad")
    update_slots: bool = True

    def step(self, var: _V, accum: _V, lr: _V, grad: _V) -> Sequence[_V]:
        accum = accum + grad * grad if self.update_slots else accum
        return var - grad * lr / _sqrt(accum), accum


@_in_four_forms
class ApplyAdagradV2(Step):
    signature = _signature("var accum", "lr epsilon grad")
    update_slots: bool = True

    def step(self, var: _V, accum: _V, lr: _V, epsilon: _V, grad: _V) -> Sequence[_V]:
        accum = accum + grad * grad if self.update_slots else accum
        return var - grad * lr / (_sqrt(accum) + epsilon), accum


@_in_four_forms
class ApplyAdadelta(Step):
    signature = _signature("var accum accum_update", "lr rho epsilon grad")

    def step(
        self, var: _V, accum: _V, accum_update: _V, lr: _V, rho: _V, epsilon: _V, grad: _V
    ) -> Sequence[_V]:
        accum = accum * rho + grad * grad * (1 - rho)
        update = _sqrt(accum_update + epsilon) / _sqrt(accum + epsilon) * grad
        return var - update * lr, accum, accum_update * rho + update * update * (1 - rho)


@_in_four_forms
class ApplyRMSProp(Step):
    signature = _signature("var ms mom", "lr rho momentum epsilon grad")

    def step(
        self, var: _V, ms: _V, mom: _V, lr: _V, rho: _V, momentum: _V, epsilon: _V, grad: _V
    ) -> Sequence[_V]:
        ms = ms + (grad * grad - ms) * (1 - rho)
        mom = mom * momentum + grad * lr / _sqrt(ms + epsilon)
        return var - mom, ms, mom


@_in_four_forms
class ApplyCenteredRMSProp(Step):
    signature = _signature("var mg ms mom", "lr rho momentum epsilon grad")

    def step(
        self, var: _V, mg: _V, ms: _V, mom: _V, lr: _V, rho: _V, momentum: _V, epsilon: _V, grad: _V
    ) -> Sequence[_V]:
        ms = ms + (grad * grad - ms) * (1 - rho)
        mg = mg + (grad - mg) * (1 - rho)
        mom = mom * momentum + grad * lr / _sqrt(ms - mg * mg + epsilon)
        return var - mom, mg, ms, mom


@with_resource_form()
class ApplyAdam(Step):
    signature = _signature("var m v", "beta1_power beta2_power lr beta1 beta2 epsilon grad")
    use_nesterov: bool = False

    def step(self, var: _V, m: _V, v: _V, *operands: _V) -> Sequence[_V]:
        beta1_power, beta2_power, lr, beta1, beta2, epsilon, grad = operands
        rate = lr * _sqrt(1 - beta2_power) / (1 - beta1_power)
        m = m + (grad - m) * (1 - beta1)
        v = v + (grad * grad - v) * (1 - beta2)
        direction = grad * (1 - beta1) + m * beta1 if self.use_nesterov else m
        return var - direction * rate / (_sqrt(v) + epsilon), m, v


@with_resource_form()
class ApplyAdaMax(Step):
    signature = _signature("var m v", "beta1_power lr beta1 beta2 epsilon grad")

    def step(self, var: Array, m: Array, v: Array, *operands: Array) -> Sequence[Array]:
        beta1_power, lr, beta1, beta2, epsilon, grad = operands
        m = m + (grad - m) * (1 - beta1)
        v = p.maximum(v * beta2, abs(grad))
        return var - lr / (1 - beta1_power) * (m / (v + epsilon)), m, v


def _shrunk(x: Array, amount: Array) -> Array:
    """`x`, moved toward 0 by `amount` but not past it."""
    return x - p.minimum(p.maximum(x, -amount), amount)


@_in_four_forms
class ApplyProximalGradientDescent(Step):
    signature = _signature("var", "alpha l1 l2 grad")

    def step(self, var: Array, alpha: Array, l1: Array, l2: Array, grad: Array) -> Sequence[Array]:
        return [_shrunk(var - grad * alpha, alpha * l1) / (1 + l2 * alpha)]


@_in_four_forms
class ApplyProximalAdagrad(Step):
    signature = _signature("var accum", "lr l1 l2 grad")

    def step(
        self, var: Array, accum: Array, lr: Array, l1: Array, l2: Array, grad: Array
    ) -> Sequence[Array]:
        accum = accum + grad * grad
        return *ApplyProximalGradientDescent().step(var, lr * p.rsqrt(accum), l1, l2, grad), accum


@_in_four_forms
class ApplyFtrlV2(Step):
    signature = _signature("var accum linear", "grad lr l1 l2 l2_shrinkage lr_power")
    multiply_linear_by_lr: bool = False

    def step(self, var: Array, accum: Array, linear: Array, *operands: Array) -> Sequence[Array]:
        grad, lr, l1, l2, l2_shrinkage, lr_power = operands
        total = accum + grad * grad
        before, after = p.power(accum, -lr_power) / lr, p.power(total, -lr_power) / lr
        unit = lr if self.multiply_linear_by_lr else 1
        linear = linear + (grad + 2 * l2_shrinkage * var - (after - before) * var) * unit
        return -_shrunk(linear, l1 * unit) / ((after + 2 * l2) * unit), total, linear


@_in_four_forms
class ApplyFtrl(ApplyFtrlV2):
    signature = _signature("var accum linear", "grad lr l1 l2 lr_power")

    def step(self, *operands: Array) -> Sequence[Array]:
        *leading, lr_power = operands
        return super().step(*leading, p.full((), 0, lr_power.dtype), lr_power)


class ApplyKerasMomentum(ApplyMomentum):
    def step(self, var: _V, accum: _V, lr: _V, grad: _V, momentum: _V) -> Sequence[_V]:
        accum = accum * momentum - grad * lr
        return var + (accum * momentum - grad * lr if self.use_nesterov else accum), accum


class ApplyAdamWithAmsgrad(Step):
    signature = _signature("var m v vhat", "beta1_power beta2_power lr beta1 beta2 epsilon grad")

    def step(self, var: Array, m: Array, v: Array, vhat: Array, *rest: Array) -> Sequence[Array]:
        beta1_power, beta2_power, lr, _, _, epsilon, _ = rest
        _, m, v = ApplyAdam().step(var, m, v, *rest)
        vhat = p.maximum(vhat, v)
        rate = lr * p.sqrt(1 - beta2_power) / (1 - beta1_power)
        return var - m * rate / (p.sqrt(vhat) + epsilon), m, v, vhat


# TensorFlow has these for resource variables only.
for _op in (ApplyKerasMomentum, _sparse_form(ApplyKerasMomentum), ApplyAdamWithAmsgrad):
    register(for_resources(_op))
