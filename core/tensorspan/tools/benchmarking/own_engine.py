"""tensorspan itself, as a script that a worker runs just as it runs a peer's."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from tensorspan.tools.op_counts import op_counts
from tensorspan.tools.requests import request
from tensorspan.tools.workloads import LARGE, SMALL, Job, build

_MOST_TYPES_IN_A_LABEL = 3
_PROFILED_RUNS = 5


def _label(types: Iterable[str]) -> str:
    """Name a kernel by the types of the ops that it computes. A copy has none."""
    distinct = [*dict.fromkeys(types)]
    rest = ["…"] * (len(distinct) > _MOST_TYPES_IN_A_LABEL)
    return " + ".join(distinct[:_MOST_TYPES_IN_A_LABEL] + rest) or "copies"


class Engine:
    """A new session, for one model's file or for one built-in workload.

    The session only ever sees one size, so it compiles for that size at once, and starts no build
    in the background. `options` are its keywords.
    """

    def __init__(
        self,
        options: dict[str, Any],
        workload: str = "",
        large: bool = False,
        model: dict[str, Any] | None = None,
    ) -> None:
        self._job = None
        if model is None:
            devices = options["devices"]
            built = build((LARGE if large else SMALL)[workload])
            is_split = options.get("pins") or options.get("memory_limits")
            self._job = Job(built, None if is_split else devices[0], **options)
            self._session = self._job.session
        else:
            asked = request(feeds=None, **model)
            self._session = asked.session(**options)
            self._fetches = [*asked.fetches.values()]

    def run(self, feeds: dict[str, Any]) -> Any:
        """Run once, and wait for the device."""
        return self._job() if self._job else self._session.run(self._fetches, feeds)

    def checked_results(self, feeds: dict[str, Any]) -> Any:
        """Return the results to compare, which for a training step come after a few steps."""
        return [self._job.checked_result()] if self._job else self.run(feeds)

    def details(self, feeds: dict[str, Any]) -> dict[str, Any]:
        """Profile a few runs, and return their fallbacks, their memory and their time by op."""
        self._session.profile_enabled = True
        runs: dict[str, list[float]] = defaultdict(lambda: [0.0] * _PROFILED_RUNS)
        for i in range(_PROFILED_RUNS):
            self.run(feeds)
            report = self._session.last_run
            for event in report.timeline:
                runs[_label(event.types)][i] += event.seconds
        seconds = {label: statistics.median(times) for label, times in runs.items()}
        return {
            "fallbacks": op_counts(report, self._session._state.policy)[1],
            "device_bytes": report.peak_bytes,
            "op_seconds": dict(sorted(seconds.items(), key=lambda item: -item[1])),
        }
