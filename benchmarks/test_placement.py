"""Default placement against each single device, and two branches together against each alone."""

import time

import numpy as np
import pytest

import tensorspan as ts

SIZES = [1, 16, 64, 256, 1024, 2048, 4096]
GRAPHS = {"tanh(x) * x + 1": lambda x: ts.tanh(x) * x + 1, "tanh(x @ x)": lambda x: ts.tanh(x @ x)}
AUTOMATIC = [device.name for device in ts.Session(devices=()).list_devices()]


def matrix(size):
    return np.random.default_rng(size).normal(0, size**-0.5, (size, size)).astype(np.float32)


@pytest.mark.parametrize("device", ["default", *AUTOMATIC])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("formula", GRAPHS)
def test_steady_state(measure, formula, size, device):
    with ts.Session(graph=ts.Graph(), devices=() if device == "default" else device) as session:
        x = ts.placeholder(ts.float32, [size, size])
        y, feeds = GRAPHS[formula](x), {x: matrix(size)}
        result = session.run(y, feeds)
        while not session.last_run.settled:
            result = session.run(y, feeds)
        expected = ts.Session(devices="numpy").run(y, feeds)
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-5)
        measure(f"{formula}, {size}²", device, lambda: session.run(y, feeds))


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


@pytest.fixture(scope="module")
def branches(gpu):
    with ts.Session(graph=ts.Graph()) as session:
        yield session, Branch(session, gpu, 4096, 0.1), Branch(session, "numpy", 1024, 0.1)


@pytest.mark.parametrize("which", ["both", "the GPU's", "the CPU's"])
def test_two_branches(measure, branches, which):
    session, first, second = branches
    feeds = first.feeds | second.feeds
    both = session.run([first.result, second.result], feeds)
    assert both == [session.run(branch.result, feeds) for branch in (first, second)]
    chosen = {"both": [first, second], "the GPU's": [first], "the CPU's": [second]}[which]
    fetches = [branch.result for branch in chosen]
    measure("balanced branches", which, lambda: session.run(fetches, feeds))
