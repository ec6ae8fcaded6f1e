"""Layers and RNN cells: TensorFlow's variables, names and numbers, and what is random in them."""

import inspect

import numpy as np
import pytest

import tensorspan as ts
from tests.recorded.compare import assert_as_recorded
from tests.recorded.probe import lines


@pytest.mark.parametrize("line", lines("layers"))
def test_layer_is_as_in_tensorflow(line):
    # These reach their result through ops of other names.
    is_named_apart = any(
        part in line for part in ("pooling1d", "separable_conv1d", "x(3))", "map_fn")
    )
    assert_as_recorded("layers", line, names=not is_named_apart and "training=" not in line)


@pytest.mark.parametrize("line", lines("rnn"))
def test_recurrent_network_is_as_in_tensorflow(line):
    assert_as_recorded("rnn", line)


def run(fetches, feeds=None):
    with ts.Session(devices=["numpy"]) as session:
        session.run(ts.global_variables_initializer())
        return session.run(fetches, feeds)


@pytest.mark.parametrize(
    ("layer", "arguments"),
    [
        (ts.layers.conv2d, (2, 3, (2, 1), "same")),
        (ts.layers.conv2d_transpose, (2, 3, (2, 1))),
        (ts.layers.separable_conv2d, (2, 3, 2)),
        (ts.layers.average_pooling2d, (2, (2, 1))),
    ],
)
def test_channels_may_come_first(layer, arguments):
    images = np.random.default_rng(0).random((2, 5, 4, 3), np.float32)
    with ts.variable_scope("both", reuse=ts.AUTO_REUSE):
        last = layer(images, *arguments, name="layer")
        moved = images.transpose(0, 3, 1, 2)
        first = layer(moved, *arguments, data_format="channels_first", name="layer")
    np.testing.assert_allclose(*run([ts.transpose(first, [0, 2, 3, 1]), last]), atol=1e-6)


def test_function_has_the_arguments_of_its_class():
    assert list(inspect.signature(ts.layers.dropout).parameters) == (
        "inputs rate noise_shape seed training name".split()
    )
    assert list(inspect.signature(ts.layers.dense).parameters)[-3:] == [
        "trainable",
        "name",
        "reuse",
    ]
    with pytest.raises(TypeError, match="unit"):
        ts.layers.dense(ts.ones([1, 1]), 1, unit=2)


def test_layer_lists_its_variables():
    layer = ts.layers.BatchNormalization(name="bn")
    layer(ts.ones([2, 3]), training=True)
    assert layer.trainable_variables == [layer.gamma, layer.beta] == ts.trainable_variables()
    assert layer.variables == ts.global_variables()
    assert layer.updates == ts.get_collection(ts.GraphKeys.UPDATE_OPS)


def test_stack_of_cells_lists_the_variables_of_each():
    cells = ts.nn.rnn_cell
    stack = cells.MultiRNNCell([cells.DropoutWrapper(cells.GRUCell(2)), cells.LSTMCell(2)])
    ts.nn.dynamic_rnn(stack, ts.ones([1, 2, 3]), dtype=ts.float32)
    assert stack.trainable_variables == ts.trainable_variables()


def test_layer_builds_into_the_graph_of_its_input():
    with ts.Graph().as_default() as other:
        x = ts.ones([2, 3])
    assert ts.layers.dense(x, 2).graph is other
    assert not ts.get_default_graph().get_operations()


@pytest.mark.parametrize("option", [{"renorm": True}, {"virtual_batch_size": 2}])
def test_batch_normalization_refuses_what_it_does_not_offer(option):
    with pytest.raises(ts.errors.UnimplementedError, match=next(iter(option))):
        ts.layers.batch_normalization(ts.ones([2, 3]), **option)


def test_dropout_acts_only_in_training():
    training = ts.placeholder(ts.bool, [])
    dropped = ts.layers.dropout(ts.ones([4000]), 0.75, seed=1, training=training)
    assert (run(dropped, {training: False}) == 1).all()
    values = run(dropped, {training: True})
    assert set(values) == {0, 4}
    assert values.mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("variational", [False, True])
def test_dropout_wrapper_spares_the_memory_and_may_repeat_its_mask(variational):
    cell = ts.nn.rnn_cell.DropoutWrapper(
        ts.nn.rnn_cell.LSTMCell(200),
        output_keep_prob=0.5,
        state_keep_prob=0.5,
        variational_recurrent=variational,
        dtype=ts.float32,
        seed=3,
    )
    outputs, state = run(ts.nn.dynamic_rnn(cell, ts.ones([1, 2, 3]), dtype=ts.float32))
    assert state.c.all()
    assert 60 < np.count_nonzero(state.h) < 140
    assert np.array_equal(outputs[0, 0] == 0, outputs[0, 1] == 0) == variational
