"""What a benchmark measured. Every format of report is written from a `Benchmark`."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
import os
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from tensorspan._engine.formats import disk
from tensorspan.errors import DataLossError, UnimplementedError, require
from tensorspan.tools.differences import largest_error
from tensorspan.tools.json_text import as_json
from tensorspan.tools.timing import is_slower

_VERSION = 1
_STATISTICS = ("median", "p90", "p99", "spread", "build", "throughput", "runs")


@dataclass(frozen=True)
class Measurement:
    """One contender on one model at one size. Times are in seconds, and None was not measured."""

    workload: str
    """The path of the model, or the name of the built-in workload."""
    title: str
    device: str
    """The contender: a device, "split", or a peer, and then its precision if it has one."""
    status: Literal["ok", "mismatch", "failed", "inconclusive"]
    note: str = ""
    size: str = ""
    """The shapes of the inputs."""
    elements: int = 0
    """How many elements the inputs have in all."""
    first: float | None = None
    turns: list[list[float]] = field(default_factory=list, repr=False)
    """The time of each call, in each of the contender's turns."""
    threads: int = 1
    threaded_turns: list[list[float]] = field(default_factory=list, repr=False)
    """With several threads, the length of each turn over the number of its calls."""
    peak_bytes: int | None = None
    """The most memory that the contender's process had resident."""
    device_bytes: dict[str, int] = field(default_factory=dict)
    """The planner's count of the memory needed on each device."""
    error: float | None = None
    fallbacks: int = 0
    """How many ops ran on another device, whose time the figures then include."""
    op_seconds: dict[str, float] = field(default_factory=dict, repr=False)
    """The time in a profiled run, by the types of the ops in each kernel, slowest first."""
    excerpts: list[list[float]] = field(default_factory=list, repr=False)
    """A few values of each output, by which a later run can tell that its results have changed."""
    limits: list[float] = field(default_factory=list, repr=False)
    """The largest error allowed in each output."""
    change: Literal["", "new", "same", "faster", "slower", "different results", "missing"] = ""
    """How this differs from an earlier run. `Benchmark.against` sets it."""
    earlier_median: float | None = None

    @property
    def ok(self) -> bool:
        """Whether the contender ran, gave no wrong result, and has not got worse."""
        return not {self.status, self.change} & {
            "mismatch",
            "failed",
            "slower",
            "different results",
        }

    def _quantile(self, share: float) -> float | None:
        return float(np.quantile(np.concatenate(self.turns), share)) if self.turns else None

    @property
    def median(self) -> float | None:
        """The median time of a call."""
        return self._quantile(0.5)

    @property
    def p90(self) -> float | None:
        """The time that 90% of the calls stayed within."""
        return self._quantile(0.9)

    @property
    def p99(self) -> float | None:
        """The time that 99% of the calls stayed within."""
        return self._quantile(0.99)

    @property
    def spread(self) -> float | None:
        """The distance between the quartiles."""
        low, high = self._quantile(0.25), self._quantile(0.75)
        return None if low is None or high is None else high - low

    @property
    def build(self) -> float | None:
        """How much longer the first run took than the median."""
        return max(self.first - self.median, 0.0) if self.first and self.median else None

    @property
    def throughput(self) -> float | None:
        """The calls that end in one second, when `threads` threads keep calling."""
        turns = self.turns if self.threads == 1 else self.threaded_turns
        mean = float(np.concatenate(turns).mean()) if turns else 0.0
        return 1 / mean if mean else None

    @property
    def runs(self) -> int:
        """How many calls were timed."""
        return sum(map(len, self.turns))


