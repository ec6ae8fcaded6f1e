"""Caches of keys and values that grow in place."""

import numpy as np
import pytest

import tensorspan as ts
from tensorspan_opencl.runtime import stores

pytestmark = pytest.mark.parametrize(
    "schedule", ["cpu", pytest.param("gpu", marks=pytest.mark.slow)]
)
HEADS, DEPTH = 2, 8


class Decoder:
    """One step attends to the past and a new row. Each result is checked against numpy's."""

    def __init__(self, device):
        self.new = ts.placeholder(ts.float32, [1, HEADS, 1, DEPTH])
        self.past = ts.placeholder(ts.float32, [1, HEADS, None, DEPTH])
        present = ts.concat([self.past, self.new * 2], 2)
        self.fetches = ts.nn.scaled_dot_product_attention(self.new, present, present), present
        self.session, self.judge = ts.Session(devices=[device]), ts.Session(devices="numpy")
        self.random = np.random.default_rng(0)

    def start(self, length):
        """Return a past in the two forms that `step` takes, once its length has become a symbol."""
        array = self.random.standard_normal((1, HEADS, length - 2, DEPTH), np.float32)
        return self.step(*self.step(array, array))

    def step(self, past, array):
        new = self.random.standard_normal((1, HEADS, 1, DEPTH), np.float32)
        found = self.session.run(self.fetches, {self.new: new, self.past: past}, download=False)
        expected = self.judge.run(self.fetches, {self.new: new, self.past: array})
        np.testing.assert_allclose(found[0].numpy(), expected[0], 1e-5, 1e-5)
        return found[1], expected[1]


@pytest.fixture
def copies(monkeypatch):
    made, copy = [], stores._copy
    monkeypatch.setattr(stores, "_copy", lambda *given: made.append(given[2]) or copy(*given))
    return made


def test_a_cache_is_copied_only_when_its_store_is_full(reopen, schedule, copies):
    decoder = Decoder(reopen(schedule))
    versions = [decoder.start(60)]
    for _ in range(10):
        versions.append(decoder.step(*versions[-1]))
    assert [shape[2] for shape in copies] == [64, 128]
    for version, expected in versions:
        np.testing.assert_array_equal(version.numpy(), expected)


def test_two_futures_of_one_past_stay_apart(reopen, schedule):
    decoder = Decoder(reopen(schedule))
    shared = decoder.start(60)
    futures = [decoder.step(*shared), decoder.step(*shared)]
    futures += [decoder.step(*future) for future in futures]
    for version, expected in [shared, *futures]:
        np.testing.assert_array_equal(version.numpy(), expected)
        total = decoder.session.run(ts.reduce_max(decoder.past), {decoder.past: version})
        assert total == expected.max()


def test_a_cache_that_is_downloaded_gets_no_store(reopen, schedule, copies):
    decoder = Decoder(reopen(schedule))
    new, past = np.ones((1, HEADS, 1, DEPTH)), np.ones((1, HEADS, 58, DEPTH))
    for _ in range(3):
        _, past = decoder.session.run(decoder.fetches, {decoder.new: new, decoder.past: past})
    assert past.shape[2] == 61 and not copies
