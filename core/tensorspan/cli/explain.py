"""`tensorspan explain`."""

from __future__ import annotations

import dataclasses
from typing import Annotated

from typer import Option

from tensorspan.cli import options, terminal
from tensorspan.errors import require
from tensorspan.tools.requests import request


def explain(
    path: options.ModelPath,
    feed: options.Feeds = None,
    fetch: options.Fetches = None,
    shape: options.Shapes = None,
    device: options.Devices = None,
    fallback: options.Fallback = None,
    pin: options.Pins = None,
    precision: options.Precision = None,
    memory_limit: options.MemoryLimits = None,
    signature: options.Signature = None,
    keep_devices: options.KeepDevices = False,
    draw: Annotated[
        str | None, Option(metavar="FILE", help="A .dot or .svg file to draw it in.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show where a run would do its work and what it would copy, without running it."""
    require(
        not draw or draw.endswith((".dot", ".svg")), f"cannot draw to '{draw}': use .dot or .svg"
    )
    keywords = options.session_keywords(pin, precision, memory_limit)
    asked = request(path, signature, feed, fetch, keep_devices)
    asked.draw_missing(options.shapes(shape), seed=0)
    with asked.session(device, fallback=fallback, **keywords) as session:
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
