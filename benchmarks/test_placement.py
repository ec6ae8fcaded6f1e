"""Default placement against each single device, and two branches together against each alone."""

import contextlib
import functools
import time

import numpy as np
import pytest

import tensorspan as ts

SIZES = [1, 16, 64, 256, 1024, 2048, 4096]
GRAPHS = {"tanh(x) * x + 1": lambda x: ts.tanh(x) * x + 1, "tanh(x @ x)": lambda x: ts.tanh(x @ x)}
AUTOMATIC = [device.name for device in ts.Session(devices=()).list_devices()]


def matrix(size):
    return np.random.default_rng(size).normal(0, size**-0.5, (size, size)).astype(np.float32)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("formula", GRAPHS)
def test_steady_state(measure_in_turns, formula, size):
    with ts.Graph().as_default(), contextlib.ExitStack() as sessions:
        x = ts.placeholder(ts.float32, [size, size])
        y, feeds = GRAPHS[formula](x), {x: matrix(size)}
        expected, calls = ts.Session(devices="numpy").run(y, feeds), {}
        for devices in [(), *AUTOMATIC]:
            session = sessions.enter_context(ts.Session(devices=devices))
            result = session.run(y, feeds)
            while not session.last_run.settled:
                result = session.run(y, feeds)
            np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-5)
            contender = devices or f"default ({session.last_run.placement[y.op.name]})"
            calls[contender] = functools.partial(session.run, y, feeds)
        measure_in_turns(f"{formula}, {size}²", calls)


class Branch:
    """A chain of products on one device, of about the given duration."""

    def __init__(self, session, device, size, seconds):
        self.factor = ts.placeholder(ts.float32, [size, size])
        self.device, self.feeds = device, {self.factor: session.put(matrix(size), device)}
        probe = self.chain(10)
        for _ in range(3):
            start = time.perf_counter()
            session.run(probe, self.feeds)
        self.result = self.chain(max(round(10 * seconds / (time.perf_counter() - start)), 1))

    def chain(self, length):
        with ts.device(self.device):
            product = self.factor
            for _ in range(length):
                product @= self.factor
            return ts.reduce_max(product)


def test_two_branches(measure_in_turns, gpu):
    with ts.Session(graph=ts.Graph()) as session:
        first, second = Branch(session, gpu, 4096, 0.1), Branch(session, "numpy", 1024, 0.1)
        run = functools.partial(session.run, feed_dict=first.feeds | second.feeds)
        assert run([first.result, second.result]) == [run(first.result), run(second.result)]
        calls = {
            "both": lambda: run([first.result, second.result]),
            "the GPU's": lambda: run(first.result),
            "the CPU's": lambda: run(second.result),
        }
        measure_in_turns("balanced branches", calls)
