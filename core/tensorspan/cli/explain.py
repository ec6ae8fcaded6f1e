"""`tensorspan explain`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Annotated

from typer import Option

from tensorspan.cli import options, terminal
from tensorspan.cli.request import request


def explain(
    path: options.ModelPath,
    feed: options.Feeds = None,
    fetch: options.Fetches = None,
    shape: options.Shapes = None,
    device: options.Devices = None,
    fallback: options.Fallback = None,
    signature: options.Signature = None,
    keep_devices: options.KeepDevices = False,
    draw: Annotated[Path | None, Option(help="A .dot or .svg file to draw it in.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show where a run would do its work and what it would copy, without running it."""
    asked = request(path, signature, feed, fetch, keep_devices)
    asked.draw_missing(shape, seed=0)
    with asked.session(device, fallback=fallback) as session:
        found = session.explain(asked.fetches, asked.feeds)
    if draw:
        found.draw(draw)
    if as_json:
        terminal.print_json(
            {
                "partitions": [dataclasses.asdict(part) for part in found.partitions],
                "fallbacks": found.fallbacks,
                "transfers": [transfer._asdict() for transfer in found.transfers],
                "host_steps": found.host_steps,
                "undecided": found.undecided,
            }
        )
    else:
        terminal.say(*str(found).split("\n"))
