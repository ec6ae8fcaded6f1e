import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorspan as ts

FAN_IN, FAN_OUT = 3 * 3 * 20, 3 * 3 * 60


def value(start, initializer, shape, dtype=None):
    variable = ts.get_variable("v", shape, dtype, initializer)
    return start().run(variable)


@pytest.mark.parametrize(
    ("initializer", "stddev", "bound_in_stddevs"),
    [
        (None, (2 / (FAN_IN + FAN_OUT)) ** 0.5, 3**0.5),
        (ts.glorot_normal_initializer(), (2 / (FAN_IN + FAN_OUT)) ** 0.5, 2.274),
        (ts.variance_scaling_initializer(), FAN_IN**-0.5, 2.274),
        (
            ts.variance_scaling_initializer(4.0, "fan_out", "untruncated_normal"),
            2 / FAN_OUT**0.5,
            6,
        ),
        (ts.initializers.he_uniform(), (2 / FAN_IN) ** 0.5, 3**0.5),
        (ts.random_uniform_initializer(-3, 3), 3**0.5, 3**0.5),
        (ts.random_normal_initializer(stddev=0.1), 0.1, 6),
        (ts.truncated_normal_initializer(), 0.8796, 2.274),
    ],
)
def test_spread(start, initializer, stddev, bound_in_stddevs):
    ts.set_random_seed(0)
    drawn = value(start, initializer, [3, 3, 20, 60]) / stddev
    assert (drawn.mean(), drawn.std()) == pytest.approx((0, 1), abs=0.03)
    assert abs(drawn).max() <= bound_in_stddevs


@pytest.mark.parametrize(
    ("initializer", "dtype", "expected"),
    [
        (None, ts.int32, [0, 0, 0]),
        (ts.zeros_initializer, ts.bool, [False] * 3),
        (ts.ones_initializer(), ts.float16, [1, 1, 1]),
        (ts.constant_initializer([1, 2]), ts.float64, [1, 2, 2]),
        (lambda shape, dtype, partition_info: ts.range(*shape), ts.int32, [0, 1, 2]),
    ],
)
def test_fixed_values(start, initializer, dtype, expected):
    assert_array_equal(
        value(start, initializer, [3], dtype), np.array(expected, dtype.numpy), strict=True
    )


@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
def test_orthogonal(start, shape):
    matrix = value(start, ts.orthogonal_initializer(gain=2), shape)
    assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-5)


def test_orthogonal_draws_anew_unless_it_is_seeded():
    unseeded, seeded = (ts.orthogonal_initializer(seed=seed)([3, 2]) for seed in (None, 7))
    first, second = ts.Session(devices=["numpy"]), ts.Session(devices=["numpy"])
    draws = [session.run(unseeded).tobytes() for session in (first, first, second)]
    assert len(set(draws)) == 3
    assert_allclose(first.run(seeded), second.run(seeded))


@pytest.mark.parametrize(
    "call",
    [
        lambda: ts.variance_scaling_initializer(scale=0),
        lambda: ts.variance_scaling_initializer(mode="fan"),
        lambda: ts.constant_initializer([1, 2, 3])([2]),
        lambda: ts.constant_initializer(ts.ones([2])),
        lambda: ts.orthogonal_initializer()([2]),
        lambda: ts.random_normal_initializer()([2], ts.int32),
    ],
)
def test_bad_input(call):
    with pytest.raises(ts.errors.Error):
        call()
