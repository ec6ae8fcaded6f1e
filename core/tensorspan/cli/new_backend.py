"""`tensorspan new-backend`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tensorspan.tools.scaffold import write_backend


def new_backend(
    name: Annotated[str, typer.Argument(help="The backend's name in device queries.")],
    parent: Annotated[Path, typer.Option("--in", help="Where to make the folder.")] = Path(),
) -> None:
    """Write a small backend, as a package in the folder NAME, that works at once."""
    for path in write_backend(name, parent):
        print(f"wrote {path}")
    folder = shlex.quote(str((parent / name).absolute()))
    print(f"\nNext:\n  pip install -e {folder}\n  tensorspan conformance {name}")
