"""What importing the package does, and what it leaves alone."""

import subprocess
import sys
from pathlib import Path

import pytest

import tensorspan as ts

EXAMPLES = Path(__file__).parents[2] / "examples"


def python(*arguments):
    return subprocess.check_output([sys.executable, *map(str, arguments)], encoding="utf-8")


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("", "pluggy pyopencl tensorspan_numpy google.protobuf typer"),
        ("ts.Session().run(ts.add(1.0, 2.0))", "pyopencl distributed google.protobuf"),
    ],
)
def test_nothing_is_loaded_before_it_is_needed(code, absent):
    loaded = python("-c", f"import sys, tensorspan as ts\n{code}\nprint(*sys.modules)").split()
    assert set(loaded) & set(absent.split()) == set()


@pytest.mark.parametrize("name", ["contrib", "data", "keras"])
def test_a_name_that_is_left_out_says_so(name):
    with pytest.raises(ts.errors.Error, match=f"leaves out tf.{name} on purpose"):
        getattr(ts, name)
    assert not hasattr(ts, name)


def test_the_multi_device_example():
    printed = python(EXAMPLES / "multi_device.py", "numpy", "reference", "--size", 8)
    assert "On numpy: " in printed and "On numpy and reference: " in printed
    assert "reference:0 -> numpy:0, 256 bytes" in printed
    assert float(printed.split()[-1]) < 1e-5
