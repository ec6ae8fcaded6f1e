"""`tensorspan run`."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import numpy as np
from typer import Option

from tensorspan._engine.formats import arrays
from tensorspan._engine.ops.lists.values import TensorList
from tensorspan.backend import shapes
from tensorspan.cli import options, terminal
from tensorspan.dtypes import NDArray, as_dtype
from tensorspan.errors import require
from tensorspan.tools.requests import request, require_trained
from tensorspan.tools.timing import duration


def run(
    path: options.ModelPath,
    feed: options.Feeds = None,
    fetch: options.Fetches = None,
    bounds: options.Ranges = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="An .npz for the results.")
    ] = None,
    device: options.Devices = None,
    fallback: options.Fallback = None,
    pin: options.Pins = None,
    precision: options.Precision = None,
    memory_limit: options.MemoryLimits = None,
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
    keywords = options.session_keywords(pin, precision, memory_limit)
    with terminal.progress(f"running {path}"):
        asked = request(
            path, signature, feed, fetch, keep_devices, checkpoint, options.ranges(bounds)
        )
        if not untrained:
            require_trained(asked.model, asked.fetches.values(), asked.feeds)
        with asked.session(
            device, fallback=fallback, profile_enabled=bool(trace), **keywords
        ) as session:
            start = time.perf_counter()
            results = dict(_arrays(session.run(asked.fetches, asked.feeds)))
            seconds, report = time.perf_counter() - start, session.last_run
    if output:
        arrays.write_arrays(output, results)
    if trace:
        report.write_trace(trace)

    places = dict(Counter(report.placement.values()))
    if as_json:
        outputs = {
            name: {"dtype": as_dtype(x.dtype).name, "shape": x.shape} for name, x in results.items()
        }
        terminal.print_json({"outputs": outputs, "file": output, "seconds": seconds, "ops": places})
        return
    terminal.table(
        ["output", "dtype", "shape", "values"],
        [
            [name, as_dtype(x.dtype).name, shapes.show(x.shape), _first_values(x)]
            for name, x in results.items()
        ],
    )
    where = ", ".join(f"{count} ops on {place}" for place, count in places.items())
    terminal.say(f"{duration(seconds)} with building; {where or 'nothing to compute'}")
    terminal.say(f"wrote {output}" if output else "pass --output FILE.npz to keep the results")


def _arrays(results: Mapping[str, Any]) -> Iterator[tuple[str, NDArray]]:
    """Yield each result as an array. A sequence gives its elements, as `NAME[0]` and so on."""
    for name, value in results.items():
        array = np.asarray(value, object if isinstance(value, bytes) else None)
        if not array.shape and isinstance(items := array.item(), TensorList):
            yield from _arrays({f"{name}[{i}]": element for i, element in items.entries()})
        else:
            yield name, array


def _first_values(array: np.ndarray) -> str:
    return np.array2string(array.ravel(), sys.maxsize, precision=4, threshold=6, edgeitems=3)
