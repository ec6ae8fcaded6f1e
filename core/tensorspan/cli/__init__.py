"""The `tensorspan` command."""

from __future__ import annotations

import io
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from tensorspan import __version__
from tensorspan.cli import terminal
from tensorspan.cli.bench import bench
from tensorspan.cli.compare import compare
from tensorspan.cli.conformance import conformance
from tensorspan.cli.devices import devices
from tensorspan.cli.explain import explain
from tensorspan.cli.freeze import freeze
from tensorspan.cli.inspect import inspect
from tensorspan.cli.new_backend import new_backend
from tensorspan.cli.op_support import ops
from tensorspan.cli.run import run
from tensorspan.errors import Error

_app = typer.Typer(
    help="Run TensorFlow graphs and ONNX models on whatever devices this machine has.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_ON_MODELS = (inspect, run, compare, explain, freeze)
for _command in (devices, *_ON_MODELS, bench, ops, conformance, new_backend):
    _app.command()(_command)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        terminal.say(f"tensorspan {__version__}")
        raise typer.Exit


@_app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Declares the options that belong to no command."""


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 1 for a result that is wrong, and 2 for any error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As stderr does.
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: terminal.complain("warning", message)
        try:
            _app(argv, prog_name="tensorspan")
        except SystemExit as end:
            return int(end.code or 0)
        except (Error, OSError, MemoryError) as error:
            terminal.complain("error", error)
            return 2
    return 0
