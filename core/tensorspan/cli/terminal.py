"""Printing. Names come from files, so none is ever taken as markup or as a control sequence."""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tensorspan._engine.runtime.program_cache import build_log
from tensorspan.errors import printable
from tensorspan.tools.json_text import as_json

# Lines that go to a file or a pipe are not wrapped.
_UNLIMITED = 10_000


def say(*lines: object) -> None:
    for line in lines:
        print(printable(str(line)))


def complain(kind: str, message: object) -> None:
    print(printable(f"{kind}: {' '.join(str(message).splitlines())}"), file=sys.stderr)


def table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()
) -> None:
    """`right` names the columns of numbers."""
    headers = [
        Column(x, justify="right" if x in right else "left", overflow="fold") for x in columns
    ]
    drawn = Table(*headers, box=None, pad_edge=False)
    for row in rows:
        drawn.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED)
    with console.capture() as captured:
        console.print(drawn)
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")


def print_json(data: Any) -> None:
    print(as_json(data))


@contextlib.contextmanager
def progress(first: str) -> Iterator[Callable[[str], None]]:
    """A line on a terminal that says what is going on, and which follows the builds by itself."""
    with Console(stderr=True).status(Text(printable(first))) as status:

        def show(message: str) -> None:
            status.update(Text(printable(message)))

        class Shown(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                show(record.getMessage())

        handler, level = Shown(), build_log.level
        build_log.addHandler(handler)
        build_log.setLevel(logging.DEBUG)
        try:
            yield show
        finally:
            build_log.removeHandler(handler)
            build_log.setLevel(level)
