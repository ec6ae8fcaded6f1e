"""The logarithm of the gamma function and its derivative, by the approximation of Lanczos."""

from __future__ import annotations

from math import inf, log, nan, pi

from tensorspan._engine.graph.operation import Operation
from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.math.base import Unary
from tensorspan.backend import primitives as p
from tensorspan.backend.composites import widened
from tensorspan.backend.tracing import Array

# With t = x + 6.5, gamma(x) is sqrt(2π) t^(x - 0.5) e^-t (_FIRST + the sum of _TERMS[i] / (x + i)).
_FIRST = 0.99999999999980993
_TERMS = (
    676.5203681218851,
    -1259.1392167224028,
    771.32342877765313,
    -176.61502916214059,
    12.507343278686905,
    -0.13857109526572012,
    9.9843695780195716e-6,
    1.5056327351493116e-7,
)


def _reflected(x: Array) -> tuple[Array, Array, Array]:
    """Return `x`, or `1 - x` where the formula needs that, with its series and an angle.

    The angle is πx less a multiple of π, which keeps its sine accurate near the poles.
    """
    y = p.select(x < 0.5, 1 - x, x)
    series = p.full((), _FIRST, x.dtype)
    for i, term in enumerate(_TERMS):
        series = series + term / (y + i)
    return y, series, (x - p.rint(x)) * pi


@register
class Lgamma(Unary):
    def lower(self, given: Array) -> Array:
        x = widened(given)
        y, series, angle = _reflected(x)
        direct = (y - 0.5) * (p.log(y + 6.5) - 1) + (p.log(series) + (log(2 * pi) / 2 - 7))
        result = p.select(x < 0.5, log(pi) - p.log(abs(p.sin(angle))) - direct, direct)
        result = p.select(p.equal(x, 1) | p.equal(x, 2), 0, result)
        return p.select(p.is_inf(x), inf, result).astype(given.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad * Digamma()(op.inputs[0])


@register
class Digamma(Unary):
    def lower(self, given: Array) -> Array:
        x = widened(given)
        y, series, angle = _reflected(x)
        direct = p.log(y + 6.5) - 7 / (y + 6.5)
        for i, term in enumerate(_TERMS):
            direct = direct - term / ((y + i) * (y + i) * series)
        mirrored = p.select(p.equal(angle, 0), nan, direct - pi / p.tan(angle))
        return p.select(x < 0.5, mirrored, direct).astype(given.dtype)
