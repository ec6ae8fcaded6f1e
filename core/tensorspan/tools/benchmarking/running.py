"""`bench`: from a user's options to the cases to measure, and their contenders."""

from __future__ import annotations

import copy
import datetime
import functools
import math
import os
import platform
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorspan import __version__
from tensorspan._engine.formats import disk
from tensorspan._engine.formats.filesystems import is_address
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.planner.lowering.precision import narrow_type
from tensorspan._engine.planner.passes.pins import Pins
from tensorspan._engine.planner.placement.policy import DeviceList, named_devices
from tensorspan._engine.runtime.session import Session
from tensorspan.backend.device import Device
from tensorspan.backend.discovery import list_devices
from tensorspan.backend.queries import FALLBACK_BACKEND, find_devices
from tensorspan.backend.shapes import show
from tensorspan.errors import InvalidValueError, NotFoundError, require
from tensorspan.tools.benchmarking.measuring import Case, Contender, measure
from tensorspan.tools.benchmarking.results import Benchmark, Measurement
from tensorspan.tools.differences import Limits, Tolerance
from tensorspan.tools.peers import Peer, find_peer
from tensorspan.tools.peers.process import LocalWorker, WorkerProcess
from tensorspan.tools.requests import Feeds, Ranges, Request, Shapes, request
from tensorspan.tools.workloads import LARGE, SMALL

_OWN_ENGINE = str(Path(__file__).with_name("own_engine.py"))
_MOST_THREADS = 1024


def bench(
    *models: str | os.PathLike[str],
    feeds: Feeds | None = None,
    fetches: Sequence[str] | None = None,
    shapes: Shapes | Sequence[Shapes] = (),
    ranges: Ranges | None = None,
    seed: int = 0,
    devices: DeviceList | None = None,
    precisions: Sequence[str] = (),
    pins: Mapping[str, str] | None = None,
    memory_limits: Mapping[str, int] | None = None,
    peers: Sequence[str] = (),
    tolerance: Tolerance = None,
    seconds: float = 0.5,
    threads: int = 1,
    timeout: float = 600,
    in_process: bool = False,
    large: bool = False,
    signature: str | None = None,
    checkpoint: str | None = None,
    progress: Callable[[str], None] = lambda message: None,
) -> Benchmark:
    """Time and check models, as `tensorspan bench` does with the same options.

    Each of `models` is a model's path or the name of a built-in workload. Without any, all the
    workloads run. `shapes` has one mapping for each size to measure. Each device is a contender at
    each of `precisions`, and so is the split that `pins` or `memory_limits` ask for. `progress` is
    told what is going on.
    """
    require(0 <= seconds < math.inf, "the seconds must be finite, and not negative")
    require(1 <= threads <= _MOST_THREADS, f"the threads must number from 1 to {_MOST_THREADS}")
    require(0 < timeout <= 1e6, "the timeout must be above 0, and at most a million seconds")
    chosen = named_devices(devices or ()) or [x for x in list_devices() if x.backend != "reference"]
    split = {"pins": pins, "memory_limits": memory_limits} if pins or memory_limits else {}
    # A session refuses a split that names a missing device.
    Session(graph=Graph(), devices=chosen, **split).close()  # type: ignore[arg-type]
    narrow = [name if narrow_type(name) is not None else None for name in _listed(precisions)]
    field = _Field(
        chosen,
        [*dict.fromkeys(narrow or [None])],
        split,
        [*map(find_peer, dict.fromkeys(_listed(peers)))],
        # A turn is one request, so the time that it was asked to take is no sign of a hang.
        timeout + seconds,
        in_process,
    )
    names = [peer.name for peer in field.peers]
    require(len(set(names)) == len(names), "each peer can take part only once")
    sizes = [shapes] if isinstance(shapes, Mapping) else [*shapes] or [{}]
    workloads = LARGE if large else SMALL

    def cases(model: str) -> Iterator[Case]:
        if model in workloads:
            is_plain = not (feeds or fetches or any(sizes) or ranges or peers)
            require(is_plain, f"'{model}' is built in, so it takes no inputs, outputs or peers")
            blank = Measurement(model, workloads[model].title, "", "ok")
            own = field.own({"workload": model, "large": large})
            yield Case(blank, {}, ["result"], Limits.of(tolerance, ["result"]), *own)
            return
        try:
            opened = request(model, signature, feeds, fetches, False, checkpoint, ranges)
        except NotFoundError as error:
            if disk.exists(model) or disk.exists(f"{model}.meta"):
                raise
            raise InvalidValueError(
                f"{error}; nor is it a workload: {', '.join(workloads)}"
            ) from None
        Pins(pins or {}).require_matches(opened.model.graph)
        for size in sizes:
            asked = copy.copy(opened)
            asked.feeds, asked.drawn = dict(opened.feeds), {}
            asked.draw_missing(size, seed)
            yield _case(model, asked, field, tolerance, signature, checkpoint)

    # All cases are made first, so that a bad option is refused before any time is spent.
    paths = dict.fromkeys([os.fspath(model) for model in models] or workloads)
    planned = [case for model in paths for case in cases(model)]
    seen = set()
    for blank in (case.blank for case in planned):
        require(
            (blank.workload, blank.size) not in seen,
            f"{blank.workload} has the size {blank.size} twice; a fed input keeps its shape",
        )
        seen.add((blank.workload, blank.size))

    descriptions = {
        x.name: x.description + f", driver {x.driver_version}" * bool(x.driver_version)
        for x in chosen
    }
    if split:
        descriptions["split"] = "; ".join(f"{name} {dict(x)}" for name, x in split.items() if x)
    results = []
    for case in planned:
        rows, versions = measure(case, seconds, threads, progress)
        results += rows
        descriptions |= versions
    return Benchmark(_machine(), descriptions, results)


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


