"""`tensorspan ops`."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tensorspan.backend import PROGRAM_OPS
from tensorspan.backend.discovery import list_devices
from tensorspan.backend.queries import find_devices
from tensorspan.testing.support import Support, support_for


def ops(
    devices: Annotated[
        list[str] | None, typer.Argument(help="Device queries. Without any, every device.")
    ] = None,
    meanings: Annotated[
        bool, typer.Option("--meanings", help="Say what each op computes.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show which device takes which program op and dtype: directly, decomposed, or not at all."""
    chosen = [found for query in devices for found in find_devices(query)] if devices else None
    support = {
        op: {
            device.name: {dtype.name: answer for dtype, answer in support_for(device, op).items()}
            for device in chosen or list_devices()
        }
        for op in PROGRAM_OPS
    }
    if as_json:
        rows = {op: {"meaning": PROGRAM_OPS[op].meaning, "devices": support[op]} for op in support}
        print(json.dumps(rows, indent=2))
        return

    table = Table("op", *support["add"], *["meaning"] * meanings, box=None)
    for op, by_device in support.items():
        cells = [op, *map(_cell, by_device.values()), *[PROGRAM_OPS[op].meaning] * meanings]
        table.add_row(*map(Text, cells))
    Console().print(table)


def _cell(answers: dict[str, Support]) -> str:
    """The commonest answer, then each other one with its dtypes."""
    dtypes: dict[str, list[str]] = defaultdict(list)
    for dtype, answer in answers.items():
        dtypes[answer].append(dtype)
    usual, *others = sorted(dtypes, key=lambda answer: -len(dtypes[answer]))
    exceptions = [f"{', '.join(dtypes[answer])}: {answer}" for answer in others]
    return "; ".join([*exceptions, f"the rest: {usual}"]) if others else usual
