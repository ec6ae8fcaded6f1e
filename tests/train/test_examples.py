"""The training examples, run as scripts in an empty folder."""

import runpy
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import tensorspan as ts

EXAMPLES = Path(__file__).parents[2] / "examples"
needs_opencl = pytest.mark.skipif(
    "not any(found.backend == 'opencl' for found in ts.list_devices())",
    reason="this machine has no opencl device",
)


@pytest.fixture(params=["numpy", pytest.param("opencl", marks=[pytest.mark.slow, needs_opencl])])
def backend(request):
    return request.param


@pytest.fixture
def run(backend, monkeypatch, tmp_path):
    """`run(name, *arguments)` gives the script's globals."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSORSPAN_DEVICES", backend)
    monkeypatch.setenv("TENSORSPAN_FALLBACK", "0")

    def script(name, *arguments):
        ts.reset_default_graph()
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return script


def test_linear_regression(run):
    result = run("linear_regression.py")
    assert_allclose(result["fitted"], result["exact"], rtol=1e-5)


def test_iris_resumes(run):
    first, second = run("iris.py"), run("iris.py")
    assert (first["steps"], second["steps"]) == (200, 400)
    assert second["right"] > 0.9


def test_nearest_neighbour(run):
    result = run("nearest_neighbour.py")
    assert (result["guesses"] == result["test_y"]).mean() > 0.98


def test_digits_cnn_freezes(run, capsys):
    run("digits_cnn.py")
    trained, frozen = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert trained == frozen > 0.95
    assert "VariableV2" not in {op.type for op in ts.load_graph("digits.pb").get_operations()}


def test_two_towers(run, backend):
    result = run("two_towers.py", "numpy:0", f"{backend}:0")
    assert result["used"] == sorted({"numpy:0", f"{backend}:0"})
    assert result["accuracy"] > 0.94
