"""The names that docs/tensorflow.md promises."""

import importlib
import operator
import re
from pathlib import Path

import pytest

import tensorspan as ts

PAGE = (Path(__file__).parents[2] / "docs" / "tensorflow.md").read_text("utf-8")
LISTED = dict(re.findall(r"^\*\*`tf([\w.]*)`\*\*.*\n((?:.+\n)+)", PAGE, re.MULTILINE))


@pytest.mark.parametrize("path", LISTED)
def test_each_listed_name_exists(path):
    namespace = operator.attrgetter(path[1:])(ts) if path else ts
    assert [name for name in LISTED[path].split() if not hasattr(namespace, name)] == []


def test_the_page_lists_the_main_namespaces():
    assert {"", ".nn", ".train"} <= LISTED.keys()


def test_compat_v1_is_the_package():
    assert ts.compat.v1 is importlib.import_module("tensorspan.compat.v1") is ts
