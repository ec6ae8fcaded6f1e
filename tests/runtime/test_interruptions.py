"""Runs that a signal handler, a Python function or the interpreter's exit breaks into."""

import itertools
import signal
import subprocess
import sys

import numpy as np
import pytest

import tensorspan as ts


@pytest.fixture
def on_signal():
    """Installs a handler of SIGUSR1 for one test."""
    previous = signal.getsignal(signal.SIGUSR1)
    yield lambda handler: signal.signal(signal.SIGUSR1, lambda *_: handler())
    signal.signal(signal.SIGUSR1, previous)


class Training:
    """A counter and a table that each step adds 1 to, on a device that can signal from an op."""

    def __init__(self, fakes):
        self.signal_in = None
        self.device = fakes.add(spoil=self._maybe_signal)
        self.count, self.table = ts.Variable(0.0), ts.Variable(np.zeros(4, np.float32))
        self.step = [self.count.assign_add(1.0).op, ts.scatter_add(self.table, [1], [1.0]).op]
        self.session = ts.Session(devices=[self.device])
        self.session.run(ts.global_variables_initializer())
        self.run(), self.run()

    def _maybe_signal(self, program, node, result):
        if node.op == self.signal_in:
            self.signal_in = None
            signal.raise_signal(signal.SIGUSR1)
        return result

    def run(self, signal_in=None):
        self.signal_in = signal_in
        self.session.run(self.step)

    def state(self):
        count, table = self.session.run([self.count, self.table])
        return count, table[1]


@pytest.mark.parametrize(("op", "steps_seen"), [("add", 2), ("scatter", 3)])
def test_a_handler_sees_a_whole_number_of_steps(fakes, on_signal, op, steps_seen):
    training, seen = Training(fakes), []
    on_signal(lambda: seen.append(training.state()))
    training.run(signal_in=op)
    assert seen == [(steps_seen, steps_seen)]
    assert training.state() == (3, 3)


@pytest.mark.parametrize("op", ["add", "scatter"])
def test_a_handlers_own_step_is_kept(fakes, on_signal, op):
    training = Training(fakes)
    on_signal(training.run)
    training.run(signal_in=op)
    assert training.state() == (4, 4)


@pytest.mark.parametrize(("op", "steps"), [("add", 2), ("scatter", 3)])
def test_an_exit_from_a_handler_tears_no_step(fakes, on_signal, op, steps):
    training = Training(fakes)
    on_signal(sys.exit)
    installed = signal.getsignal(signal.SIGUSR1)
    with pytest.raises(SystemExit):
        training.run(signal_in=op)
    assert training.state() == (steps, steps)
    assert signal.getsignal(signal.SIGUSR1) is installed
    assert not training.session._state.variables.snapshots


def test_a_resident_that_a_handler_took_is_not_overwritten(on_signal, fakes):
    training, taken = Training(fakes), []
    on_signal(lambda: taken.append(training.session.run(training.table, download=False)))
    training.run(signal_in="add")
    assert taken[0].numpy()[1] == 2
    assert not training.device.programs[-1].donated


def test_a_step_is_finished_when_the_second_device_fails(fakes):
    def fail(program, node, result):
        if node.op == "scatter" and failing:
            raise MemoryError
        return result

    failing, tables = [], []
    for device in fakes.add(), fakes.add(spoil=fail):
        with ts.device(device):
            tables.append(ts.Variable(np.zeros(2, np.float32)))
    step, session = [ts.scatter_add(x, [0], [1.0]).op for x in tables], ts.Session()
    session.run(ts.global_variables_initializer())
    session.run(step), session.run(step)
    failing.append(True)
    session.run(step)
    assert [x[0] for x in session.run(tables)] == [3, 3]


def test_a_retry_for_lack_of_memory_applies_no_update_twice(monkeypatch):
    def second_fails(*arguments, **options):
        if next(calls) == 1:
            raise MemoryError
        return unique(*arguments, **options)

    tables = [ts.Variable(np.zeros(3, np.float32)) for _ in range(2)]
    step = [ts.scatter_add(x, [0, 2], [1.0, 1.0]).op for x in tables]
    session, unique, calls = ts.Session(devices=["numpy"]), np.unique, itertools.count()
    session.run(ts.global_variables_initializer())
    session.run(step), session.run(step)
    monkeypatch.setattr(np, "unique", second_fails)
    session.run(step)
    assert next(calls) == 4
    assert [x.tolist() for x in session.run(tables)] == [[3, 0, 3]] * 2


def test_a_py_func_may_not_write_what_its_run_uses():
    used, other, session = ts.Variable(0), ts.Variable(0), ts.Session()
    session.run(ts.global_variables_initializer())

    def add_ten_after(inner):
        with ts.control_dependencies([ts.py_func(lambda: session.run(inner), [], ts.int32)]):
            return used.assign_add(10)

    with pytest.raises(ts.errors.FailedPreconditionError, match=r"cannot write 'Variable:0'"):
        session.run(add_ten_after(used.assign_add(1)))
    assert session.run(used) == 0
    session.run(add_ten_after(other.assign_add(1)))
    assert session.run([used, other]) == [10, 1]


AFTER_THE_MAIN_THREAD = """
import atexit, threading, numpy as np, tensorspan as ts
x = ts.placeholder(ts.float32, [128, 128])
products = []
for device in "numpy", "opencl":
    with ts.device(device):
        products.append(x @ x)
sessions = ts.Session(), ts.Session()
def work(session):
    print(sum(y[0, 0] for y in session.run(products, {x: np.eye(128)})), flush=True)
work(sessions[0])
atexit.register(work, sessions[1])
threading.Thread(target=lambda: (threading.main_thread().join(), work(sessions[0]))).start()
"""


@pytest.mark.slow
def test_runs_go_on_after_the_main_thread_has_ended():
    command = [sys.executable, "-c", AFTER_THE_MAIN_THREAD]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["2.0"] * 3, done.stderr