@dataclass(frozen=True)
class Benchmark:
    """The result of `bench`: a `Measurement` for each row, and what they were measured on."""

    machine: dict[str, str]
    devices: dict[str, str]
    """The hardware, driver or version of each contender."""
    results: list[Measurement]
    earlier_setup: dict[str, str] = field(default_factory=dict)
    """After `against`, the entries of `machine` and `devices` that were different then."""

    @property
    def ok(self) -> bool:
        """Whether no contender failed, gave a wrong result, or got worse since an earlier run."""
        return all(row.ok for row in self.results)

    def standing(self, row: Measurement) -> str:
        """Return "fastest", "tie", or how much slower `row` is than the best right result."""
        rivals = [
            x
            for x in self.results
            if (x.workload, x.title, x.size) == (row.workload, row.title, row.size)
            and x.status in ("ok", "inconclusive")
            and x.median
        ]
        if len(rivals) < 2 or not any(x is row for x in rivals):
            return ""
        best, *others = sorted(rivals, key=lambda x: x.median or 0)
        # A noisy row does not tie with the best if a row with a lower median has already lost.
        ties = [best, *itertools.takewhile(lambda x: not is_slower(x.turns, best.turns), others)]
        if any(x is row for x in ties):
            return "tie" if len(ties) > 1 else "fastest"
        return f"{(row.median or 0) / (best.median or 1):.3g}× slower"

    def against(self, earlier: Benchmark, threshold: float = 0.1) -> Benchmark:
        """Return these results, each with its `change` since `earlier`.

        A row is slower if its median has grown by more than the share `threshold`, and also by more
        than the noise. Rows that only `earlier` has are added as "missing".
        """
        require(threshold >= 0, "the threshold must not be negative")
        before = {_key(x): x for x in earlier.results if x.change != "missing"}
        require(
            any(_key(x) in before for x in self.results),
            "the earlier run has no row with the same model, size and contender",
        )
        rows = [_changed(x, before.pop(_key(x), None), threshold) for x in self.results]
        rows += [
            Measurement(*key[:3], "inconclusive", "not run", size=key[3], change="missing")
            for key in before
        ]
        now, then = self.machine | self.devices, earlier.machine | earlier.devices
        differing = {name: text for name, text in then.items() if now.get(name, text) != text}
        differing.pop("date", None)
        return replace(self, results=rows, earlier_setup=differing)

    def as_dict(self) -> dict[str, Any]:
        """Return this as plain data, in which each row has its statistics and its samples."""
        rows = [
            {name: getattr(x, name) for name in ("workload", "size", "device", *_STATISTICS)}
            | {"standing": self.standing(x), **dataclasses.asdict(x)}
            for x in self.results
        ]
        return {"version": _VERSION, "ok": self.ok, **vars(self), "results": rows}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write these results as JSON, for `load`."""
        disk.write_bytes(path, as_json(self.as_dict()).encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Benchmark:
        """Read results that `save` wrote, or that `--json` printed."""
        text = disk.read_bytes(path)
        try:
            data = json.loads(text)
            if data["version"] != _VERSION:
                raise UnimplementedError(
                    f"{path} has version {data['version']}; upgrade tensorspan"
                )
            return cls(dict(data["machine"]), dict(data["devices"]), [*map(_row, data["results"])])
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise DataLossError(f"{path} is not a saved benchmark: {error!r}") from None


def _row(data: dict[str, Any]) -> Measurement:
    fields = {x.name: data[x.name] for x in dataclasses.fields(Measurement)}
    for name in ("workload", "title", "device", "size"):
        fields[name] = str(fields[name])
    # JSON holds infinity and NaN as strings.
    for name in ("turns", "threaded_turns", "excerpts"):
        fields[name] = [[*map(float, values)] for values in fields[name]]
    fields["limits"] = [*map(float, fields["limits"])]
    fields["error"] = None if fields["error"] is None else float(fields["error"])
    if not all(times and all(map(math.isfinite, times)) for times in fields["turns"]):
        raise ValueError("a turn has no times")
    return Measurement(**fields)


def _key(row: Measurement) -> tuple[str, str, str, str]:
    return row.workload, row.title, row.device, row.size


def _changed(row: Measurement, earlier: Measurement | None, threshold: float) -> Measurement:
    if earlier is None or not earlier.median:
        return replace(row, change="new")
    if not row.median:
        return row
    ratio = row.median / earlier.median
    row = replace(row, earlier_median=earlier.median)
    if earlier.status == "ok" and _results_differ(row, earlier):
        return replace(row, change="different results")
    if ratio > 1 + threshold and is_slower(row.turns, earlier.turns):
        return replace(row, change="slower")
    if 1 / ratio > 1 + threshold and is_slower(earlier.turns, row.turns):
        return replace(row, change="faster")
    return replace(row, change="same")


def _results_differ(row: Measurement, earlier: Measurement) -> bool:
    """Each run may be off by its limit in the opposite direction, so twice that is allowed."""
    return any(
        largest_error(np.array(now), np.array(then)) > 2 * limit
        for now, then, limit in zip(row.excerpts, earlier.excerpts, row.limits, strict=False)
    )
