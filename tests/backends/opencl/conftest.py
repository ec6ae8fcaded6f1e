import os
import subprocess
import sys
import textwrap

import pytest

import tensorspan as ts
from tensorspan_opencl.runtime.device import OpenCLDevice

# `.ci/drivers` names another platform here.
PLATFORM = os.environ.get("TEST_OPENCL_PLATFORM", "").split()


@pytest.fixture
def opencl():
    """The device under test."""
    devices = [x for x in ts.list_devices() if x.backend == "opencl" and x.matches(PLATFORM)]
    assert devices or not PLATFORM
    if not devices:
        pytest.skip("there is no OpenCL driver")
    return devices[0]


@pytest.fixture
def pocl(opencl):
    if not opencl.matches(["pocl"]):
        pytest.skip("this is about PoCL")
    return opencl


@pytest.fixture
def on_opencl(opencl):
    with ts.Session(devices=[opencl], fallback=False) as session:
        yield session


@pytest.fixture
def reopen(opencl):
    """Opens the device again, with nothing in memory, as another process would."""

    def reopened(schedule=None):
        device = OpenCLDevice(opencl._device, schedule)
        device.backend, device.name = "opencl", "opencl:9"
        device._failure = None  # With an empty cache, it would take its self-test again.
        return device

    return reopened


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty folder that holds every cache of the devices and processes started from now on."""
    folder = tmp_path / "cache"
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    monkeypatch.setenv("TENSORSPAN_CACHE_DIR", str(folder / "tensorspan"))
    return folder


@pytest.fixture
def run_script():
    """Runs some copies of a script at once, and returns what each printed."""

    def run(script, copies=1, **variables):
        source = "import numpy as np\nimport tensorspan as ts\n" + textwrap.dedent(script)
        command, environment = [sys.executable, "-c", source], os.environ | variables
        started = [
            subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
            for _ in range(copies)
        ]
        try:
            printed = [process.communicate(timeout=120)[0].strip() for process in started]
        finally:
            for process in started:
                process.kill()
        assert [process.returncode for process in started] == [0] * copies
        return printed

    return run
