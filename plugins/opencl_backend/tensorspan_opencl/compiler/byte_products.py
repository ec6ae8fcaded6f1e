"""Finds the float32 matmuls whose operands are really bytes, as in a quantised model.

A processor with AVX2 multiplies two pairs of 16-bit integers and adds them in each 32-bit lane. So
such a matmul becomes an int32 one of half the depth, in which each element is a *pair*. A `pairs`
node reads an int16 array as pairs, and a `pair` node joins two numbers into one.
"""

from __future__ import annotations

import numpy as np

from tensorspan.backend import Array
from tensorspan.backend.sizes import identical
from tensorspan_opencl.codegen.views import VIEWS
from tensorspan_opencl.compiler.nodes import in_memory, new_node
from tensorspan_opencl.extents import is_symbolic, typical
from tensorspan_opencl.schedules.matmul import Problem
from tensorspan_opencl.target import Target

# With fewer rows, reading the weights takes all the time. A deeper sum could overflow an int32.
_FEWEST_ROWS, _DEEPEST = 16, 2**14


def suits(problem: Problem, a: Array, b: Array, target: Target) -> bool:
    """Whether the product of `a` and `b` can be taken in pairs, and is quicker so."""
    depth = problem.depth
    return (
        target.multiplies_pairs
        and problem.dtype == np.float32
        and not (is_symbolic(depth) or is_symbolic(problem.columns))
        and depth % 2 == 0
        and depth <= _DEEPEST
        and typical(problem.rows) >= _FEWEST_ROWS
        and problem.columns >= target.width
        and _holds_bytes(a, differences=True)
        and _holds_bytes(b, differences=False)
    )


def _holds_bytes(x: Array, differences: bool) -> bool:
    """Whether each element of `x` is a byte or 0, or with `differences` a byte less another."""
    while x.op in VIEWS or (x.op == "pad" and _is_zero(x.operands[1])):
        x = x.operands[0]
    if x.op == "sub" and differences:
        return all(_holds_bytes(each, differences=False) for each in x.operands)
    return _is_zero(x) or (x.op == "cast" and x.operands[0].dtype in (np.int8, np.uint8))


def _is_zero(x: Array) -> bool:
    return x.op == "full" and identical(x.attrs["value"], 0)


def in_pairs(a: Array, b: Array) -> tuple[Array, Array]:
    """Return both operands with each two neighbours along the depth as one int32."""
    shape = (*a.shape[:-1], a.shape[-1] // 2)
    left = new_node("pairs", np.int32, shape, in_memory(a.astype(np.int16)))
    even, odd = b[..., ::2, :], b[..., 1::2, :]
    return left, new_node("pair", np.int32, even.shape, even, odd)
