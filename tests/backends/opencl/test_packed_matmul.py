"""Matmul with packed weights, on both kinds of schedule."""

from dataclasses import replace

import numpy as np
import pytest

from tensorspan.backend import Array, trace
from tensorspan.backend.discovery import devices_of
from tensorspan.backend.sizes import Symbols
from tensorspan.backend.transformer_ops import packed_matmul
from tensorspan_opencl.compiler.launches import plan_launches
from tensorspan_opencl.compiler.lowering import lower

pytestmark = pytest.mark.parametrize("schedule", ["cpu", "gpu"])

# The bits of a weight, the number of blocks, their bytes, and the dtype of the zero points.
WEIGHTS = [(4, 35, 16, "uint8"), (8, 3, 40, "float32"), (2, 5, 4, None), (4, 3, 3, "uint8")]


def drawn(rows, bits, blocks, count, zero_points, columns=101):
    """Small whole numbers make every sum exact, in whatever order it is taken."""
    random = np.random.default_rng(0)
    arrays = [
        random.integers(-2, 3, (rows, blocks * count * 8 // bits)).astype(np.float32),
        random.integers(0, 256, (columns, blocks, count), np.uint8),
        random.integers(-2, 3, (columns, blocks)).astype(np.float32),
    ]
    if zero_points == "uint8":
        arrays.append(random.integers(0, 256, (columns, (blocks * bits + 7) // 8), np.uint8))
    elif zero_points:
        arrays.append(random.integers(0, 512, (columns, blocks)).astype(np.float32) / 2)
    return arrays


def layer(bits):
    return lambda *operands: packed_matmul(*operands, bits=bits) * 2 + 1


def assert_right(device, compiled, bits, arrays, *sizes):
    (expected,) = devices_of("numpy")[0].compile(trace(layer(bits), *arrays))(*arrays)
    (found,) = compiled(*map(device.upload, arrays), *sizes)
    np.testing.assert_array_equal(device.download(found), expected)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_few_rows(reopen, schedule, weights, rows):
    device, bits, arrays = reopen(schedule), weights[0], drawn(rows, *weights)
    assert_right(device, device.compile(trace(layer(bits), *arrays)), bits, arrays)


@pytest.mark.slow
def test_any_number_of_rows(reopen, schedule):
    device, symbols, (x, *weights) = reopen(schedule), Symbols([5]), drawn(5, 4, 3, 16, "uint8")
    program = trace(layer(4), Array(x.dtype, (*symbols.sizes, x.shape[1])), *weights)
    compiled = device.compile(replace(program, sizes=symbols.sizes))
    for rows in 2, 37:
        assert symbols.guard_function()(rows)
        assert_right(device, compiled, 4, drawn(rows, 4, 3, 16, "uint8"), rows)


@pytest.mark.parametrize("rows", [1, 64])
def test_one_launch_expands_multiplies_and_adds(reopen, schedule, rows):
    target, arrays = reopen(schedule).target, drawn(rows, 4, 4, 16, "uint8")
    assert len(plan_launches(lower(trace(layer(4), *arrays), target), target)) == 1
