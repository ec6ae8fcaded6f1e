"""`tensorspan conformance`."""

from __future__ import annotations

import dataclasses
import json
from collections import Counter
from typing import Annotated

import typer
from rich.console import Console

from tensorspan.testing import TOPICS, Report, Result, check_device


def conformance(
    device: Annotated[str, typer.Argument(help="A device query, such as opencl:0.")],
    topics: Annotated[
        list[str] | None,
        typer.Argument(help="Program ops, or other topics, such as fusion and contract."),
    ] = None,
    sample: Annotated[int | None, typer.Option(help="At most this many checks of each op.")] = None,
    seed: Annotated[int, typer.Option(help="Chooses the checks for --sample.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Check all that a device claims against the reference backend. Exits with 1 on a failure."""
    counts: Counter[str] = Counter()
    with Console(stderr=True).status("asking the device what it takes") as status:

        def show(result: Result) -> None:
            counts[result.status] += 1
            status.update(f"{result.topic}: {counts['passed']} passed, {counts['failed']} failed")

        report = check_device(device, topics or TOPICS, sample=sample, seed=seed, progress=show)

    if as_json:
        print(json.dumps({"ok": report.ok, **dataclasses.asdict(report)}, indent=2))
    else:
        _print(report)
    if not report.ok:
        raise typer.Exit(1)


def _print(report: Report) -> None:
    failures = Counter(result.topic for result in report.failed)
    for topic, count in failures.items():
        print(f"{topic}: {count} failed, among them")
        for result in [result for result in report.failed if result.topic == topic][:3]:
            print(f"  {result}")
    tried = {result.topic for result in report.passed} | failures.keys()
    tried |= {claim.split()[0] for claim in report.unexercised}
    untried = dict.fromkeys(result.topic for result in report.declined if result.topic not in tried)
    if untried:
        print(f"not claimed for any case, so not checked: {', '.join(untried)}")
    if report.unexercised:
        print(f"claimed, but never exercised: {', '.join(report.unexercised)}")
    print(report.summary())
