"""`tensorspan new-backend`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tensorspan._engine.formats.filesystems import locate
from tensorspan.errors import require
from tensorspan.tools.scaffold import write_backend


def new_backend(
    name: Annotated[str, typer.Argument(help="The backend's name in device queries.")],
    parent: Annotated[str, typer.Option("--in", help="Where to make the folder.")] = ".",
) -> None:
    """Write a small backend, as a package in the folder NAME, that works at once."""
    location = locate(parent)
    require(location.is_local, f"pip installs a backend from a local folder, which {parent} is not")
    for path in write_backend(name, Path(location.path)):
        print(f"wrote {path}")
    folder = shlex.quote(str(Path(location.path, name).absolute()))
    print(f"\nNext:\n  pip install -e {folder}\n  tensorspan conformance {name}")
