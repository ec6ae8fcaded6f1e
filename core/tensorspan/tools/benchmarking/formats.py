"""A benchmark as JSON, CSV, Markdown or HTML. In each, names from a model stay plain text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable

from tensorspan.errors import printable, require
from tensorspan.tools.benchmarking.page import page
from tensorspan.tools.benchmarking.results import Benchmark
from tensorspan.tools.benchmarking.table import NUMBERS, setup, table
from tensorspan.tools.json_text import as_json

_CSV_COLUMNS = (
    "workload size device status first median p90 p99 spread runs threads throughput peak_bytes "
    "error fallbacks standing change earlier_median note"
).split()


def format_benchmark(benchmark: Benchmark, format: str) -> str:
    """Return a report in the format "json", "csv", "markdown" or "html"."""
    require(format in _WRITERS, f"there is no format '{format}'; these are: {', '.join(_WRITERS)}")
    return _WRITERS[format](benchmark)


def _csv(benchmark: Benchmark) -> str:
    text = io.StringIO()
    # Quoting all text keeps a spreadsheet that splits at semicolons from splitting a name.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_CSV_COLUMNS)
    for row in benchmark.as_dict()["results"]:
        writer.writerow(_no_formula(row[name]) for name in _CSV_COLUMNS)
    return text.getvalue()


def _no_formula(cell: object) -> object:
    """A spreadsheet runs a cell that starts as a formula does, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return cell
    return re.sub(r"(^|;)(?= *[=+@-])", r"\1'", printable(cell))


def _markdown(benchmark: Benchmark) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rows = table(benchmark)
    columns = [*rows[0]] if rows else []
    lines = [line(columns), line("---:" if name in NUMBERS else "---" for name in columns)]
    lines += [line(map(_no_markup, row.values())) for row in rows]
    facts = [f"- {_no_markup(f'{name}: {text}')}" for name, text in setup(benchmark).items()]
    return "\n".join([*lines, "", *facts, ""])


def _no_markup(text: str) -> str:
    """Escape whatever could start markup, a link or a mention."""
    return re.sub(r"[\\`*_\[\]<>|&~#!$@]|:(?=\S)(?!\d)|(?<=www)\.", r"\\\g<0>", printable(text))


_WRITERS: dict[str, Callable[[Benchmark], str]] = {
    "json": lambda benchmark: as_json(benchmark.as_dict()) + "\n",
    "csv": _csv,
    "markdown": _markdown,
    "html": page,
}
