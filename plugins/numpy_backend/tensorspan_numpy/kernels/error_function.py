"""erf and erfc, which numpy lacks, as polynomials that are fitted to `math`'s on first use."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorspan_numpy.kernels.loops import in_blocks
from tensorspan_numpy.kernels.table import NDArray

_ERF_IS_ONE = 4.0  # In float32. The fit ends here, and keeps rising for a while after.
_ERFC_IS_TINY = 26.5  # The end of the fit, just short of float64's subnormal numbers.
_ERFC_IS_ZERO = 28.0
_KNEE = 3.5  # Where `_squeezed` is 0. This choice needs the fewest terms.


def erf(x: NDArray) -> NDArray:
    return in_blocks(_erf64 if x.dtype == np.float64 else _erf32, x)


def erfc(x: NDArray) -> NDArray:
    return in_blocks(functools.partial(_erfc, degree=23 if x.dtype == np.float64 else 10), x)


def _erf32(x: NDArray) -> Any:
    """tanh(x P(x²)), which needs no branch, since tanh has erf's shape already."""
    x = x.clip(-_ERF_IS_ONE - 1, _ERF_IS_ONE + 1)
    argument = _polynomial(_tanh_argument(), x * x)
    argument *= x
    return np.tanh(argument, out=argument)


def _erf64(x: NDArray) -> Any:
    result = x * _polynomial(_erf_over_x(), x * x)
    far = abs(x) > 1
    result[far] = np.copysign(1 - erfc(abs(x[far])), x[far])
    return result


def _erfc(x: NDArray, degree: int) -> Any:
    """exp(-x²) P(u) / (x + knee) for positive x, where u squeezes x into [-1, 1)."""
    size = np.minimum(abs(x), _ERFC_IS_ZERO, dtype=np.float64)
    tail = _polynomial(_scaled_erfc(degree), _squeezed(size)) / (size + _KNEE)
    tail *= _gaussian(size) if x.dtype == np.float64 else np.exp(-size * size)
    return np.where(x < 0, 2 - tail, tail)


def _squeezed(x: Any) -> Any:
    return (x - _KNEE) / (x + _KNEE)


def _gaussian(x: NDArray) -> Any:
    """exp(-x²). The exponential magnifies any rounding of x², so x is split to make it exact."""
    head = x.astype(np.float32).astype(np.float64)
    return np.exp(-head * head) * np.exp((head - x) * (head + x))


def _polynomial(coefficients: list[float], x: NDArray) -> Any:
    result = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        result += coefficient
        result *= x
    result += coefficients[0]
    return result


def _nodes(low: float, high: float) -> Any:
    """Chebyshev's points, at which a least-squares fit comes close to the best one."""
    return low + (high - low) * (np.polynomial.chebyshev.chebpts1(400) + 1) / 2


def _fit(x: NDArray, y: NDArray, degree: int, weights: NDArray | None = None) -> list[float]:
    fit = functools.partial(np.polynomial.Chebyshev.fit, x, deg=degree, w=weights)
    series = fit(y)
    series += fit(y - series(x))  # Takes out the solver's own rounding.
    return [float(c) for c in series.convert(kind=np.polynomial.Polynomial).coef]


def _exact(function: Callable[[float], float], x: NDArray) -> NDArray:
    return np.array([function(point) for point in x])


@functools.cache
def _tanh_argument() -> list[float]:
    x = _nodes(0, _ERF_IS_ONE)
    y = _exact(math.erf, x)
    # Each point counts by its effect on erf's relative error.
    return _fit(x * x, np.arctanh(y) / x, 6, weights=x * (1 - y * y) / y + 1e-6)


@functools.cache
def _erf_over_x() -> list[float]:
    x = np.sqrt(_nodes(0, 1))
    return _fit(x * x, _exact(math.erf, x) / x, 11)


@functools.cache
def _scaled_erfc(degree: int) -> list[float]:
    u = _nodes(-1, _squeezed(_ERFC_IS_TINY))
    x = _KNEE * (1 + u) / (1 - u)
    return _fit(_squeezed(x), _exact(math.erfc, x) / _gaussian(x) * (x + _KNEE), degree)
