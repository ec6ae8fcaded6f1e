"""The shortcuts of the CPU's reductions, on both sides of their limits."""

import numpy as np
import pytest

import tensorspan as ts


@pytest.fixture
def run(reopen):
    def ran(function, arrays):
        feeds = {ts.placeholder(x.dtype, x.shape): x for x in arrays}
        results = [function(x) for x in feeds]
        return ts.Session(devices=[reopen("cpu")], fallback=False).run(results, feeds)

    return ran


@pytest.mark.parametrize("axis", [0, 1])
def test_sums_of_the_largest_bytes_do_not_wrap(run, axis):
    lengths = [257 * lanes + more for lanes in (4, 8, 16) for more in (0, 1)]
    shapes = [(2, n) for n in lengths] if axis else [(256, 20), (300, 260), (258**2, 4)]
    arrays = [np.full(shape, 255, np.uint8) for shape in shapes]
    sums = run(lambda x: ts.reduce_sum(ts.cast(x, ts.int32), axis), arrays)
    for got, array in zip(sums, arrays, strict=True):
        np.testing.assert_array_equal(got, array.sum(axis))


@pytest.mark.parametrize("axis", [1, 2])
def test_terms_kept_between_passes(run, axis):
    random = np.random.default_rng(0)
    shapes = [(2, 3, n) if axis == 2 else (2, n // 16, 17) for n in (37, 4096, 4097 + 16)]
    arrays = [random.standard_normal(shape, np.float32) for shape in shapes]
    for got, array in zip(run(lambda x: ts.nn.softmax(x, axis), arrays), arrays, strict=True):
        powers = np.exp(array.astype(np.float64))
        np.testing.assert_allclose(got, powers / powers.sum(axis, keepdims=True), rtol=1e-5)
