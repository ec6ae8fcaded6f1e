"""A session, put through random sequences of everything that touches its state, against numpy.

All values are small whole numbers, so every device must agree with the model exactly.
"""

import contextlib
import shutil
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import tensorspan as ts

ROWS, WIDTH = 5, 3


def whole_numbers(shape, seed):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


seeds = st.integers(0, 2**16)
batches = st.builds(whole_numbers, st.tuples(st.integers(0, 9), st.just(WIDTH)), seeds)
vectors = st.builds(whole_numbers, st.just(WIDTH), seeds)
delays = st.floats(1e-5, 6e-4)


class Model:
    """What the graph's three variables should hold."""

    def __init__(self, weights, table, steps):
        self.weights, self.table, self.steps = weights.copy(), table.copy(), steps

    def copy(self):
        return Model(self.weights, self.table, self.steps)

    def predict(self, x):
        return x * self.weights + self.table[1] if self.steps % 2 else x * self.weights

    def step(self, x):
        self.weights += x.sum(0)
        np.add.at(self.table, np.arange(len(x)) % ROWS, x)
        self.steps += 1

    def matches(self, values):
        return all(map(np.array_equal, values, (self.weights, self.table, self.steps)))


@contextlib.contextmanager
def alarm(delay, handler):
    previous = signal.signal(signal.SIGALRM, lambda *_: handler())
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


class Stopped(BaseException):
    """What a handler raises, as `sys.exit` and Ctrl-C do."""


