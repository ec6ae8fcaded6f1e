"""A cluster of two workers on this machine, with one thread each."""

import numpy as np
import pytest

import tensorspan as ts

distributed = pytest.importorskip("distributed")

WORKERS = ["/job:worker/task:0/numpy:0", "/job:worker/task:1/numpy:0"]
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            env=ONE_THREAD,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def session(client):
    with ts.Graph().as_default(), ts.Session(client) as session:
        yield session


@pytest.mark.parametrize("workers", [2, 1])
@pytest.mark.parametrize("rows", [512, 4096, 32768])
def test_training_step(measure, session, rows, workers):
    """Data-parallel, on a network with 1 MiB of weights."""
    data = RANDOM.normal(size=(rows, 256)).astype(np.float32)
    starts = RANDOM.normal(0, 1 / 16, (4, 256, 256)).astype(np.float32)
    with ts.device(WORKERS[0]):
        weights = [ts.Variable(start) for start in starts]
    losses, gradients = [], []
    for device, share in zip(WORKERS, np.split(data, workers), strict=False):
        with ts.device(device):
            x = ts.constant(share)
            for layer in weights:
                x = ts.tanh(x @ layer)
            losses.append(ts.reduce_sum(x * x) / data.size)
            gradients.append(ts.gradients(losses[-1], weights))
    with ts.device(WORKERS[0]):
        totals = map(ts.add_n, zip(*gradients, strict=True))
        step = ts.train.GradientDescentOptimizer(0.1).apply_gradients(
            zip(totals, weights, strict=True)
        )
    session.run(ts.global_variables_initializer())

    row = f"a training step on {rows} rows"
    measure(row, ["one worker", "two workers"][workers - 1], lambda: session.run(step))
    for layer in session.run(weights):
        data = np.tanh(data @ layer)
    assert sum(session.run(losses)) == pytest.approx(np.mean(data * data), rel=1e-4)


def test_fixed_cost(measure, session):
    x = ts.placeholder(ts.float32, [])
    with ts.device(WORKERS[0]):
        y = x + 1
    measure("a remote scalar add", "tensorspan", lambda: session.run(y, {x: 1}))
    assert session.run(y, {x: 1}) == 2


def test_bare_round_trip(measure, client):
    measure(
        "a remote scalar add", "a Dask task", lambda: client.submit(abs, 1, pure=False).result()
    )


@pytest.mark.parametrize("way", ["to a worker", "between workers", "from a worker"])
def test_transfer(measure, session, way):
    array = RANDOM.random(1 << 24, np.float32)
    x = ts.placeholder(ts.float32, array.shape)
    with ts.device(WORKERS[0]):
        last = x[-1]
    resident = session.put(array, WORKERS[1])

    def between_workers():
        session.clear_cache()  # Or the first copy would serve every run.
        return session.run(last, {x: resident})

    call = {
        "to a worker": lambda: session.run(last, {x: array}),
        "between workers": between_workers,
        "from a worker": lambda: resident.numpy()[-1],
    }[way]
    measure("a transfer of 64 MiB", way, call)
    assert call() == array[-1]
