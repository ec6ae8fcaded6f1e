"""The way from `tensorspan new-backend` to a model that runs on the new device."""

import json
import os
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tensorspan import errors
from tensorspan.tools.scaffold import write_backend

MODEL = """
import json, numpy as np, tensorspan as ts
x = ts.placeholder(ts.float32, [1, 2])
y = ts.tanh(ts.matmul(x, [[1.0], [2.0]], name="product"), name="activation")
with ts.Session(devices=["my_chip"]) as sess:
    print(json.dumps([sess.run(y, {x: [[0.5, 0.25]]}).item(), dict(sess.last_run.placement)]))
"""
COMMAND = ("-c", "import sys; from tensorspan.cli import main; sys.exit(main())")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    """Runs Python in an environment that has this one's packages, and the new backend."""
    root = tmp_path_factory.mktemp("scratch")
    venv.create(root / "env")
    paths = sysconfig.get_paths("venv", {"base": root / "env", "platbase": root / "env"})
    inherited = [f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages()]
    Path(paths["purelib"], "inherited.pth").write_text("".join(inherited))

    def python(*arguments):
        done = subprocess.run(
            [Path(paths["scripts"], Path(sys.executable).name), *arguments],
            cwd=root,
            env=os.environ | {"TENSORSPAN_DISABLE": "opencl"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    python(*COMMAND, "new-backend", "my_chip")
    python("-m", "pip", "install", "--no-index", "--no-build-isolation", "./my_chip")
    return python


def test_it_is_listed(scratch):
    assert "my_chip:0" in scratch(*COMMAND, "devices")


def test_it_passes_conformance(scratch):
    report = json.loads(scratch(*COMMAND, "conformance", "my_chip", "--json"))
    passed = {result["topic"] for result in report["results"] if result["status"] == "passed"}
    assert report["ok"]
    assert {"add", "matmul", "contract"} <= passed
    assert "tanh" not in passed


def test_its_own_tests_pass(scratch):
    summary = scratch("-m", "pytest", "my_chip", "-k", "[matmul] or erfc")
    assert "1 passed, 1 skipped" in summary


def test_it_runs_part_of_a_model(scratch):
    value, placement = json.loads(scratch("-c", MODEL))
    assert value == pytest.approx(0.7615942)
    assert (placement["product"], placement["activation"]) == ("my_chip:0", "numpy:0")


@pytest.mark.parametrize("name", ["", "My-Chip", "9lives", "../up", "gpu", "chip_", "numpy"])
def test_a_bad_name_writes_nothing(name, tmp_path):
    with pytest.raises(errors.InvalidValueError, match="name"):
        write_backend(name, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_folder_in_the_way_is_left_alone(tmp_path):
    (tmp_path / "chip").mkdir()
    with pytest.raises(errors.InvalidValueError, match="exists already"):
        write_backend("chip", tmp_path)
    assert not list((tmp_path / "chip").iterdir())
