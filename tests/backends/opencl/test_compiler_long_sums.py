"""Long sums and products stay accurate under both kinds of schedule.

Many sums here start with 2^24, after which a float32 total ignores any term of 1 or less. That
shows the stall of a sum of millions of terms at a small cost.
"""

from dataclasses import replace

import numpy as np
import pytest

from tensorspan.backend import primitives as p
from tensorspan.backend import trace

LARGE = 2**24


@pytest.fixture(params=["cpu", "gpu"])
def device(request, reopen):
    return reopen(request.param)


def run(device, function, *arrays):
    (result,) = device.compile(trace(function, *arrays))(*map(device.upload, arrays))
    return device.download(result)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        lambda x: p.reduce_sum(x.reshape([x.size])) / 8,
        lambda x: p.reduce_sum(x, [0]),
        lambda x: p.cumsum(x, 0)[-1],
        lambda x: p.matmul(p.full([2, x.shape[0]], 1, x.dtype), x),
    ],
    ids=["all", "columns", "scan", "matmul"],
)
def test_a_sum_does_not_stall(device, function):
    x = np.ones((2**20, 8), np.float32)
    x[0] = LARGE
    np.testing.assert_allclose(run(device, function, x), LARGE + 2**20, atol=2**15)


def test_a_scatter_does_not_stall(device):
    table, indices = np.full((3, 2), LARGE, np.float32), np.arange(80_000, dtype=np.int32) % 2
    rows = np.full((indices.size, 2), 2**-7, np.float32)
    rows[5, 1] = np.inf
    found = run(device, lambda *operands: p.scatter(*operands, "add"), table, indices, rows)
    np.testing.assert_allclose(found - LARGE, [[312.5, 312.5], [312.5, np.inf], [0, 0]], atol=2)


def test_a_running_product_stays_zero_or_infinite(device):
    x = np.float32([[0] + [2] * 2000, [np.inf] + [0.5] * 2000])
    found = run(device, lambda x: p.cumprod(x, 1), x)
    np.testing.assert_array_equal(found, np.broadcast_to(x[:, :1], x.shape))


def test_no_part_of_a_matmul_is_left_empty_on_many_cores(reopen):
    device = reopen("cpu")
    device.target = replace(device.target, units=64)
    # The first run fills the scratch buffer, which a part without terms would leave as it was.
    for depth in 128 * 4096, 128 * 4096 + 64:
        found = run(device, p.matmul, np.ones((2, depth), "i4"), np.ones((depth, 8), "i4"))
        np.testing.assert_array_equal(found, depth)
