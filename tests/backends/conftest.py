import functools
import importlib
import sys
import textwrap

import pytest

from tensorspan.backend import discovery


@pytest.fixture
def install(tmp_path, monkeypatch):
    """`install(name, source)` makes a module with an entry point appear among the plugins."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(
        discovery, "_load_plugins", functools.cache(discovery._load_plugins.__wrapped__)
    )
    modules = []

    def install(name, source):
        modules.append(f"plugin_{name}")
        (tmp_path / f"{modules[-1]}.py").write_text(textwrap.dedent(source))
        metadata = tmp_path / f"{modules[-1]}-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Name: {modules[-1]}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[tensorspan]\n{name} = {modules[-1]}\n")
        importlib.invalidate_caches()
        discovery._load_plugins.cache_clear()

    yield install
    for module in modules:
        sys.modules.pop(module, None)
