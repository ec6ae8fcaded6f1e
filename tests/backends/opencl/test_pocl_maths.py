"""Our own float32 functions for PoCL, against float64 on more operands than conformance has."""

import math

import numpy as np
import pytest

from tensorspan.backend import primitives as p
from tensorspan.backend import trace
from tensorspan.testing.tolerance import EXACT, Tolerance, difference

pytestmark = pytest.mark.slow

CLOSE = Tolerance(relative=4)
FUNCTIONS = {
    "sin": (np.sin, CLOSE),
    "cos": (np.cos, CLOSE),
    "tan": (np.tan, CLOSE),
    "erfc": (np.vectorize(math.erfc), CLOSE),
    "floor": (np.floor, EXACT),
    "ceil": (np.ceil, EXACT),
    "rint": (np.rint, EXACT),
    "power": (np.power, CLOSE),
    "rem": (np.fmod, EXACT),
}


def operands():
    """Any bits, ordinary numbers, halves, and the floats nearest to multiples of π/2."""
    random, count = np.random.default_rng(0), 2**15
    bits = random.integers(0, 2**32, count, np.uint32).view(np.float32)
    ordinary = random.standard_normal(count) * 2.0 ** random.integers(-8, 8, count)
    steps = np.arange(count) - count // 2
    special = np.resize([0, -0.0, 1, -1, np.inf, -np.inf, np.nan], count)
    return np.concatenate([bits, ordinary, steps / 2, steps * np.pi / 2, special], dtype="f4")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(pocl, name):
    (exact, tolerance), arrays = FUNCTIONS[name], [operands()]
    if name in ("power", "rem"):
        others = np.random.default_rng(1).permutation(arrays[0])
        near_one = np.linspace(0.99, 1.01, others.size, dtype="f4")
        arrays = [np.r_[arrays[0], abs(arrays[0]), near_one], np.r_[others, arrays[0], others]]
    (found,) = pocl.compile(trace(getattr(p, name), *arrays))(*map(pocl.upload, arrays))
    with np.errstate(all="ignore"):
        expected = exact(*(x.astype(np.float64) for x in arrays)).astype(np.float32)
    assert difference(pocl.download(found), expected, tolerance) is None


def test_every_float16_converts_both_ways(pocl):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        floats = np.r_[(halves[1:].astype("f4") + halves[:-1]) / 2, operands()]
        expected = halves.astype("f4"), floats.astype("f2")
    program = trace(lambda a, b: [a.astype("f4"), b.astype("f2")], halves, floats)
    found = pocl.compile(program)(pocl.upload(halves), pocl.upload(floats))
    for buffer, array in zip(found, expected, strict=True):
        np.testing.assert_array_equal(pocl.download(buffer), array)
