"""Losses and metrics."""

import pytest

import tensorspan as ts
from tests.recorded.compare import assert_as_recorded
from tests.recorded.probe import lines


@pytest.mark.parametrize("line", lines("losses"))
def test_loss_or_metric_is_as_in_tensorflow(line):
    assert_as_recorded("losses", line)


def test_metric_accumulates_until_it_is_initialised_again(session):
    guesses = ts.placeholder(ts.int32, [None])
    value, update = ts.metrics.accuracy(
        ts.ones_like(guesses), guesses, metrics_collections=["a"], updates_collections=["b"]
    )
    assert (ts.get_collection("a"), ts.get_collection("b")) == ([value], [update])
    restart = ts.local_variables_initializer()
    session.run(restart)
    assert [session.run(update, {guesses: x}) for x in ([1, 0], [1, 1])] == [0.5, 0.75]
    assert session.run(value) == 0.75
    session.run(restart)
    assert session.run(value) == 0


def test_a_loss_joins_the_graph_of_its_tensors():
    with ts.Graph().as_default() as other:
        losses = ts.ones([2])
    loss = ts.losses.compute_weighted_loss(losses)
    assert other.get_collection(ts.GraphKeys.LOSSES) == [loss]
    assert not ts.losses.get_losses()
