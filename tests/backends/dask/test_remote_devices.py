"""Sessions on a cluster of two worker processes."""

import gc
import json
import runpy
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import tensorspan as ts
from tensorspan import testing
from tensorspan.cli import main
from tensorspan_dask.link import Link

FIRST, SECOND = "/job:worker/task:0", "/job:worker/task:1"


@pytest.fixture
def remote(client):
    with ts.Session(client) as session:
        yield session


@pytest.fixture
def asked(monkeypatch):
    """Counts this process's requests to workers, by method."""
    counts, ask = Counter(), Link.ask

    def counting(link, method, *arguments, **options):
        counts[method] += 1
        return ask(link, method, *arguments, **options)

    monkeypatch.setattr(Link, "ask", counting)
    return counts


def held(client):
    """How many buffers and programs all the workers hold."""

    def count(dask_worker):
        return sum(len(x.buffers) + len(x.programs) for x in dask_worker.state.actors.values())

    return sum(client.run(count).values())


@pytest.mark.parametrize(
    "topics",
    [["add", "matmul", "errors", "contract"], pytest.param(testing.TOPICS, marks=pytest.mark.slow)],
    ids=["some", "all"],
)
def test_a_remote_device_conforms(remote, topics):
    (device,) = [d for d in remote.list_devices() if d.name == f"{SECOND}/numpy:0"]
    testing.assert_conforms(device, topics, sample=3)


@pytest.mark.parametrize("target", ["address", "cluster"])
def test_each_kind_of_target_gives_the_devices_in_one_order(client, remote, target):
    target = client.scheduler.address if target == "address" else client.cluster
    with ts.Session(target) as session:
        assert repr(session.list_devices()) == repr(remote.list_devices())
        names = [device.name for device in session.list_devices() if device.task is not None]
    assert names == [f"{task}/{d.name}" for task in (FIRST, SECOND) for d in ts.list_devices()]


@pytest.mark.parametrize(
    ("query", "device"),
    [
        (SECOND, f"{SECOND}/numpy:0"),
        ("/job:worker", f"{FIRST}/numpy:0"),
        ("/job:worker/replica:0/task:1/device:CPU:0", f"{SECOND}/numpy:0"),
        (f"{SECOND}/reference:0", f"{SECOND}/reference:0"),
        ("/cpu:0", "numpy:0"),
    ],
)
def test_a_query_pins_an_op_and_lists_a_device(client, remote, query, device):
    x = ts.placeholder(ts.float32, [2])
    free = ts.add(x, x, name="free")
    with ts.device(query):
        pinned = ts.add(x, x, name="pinned")
    assert remote.run(pinned, {x: [1, 2]}).tolist() == [2, 4]
    assert remote.last_run.placement["pinned"] == device
    with ts.Session(client, devices=[query]) as session:
        session.run(free, {x: [1, 2]})
        assert session.last_run.placement["free"] == device


@pytest.mark.parametrize("query", ["/job:worker/task:2", f"{FIRST}/gpu:9", "/job:ps/task:0"])
def test_a_query_for_no_device_lists_those_present(remote, query):
    with ts.device(query):
        y = ts.constant([1.0]) + ts.placeholder_with_default([1.0], [1])
    with pytest.raises(ts.errors.PlacementError, match=f"{SECOND}/numpy:0"):
        remote.run(y)


def test_values_stay_on_workers_and_pass_directly_between_them(remote, asked):
    x = ts.placeholder(ts.float32, [1000])
    with ts.device(FIRST):
        total = ts.Variable(np.zeros(1000, np.float32))
        grown = ts.assign_add(total, x * np.arange(1000, dtype=np.float32))
    with ts.device(SECOND):
        largest = ts.reduce_max(grown)
    feeds = {x: np.ones(1000)}
    remote.run(total.initializer)
    assert remote.run(largest, feeds) == 999
    explained = remote.explain(largest, feeds).transfers

    asked.clear()
    assert remote.run(largest, feeds) == 1998
    assert asked == {"run": 2}
    assert remote.last_run.transfers == explained
    assert [(copy.source, copy.destination, copy.nbytes) for copy in explained] == [
        ("host", f"{FIRST}/numpy:0", 4000),
        (f"{FIRST}/numpy:0", f"{SECOND}/numpy:0", 4000),
        (f"{SECOND}/numpy:0", "host", 4),
    ]


def test_a_value_passes_between_two_devices_of_one_worker(remote):
    resident = remote.put(np.int32([1, 2]), f"{FIRST}/reference:0")
    x = ts.placeholder(ts.int32, [2])
    with ts.device(FIRST):
        assert remote.run(x * x, {x: resident}).tolist() == [1, 4]


