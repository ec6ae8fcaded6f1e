"""Measurements as one HTML page, which needs no script and no other file."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from html import escape

from tensorspan.tools.benchmarking import Measurement
from tensorspan.tools.timing import duration

_COLOURS = ("#4269d0", "#efb118", "#3ca951", "#a463f2", "#ff725c", "#6cc5b0")
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { font-size: 1.05rem; margin: 1.6rem 0 .2rem }
table { width: 100%; border-collapse: collapse; table-layout: fixed }
th { font-weight: normal; opacity: .65; font-size: .85rem }
th, td { padding: .12rem .5rem .12rem 0; text-align: right; font-variant-numeric: tabular-nums }
tr > :nth-child(-n+2) { text-align: left; overflow-wrap: anywhere }
tr > :nth-child(2) { width: 42% }
.bar { height: 1rem; min-width: 2px; border-radius: 2px }
.wrong { color: #d22 }
dl { display: grid; grid-template-columns: max-content auto; gap: 0 1rem }
dd { margin: 0 }
"""
_COLUMNS = ("device", "speed (longer is faster)", "median", "spread", "build", "error")


def benchmark_page(results: Sequence[Measurement], descriptions: Mapping[str, str]) -> str:
    colours = dict(zip(descriptions, itertools.cycle(_COLOURS)))
    devices = "".join(f"<dt>{escape(a)}</dt><dd>{escape(b)}</dd>" for a, b in descriptions.items())
    charts = [
        _chart(title, list(rows), colours)
        for title, rows in itertools.groupby(results, lambda result: result.title)
    ]
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width"><title>tensorspan bench</title>'
        f"<style>{_STYLE}</style><h1>tensorspan bench</h1><dl>{devices}</dl>"
        "<p>Inputs and results stay on the device. The spread is the distance between the "
        "quartiles, and the error is against the numpy backend.</p>\n"
        + "\n".join(charts)
        + "</html>\n"
    )


def _chart(title: str, rows: Sequence[Measurement], colours: Mapping[str, str]) -> str:
    fastest = min((row.median for row in rows if row.status == "ok" and row.median), default=0.0)
    header = "".join(f"<th>{name}</th>" for name in _COLUMNS)
    body = "".join(_row(row, fastest, colours[row.device]) for row in rows)
    return f"<h2>{escape(title)}</h2><table><tr>{header}</tr>{body}</table>"


def _row(row: Measurement, fastest: float, colour: str) -> str:
    if row.status == "ok" and row.median:
        bar = (
            f'<div class="bar" style="width:{fastest / row.median:.1%};background:{colour}"></div>'
        )
    else:
        bar = f'<span class="wrong">{row.status} {escape(row.note)}</span>'
    cells = [
        escape(row.device),
        bar + f"{row.fallbacks} ops fell back" * bool(row.fallbacks),
        *map(duration, (row.median, row.spread, row.build)),
        "-" if row.error is None else f"{row.error:.1g}",
    ]
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
