"""Ranking on a CPU with default placement, beside plain numpy and TensorFlow's `Session`."""

import functools
import importlib.util

import numpy as np
import pytest

import tensorspan as ts
from benchmarks.conftest import OURS


def largest_50(x):
    candidates = np.take_along_axis(x, np.argpartition(x, -50)[:, -50:], 1)
    return np.sort(candidates)[:, ::-1]


# Each row has its shape, a function of a TensorFlow-like module and a tensor, and one for numpy.
ROWS = {
    "top_k, 50 of 64×50,257": ((64, 50257), lambda tf, x: tf.nn.top_k(x, 50).values, largest_50),
    "sort of 4 million": ((2**22,), lambda tf, x: tf.sort(x), np.sort),
    "argsort of 4 million": ((2**22,), lambda tf, x: tf.argsort(x), np.argsort),
    "argmax 256×50,257": ((256, 50257), lambda tf, x: tf.argmax(x, 1), lambda x: x.argmax(1)),
}


def runner(tf, function, array):
    with tf.Graph().as_default():
        x = tf.placeholder(tf.float32, array.shape)
        result, session = function(tf, x), tf.Session()
    call = functools.partial(session.run, result, {x: array})
    call()
    while tf is ts and not session.last_run.settled:
        call()
    return call


@pytest.mark.parametrize("title", ROWS)
def test_ranking(title, measure_in_turns):
    shape, function, plain = ROWS[title]
    # The elements are distinct, so that there is only one right order.
    array = np.random.default_rng(0).permutation(np.prod(shape)).astype(np.float32).reshape(shape)
    calls = {OURS: runner(ts, function, array), "numpy": lambda: plain(array)}
    if importlib.util.find_spec("tensorflow"):
        calls["TensorFlow"] = runner(
            importlib.import_module("tensorflow").compat.v1, function, array
        )
    for call in calls.values():
        np.testing.assert_array_equal(call(), plain(array))
    measure_in_turns(title, calls)
