import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorspan as ts
from tensorspan._engine.ops.random import stateless

COUNT = 20_000
normal_cdf = np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)


def test_every_backend_draws_the_same_stream(start, device):
    ts.set_random_seed(7)
    exact = [
        *(ts.random_uniform([5], dtype=dtype) for dtype in (ts.float16, ts.float32)),
        *(ts.random_uniform([5], -3, 1000, dtype) for dtype in (ts.int32, ts.int64)),
        ts.random_shuffle(ts.range(9)),
        ts.multinomial([[0.0, 1.0, 0.5]], 7),
        ts.random.stateless_uniform([3], [1, 2]),
    ]
    rounded = [ts.random_normal([5]), ts.truncated_normal([5])]
    sessions = start(device), start("reference:0")
    for _ in range(2):
        ours, expected = (session.run([exact, rounded]) for session in sessions)
        np.testing.assert_equal(ours[0], expected[0])
        assert_allclose(ours[1], expected[1], atol=2e-6)


def test_a_seed_gives_tensorflows_first_uniform_and_normal_values(start):
    ts.set_random_seed(3)
    drawn = [ts.random_uniform([3]), ts.random_uniform([3], -1, 1.0)]
    drawn.append(ts.random_normal([3], dtype=ts.float64, seed=2))
    recorded = [
        [0.12736404, 0.8146913, 0.8978379],
        [0.5561383, 0.01057696, 0.2500732],
        [0.62249113, -0.19802997, -0.85153955],
    ]
    assert_allclose(start().run(drawn), recorded, rtol=1e-6)


@pytest.mark.parametrize(
    ("graph_seed", "op_seed", "sessions_agree", "ops_agree"),
    [
        (None, None, False, False),
        (0, None, True, False),
        (None, 0, True, True),
        (0, 0, True, True),
        (-1, 2**70, True, True),
    ],
)
def test_seeds(start, graph_seed, op_seed, sessions_agree, ops_agree):
    ts.set_random_seed(graph_seed)
    ops = [ts.random_uniform([4], seed=op_seed) for _ in range(2)]
    first, second = (np.array([x.run(ops), x.run(ops)]) for x in (start(), start()))
    assert np.array_equal(first, second) == sessions_agree
    # No run of one op may repeat another run of either.
    assert len(np.unique(first.reshape(4, 4), axis=0)) == (2 if ops_agree else 4)


def test_a_run_draws_once_but_a_loop_draws_each_turn(start):
    x = ts.random_normal([], seed=1)
    turns = ts.map_fn(lambda _: ts.random_uniform([], seed=1), ts.zeros([4]))
    difference, drawn = start().run([x - x, turns])
    assert (difference, len(set(drawn))) == (0, 4)


