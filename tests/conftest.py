import os

import pytest

import tensorspan as ts
from tests.fakes import Fakes

# Two PoCL devices, for the tests of placement. No driver has been opened yet.
os.environ.setdefault("POCL_DEVICES", "pthread pthread")


@pytest.fixture(autouse=True)
def graph(monkeypatch):
    """Each test builds into a graph of its own, and no setting of the caller's reaches it."""
    for variable in ("TENSORSPAN_DEVICES", "TENSORSPAN_FALLBACK", "TENSORSPAN_DISABLE"):
        monkeypatch.delenv(variable, raising=False)
    ts.reset_default_graph()
    return ts.get_default_graph()


@pytest.fixture(params=["numpy", "reference", "opencl"])
def device(request):
    """A query for each of our backends in turn."""
    if not any(found.backend == request.param for found in ts.list_devices()):
        pytest.skip(f"this machine has no {request.param} device")
    return f"{request.param}:0"


@pytest.fixture
def session(device):
    """A session on one device, with fallback off so that a missing kernel fails."""
    with ts.Session(devices=[device], fallback=False) as opened:
        yield opened


@pytest.fixture
def fakes(monkeypatch):
    """`fakes.add(...)` installs a device named `fake:N`. OpenCL is out of sight."""
    return Fakes(monkeypatch)


@pytest.fixture
def start():
    """`start()` gives a session in which all the variables so far are initialised."""

    def started(device="numpy:0"):
        session = ts.Session(devices=[device], fallback=False)
        session.run(ts.variables_initializer(ts.global_variables() + ts.local_variables()))
        return session

    return started