@dataclass(frozen=True)
class _Field:
    """The contenders that every case has."""

    devices: Sequence[Device]
    precisions: Sequence[str | None]
    split: Mapping[str, Any]
    peers: Sequence[Peer]
    timeout: float
    in_process: bool

    def own(self, arguments: Mapping[str, Any]) -> tuple[Contender, list[Contender]]:
        """Return the judge, and tensorspan's contenders, which may include the judge."""

        def contender(name: str, devices: Sequence[Device], **options: Any) -> Contender:
            # Another process can find only the devices that plugins offer.
            is_local = self.in_process or not set(devices) <= set(list_devices())
            options |= {"devices": [x if is_local else x.name for x in devices], "fallback": True}
            precision = options.get("precision")
            return Contender(
                f"{name} {precision}" if precision else name,
                _OWN_ENGINE,
                {**arguments, "options": options},
                LocalWorker
                if is_local
                else functools.partial(WorkerProcess, sys.executable, self.timeout),
                precision,
            )

        places: list[tuple[str, list[Device], dict[str, Any]]]
        places = [(x.name, [x], {}) for x in self.devices]
        places += [("split", [*self.devices], dict(self.split))] if self.split else []
        rows = [
            contender(name, devices, precision=precision, **options)
            for name, devices, options in places
            for precision in self.precisions
        ]
        numpy = find_devices(FALLBACK_BACKEND)[0]
        return next((x for x in rows if x.name == numpy.name), contender(numpy.name, [numpy])), rows


def _case(
    model: str,
    asked: Request,
    field: _Field,
    tolerance: Tolerance,
    signature: str | None,
    checkpoint: str | None,
) -> Case:
    """Return the case for a model's file whose inputs all have their values."""
    feeds, names = asked.feeds_by_name(), {x: name for name, x in asked.model.inputs.items()}
    inputs: dict[tuple[int, ...], list[str]] = {}
    for tensor, value in sorted(asked.feeds.items(), key=lambda item: item[0].op.position):
        inputs.setdefault(value.shape, []).append(names.get(tensor, tensor.name))
    # Inputs often share one shape, and then their names add nothing.
    size = ", ".join(
        f"{each[0]} {show(shape)}" if len(inputs) > 1 else show(shape)
        for shape, each in inputs.items()
    )
    # An address may hold a password, which must stay out of the reports.
    name = disk.split(model)[1] if is_address(model) else os.path.normpath(model)
    elements = sum(value.size for value in feeds.values())
    blank = Measurement(name, name, "", "ok", size=size, elements=elements)
    file = {
        "path": asked.path,
        "signature": signature,
        "fetches": [*asked.fetches],
        "checkpoint": checkpoint,
    }
    judge, contenders = field.own({"model": file})
    outputs = [*map(asked.name_in_file, asked.fetches.values())]
    contenders += [
        Contender(
            x.name, x.script, x.arguments(asked, outputs), functools.partial(x.start, field.timeout)
        )
        for x in field.peers
    ]
    return Case(
        blank, feeds, [*asked.fetches], Limits.of(tolerance, asked.fetches), judge, contenders
    )


def _machine() -> dict[str, str]:
    facts = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    processor, *_ = re.findall(r"model name\s*: (.*)", facts) or [platform.processor()]
    return {
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "system": platform.platform(),
        "processor": f"{processor or platform.machine()}, {os.cpu_count()} cores",
        "python": platform.python_version(),
        "numpy": np.__version__,
        "tensorspan": __version__,
    }
