"""The planner's count of a node's operations, which comes from the traits of its op."""

import numpy as np
import pytest

from tensorspan._engine.planner.placement import costs
from tensorspan.backend import PROGRAM_OPS, composites, trace
from tensorspan.backend import primitives as p

IMAGE, FILTERS, RESULT = (2, 5, 5, 3), (3, 3, 3, 4), (2, 3, 3, 4)
GEOMETRY = {"strides": (1, 1), "dilations": (1, 1), "padding": ((0, 0), (0, 0)), "groups": 1}
# A multiply and an add, for each of 72 results and each of 27 weights.
CONVOLUTION = 2 * 72 * 27

COUNTS = {
    "add": (p.add, [(4, 1), (5,)], 20),
    "exp": (p.exp, [(10,)], 40),
    "softmax": (composites.softmax, [(2, 5)], 40),
    "argsort": (p.argsort, [(10,)], 400),
    "reshape": (lambda x: x.reshape([2, 5]), [(10,)], 0),
    "slice": (lambda x: x[:3], [(10,)], 3),
    "reduce_sum": (p.reduce_sum, [(10,)], 10),
    "scatter": (lambda x, rows: p.scatter(x, p.iota(2), rows), [(100, 3), (2, 3)], 6),
    "matmul": (p.matmul, [(2, 3), (3, 4)], 48),
    "conv2d": (lambda x, y: composites.conv2d(x, y, **GEOMETRY), [IMAGE, FILTERS], CONVOLUTION),
    "conv2d_input_grad": (
        lambda x, y: composites.conv2d_input_grad(x, y, size=(5, 5), **GEOMETRY),
        [RESULT, FILTERS],
        CONVOLUTION,
    ),
    "conv2d_filter_grad": (
        lambda x, y: composites.conv2d_filter_grad(x, y, window=(3, 3), **GEOMETRY),
        [IMAGE, RESULT],
        CONVOLUTION,
    ),
}


@pytest.mark.parametrize("op", COUNTS)
def test_operations(op):
    function, shapes, expected = COUNTS[op]
    program = trace(function, *(np.zeros(shape, np.float32) for shape in shapes))
    (node,) = (node for node in program.nodes if node.op == op)
    assert costs.operations(node) == expected


def test_every_contraction_counts_its_own_operations():
    """The default count, one for each element, would make a contraction look almost free."""
    assert all(op.count for op in PROGRAM_OPS.values() if op.family == "contraction")
