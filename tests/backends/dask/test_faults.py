"""What goes wrong on a cluster gives a clear error, and never a hang."""

import os
import shutil
import signal
import socket
import subprocess
import time

import dask
import distributed
import numpy as np
import pytest

import tensorspan as ts
from tensorspan_dask import cluster, link

FIRST, SECOND = "/job:worker/task:0", "/job:worker/task:1"


@pytest.mark.parametrize("listens", [False, True], ids=["refused", "silent"])
def test_a_scheduler_that_cannot_be_reached(monkeypatch, listens):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if listens:
            ours.listen()
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(ts.errors.UnavailableError, match=f"cannot reach.*{address}"):
            ts.Session(address)


def test_a_workers_address_in_place_of_the_schedulers(client):
    with pytest.raises(ts.errors.UnavailableError, match="address of a Worker"):
        ts.Session(min(client.nthreads()))


def test_a_scheduler_without_workers(monkeypatch, local_only):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    with (
        distributed.LocalCluster(n_workers=0, **local_only) as empty,
        pytest.raises(ts.errors.UnavailableError, match="no worker"),
    ):
        ts.Session(empty)


@pytest.mark.parametrize(
    ("target", "error", "message"),
    [
        ("grpc://127.0.0.1:0", ValueError, "starts with tcp://"),
        ("tcp://127.0.0.1:port", ValueError, "cannot connect"),
        (ts.Graph(), TypeError, "try graph="),
    ],
)
def test_a_target_that_is_no_cluster(target, error, message):
    with pytest.raises(error, match=message) as raised:
        ts.Session(target)
    assert isinstance(raised.value, ts.errors.Error)


def test_a_worker_with_another_version(client, on_worker, tmp_path):
    (tmp_path / "tensorspan-0.0.1.dist-info").mkdir()
    (tmp_path / "tensorspan-0.0.1.dist-info/METADATA").write_text("Version: 0.0.1\n")
    on_worker(1, lambda: __import__("sys").path.insert(0, str(tmp_path)))
    try:
        with pytest.raises(ts.errors.UnavailableError, match=r"has tensorspan 0\.0\.1, and this"):
            ts.Session(client)
    finally:
        on_worker(1, lambda: __import__("sys").path.remove(str(tmp_path)))


def test_an_ops_error_is_the_same_as_on_this_machine(client):
    at = ts.placeholder(ts.int32, [1])
    picked, errors = ts.gather([1.0, 2.0], at), []
    for device in ("numpy", SECOND):
        with ts.Session(client, devices=[device]) as session:
            with pytest.raises(ts.errors.InvalidArgumentError) as raised:
                session.run(picked, {at: [7]})
            errors.append((str(raised.value), raised.value.op))
            assert session.run(picked, {at: [1]}) == 2
    assert errors[0] == errors[1]


@pytest.mark.parametrize(
    ("fault", "error"),
    [(MemoryError, ts.errors.ResourceExhaustedError), (OSError, ts.errors.InternalError)],
)
def test_a_remote_backends_error_names_its_device(client, on_worker, fault, error):
    def plant(dask_worker):
        def fail(*arguments):
            raise fault("the card is unwell")

        for agent in dask_worker.state.actors.values():
            agent.run = fail

    x = ts.placeholder(ts.float32)
    with ts.Session(client, devices=[SECOND], fallback=False) as session:
        on_worker(1, plant)
        with pytest.raises(error, match=f"{SECOND}/numpy:0.*the card is unwell"):
            session.run(x + x, {x: 1})


def tables_on(*devices):
    """A table on each device, and a step that adds 1 to row 0 of each, in place where it can."""
    tables, updates = [], []
    for i, device in enumerate(devices):
        with ts.device(device):
            tables.append(ts.Variable(ts.zeros([3, 20]), name=f"table{i}"))
            updates.append(ts.scatter_add(tables[-1], [0], ts.ones([1, 20])))
    return tables, ts.group(*updates)


def test_a_worker_killed_during_a_step(client, on_worker, eventually, tmp_path):
    def die_at_the_next_call(dask_worker):
        for agent in dask_worker.state.actors.values():
            agent.run = lambda *arguments: os._exit(1)
        return dask_worker.address

    tables, step = tables_on("numpy", FIRST, SECOND)
    saver = ts.train.Saver()
    with ts.Session(client) as session:
        session.run(ts.global_variables_initializer())
        for _ in range(3):
            session.run(step)
        checkpoint = saver.save(session, tmp_path / "model")
        session.run(step)
        address, start = on_worker(1, die_at_the_next_call), time.monotonic()
        for fetch in (step, tables[2]):
            with pytest.raises(ts.errors.UnavailableError, match=f"{SECOND} at {address}"):
                session.run(fetch)
        assert time.monotonic() - start < 30
        for table in session.run(tables[:2]):
            np.testing.assert_array_equal(table.sum(axis=1), [80, 0, 0])

    eventually(lambda: len(client.nthreads().keys() - {address}) == 2)
    with ts.Session(client) as session:
        saver.restore(session, checkpoint)
        session.run(step)
        assert [table[0, 0] for table in session.run(tables)] == [4, 4, 4]


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="it needs a way to freeze a process")
def test_a_silent_worker_is_named_while_a_peer_waits_for_it(client, on_worker, monkeypatch):
    x, frozen = ts.placeholder(ts.float32, [100]), on_worker(1, os.getpid)
    with ts.Session(client, devices=[FIRST]) as session:
        feeds, total = {x: session.put(np.ones(100, np.float32), SECOND)}, ts.reduce_sum(x)
        monkeypatch.setattr(link, "SILENCE_SECONDS", 2)
        os.kill(frozen, signal.SIGSTOP)
        try:
            with pytest.raises(ts.errors.UnavailableError, match=f"{SECOND} at .* no answer"):
                session.run(total, feeds)
        finally:
            os.kill(frozen, signal.SIGCONT)
        assert session.run(total, {x: np.ones(100)}) == 100


def test_a_client_that_its_owner_has_closed(client):
    own = distributed.Client(client.scheduler.address, set_as_default=False)
    with ts.Session(own, devices=[FIRST]) as session:
        own.close()
        with pytest.raises(ts.errors.UnavailableError, match="scheduler has closed"):
            session.run(ts.exp(1.0))
    with pytest.raises(ts.errors.UnavailableError, match="closed"):
        ts.Session(own)


@pytest.mark.skipif(not shutil.which("openssl"), reason="it needs openssl to make a certificate")
def test_tls_takes_a_certificate(local_only, tmp_path, monkeypatch):
    key, cert = str(tmp_path / "key.pem"), str(tmp_path / "cert.pem")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=tensorspan".split()
    subprocess.run([*request, "-keyout", key, "-out", cert], check=True, capture_output=True)
    files = {"ca-file": cert}
    for role in ("client", "scheduler", "worker"):
        files |= {f"{role}.cert": cert, f"{role}.key": key}
    with dask.config.set({f"distributed.comm.tls.{name}": file for name, file in files.items()}):
        options = local_only | {"protocol": "tls://", "security": distributed.Security()}
        secure = distributed.LocalCluster(n_workers=1, processes=False, **options)
        with ts.Session(secure.scheduler_address, devices=[FIRST]) as session:
            assert session.run(ts.exp(0.0)) == 1
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
    with secure, pytest.raises(ts.errors.Error, match="tls://"):
        ts.Session(secure.scheduler_address)