class Machine(RuleBasedStateMachine):
    def __init__(self, devices):
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.model = Model(np.ones(WIDTH, np.float32), np.zeros((ROWS, WIDTH), np.float32), 0)
        self.saved, self.imported, self.held = [], [], []
        self.graph = ts.Graph()
        with self.graph.as_default():
            self.x = ts.placeholder(ts.float32, [None, WIDTH], name="x")
            weights = ts.Variable(self.model.weights, name="weights", use_resource=True)
            table, steps = ts.Variable(self.model.table, name="table"), ts.Variable(0, name="steps")
            self.variables = [weights, table, steps]
            self.scaled = self.x * weights
            is_odd = ts.equal(steps % 2, 1)
            chosen = ts.cond(is_odd, lambda: self.scaled + table[1], lambda: self.scaled)
            self.y = ts.identity(chosen, name="y")
            self.step = ts.group(
                weights.assign_add(ts.reduce_sum(self.x, 0)),
                ts.scatter_add(table, ts.range(ts.shape(self.x)[0]) % ROWS, self.x),
                steps.assign_add(1),
            )
            self.new_weights = ts.placeholder(ts.float32, [WIDTH])
            self.assign = weights.assign(self.new_weights)
            with ts.control_dependencies([self.step]):
                self.failing = ts.Assert(ts.size(self.x) < 0, ["it always fails"])
            self.saver = ts.train.Saver(max_to_keep=None)
            self.session = ts.Session(devices=devices)
            self.session.run(ts.global_variables_initializer())

    def teardown(self):
        self.session.close()
        shutil.rmtree(self.folder)

    @rule(x=batches)
    def predict_and_spoil_the_results(self, x):
        scaled, y = self.session.run([self.scaled, self.y], {self.x: x})
        scaled[...] = 99
        np.testing.assert_array_equal(y, self.model.predict(x))
        y[...] = 99

    @rule(x=batches)
    def train_and_spoil_the_feed(self, x):
        self.session.run(self.step, {self.x: x})
        self.model.step(x)
        x[...] = 99

    @rule(weights=vectors)
    def assign_and_spoil_both_arrays(self, weights):
        self.model.weights = weights.copy()
        result = self.session.run(self.assign, {self.new_weights: weights})
        weights[...] = result[...] = 99

    @rule(x=batches)
    def fail(self, x):
        with pytest.raises(ts.errors.InvalidArgumentError, match="it always fails"):
            self.session.run(self.failing, {self.x: x})

    @rule()
    def hold_the_table(self):
        resident = self.session.run(self.variables[1], download=False)
        self.held.append((resident, self.model.table.copy()))

    @rule()
    def clear_the_cache(self):
        self.session.clear_cache()

    @rule()
    def save(self):
        prefix = self.saver.save(self.session, f"{self.folder}/model", len(self.saved))
        self.saved.append((prefix, self.model.copy()))

    @precondition(lambda self: self.saved)
    @rule(which=seeds)
    def restore(self, which):
        prefix, model = self.saved[which % len(self.saved)]
        self.saver.restore(self.session, prefix)
        self.model = model.copy()

    @precondition(lambda self: self.saved and len(self.imported) < 2)
    @rule(which=seeds)
    def import_under_a_scope(self, which):
        prefix, model = self.saved[which % len(self.saved)]
        scope = f"copy{len(self.imported)}"
        with self.graph.as_default():
            saver = ts.train.import_meta_graph(f"{prefix}.meta", import_scope=scope)
        saver.restore(self.session, prefix)
        self.imported.append((scope, model))

    @rule(xs=st.lists(batches, min_size=2, max_size=4))
    def train_and_read_from_threads(self, xs):
        def work(x):
            self.session.run(self.step, {self.x: x})
            weights, table = self.session.run(self.variables[:2])
            return weights - table.sum(0)

        # Each step adds the same amount to the weights and to the table's sum.
        difference = self.model.weights - self.model.table.sum(0)
        with ThreadPoolExecutor(len(xs)) as pool:
            for x, seen in zip(xs, pool.map(work, xs), strict=True):
                np.testing.assert_array_equal(seen, difference)
                self.model.step(x)

    @rule(x=batches, delay=delays)
    def train_until_a_handler_raises(self, x, delay):
        def stop():
            raise Stopped

        self.train_and_spoil_the_feed(x.copy())  # The signal is meant for a run, not for a build.
        with contextlib.suppress(Stopped), alarm(delay, stop):
            for _ in range(20):
                self.session.run(self.step, {self.x: x})
        for _ in range(self.session.run(self.variables[2]) - self.model.steps):
            self.model.step(x)

    @rule(x=batches, delay=delays)
    def train_while_a_handler_reads_and_trains(self, x, delay):
        def read_and_train():
            seen.append(self.session.run(self.variables))
            self.session.run(self.step, {self.x: x})

        self.train_and_spoil_the_feed(x.copy())
        seen, history = [], [self.model.copy()]
        with alarm(delay, read_and_train):
            for _ in range(5):
                self.session.run(self.step, {self.x: x})
        for _ in range(5 + len(seen)):
            self.model.step(x)
            history.append(self.model.copy())
        assert all(any(model.matches(values) for model in history) for values in seen)

    @invariant()
    def everything_agrees(self):
        values = self.session.run(self.variables)
        assert self.model.matches(values)
        values[0][...] = values[1][...] = 99
        for resident, table in self.held:
            np.testing.assert_array_equal(resident.numpy(), table)
        x = np.ones((1, WIDTH), np.float32)
        for scope, model in self.imported:
            y = self.session.run(f"{scope}/y:0", {f"{scope}/x:0": x})
            np.testing.assert_array_equal(y, model.predict(x))


@pytest.mark.parametrize(
    ("devices", "examples"),
    [
        ("numpy", 6),
        pytest.param("numpy", 60, marks=pytest.mark.slow),
        pytest.param("opencl", 12, marks=pytest.mark.slow),
    ],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_session_agrees_with_a_numpy_model(devices, examples):
    """A handler that raises inside a finalizer is reported as unraisable, which is no fault."""
    options = settings(
        max_examples=examples,
        stateful_step_count=25,
        derandomize=True,
        database=None,
        phases=[Phase.generate],  # Shrinking a sequence with threads and signals takes minutes.
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Machine(devices), settings=options)
