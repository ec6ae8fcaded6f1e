"""A benchmark as rows of text, which the terminal, Markdown and the page all show."""

from __future__ import annotations

from tensorspan.tools.benchmarking.results import Benchmark, Measurement
from tensorspan.tools.differences import show_error
from tensorspan.tools.timing import duration

NUMBERS = ("first run", "median", "p90", "p99", "runs/s", "memory", "error")
"""The columns that are aligned to the right."""


def table(benchmark: Benchmark) -> list[dict[str, str]]:
    """Return each row's cells by their columns. A column that is empty throughout is left out."""
    rows = [_cells(benchmark, row) for row in benchmark.results]
    return [{name: row[name] for name in row if any(x[name] for x in rows)} for row in rows]


def setup(benchmark: Benchmark) -> dict[str, str]:
    """Return the facts about the machine and the contenders, with those of an earlier run."""
    earlier = benchmark.earlier_setup
    return {
        name: f"{text} (earlier: {earlier[name]})" if name in earlier else text
        for name, text in (benchmark.machine | benchmark.devices).items()
    }


def _cells(benchmark: Benchmark, row: Measurement) -> dict[str, str]:
    note = row.note or f"{row.fallbacks} ops fell back" * bool(row.fallbacks)
    change: str = row.change
    if row.median and row.earlier_median:
        change += f" ({row.median / row.earlier_median - 1:+.0%})"
    return {
        "model": row.title,
        "size": row.size,
        "contender": row.device,
        "first run": duration(row.first),
        "median": duration(row.median),
        "p90": duration(row.p90),
        "p99": duration(row.p99),
        "runs/s": f"{float(f'{row.throughput:.3g}'):g}" if row.throughput else "-",
        "memory": f"{row.peak_bytes / 2**20:.0f} MiB" if row.peak_bytes else "-",
        "error": show_error(row.error),
        "speed": benchmark.standing(row),
        "change": change,
        "result": row.status + f": {note}" * bool(note),
    }
