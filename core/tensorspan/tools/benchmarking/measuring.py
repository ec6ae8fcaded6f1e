"""Measuring all contenders on one model at one size."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorspan.dtypes import NDArray
from tensorspan.errors import UnavailableError
from tensorspan.tools import timing
from tensorspan.tools.benchmarking.results import Measurement
from tensorspan.tools.differences import Limits, largest_error, why_inconclusive
from tensorspan.tools.peers.process import LocalWorker, WorkerProcess

_VALUES_IN_AN_EXCERPT = 32


@dataclass(frozen=True, eq=False)
class Contender:
    """One row's engine: a script, the keywords of its `Engine`, and where to run it."""

    name: str
    script: str
    arguments: Mapping[str, Any]
    start: Callable[[], WorkerProcess | LocalWorker]
    precision: str | None = None


@dataclass(frozen=True)
class Case:
    """One model at one size. `blank` is the row that each contender's figures are filled into."""

    blank: Measurement
    feeds: Mapping[str, NDArray]
    outputs: Sequence[str]
    limits: Limits
    judge: Contender
    contenders: Sequence[Contender]


class _Entry:
    """A contender at work. After its first failure it is closed, and answers None to everything."""

    def __init__(self, contender: Contender, case: Case) -> None:
        self.contender, self.failure = contender, ""
        self.later_results: Any = None
        """For the judge, the results of one more run, which show whether the model is random."""
        self._worker: WorkerProcess | LocalWorker | None = contender.start()
        self._opening = contender.script, dict(contender.arguments), dict(case.feeds)

    def ask(self, method: str, *arguments: Any) -> Any:
        try:
            return self._worker.ask(method, *arguments) if self._worker else None
        except UnavailableError as error:
            self.failure = str(error)
            self.close()
            return None

    def begin(self) -> None:
        self.version = self.ask("open", *self._opening)
        self.first = self.ask("first_run")
        self.results = self.ask("results")

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None


def measure(
    case: Case, seconds: float, threads: int, show: Callable[[str], None]
) -> tuple[list[Measurement], dict[str, str]]:
    """Return a row for each contender, and the versions that their engines report."""
    label = f"{case.blank.title} {case.blank.size}".strip()
    with contextlib.ExitStack() as stack:
        entries: dict[Contender, _Entry] = {}
        # They start one after another, so that no first run shares the machine.
        for contender in dict.fromkeys([case.judge, *case.contenders]):
            show(f"{label}: starting {contender.name}")
            entry = stack.enter_context(contextlib.closing(_Entry(contender, case)))
            entry.begin()
            entries[contender] = entry
            if contender is case.judge:
                entry.later_results = entry.ask("results")
            if contender not in case.contenders:
                entry.close()
        judge, playing = entries[case.judge], [entries[x] for x in case.contenders]

        def take_turns(*request: Any) -> dict[_Entry, list[list[float]]]:
            asks = {x: functools.partial(x.ask, *request) for x in playing}
            return timing.take_turns(asks, seconds)

        show(f"{label}: taking turns")
        turns = take_turns("turn")
        threaded = take_turns("threaded_turn", threads) if threads > 1 else {}
        rows = []
        for entry in playing:
            figures = {"peak_bytes": entry.ask("peak_bytes"), **(entry.ask("details") or {})}
            row = replace(case.blank, device=entry.contender.name, threads=threads)
            if entry.failure:
                rows.append(replace(row, status="failed", note=entry.failure))
                continue
            row = replace(row, first=entry.first, turns=turns[entry], **figures)
            rows.append(
                _checked(replace(row, threaded_turns=threaded.get(entry, [])), entry, judge, case)
            )
    return rows, {x.contender.name: x.version for x in playing if x.version}


def _checked(row: Measurement, entry: _Entry, judge: _Entry, case: Case) -> Measurement:
    """Return `row` with its error against the judge's results, and the verdict on that."""
    if judge.later_results is None:
        return replace(row, status="inconclusive", note=f"{judge.contender.name} gave no results")
    if len(entry.results) != len(case.outputs):
        note = f"it gave {len(entry.results)} outputs, and not {len(case.outputs)}"
        return replace(row, status="mismatch", note=note)
    expected = {
        name: x for name, x in zip(case.outputs, judge.results, strict=True) if x is not None
    }
    actual = {
        name: x for name, x in zip(case.outputs, entry.results, strict=True) if name in expected
    }
    rules = replace(case.limits, precision=entry.contender.precision)
    limits = {name: rules.limit(name, x, case.feeds.values()) for name, x in expected.items()}
    errors = {name: largest_error(actual[name], x) for name, x in expected.items()}
    row = replace(row, error=max(errors.values(), default=0.0), limits=[*limits.values()])
    later = dict(zip(case.outputs, judge.later_results, strict=True))
    changing = {
        name for name, x in expected.items() if largest_error(later[name], x) > limits[name]
    }
    differing = [name for name in expected if errors[name] > limits[name]]
    if wrong := [name for name in differing if name not in changing]:
        return replace(row, status="mismatch", note=f"'{wrong[0]}' differs from numpy's")
    doubt = f"'{differing[0]}' changes with each run" if differing else why_inconclusive(expected)
    excerpts = [[] if name in changing else _excerpt(x) for name, x in actual.items()]
    return replace(row, status="inconclusive" if doubt else "ok", note=doubt, excerpts=excerpts)


def _excerpt(array: NDArray) -> list[float]:
    """Return values from places that are spread evenly over `array`."""
    places = np.linspace(0, array.size - 1, min(array.size, _VALUES_IN_AN_EXCERPT)).astype(int)
    return [float(x) for x in array.ravel()[places]]
