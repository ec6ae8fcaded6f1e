"""A broken plugin is set aside with its reason, and everything else keeps working."""

import subprocess
import sys

import pytest

import tensorspan as ts
from tensorspan._engine.graph.registry import registered
from tensorspan.cli import main

WORKING = """
import numpy as np
from tensorspan.backend import Backend, KernelDevice, hookimpl

class Chip(KernelDevice):
    kernels = {"add": np.add}
    upload = download = staticmethod(np.array)

class Chips(Backend):
    name = "chip"
    def devices(self):
        return [Chip()]

@hookimpl
def tensorspan_backend():
    return Chips()
"""

# A line added to the working plugin, and the reason that must be given.
SET_ASIDE = {
    "a missing module": ("import chip_driver", "No module named 'chip_driver'"),
    "a syntax error": ("def", "SyntaxError"),
    "an exit at import": ("raise SystemExit('no licence')", "no licence"),
    "a hook that raises": ("Chips.__init__ = lambda self: 1 / 0", "ZeroDivisionError"),
    "a hook that gives no backend": ("Chips = object", "not a Backend"),
    "a misspelt hook": ("tensorspan_bakend = hookimpl(lambda: None)", "tensorspan_bakend"),
    "no hook": ("del tensorspan_backend", "neither a backend nor ops"),
    "no name": ("del Chips.name", "no attribute 'name'"),
    "a priority that is text": ("Chips.priority = 'high'", "must be integers"),
    "a newer contract": ("Chips.contract_version = 99", "needs version 99"),
    "a failure to list devices": ("Chips.devices = lambda self: open('no driver')", "no driver"),
    "an exit while listing": ("Chips.devices = lambda self: exit('no card')", "no card"),
    "a device that is none": ("Chips.devices = lambda self: ['card']", "not a Device"),
}


def double(*devices):
    x = ts.placeholder(ts.float32, [2])
    with ts.Session(devices=devices or None) as session:
        result = session.run(ts.add(x, x, name="sum"), {x: [1, 2]})
        return result.tolist(), list(session.last_run.placement.values())[-1]


def printed_devices(capsys):
    main(["devices"])
    return " ".join(capsys.readouterr().out.split())


def test_the_plugin_works_until_it_is_broken(install):
    install("chip", WORKING)
    assert double("chip") == ([2, 4], "chip:0")


def test_a_device_without_costs_gets_work_only_when_named(install):
    install("chip", WORKING + "Chips.priority = 1000")
    assert double() == ([2, 4], "numpy:0")


@pytest.mark.parametrize(("line", "reason"), SET_ASIDE.values(), ids=SET_ASIDE)
def test_a_broken_plugin_is_set_aside(install, capsys, line, reason):
    install("chip", WORKING + line)
    assert double() == ([2, 4], "numpy:0")
    assert "chip" not in {device.backend for device in ts.list_devices()}
    assert reason in printed_devices(capsys)
    with pytest.raises(ts.errors.UnavailableError, match=f"'chip' is set aside.*{reason}"):
        double("chip")


@pytest.mark.parametrize(
    ("name", "reason"),
    [("numpy", "already has a backend named 'numpy'"), ("gpu", "cannot be a backend's name")],
)
def test_a_name_that_is_taken_keeps_its_meaning(install, capsys, name, reason):
    install("chip", WORKING + f"Chips.name, Chips.priority = {name!r}, 1000")
    assert double("numpy") == ([2, 4], "numpy:0")
    assert "Chip" not in {type(device).__name__ for device in ts.list_devices()}
    assert reason in printed_devices(capsys)


def test_a_plugin_that_is_turned_off_is_never_imported(install, capsys, monkeypatch):
    monkeypatch.setenv("TENSORSPAN_DISABLE", "other, chip")
    install("chip", WORKING)
    assert "TENSORSPAN_DISABLE turns it off" in printed_devices(capsys)
    assert "plugin_chip" not in sys.modules
    with pytest.raises(ts.errors.UnavailableError, match="TENSORSPAN_DISABLE"):
        double("chip")


@pytest.mark.parametrize(
    "line",
    [
        "Chip.kernels = {'add': lambda x, y: (x + y)[:1]}",
        "Chip.kernels = {'add': lambda x, y: (x + y).astype('float64')}",
        "Chip.compile = lambda self, program: lambda *inputs: []",
        "Chip.download = lambda self, buffer: None",
    ],
)
def test_a_broken_contract_is_blamed_on_the_backend(install, line):
    install("chip", WORKING + line)
    with pytest.raises(ts.errors.InternalError, match="chip"):
        double("chip")
    assert double("numpy") == ([2, 4], "numpy:0")


@pytest.mark.parametrize(
    ("offered", "warning"),
    [("[len]", "which is no Op"), ("[type('Identity', (ts.Op,), {})]", "name is in use")],
)
def test_a_bad_op_is_left_out(install, offered, warning):
    hook = f"import tensorspan as ts\ntensorspan_ops = hookimpl(lambda: {offered})"
    install("chip", WORKING + hook)
    with pytest.warns(UserWarning, match=warning):
        assert registered()["Identity"].__module__.startswith("tensorspan.")


def test_importing_loads_no_plugin():
    script = "import sys, tensorspan; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not [name for name in loaded if name.startswith(("tensorspan_", "pyopencl", "pluggy"))]
