"""`tensorspan bench`."""

from __future__ import annotations

import dataclasses
from typing import Annotated

import typer
from typer import Argument, Option

from tensorspan._engine.formats import disk
from tensorspan._engine.planner.placement.policy import named_devices
from tensorspan.backend.discovery import list_devices
from tensorspan.cli import options, terminal
from tensorspan.errors import require
from tensorspan.tools.benchmark_page import benchmark_page
from tensorspan.tools.benchmarking import Measurement, measurements
from tensorspan.tools.timing import duration
from tensorspan.tools.workloads import LARGE, SMALL

_NUMBERS = ("median", "spread", "build", "error")


def bench(
    names: Annotated[
        list[str] | None, Argument(metavar="[WORKLOAD]...", help="Without any, all of them.")
    ] = None,
    device: options.Devices = None,
    large: Annotated[bool, Option("--large", help="The sizes that fill a GPU.")] = False,
    seconds: Annotated[float, Option(min=0, help="How long to time each one for.")] = 0.5,
    html: Annotated[
        str | None, Option(metavar="FILE", help="A page to write, with charts.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Time built-in workloads on each device but the reference. Exits with 1 on a wrong result."""
    if html:
        disk.exists(html)  # Refuse an address that cannot be used before the work, not after it.
    known = LARGE if large else SMALL
    for name in names or ():
        require(name in known, f"there is no workload '{name}'; these are: {', '.join(known)}")
    chosen = named_devices(",".join(device or ()))
    chosen = chosen or [found for found in list_devices() if found.backend != "reference"]

    results: list[Measurement] = []
    with terminal.progress("starting") as show:
        for result in measurements([known[name] for name in names or known], chosen, seconds):
            results.append(result)
            show(f"{result.title} on {result.device}: {duration(result.median)}")
    descriptions = {found.name: found.description for found in chosen}
    if as_json:
        rows = [dataclasses.asdict(result) for result in results]
        terminal.print_json({"devices": descriptions, "results": rows})
    else:
        terminal.table(["workload", "device", *_NUMBERS, "result"], map(_row, results), _NUMBERS)
    if html:
        disk.write_bytes(html, benchmark_page(results, descriptions).encode())
    if any(result.status != "ok" for result in results):
        raise typer.Exit(1)


def _row(x: Measurement) -> list[str]:
    note = x.note or f"{x.fallbacks} ops fell back" * bool(x.fallbacks)
    error = "-" if x.error is None else f"{x.error:.1e}" if x.error else "0"
    times = map(duration, (x.median, x.spread, x.build))
    return [x.title, x.device, *times, error, x.status + f": {note}" * bool(note)]
