"""The ops of neural networks."""

import numpy as np
import pytest

import tensorspan as ts
from tensorspan._engine.graph.registry import lookup
from tests.recorded.compare import assert_as_recorded
from tests.recorded.probe import lines

LINES = lines("nn")


def normal(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)


def run(fetches, feeds=None):
    with ts.Session(devices=["numpy"], fallback=False) as session:
        return session.run(fetches, feeds)


@pytest.mark.parametrize("device", ["numpy", "reference"])
@pytest.mark.parametrize("line", LINES)
def test_op_is_as_in_tensorflow(line, device):
    assert_as_recorded("nn", line, device)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["opencl"], indirect=True)
@pytest.mark.parametrize("line", [x for x in LINES if not x.startswith("!")][::8])
def test_op_is_as_in_tensorflow_on_opencl(line, device):
    assert_as_recorded("nn", line, device)


# TensorFlow's CPU kernels mostly lack these layouts, so they are held to those with channels last.
@pytest.mark.parametrize(
    ("function", "layout", "arguments"),
    [
        (ts.nn.conv1d, "NCW", (normal(2, 4, 3), 2, "SAME")),
        (ts.nn.conv2d, "NCHW", (normal(3, 2, 2, 6), [2, 1], "SAME")),
        (ts.nn.conv3d, "NCDHW", (normal(2, 2, 1, 4, 3), [2, 1, 2], "VALID")),
        (ts.nn.depthwise_conv2d, "NCHW", (normal(2, 2, 4, 2), 1, "SAME", [2, 1])),
        (ts.nn.max_pool, "NCHW", ([3, 2], [2, 1], "SAME")),
        (ts.nn.avg_pool, "NCHW", ([3, 2], [2, 1], "SAME")),
        (ts.nn.avg_pool1d, "NCW", (3, 2, "SAME")),
        (ts.nn.max_pool3d, "NCDHW", ([3, 2, 1], 2, "SAME")),
        (ts.nn.avg_pool3d, "NCDHW", ([3, 2, 1], 2, "SAME")),
        (ts.nn.bias_add, "NCDHW", (normal(4),)),
    ],
)
def test_channels_may_come_first(function, layout, arguments):
    rank = len(layout)
    x = ts.constant(normal(2, *[5, 3, 6][: rank - 2], 4))
    first = function(
        ts.transpose(x, [0, rank - 1, *range(1, rank - 1)]), *arguments, data_format=layout
    )
    results = [ts.transpose(first, [0, *range(2, rank), 1]), function(x, *arguments)]
    for pair in run([results, [ts.gradients(ts.sin(y), x)[0] for y in results]]):
        np.testing.assert_allclose(*pair, atol=1e-5)


def test_softmax_finds_its_axis_when_the_rank_is_unknown():
    x, logits = ts.placeholder(ts.float32), normal(2, 3, 4)
    wanted = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    np.testing.assert_allclose(run(ts.nn.softmax(x, 1), {x: logits}), wanted, rtol=1e-5)


@pytest.mark.parametrize(("scales", "wanted"), [(True, 25), (False, 13)])
def test_oldest_batch_norm(scales, wanted):
    op = lookup("BatchNormWithGlobalNormalization")(
        variance_epsilon=1.0, scale_after_normalization=scales
    )
    assert run(op([[[[7.0]]]], [1.0], [3.0], [10.0], [5.0])) == wanted


def test_dropout_shares_its_noise_along_axes_of_size_one():
    dropped = run(ts.nn.dropout(ts.ones([500, 3]), 0.8, [None, 1], seed=1))
    assert {tuple(row) for row in dropped} == {(0, 0, 0), (1.25, 1.25, 1.25)}
    assert dropped.mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("sampler", "chances"),
    [
        (ts.nn.uniform_candidate_sampler, np.full(6, 1 / 6)),
        (ts.nn.log_uniform_candidate_sampler, np.diff(np.log(np.arange(1, 8))) / np.log(7)),
    ],
)
def test_candidates_follow_their_distribution(sampler, chances):
    drawn, _, expected = run(sampler([[0]], 1, 20000, False, 6, seed=1))
    np.testing.assert_allclose(np.bincount(drawn) / 20000, chances, atol=0.01)
    np.testing.assert_allclose(expected, 20000 * chances[drawn], rtol=1e-5)


@pytest.mark.parametrize(("count", "classes"), [(1, 1), (40, 40), (64, 50000)])
def test_unique_candidates_differ(count, classes):
    drawn, _, expected = run(ts.nn.log_uniform_candidate_sampler([[0]], 1, count, True, classes, 1))
    assert len(set(drawn) & set(range(classes))) == count
    assert ((expected > 0) & (expected <= 1)).all()


def test_unique_candidates_turn_up_about_as_often_as_expected():
    candidates = ts.nn.log_uniform_candidate_sampler([list(range(30))], 30, 10, True, 30, seed=1)
    with ts.Session(devices=["numpy"]) as session:
        drawn, expected, _ = zip(*(session.run(candidates) for _ in range(500)), strict=True)
    found = np.bincount(np.concatenate(drawn)) / 500
    np.testing.assert_allclose(found, np.mean(expected, 0)[0], atol=0.08)


def test_nce_loss_has_sparse_gradients():
    weights, biases = ts.Variable(normal(1000, 4)), ts.Variable(normal(1000))
    loss = ts.nn.nce_loss(weights, biases, [[3], [7]], normal(2, 4), 5, 1000)
    with ts.Session(devices=["numpy"]) as session:
        session.run(ts.global_variables_initializer())
        for rows in session.run(ts.gradients(loss, [weights, biases])):
            assert len(rows.indices) == 7
            assert {3, 7} <= set(rows.indices)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ts.nn.uniform_candidate_sampler([[0]], 1, 7, True, 6), "7 different classes of 6"),
        (lambda: ts.nn.max_pool(normal(1, 2, 2, 1), 5, 1, "VALID"), "5 does not fit in a height"),
        (lambda: ts.nn.conv2d(normal(1, 2, 2, 3), normal(1, 1, 2, 2), 1, "SAME"), "3 channels"),
        (lambda: ts.nn.avg_pool(normal(1, 2, 2, 1), 1, 1, "SAME", "NHCW"), "data_format"),
        (lambda: ts.nn.max_pool(normal(1, 2, 2, 2, 1), 1, 1, "SAME", "NDHWC"), "data_format"),
        (lambda: ts.nn.pool(normal(1, 4, 4, 1), [2, 2], "MAX", "SAME", [2, 2]), "dilated"),
    ],
)
def test_refusal_says_what_is_wrong(build, message):
    with pytest.raises(ts.errors.InvalidValueError, match=message):
        build()