def test_a_program_is_asked_about_in_batches_and_sent_once(remote, asked):
    y = x = ts.placeholder(ts.float32, [])
    with ts.device(FIRST):
        for _ in range(100):
            y += 1
    assert [remote.run(y, {x: start}) for start in (0, 1)] == [100, 101]
    assert asked["supports_all"] <= 2
    assert asked["compile"] == 1


def test_workers_run_at_the_same_time(remote, client, tmp_path):
    def meet_before_running(dask_worker):
        import time

        (agent,) = dask_worker.state.actors.values()
        run = agent.run

        def waiting(*arguments):
            (tmp_path / str(dask_worker.name)).touch()
            for _ in range(1000):
                if len(list(tmp_path.iterdir())) == 2:
                    return run(*arguments)
                time.sleep(0.01)
            raise TimeoutError("the other worker never started")

        agent.run = waiting

    client.run(meet_before_running)
    x, sums = ts.placeholder(ts.float32, [100, 100]), []
    for task in (FIRST, SECOND):
        with ts.device(task):
            sums.append(ts.reduce_sum(x @ x))
    assert remote.run(sums, {x: np.ones((100, 100))}) == [1e6, 1e6]


def test_a_profile_covers_remote_kernels(remote):
    x = ts.placeholder(ts.float32, [2])
    with ts.device(SECOND):
        y = ts.exp(x, name="growth")
    remote.profile_enabled = True
    remote.run(y, {x: [0, 1]})
    assert [(k.device, k.ops) for k in remote.last_run.kernels] == [
        (f"{SECOND}/numpy:0", ("growth",))
    ]


def test_buffers_die_with_their_values_and_with_the_session(client, remote, eventually):
    with ts.device(FIRST):
        counter = ts.Variable(0.0)
        step = ts.assign_add(counter, 1.0)
    remote.run(counter.initializer)
    for _ in range(30):
        remote.run(step)
    eventually(lambda: 0 < held(client) < 10)

    resident = remote.put(np.zeros(100), SECOND)
    remote.close()
    assert held(client) == 0
    with pytest.raises(ts.errors.UnavailableError, match="Session has closed"):
        resident.numpy()


def test_a_session_that_is_dropped_leaves_nothing(client, eventually):
    resident = ts.Session(client).put(np.zeros(100), SECOND)
    gc.collect()
    eventually(
        lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.actors)).values())
    )
    assert resident.device == f"{SECOND}/numpy:0"


def test_the_example_ends_with_the_single_device_weights(client):
    example = runpy.run_path(Path(__file__).parents[3] / "examples/distributed_training.py")
    alone = example["train"]("", ["numpy"], steps=10)
    shared = example["train"](client, [FIRST, SECOND], steps=10)
    untrained = example["train"]("", ["numpy"], steps=0)
    for ours, expected, start in zip(shared, alone, untrained, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-6)
        assert abs(ours - start).max() > 1e-3


def test_the_commands_take_a_cluster(client, graph, capsys, tmp_path):
    cluster = ["--cluster", client.scheduler.address]
    assert main(["devices", "--json", *cluster]) == 0
    assert f"{SECOND}/numpy:0" in json.dumps(json.loads(capsys.readouterr().out))
    ts.exp(ts.placeholder(ts.float32, [3]))
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    devices = ["--device", f"{SECOND}/numpy:0", "--json"]
    assert main(["compare", str(tmp_path / "model.pb"), *devices, *cluster]) == 0
    assert f"{SECOND}/numpy:0" in capsys.readouterr().out


def test_without_a_target_dask_is_not_imported():
    script = "import sys, tensorspan as ts; ts.Session().run(ts.exp(1.)); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "tensorspan_dask" in loaded
    assert not {"dask", "distributed", "tornado"}.intersection(loaded)


@pytest.mark.parametrize("dtype", [ts.bfloat16, ts.uint64, ts.float8_e5m2, ts.int4], ids=repr)
def test_an_extra_dtype_travels_between_workers(remote, dtype):
    x = ts.placeholder(dtype, [3])
    with ts.device(FIRST):
        backward = x[::-1]
    with ts.device(SECOND):
        wide = ts.cast(backward, ts.float32)
    moved, values = remote.run([backward, wide], {x: [1, 2, 6]})
    assert moved.dtype == dtype.numpy
    assert moved.tolist() == values.tolist() == [6, 2, 1]
