"""`tensorspan run`."""

from __future__ import annotations

import sys
import time
from collections import Counter
from typing import Annotated

import numpy as np
from typer import Option

from tensorspan._engine.formats import arrays
from tensorspan.backend import shapes
from tensorspan.cli import options, terminal
from tensorspan.cli.fetches_and_feeds import request, require_trained
from tensorspan.errors import require
from tensorspan.tools.timing import duration


def run(
    path: options.ModelPath,
    feed: options.Feeds = None,
    fetch: options.Fetches = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="An .npz for the results.")
    ] = None,
    device: options.Devices = None,
    fallback: options.Fallback = None,
    signature: options.Signature = None,
    checkpoint: options.Checkpoint = None,
    untrained: options.Untrained = False,
    keep_devices: options.KeepDevices = False,
    trace: Annotated[
        str | None, Option(metavar="FILE", help="A Chrome trace to write, for Perfetto.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Run a model once."""
    require(output is None or output.endswith(".npz"), f"{output} must end in .npz")
    require(trace is None or trace.endswith(".json"), f"{trace} must end in .json")
    with terminal.progress(f"running {path}"):
        asked = request(path, signature, feed, fetch, keep_devices, checkpoint)
        if not untrained:
            require_trained(asked.model, asked.fetches.values(), asked.feeds)
        with asked.session(device, fallback=fallback, profile_enabled=bool(trace)) as session:
            start = time.perf_counter()
            results = {k: np.asarray(x) for k, x in session.run(asked.fetches, asked.feeds).items()}
            seconds, report = time.perf_counter() - start, session.last_run
    if output:
        arrays.write_arrays(output, results)
    if trace:
        report.write_trace(trace)

    places = dict(Counter(report.placement.values()))
    if as_json:
        outputs = {
            name: {"dtype": asked.fetches[name].dtype.name, "shape": x.shape}
            for name, x in results.items()
        }
        terminal.print_json({"outputs": outputs, "file": output, "seconds": seconds, "ops": places})
        return
    terminal.table(
        ["output", "dtype", "shape", "values"],
        [
            [name, asked.fetches[name].dtype.name, shapes.show(x.shape), _first_values(x)]
            for name, x in results.items()
        ],
    )
    where = ", ".join(f"{count} ops on {place}" for place, count in places.items())
    terminal.say(f"{duration(seconds)} with building; {where or 'nothing to compute'}")
    terminal.say(f"wrote {output}" if output else "pass --output FILE.npz to keep the results")


def _first_values(array: np.ndarray) -> str:
    return np.array2string(array.ravel(), sys.maxsize, precision=4, threshold=6, edgeitems=3)
