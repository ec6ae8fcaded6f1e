import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorspan as ts


@pytest.fixture(autouse=True)
def eager(graph, monkeypatch):
    monkeypatch.setenv("TENSORSPAN_DEVICES", "numpy")
    ts.enable_eager_execution()


def test_values_are_there_at_once_and_stay():
    drawn = ts.random_normal([3])
    assert ts.executing_eagerly()
    assert_array_equal((drawn * 2).numpy(), drawn.eval() * 2)
    assert ts.constant("word").numpy() == b"word"


@pytest.mark.parametrize("use_resource", [False, True])
def test_each_write_happens_once(use_resource):
    v = ts.Variable(1, use_resource=use_resource)
    before = v + 0
    with ts.control_dependencies([v.assign_add(1), v.assign_add(1)]):
        after = v + 0
    assert [x.numpy() for x in (before, after, v)] == [1, 3, 3]


def test_a_variable_starts_from_another():
    assert ts.Variable(ts.Variable(2) * 3).numpy() == 6


def test_training():
    w, optimizer = ts.Variable(1.0), ts.train.MomentumOptimizer(0.1, 0.5)
    for _ in range(2):
        optimizer.minimize(w * w)
    assert_allclose(w.numpy(), 0.54, rtol=1e-6)


def test_control_flow():
    v = ts.Variable(2)
    assert ts.cond(v > 1, lambda: v.assign_add(1), lambda: v * 0).numpy() == 3
    assert ts.while_loop(lambda x: x < 5, lambda x: x * v, [1]).numpy() == 9
    assert_array_equal(ts.map_fn(lambda x: x * v, ts.range(3)).numpy(), [0, 3, 6])


def test_effects_and_errors_come_at_once(capsys):
    ts.Print(1, [2]) + 1
    assert capsys.readouterr().err == "[2]\n"
    with pytest.raises(ts.errors.InvalidArgumentError, match="Inf"):
        ts.check_numerics(ts.log(0.0), "")
    with pytest.raises(RuntimeError, match="eager"):
        ts.placeholder(ts.float32)


def test_it_is_a_switch_of_one_graph():
    with ts.Graph().as_default(), pytest.raises(RuntimeError, match="outside eager mode"):
        ts.constant(1).numpy()
    ts.disable_eager_execution()
    assert not ts.executing_eagerly()