@pytest.mark.parametrize("dtype", [ts.float16, ts.float32, ts.float64])
@pytest.mark.parametrize(
    ("draw", "cdf"),
    [
        (ts.random_uniform, lambda x: x),
        (ts.random_normal, normal_cdf),
        (ts.truncated_normal, lambda x: (normal_cdf(x) - normal_cdf(-2)) / math.erf(math.sqrt(2))),
    ],
)
def test_distribution(start, draw, cdf, dtype):
    drawn = start().run(draw([COUNT], dtype=dtype, seed=1))
    assert drawn.dtype == dtype.numpy
    quantiles = cdf(drawn.astype(float))
    assert quantiles.min() >= 0
    assert quantiles.max() < 1 or draw is ts.truncated_normal
    # Kolmogorov and Smirnov's test, at a level of 0.1%.
    assert abs(np.sort(quantiles) - np.arange(COUNT) / COUNT).max() < 1.95 / COUNT**0.5
    assert abs(np.corrcoef(quantiles[:-1], quantiles[1:])[0, 1]) < 0.03


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-2, 2, ts.int32),
        (-(2**31), 2**31 - 1, ts.int32),
        (-2, 2, ts.int64),
        (-(2**63), 2**63 - 1, ts.int64),
    ],
)
def test_integers_fill_their_range(start, low, high, dtype):
    drawn = start().run(ts.random_uniform([COUNT], low, high, dtype, seed=1))
    quarters = [(x - low) * 4 // (high - low) for x in drawn.tolist()]
    assert_allclose(np.bincount(quarters) / COUNT, [0.25] * 4, atol=0.01)


def test_multinomial_follows_the_softmax_and_skips_masked_classes(start):
    logits = [[-np.inf, 0, math.log(3), -1e10, np.nan], [1000, 0, 0, 0, 1000]]
    drawn = start().run(ts.multinomial(logits, COUNT, seed=1, output_dtype=ts.int32))
    shares = [np.bincount(row, minlength=5) / COUNT for row in drawn]
    assert_allclose(shares, [[0, 0.25, 0.75, 0, 0], [0.5, 0, 0, 0, 0.5]], rtol=0.04)


def test_shuffle_and_crop_keep_rows_whole_and_reach_every_outcome(start):
    rows = ts.constant([[0, 1], [2, 3], [4, 5]])
    ops, session = [ts.random_shuffle(rows, 1), ts.random_crop(rows, [2, 2], 1)], start()
    shuffles, crops = zip(*(session.run(ops) for _ in range(60)), strict=True)
    assert len({x.tobytes() for x in shuffles}) == 6
    assert all(sorted(x.tolist()) == [[0, 1], [2, 3], [4, 5]] for x in shuffles)
    assert {tuple(x.flat) for x in crops} == {(0, 1, 2, 3), (2, 3, 4, 5)}


@pytest.mark.parametrize("shape", [[], [0, 2], [1], [3, 3]])
def test_a_fed_shape(start, shape):
    sizes = ts.placeholder(ts.int32, [None])
    ops = [
        ts.random_uniform(sizes),
        ts.random_normal(sizes),
        ts.random_uniform(sizes, 0, 5, ts.int64),
    ]
    assert [list(x.shape) for x in start().run(ops, {sizes: shape})] == [shape] * 3


@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("RandomUniform", ()),
        ("RandomNormal", ()),
        ("TruncatedNormal", ()),
        ("RandomUniformInt", (0, 999)),
    ],
)
def test_stateless_ops_depend_on_the_seed_alone(start, name, limits):
    seed = ts.placeholder(ts.int64, [2])
    keyed = stateless.StatelessRandomGetKeyCounterAlg().apply(seed).outputs
    ops = [
        getattr(stateless, f"Stateless{name}")()([4], seed, *limits),
        getattr(stateless, f"Stateless{name}V2")()([4], *keyed, *limits),
    ]
    session = start()
    drawn = np.array(
        [session.run(ops, {seed: x}) for x in ([1, 2], [1, 2], [1, 3], [2**32 + 1, 2])]
    )
    assert_array_equal(drawn[:, 0], drawn[:, 1])
    assert_array_equal(drawn[0], drawn[1])
    assert len(np.unique(drawn[:, 0], axis=0)) == 3


@pytest.mark.parametrize("dtype", [ts.int32, ts.uint32, ts.int64])
def test_stateless_integers_without_limits_use_every_bit(start, dtype):
    drawn = start().run(ts.random.stateless_uniform([1000], [1, 2], None, None, dtype))
    assert_allclose(np.unpackbits(drawn.view(np.uint8)).reshape(1000, -1).mean(0), 0.5, atol=0.07)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: ts.random_uniform([2], dtype=ts.int32), ValueError, "need a maxval"),
        (lambda: ts.random_uniform([2], 3, 3, ts.int32), ts.errors.InvalidArgumentError, "3 >= 3"),
        (lambda: ts.random_normal(3), ValueError, "must have rank 1"),
        (lambda: ts.random_normal([-1]), ValueError, "negative"),
        (lambda: ts.random_normal([2**40]), ts.errors.InvalidArgumentError, "more than one op"),
        (lambda: ts.multinomial([0.0, 1.0], 1), ValueError, "must have rank 2"),
        (lambda: ts.multinomial([[0.0]], -1), ValueError, "negative"),
        (lambda: ts.random.stateless_normal([1], [1]), ValueError, "seed"),
    ],
)
def test_bad_input(start, make, error, words):
    with pytest.raises(error, match=words):
        start().run(make())
