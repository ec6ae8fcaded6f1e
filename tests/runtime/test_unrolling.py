"""A run that keeps coming back gets its loops unrolled, and gives the same answers as before."""

import numpy as np
import pytest

import tensorspan as ts
from tensorspan._engine.planner.lowering import unrolling
from tensorspan._engine.runtime import promotion, threads
from tensorspan_numpy.compiler import CompiledProgram


@pytest.fixture(autouse=True)
def _at_the_third_run(monkeypatch):
    monkeypatch.setattr(threads, "in_background", lambda job: job())
    monkeypatch.setattr(promotion, "_PATIENCE", 0)
    monkeypatch.setattr(promotion, "_LEAST_RUNS", 2)


@pytest.fixture
def on_numpy():
    with ts.Session(devices=["numpy"]) as session:
        yield session


def settle(session, fetches, feed=None):
    """Return the results of five runs, and whether the last one had no host step."""
    results = [session.run(fetches, feed) for _ in range(5)]
    assert session.last_run.settled
    return results, "host" not in session.last_run.placement.values()


def running_sums(x):
    return ts.scan(ts.add, x)


def test_a_recurrent_layer_and_its_gradient(on_numpy):
    x = ts.placeholder(ts.float32, [None, None, 3])
    outputs, state = ts.nn.dynamic_rnn(ts.nn.rnn_cell.BasicLSTMCell(4), x, dtype=ts.float32)
    fetches = [outputs, state.c, *ts.gradients(outputs**2, [x, *ts.trainable_variables()])]
    on_numpy.run(ts.global_variables_initializer())
    feed = {x: np.random.default_rng(0).standard_normal((2, 7, 3))}
    (first, *_, last), is_unrolled = settle(on_numpy, fetches, feed)
    assert is_unrolled
    assert len(on_numpy.last_run.stages) == 1
    for before, after in zip(first, last, strict=True):
        np.testing.assert_allclose(after, before, rtol=1e-5, atol=1e-7)


def test_other_values_and_other_lengths_afterwards(on_numpy):
    x = ts.placeholder(ts.int32, [None])
    y = running_sums(x)
    assert settle(on_numpy, y, {x: np.ones(100, int)})[1]
    for length in 100, 3, 100:
        assert on_numpy.run(y, {x: range(length)}).tolist() == np.cumsum(range(length)).tolist()


def test_each_iteration_writes_its_variable_and_draws_its_own_numbers(on_numpy):
    total = ts.Variable(0.0)

    def body(i, drawn):
        with ts.control_dependencies([ts.assign_add(total, 1.0)]):
            return i + 1, drawn.write(i, ts.random_uniform([]))

    _, drawn = ts.while_loop(lambda i, _: i < 6, body, [0, ts.TensorArray(ts.float32, 6)])
    on_numpy.run(total.initializer)
    results, is_unrolled = settle(on_numpy, drawn.stack())
    assert is_unrolled
    assert len(np.unique(results)) == on_numpy.run(total) == 30


def test_a_loop_that_depends_on_data_stays_beside_one_that_is_unrolled(on_numpy):
    x = ts.placeholder(ts.float32, [4])
    y = ts.while_loop(lambda y: y < 100, lambda y: y * 2, [running_sums(x)[-1]])
    results, is_unrolled = settle(on_numpy, y, {x: [1, 1, 1, 2]})
    assert not is_unrolled
    assert list(on_numpy.last_run.placement.values()).count("host") == 1
    assert np.ravel(results).tolist() == [160] * 5
    assert on_numpy.run(y, {x: [1, 1, 1, 60]}) == 126


def test_a_list_that_a_later_step_reads_at_a_fed_index(on_numpy):
    x, index = ts.placeholder(ts.float32, []), ts.placeholder(ts.int32, [])
    empty = ts.TensorArray(ts.float32, 3)
    _, items = ts.while_loop(
        lambda i, *_: i < 3, lambda i, xs: (i + 1, xs.write(i, x + ts.cast(i, x.dtype))), [0, empty]
    )
    item = items.read(index)
    assert settle(on_numpy, item, {x: 5, index: 1}) == ([6] * 5, False)
    assert on_numpy.run(item, {x: 7, index: 2}) == 9


def test_a_function_of_the_users_is_called_in_every_iteration(on_numpy):
    calls = []

    def noted(x):
        calls.append(x)
        return x

    settle(on_numpy, ts.map_fn(lambda x: ts.py_func(noted, [x], ts.int32), ts.range(3)))
    assert calls == [0, 1, 2] * 5


def test_a_check_in_a_body_still_fails(on_numpy):
    indices = ts.placeholder(ts.int32, [3])
    y = ts.map_fn(lambda i: ts.gather([4, 5], i), indices)
    assert settle(on_numpy, y, {indices: [0, 1, 0]})[1]
    with pytest.raises(ts.errors.InvalidArgumentError, match="7"):
        on_numpy.run(y, {indices: [0, 7, 0]})


@pytest.mark.parametrize("limit", ["_MOST_STEPS", "_MOST_BYTES"])
def test_a_large_loop_stays(on_numpy, monkeypatch, limit):
    monkeypatch.setattr(unrolling, limit, 40)
    x = ts.placeholder(ts.int32, [30])
    results, is_unrolled = settle(on_numpy, running_sums(x), {x: np.ones(30, int)})
    assert not is_unrolled
    assert results[-1].tolist() == [*range(1, 31)]


def test_the_loop_comes_back_if_the_unrolled_program_has_no_memory(on_numpy, monkeypatch):
    x, call = ts.placeholder(ts.int32, [30]), CompiledProgram.__call__

    def small_only(program, *inputs):
        if program.launches > 20:
            raise MemoryError
        return call(program, *inputs)

    monkeypatch.setattr(CompiledProgram, "__call__", small_only)
    results, is_unrolled = settle(on_numpy, running_sums(x), {x: np.ones(30, int)})
    assert not is_unrolled
    assert results[-1].tolist() == [*range(1, 31)]


def test_a_placement_on_trial_does_not_hold_the_unrolling_up():
    x = ts.placeholder(ts.float32, [8, 1024])
    with ts.Session() as session:
        y = running_sums(x * 2)
        for _ in range(4):
            assert session.run(y, {x: np.ones((8, 1024))})[-1, 0] == 16
        assert "host" not in session.last_run.placement.values()
