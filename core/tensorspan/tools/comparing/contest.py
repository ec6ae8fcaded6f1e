"""Running one task on several entrants, and judging each against a baseline."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tensorspan.backend.queries import FALLBACK_BACKEND, find_devices
from tensorspan.errors import Error
from tensorspan.tools import timing
from tensorspan.tools.comparing.baselines import Baseline
from tensorspan.tools.comparing.culprit import Culprit, Search
from tensorspan.tools.comparing.results import DeviceResult
from tensorspan.tools.comparing.runner import Entrant, Runner, Task, Values, numbers
from tensorspan.tools.differences import Limits, largest_error, why_inconclusive
from tensorspan.tools.op_counts import op_counts

_SECONDS = 0.1


class _Entry:
    """One entrant's runs. If any of them raises, `failure` has the message."""

    def __init__(self, task: Task, entrant: Entrant) -> None:
        self.runner = Runner(task.routine, task.given, entrant)
        self.outputs: Values = {}
        self.failure: Error | None = None
        try:
            start = timing.clock()
            self.outputs = self.runner()
            self.first_seconds, self.operations = (
                timing.clock() - start,
                self.runner.report.operations,
            )
        except Error as error:
            self.failure = error

    def turn(self, seconds: float) -> list[float]:
        try:
            return [] if self.failure else timing.turn(self.runner, seconds)
        except Error as error:
            self.failure = error
            return []


class Contest:
    """The runs of one task. Each entrant is built once, however many roles it has."""

    def __init__(self, task: Task, limits: Limits) -> None:
        self._task, self._limits = task, limits
        self._entry = functools.cache(functools.partial(_Entry, task))
        self._search = functools.cache(functools.partial(Search, task))
        self._numpy = Entrant.of(find_devices(FALLBACK_BACKEND)[0])
        self.outputs(self._numpy)  # A task that numpy cannot run is an error, and not a finding.
        self.operations = self._entry(self._numpy).operations

    def outputs(self, entrant: Entrant) -> Values:
        """Return the results of an entrant that must not fail."""
        entry = self._entry(entrant)
        if entry.failure:
            raise entry.failure
        return entry.outputs

    def judge(
        self, entrants: Sequence[Entrant], baseline: Baseline, trusted: Entrant
    ) -> list[DeviceResult]:
        """Time and check the entrants. `trusted` computes whatever `baseline` cannot show."""
        entries = {entrant: self._entry(entrant) for entrant in (*entrants, self._numpy)}
        turns = timing.take_turns(
            {x: entry.turn for x, entry in entries.items()}, _SECONDS, is_brief=True
        )
        quartiles = {
            entrant: np.quantile(np.concatenate(times), [0.25, 0.5, 0.75]).tolist()
            for entrant, times in turns.items()
            if times
        }
        expected = {
            slot: x
            for slot in baseline.expected
            if (x := numbers(baseline.expected, slot)) is not None
        }
        doubt = why_inconclusive({slot.name: x for slot, x in expected.items()})
        feeds = [
            x for slot in self._task.given if (x := numbers(self._task.given, slot)) is not None
        ]

        def judged(entrant: Entrant) -> DeviceResult:
            entry, limits = entries[entrant], replace(self._limits, precision=entrant.precision)

            def culprit() -> Culprit | None:
                return self._search(baseline, trusted).culprit(entrant, limits)

            if entry.failure:
                return DeviceResult(entrant.name, "failed", str(entry.failure), culprit=culprit())
            own, fallbacks = op_counts(entry.runner.report, entry.runner.state.policy)
            if fallbacks and not own:
                note = entry.runner.state.policy.broken.get(entrant.devices[0])
                return DeviceResult(entrant.name, "unused", note or "it takes none of the ops")
            errors = {x: largest_error(entry.outputs[x].numpy(), expected[x]) for x in expected}
            low, median, high = quartiles[entrant]
            result = DeviceResult(
                entrant.name,
                "inconclusive" if doubt else "ok",
                doubt,
                compile_seconds=max(entry.first_seconds - median, 0.0),
                run_seconds=median,
                spread_seconds=high - low,
                speed_up=quartiles[self._numpy][1] / (median or 1),
                error=max(errors.values(), default=0.0),
                ops=own,
                fallbacks=fallbacks,
            )
            wrong = [
                self._task.name_of(slot) or slot.name
                for slot, error in errors.items()
                if error > limits.limit(self._task.name_of(slot), expected[slot], feeds)
            ]
            if not wrong:
                return result
            found = culprit()
            note = "" if found else f"'{wrong[0]}' differs, but each op agrees with {trusted.name}"
            return replace(result, status="mismatch", note=note, culprit=found)

        return [*map(judged, entrants)]
