"""The other ways to import the package."""

import importlib
import subprocess
import sys

import tensorspan as ts


def test_compat_v1_is_the_package():
    assert ts.compat.v1 is importlib.import_module("tensorspan.compat.v1") is ts


def test_importing_every_name_needs_no_extra():
    extras = ["PIL", "distributed", "fsspec", "onnx", "simplejpeg", "tensorboard"]
    script = f"import sys; sys.modules.update(dict.fromkeys({extras})); from tensorspan import *"
    subprocess.run([sys.executable, "-c", script], check=True)
