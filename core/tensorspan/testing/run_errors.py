"""Checks that a session raises the same errors on every device, and then recovers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

import tensorspan as ts
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.tensor import Tensor
from tensorspan.backend import Device
from tensorspan.dtypes import NDArray, as_dtype
from tensorspan.errors import InvalidArgumentError, UnimplementedError
from tensorspan.testing.outcomes import Broken, Declined, expect, outcome
from tensorspan.testing.report import Result

TOPIC = "errors"

# Each case is a function, its dtype and a bad element. The function returns a vector of ones
# unchanged, and must fail if the vector holds the bad element.
_CASES: dict[str, tuple[Callable[[Tensor], Tensor], str, float]] = {
    "an index past the end": (lambda x: ts.gather([0, 1, 2], x), "int32", 3),
    "a negative index": (lambda x: ts.gather([0, 1, 2], x), "int32", -1),
    "an integer division by zero": (lambda x: ts.floordiv(1, x), "int32", 0),
    "NaN in check_numerics": (lambda x: ts.check_numerics(x, "x"), "float32", math.nan),
    "infinity in check_numerics": (lambda x: ts.check_numerics(x, "x"), "float32", math.inf),
}


def check_errors(device: Device) -> Iterator[Result]:
    """Yield one result for each kind of error that a run must detect."""
    for name, (function, dtype, bad) in _CASES.items():
        ones = np.ones(1259, dtype)
        yield outcome(TOPIC, name, functools.partial(_fails_then_runs, device, function, ones, bad))


def _fails_then_runs(
    device: Device, function: Callable[[Tensor], Tensor], ones: NDArray, bad: float
) -> None:
    """Check that a run with one `bad` element raises, and that the next run works."""
    with Graph().as_default(), ts.Session(devices=[device], fallback=False) as session:
        x = ts.placeholder(as_dtype(ones.dtype), ones.shape)
        y, spoilt = function(x), ones.copy()
        spoilt[-1] = bad
        try:
            session.run(y, {x: spoilt})
        except UnimplementedError as reason:
            raise Declined(str(reason)) from None
        except InvalidArgumentError:
            expect(session.run(y, {x: ones}), ones, "the run after the one that failed")
        else:
            raise Broken("the run should have raised InvalidArgumentError")
