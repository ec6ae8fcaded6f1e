"""Training in the long run and at scale: flat memory, and sparse steps that ignore table size."""

import gc
import os
from pathlib import Path

import numpy as np
import pytest

import tensorspan as ts

DEVICES = ["numpy", "opencl"]
OPTIMIZERS = {"sgd": ts.train.GradientDescentOptimizer, "adagrad": ts.train.AdagradOptimizer}


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("device", DEVICES)
def test_memory_is_flat_over_ten_thousand_steps(device, capsys):
    rng = np.random.default_rng(0)
    with ts.Graph().as_default(), ts.Session(devices=[device], fallback=False) as session:
        x, labels = ts.placeholder(ts.float32, [None, 64]), ts.placeholder(ts.int32, [None])
        hidden = ts.nn.dropout(ts.layers.dense(x, 128, ts.nn.relu), rate=0.1)
        loss = ts.losses.sparse_softmax_cross_entropy(labels, ts.layers.dense(hidden, 10))
        train = ts.train.AdamOptimizer().minimize(loss, ts.train.create_global_step())
        session.run(ts.global_variables_initializer())

        def after(steps):
            for _ in range(steps):
                batch = {x: rng.random((32, 64), np.float32), labels: rng.integers(10, size=32)}
                session.run([train, loss], batch)
            return resident_bytes()

        warm = after(1_000)
        growth = after(10_000) - warm
    with capsys.disabled():
        print(f"\n{device}: {growth / 1024:+.0f} KiB over 10,000 steps")
    assert growth < 2**20  # Keeping as little as 105 bytes a step would fail this.


def embedding_step(session, rows, optimizer, batch=256, width=64):
    rng = np.random.default_rng(0)
    with session.graph.as_default():
        table = ts.Variable(ts.random_uniform([rows, width]))
        ids = ts.placeholder(ts.int32, [batch])
        train = optimizer(0.01).minimize(ts.nn.l2_loss(ts.nn.embedding_lookup(table, ids) - 1))
        session.run(ts.global_variables_initializer())
    return lambda: session.run(train, {ids: rng.integers(rows, size=batch, dtype=np.int32)})


@pytest.fixture(scope="module")
def first_medians():
    return {}


@pytest.mark.parametrize("rows", [10_000, 1_000_000])
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_sparse_step_does_not_slow_with_the_table(name, device, rows, measure, first_medians):
    """Each step touches 256 fresh random rows of 64 floats. The small table sets the bar."""
    row = f"{name} embedding on {device}"
    with ts.Session(graph=ts.Graph(), devices=[device], fallback=False) as session:
        median = measure(row, f"{rows:,} rows", embedding_step(session, rows, OPTIMIZERS[name]))
    assert median < 2 * first_medians.setdefault(row, median)
