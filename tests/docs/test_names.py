"""The other import that docs/tensorflow.md promises."""

import importlib

import tensorspan as ts


def test_compat_v1_is_the_package():
    assert ts.compat.v1 is importlib.import_module("tensorspan.compat.v1") is ts
