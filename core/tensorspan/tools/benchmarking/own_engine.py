"""tensorspan itself, as a script that a worker runs just as it runs a peer's."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from tensorspan.tools.op_counts import op_counts
from tensorspan.tools.requests import request
from tensorspan.tools.workloads import LARGE, SMALL, Job, build

_MOST_TYPES_IN_A_LABEL = 3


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
        """Profile a run, and return its fallbacks, its memory and the time of its ops."""
        self._session.profile_enabled = True
        self.run(feeds)  # A device may have to prepare for being profiled.
        self.run(feeds)
        report = self._session.last_run
        seconds: dict[str, float] = defaultdict(float)
        for event in report.timeline:
            types = [*dict.fromkeys(event.types)]
            shown = types[:_MOST_TYPES_IN_A_LABEL] + ["…"] * (len(types) > _MOST_TYPES_IN_A_LABEL)
            seconds[" + ".join(shown) or "copies"] += event.seconds
        return {
            "fallbacks": op_counts(report, self._session._state.policy)[1],
            "device_bytes": report.peak_bytes,
            "op_seconds": dict(sorted(seconds.items(), key=lambda item: -item[1])),
        }
