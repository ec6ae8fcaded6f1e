"""`tensorspan compare`."""

from __future__ import annotations

import dataclasses
from typing import Annotated, Any

import typer
from typer import Option

from tensorspan import tools
from tensorspan.cli import options, terminal
from tensorspan.errors import require
from tensorspan.tools.differences import show_error
from tensorspan.tools.timing import duration

_NUMBERS = ("compile", "run", "spread", "speed-up", "error", "ops on it")


def compare(
    path: options.ModelPath,
    feed: options.Feeds = None,
    fetch: options.Fetches = None,
    shape: options.Shapes = None,
    bounds: options.Ranges = None,
    seed: options.Seed = 0,
    device: options.Devices = None,
    pin: options.Pins = None,
    memory_limit: options.MemoryLimits = None,
    precision: options.Precision = None,
    baseline: Annotated[
        str | None,
        Option(metavar="QUERY", help="The device to trust, or a peer such as onnxruntime."),
    ] = None,
    expect: Annotated[
        str | None, Option(metavar="FILE", help="An .npz of stored answers to trust.")
    ] = None,
    save_outputs: Annotated[
        str | None, Option(metavar="FILE", help="An .npz to write the baseline's answers to.")
    ] = None,
    tolerance: options.Tolerances = None,
    repro: Annotated[
        str | None, Option(metavar="FOLDER", help="A folder for the smallest failing graph.")
    ] = None,
    signature: options.Signature = None,
    checkpoint: options.Checkpoint = None,
    cluster: options.Cluster = "",
    as_json: options.Json = False,
) -> None:
    """Run a model on every device, and compare times and results. Exits with 1 on a mismatch."""
    with terminal.progress(f"comparing {path}"):
        comparison = tools.compare_model(
            path,
            feeds=feed,
            fetches=fetch,
            shapes=options.shapes(shape),
            ranges=options.ranges(bounds),
            seed=seed,
            devices=device and ",".join(device),
            baseline=baseline,
            tolerance=options.tolerances(tolerance),
            expect=expect,
            save_outputs=save_outputs,
            repro=repro,
            signature=signature,
            checkpoint=checkpoint,
            cluster=cluster,
            **options.session_keywords(pin, precision, memory_limit),
        )
    if as_json:
        fields = _public(comparison)
        del fields["outputs"]
        terminal.print_json({"ok": comparison.ok, **fields})
    else:
        _print(comparison)
    if repro and any(result.culprit for result in comparison.results):
        terminal.complain("note", f"wrote the reproducer to {repro}; `compare` takes that folder")
    if any(result.status in ("mismatch", "failed") for result in comparison.results):
        raise typer.Exit(1)
    reasons = dict.fromkeys(result.note for result in comparison.results)
    require(comparison.ok, f"nothing was shown to agree: {'; '.join(reasons)}")


def _public(item: Any) -> Any:
    if dataclasses.is_dataclass(item):
        return {name: _public(x) for name, x in vars(item).items() if not name.startswith("_")}
    return [_public(x) for x in item] if isinstance(item, list) else item


def _print(comparison: tools.Comparison) -> None:
    drawn = comparison.random_inputs
    terminal.say(*(f"random input: {name} {shape}" for name, shape in drawn.items()))
    terminal.say(f"baseline: {comparison.baseline}", "")
    terminal.table(
        ["device", *_NUMBERS, "result"],
        [
            [
                x.device,
                duration(x.compile_seconds),
                duration(x.run_seconds),
                duration(x.spread_seconds),
                "-" if x.speed_up is None else f"{x.speed_up:.3g}×",
                show_error(x.error),
                "-" if x.error is None else f"{x.ops} of {x.ops + x.fallbacks}",
                x.status + f": {x.note}" * bool(x.note),
            ]
            for x in comparison.results
        ],
        right=_NUMBERS,
    )
    terminal.say(*(f"{x.device}: {x.culprit}" for x in comparison.results if x.culprit))
