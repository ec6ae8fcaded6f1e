"""`tensorspan compare`."""

from __future__ import annotations

import dataclasses
from typing import Annotated, Any

import typer
from typer import Option

from tensorspan import tools
from tensorspan.cli import options, terminal
from tensorspan.cli.fetches_and_feeds import request
from tensorspan.errors import require
from tensorspan.tools.comparing.reproducer import require_room, write_reproducer
from tensorspan.tools.timing import duration

_NUMBERS = ("compile", "run", "speed-up", "error", "ops on it")


def compare(
    path: options.ModelPath,
    feed: options.Feeds = None,
    fetch: options.Fetches = None,
    shape: options.Shapes = None,
    device: options.Devices = None,
    baseline: Annotated[str | None, Option(metavar="QUERY", help="The device to trust.")] = None,
    tolerance: Annotated[float | None, Option(help="The largest error allowed in floats.")] = None,
    seed: Annotated[int, Option(help="For the inputs that are not fed.")] = 0,
    repro: Annotated[
        str | None, Option(metavar="FOLDER", help="A folder for the smallest failing graph.")
    ] = None,
    signature: options.Signature = None,
    checkpoint: options.Checkpoint = None,
    cluster: options.Cluster = "",
    as_json: options.Json = False,
) -> None:
    """Run a model on every device, and compare times and results. Exits with 1 on a mismatch."""
    if repro:
        require_room(repro)
    with terminal.progress(f"comparing {path}"):
        asked = request(path, signature, feed, fetch, checkpoint=checkpoint)
        asked.draw_missing(shape, seed)
        with asked.session(["numpy"], target=cluster) as session:
            comparison = tools.compare(
                asked.fetches,
                asked.feeds,
                devices=device and ",".join(device),
                baseline=baseline,
                tolerance=tolerance,
                session=session,
            )
    if as_json:
        terminal.print_json(
            {"ok": comparison.ok, **_public(comparison), "random_inputs": asked.drawn}
        )
    else:
        _print(comparison, asked.drawn)
    culprit = next((result.culprit for result in comparison.results if result.culprit), None)
    if repro and culprit:
        write_reproducer(culprit, repro)
        terminal.complain("note", f"wrote the reproducer to {repro}; `compare` takes that folder")
    if any(result.status in ("mismatch", "failed") for result in comparison.results):
        raise typer.Exit(1)
    reasons = dict.fromkeys(result.note for result in comparison.results)
    require(comparison.ok, f"nothing was shown to agree: {'; '.join(reasons)}")


def _public(item: Any) -> Any:
    if dataclasses.is_dataclass(item):
        return {name: _public(x) for name, x in vars(item).items() if not name.startswith("_")}
    return [_public(x) for x in item] if isinstance(item, list) else item


def _print(comparison: tools.Comparison, drawn: dict[str, list[int]]) -> None:
    terminal.say(*(f"random input: {name} {shape}" for name, shape in drawn.items()))
    terminal.say(f"baseline: {comparison.baseline}", "")
    terminal.table(
        ["device", *_NUMBERS, "result"],
        [
            [
                x.device,
                duration(x.compile_seconds),
                duration(x.run_seconds),
                "-" if x.speed_up is None else f"{x.speed_up:.3g}×",
                "-" if x.error is None else f"{x.error:.1e}" if x.error else "0",
                "-" if x.error is None else f"{x.ops} of {x.ops + x.fallbacks}",
                x.status + f": {x.note}" * bool(x.note),
            ]
            for x in comparison.results
        ],
        right=_NUMBERS,
    )
    terminal.say(*(f"{x.device}: {x.culprit}" for x in comparison.results if x.culprit))
