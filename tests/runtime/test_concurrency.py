"""Threads that share a session, and Ctrl-C."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorspan as ts
from tensorspan.backend import discovery


def test_no_update_is_lost_and_no_reader_sees_half_of_one(session):
    dense, table = ts.Variable(0), ts.Variable(np.zeros((4, 2), np.int32))
    step = ts.group(dense.assign_add(1), ts.scatter_add(table, [1], [[1, 1]]))
    session.run(ts.global_variables_initializer())

    def work(_):
        for _ in range(50):
            session.run(step)
            count, rows = session.run([dense, table])
            assert rows[1].tolist() == [count, count]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert session.run(dense) == 200


def test_threads_get_their_own_results(session):
    x = ts.placeholder(ts.float32, [None])
    y = ts.reduce_sum(x * 2)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: session.run(y, {x: np.full(3 + i % 2, i)}), range(100))
        assert list(results) == [2 * i * (3 + i % 2) for i in range(100)]


def test_a_run_under_way_does_not_replace_the_last_report(fakes):
    seen = []
    device = fakes.add(on_compile=lambda _: seen.append(session.last_run))
    session, x = ts.Session(devices=[device]), ts.placeholder(ts.float32, [2])
    session.run(x + 1, {x: [1, 2]})
    first = session.last_run
    session.run(ts.negative(x, name="y"), {x: [1, 2]})
    assert seen[-1] is first
    assert session.last_run.placement["y"] == "fake:0"


@pytest.fixture
def ctrl_c():
    """A shell starts its background jobs with this signal ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("op", ["mul", "add", "scatter"])
@pytest.mark.parametrize("side_by_side", [False, True])
def test_ctrl_c_leaves_variables_whole(fakes, ctrl_c, op, side_by_side):
    armed = []

    def interrupt(program, node, result):
        if node.op == op and armed:
            armed.clear()
            ctrl_c()
        return result

    gpu = fakes.add(spoil=interrupt)
    x = ts.placeholder(ts.float32, [128, 128])
    with ts.device(gpu):
        dense, table = ts.Variable(0.0), ts.Variable(np.zeros(4, np.float32))
        one = (x @ x)[0, 0] * x[0, 0]
        step = [dense.assign_add(one).op, ts.scatter_add(table, [1], [one]).op]
    with ts.device("numpy"):
        step += [x @ x] * side_by_side
    session, feeds = ts.Session(), {x: np.eye(128)}
    session.run(ts.global_variables_initializer())
    session.run(step, feeds)
    session.run(step, feeds)
    armed.append(True)
    with pytest.raises(KeyboardInterrupt):
        session.run(step, feeds)
    before, rows = session.run([dense, table])
    assert before == rows[1]
    session.run(step, feeds)
    assert session.run([dense, table[1]]) == [before + 1] * 2


def test_one_threads_scopes_do_not_reach_another():
    with ts.name_scope("mine"), ts.device("reference"), ThreadPoolExecutor(1) as pool:
        other = pool.submit(ts.constant, 1).result()
    assert (other.name, other.device) == ("Const:0", "")


def test_ctrl_c_while_a_driver_opens_does_not_hide_its_devices(fakes, ctrl_c, monkeypatch):
    fakes.add()
    plugin = discovery.Plugin("fake", fakes)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fakes, "devices", ctrl_c)
        plugin.devices()
    assert len(plugin.devices()) == 1
