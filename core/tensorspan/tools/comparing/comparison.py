"""Running one graph on several devices, for their times and their agreement with a baseline."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tensorspan._engine.formats import arrays
from tensorspan._engine.graph.scopes import graph_for
from tensorspan._engine.planner.placement.policy import DeviceList, named_devices
from tensorspan._engine.runtime.fetches import leaves
from tensorspan._engine.runtime.session import Session, get_default_session
from tensorspan.backend.device import Device
from tensorspan.backend.discovery import list_devices
from tensorspan.backend.queries import FALLBACK_BACKEND, find_devices
from tensorspan.errors import require
from tensorspan.tools.comparing.baselines import Answers, Baseline, peer_baseline, stored_baseline
from tensorspan.tools.comparing.contest import Contest
from tensorspan.tools.comparing.reproducer import require_room, write_reproducer
from tensorspan.tools.comparing.results import Comparison, DeviceResult
from tensorspan.tools.comparing.runner import Entrant, Task, numbers
from tensorspan.tools.differences import Limits, Tolerance
from tensorspan.tools.peers import find_peer, peer_scripts
from tensorspan.tools.requests import Feeds, Ranges, Shapes, request

# The reference backend does about this many operations in a few seconds.
REFERENCE_OPERATIONS = 3_000_000
_REFERENCE = "reference"


def compare(
    fetches: Any,
    feed_dict: Mapping[Any, Any] | None = None,
    *,
    devices: DeviceList | None = None,
    baseline: str | Device | None = None,
    tolerance: Tolerance = None,
    expect: Answers | None = None,
    session: Session | None = None,
) -> Comparison:
    """Run `fetches` on each device, whatever their pins, and find the ops that differ.

    Variables start from their values in `session`, or in the default one, and keep them. Their
    new values are compared too. That session's cluster adds its devices, and its `precision` holds
    for every device but the baseline. If it has `pins` or `memory_limits`, its own placement is
    one more row, named "split". `tolerance` and `expect` name an output by its key if `fetches` is
    a dict, and otherwise by its tensor's name. `docs/commands.md` defines the error.
    """
    require(not _is_peer(baseline), f"{baseline} runs files, so use tensorspan.tools.compare_model")
    require(expect is None or baseline is None, "give a baseline or expected answers, not both")
    session = session or get_default_session()
    session = session or Session(graph=graph_for(leaves(fetches)))
    outside = None if expect is None else functools.partial(stored_baseline, expect)
    return _compare(session, fetches, feed_dict, devices, baseline, outside, tolerance)


def compare_model(
    path: str | os.PathLike[str],
    *,
    feeds: Feeds | None = None,
    fetches: Sequence[str] | None = None,
    shapes: Shapes | None = None,
    ranges: Ranges | None = None,
    seed: int = 0,
    devices: DeviceList | None = None,
    baseline: str | Device | None = None,
    tolerance: Tolerance = None,
    expect: Answers | None = None,
    save_outputs: str | os.PathLike[str] | None = None,
    repro: str | os.PathLike[str] | None = None,
    signature: str | None = None,
    checkpoint: str | None = None,
    cluster: object = "",
    pins: Mapping[str, str | Device] | None = None,
    memory_limits: Mapping[str | Device, int] | None = None,
    precision: str | None = None,
) -> Comparison:
    """Compare devices on a model's file, as `tensorspan compare` does with the same options.

    Inputs that are not in `feeds` are drawn at random. `baseline` may also name a peer, such as
    "onnxruntime", or "tensorflow=PYTHON" for one that another Python has.
    """
    require(expect is None or baseline is None, "give a baseline or expected answers, not both")
    require(str(save_outputs or ".npz").endswith(".npz"), f"{save_outputs} must end in .npz")
    if repro:
        require_room(os.fspath(repro))
    peer = find_peer(str(baseline)) if _is_peer(baseline) else None
    asked = request(os.fspath(path), signature, feeds, fetches, False, checkpoint, ranges)
    asked.draw_missing(shapes or {}, seed)
    outside: Callable[[Task], Baseline] | None = None
    if peer:
        outside, baseline = functools.partial(peer_baseline, peer, asked), None
    elif expect is not None:
        outside = functools.partial(stored_baseline, expect)

    # Unless it stands for a split, this session only holds the variables.
    holders: DeviceList = FALLBACK_BACKEND
    if pins or memory_limits:
        holders = devices or [x for x in list_devices() if x.backend != _REFERENCE]
    with asked.session(
        holders, target=cluster, pins=pins, memory_limits=memory_limits, precision=precision
    ) as session:
        found = _compare(session, asked.fetches, asked.feeds, devices, baseline, outside, tolerance)
    if save_outputs:
        arrays.write_arrays(save_outputs, found.outputs)
    culprit = next((result.culprit for result in found.results if result.culprit), None)
    if repro and culprit:
        write_reproducer(culprit, os.fspath(repro))
    return replace(found, random_inputs=asked.drawn)


def _is_peer(baseline: str | Device | None) -> bool:
    """A name that both a backend and a peer have means the backend, unless it gives a Python."""
    return (
        isinstance(baseline, str)
        and baseline.partition("=")[0] in peer_scripts()
        and all(device.backend != baseline for device in list_devices())
    )


def _compare(
    session: Session,
    fetches: Any,
    feed_dict: Mapping[Any, Any] | None,
    devices: DeviceList | None,
    judge: str | Device | None,
    outside: Callable[[Task], Baseline] | None,
    tolerance: Tolerance,
) -> Comparison:
    """The baseline is the one that `outside` gives, or else the device `judge`."""
    task, policy = Task.of(session, fetches, feed_dict), session._state.policy
    contest = Contest(task, Limits.of(tolerance, task.outputs))
    is_small = contest.operations <= REFERENCE_OPERATIONS
    remote = policy.remote
    present = [*list_devices(), *remote] if devices is None else named_devices(devices, remote)
    require(present, "there is no device to compare")
    if judge is None:
        available = is_small and any(device.backend == _REFERENCE for device in list_devices())
        judge = _REFERENCE if available else FALLBACK_BACKEND
    trusted = Entrant.of(find_devices(judge, (), remote)[0])
    baseline = outside(task) if outside else Baseline(trusted.name, contest.outputs(trusted))

    precision = None if policy.precision is None else policy.precision.name
    entrants = [Entrant.of(device, precision) for device in present]
    too_slow = [
        entrant
        for entrant, device in zip(entrants, present, strict=True)
        if device.backend == _REFERENCE and not is_small and devices is None and entrant != trusted
    ]
    if session._pins.queries or policy.budgets.limits:
        entrants.append(Entrant("split", tuple(session.list_devices()), precision, session))
    running = [entrant for entrant in entrants if entrant not in too_slow]
    results = dict(zip(running, contest.judge(running, baseline, trusted), strict=True))
    return Comparison(
        baseline.name,
        [
            results.get(x) or DeviceResult(x.name, "skipped", "the work is too large for it")
            for x in entrants
        ],
        {
            name: array
            for name, slot in task.outputs.items()
            if slot in baseline.expected and (array := numbers(baseline.expected, slot)) is not None
        },
    )
