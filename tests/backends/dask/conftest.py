import time

import pytest

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="package")
def local_only():
    """Options for a `LocalCluster` that listens only on this machine, without a dashboard."""
    return {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        "threads_per_worker": 1,
        "silence_logs": 50,
    }


@pytest.fixture(scope="package")
def two_workers(local_only):
    with (
        distributed.LocalCluster(n_workers=2, **local_only) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(two_workers):
    """A client of two worker processes. One that a test has killed is back by now."""
    two_workers.wait_for_workers(2, timeout=60)
    return two_workers


@pytest.fixture
def on_worker(client):
    """`on_worker(task, function)` runs the function there. It may take `dask_worker`."""

    def run(task, function):
        workers = client.scheduler_info()["workers"]
        (address,) = [address for address, worker in workers.items() if worker["name"] == task]
        return client.run(function, workers=[address])[address]

    return run


@pytest.fixture
def eventually():
    def wait_until(condition):
        deadline = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    return wait_until
