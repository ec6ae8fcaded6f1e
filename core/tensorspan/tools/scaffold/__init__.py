"""Writes a new backend: a small package that installs and works as it is."""

from __future__ import annotations

from importlib import resources
from pathlib import Path
from string import Template

from tensorspan.backend.discovery import is_backend_name, plugins
from tensorspan.errors import require

# Each template, and where it goes.
_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "plugin.py": "tensorspan_$name/__init__.py",
    "device.py": "tensorspan_$name/device.py",
    "test_conformance.py": "tests/test_conformance.py",
}


def write_backend(name: str, parent: Path) -> list[Path]:
    """Make the folder `parent / name`, and return the files in it."""
    require(
        is_backend_name(name) and not name.endswith("_"),
        f"{name!r} cannot be a backend's name: use lower-case letters, digits and inner "
        "underscores, start with a letter, and avoid the words of a device query, such as 'gpu'",
    )
    require(
        all(plugin.name != name for plugin in plugins()),
        f"a plugin named '{name}' is installed already; choose another name",
    )
    folder = parent / name
    require(not folder.exists(), f"{folder} exists already; move it away, or choose another name")

    words = {"name": name, "Name": name.title().replace("_", "")}
    paths = []
    for template, target in _FILES.items():
        text = (resources.files(__name__) / "template" / f"{template}.in").read_text("utf-8")
        path = folder / Template(target).substitute(words)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(Template(text).substitute(words), "utf-8")
        paths.append(path)
    return paths
