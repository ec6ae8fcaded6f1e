"""A benchmark as one HTML page, which needs no script and no other file."""

from __future__ import annotations

import html
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from tensorspan.errors import printable
from tensorspan.tools.benchmarking.results import Benchmark, Measurement
from tensorspan.tools.benchmarking.table import NUMBERS, setup, table
from tensorspan.tools.timing import duration

_COLOURS = ("#4269d0", "#e69f00", "#3ca951", "#a463f2", "#ff725c", "#6cc5b0", "#9c6b4e", "#ff8ab7")
_OPS_SHOWN = 6
# The edges of the plot's area, in the units of its SVG.
_LEFT, _RIGHT, _TOP, _BOTTOM = 110, 830, 14, 200
_STYLE = """
:root { color-scheme: light dark; font: 14px/1.5 system-ui, sans-serif }
body { max-width: 66rem; margin: 1.5rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.5rem } h2 { font-size: 1.2rem; margin: 1.6rem 0 .4rem }
h3 { font-size: 1rem; margin: 1.2rem 0 .3rem }
.scrolls { overflow-x: auto }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, dt, small { font-weight: normal; opacity: .7 }
th, td { padding: .1rem .9rem .1rem 0; text-align: left; white-space: nowrap }
td:last-child { white-space: normal }
.number { text-align: right } .wrong { color: #d22 }
.starts td { border-top: 1px solid #8884 }
.key { display: inline-block; width: .7em; height: .7em; margin-right: .4em; border-radius: 2px }
.bar { height: .45rem; min-width: 2px; border-radius: 2px }
td .bar { height: .8rem } td:has(.bar) { width: 7rem; min-width: 4rem }
.columns { display: grid; grid-template-columns: repeat(auto-fit, minmax(13rem, 1fr)); gap: 1.5rem }
.op { margin-top: .2rem; display: flex; justify-content: space-between; gap: .5rem }
.op small { white-space: nowrap }
svg { width: 100% } svg text { fill: currentColor; font-size: 12px } svg line { stroke: #8884 }
dl { display: grid; grid-template-columns: max-content auto; gap: 0 1rem } dd { margin: 0 }
"""


def page(benchmark: Benchmark) -> str:
    """Return the page, which has a section for each model."""
    names = dict.fromkeys(row.device for row in benchmark.results)
    colours = dict(zip(names, itertools.cycle(_COLOURS)))
    models: dict[str, list[tuple[Measurement, dict[str, str]]]] = {}
    for row, cells in zip(benchmark.results, table(benchmark), strict=True):
        models.setdefault(row.title, []).append((row, cells))
    parts = []
    for title, pairs in models.items():
        rows = [row for row, _ in pairs]
        parts += [f"<h2>{_text(title)}</h2>", _table(pairs, colours), _plot(rows, colours)]
        parts += [_profiles(size, each, colours) for size, each in _by_size(rows).items()]
    facts = (f"<dt>{_text(a)}</dt><dd>{_text(b)}</dd>" for a, b in setup(benchmark).items())
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width"><title>tensorspan bench</title>'
        f"<style>{_STYLE}</style><h1>tensorspan bench</h1>\n"
        + "\n".join(parts)
        + f"\n<h2>Measured on</h2><dl>{''.join(facts)}</dl>"
        "<p>A longer bar in a table is faster. The error is against the numpy backend.</p></html>\n"
    )


def _text(text: str) -> str:
    return html.escape(printable(text))


def _key(name: str, colours: Mapping[str, str]) -> str:
    return f'<span class="key" style="background:{colours[name]}"></span>{_text(name)}'


def _bar(share: float, colour: str) -> str:
    return f'<div class="bar" style="width:{share:.1%};background:{colour}"></div>'


def _by_size(rows: Iterable[Measurement]) -> dict[str, list[Measurement]]:
    groups: dict[str, list[Measurement]] = {}
    for row in rows:
        groups.setdefault(row.size, []).append(row)
    return groups


def _right_median(row: Measurement) -> float:
    """Return the row's median, or 0 if it has none. The time of a wrong result is not drawn."""
    return (row.median or 0.0) * (row.status != "mismatch")


def _table(pairs: Sequence[tuple[Measurement, dict[str, str]]], colours: Mapping[str, str]) -> str:
    def cell(tag: str, column: str, content: str) -> str:
        kind = ' class="number"' * (column in NUMBERS)
        return f"<{tag}{kind}>{content}</{tag}>"

    columns = [name for name in pairs[0][1] if name != "model"]
    columns.insert(columns.index("contender") + 1, "")
    lines = ["<tr>" + "".join(cell("th", name, name) for name in columns)]
    groups = _by_size(row for row, _ in pairs)
    for row, cells in pairs:
        contents = {name: _text(text) for name, text in cells.items()}
        contents |= {"contender": _key(row.device, colours), "": ""}
        if median := _right_median(row):
            fastest = min(filter(None, map(_right_median, groups[row.size])))
            contents[""] = _bar(fastest / median, colours[row.device])
        kinds = "starts " * (row is groups[row.size][0]) + "wrong" * (not row.ok)
        lines.append(f'<tr class="{kinds}">' + "".join(cell("td", x, contents[x]) for x in columns))
    return f'<div class="scrolls"><table>{"".join(lines)}</table></div>'


def _log_scale(values: Sequence[float], start: float, end: float) -> Callable[[float], float]:
    """Return the function that spreads `values` from `start` to `end`, by their logarithms."""
    low, span = min(values), math.log(max(values) / min(values))
    return lambda value: start + (end - start) * (math.log(value / low) / span if span else 0.5)


def _plot(rows: Sequence[Measurement], colours: Mapping[str, str]) -> str:
    """Plot each contender's median against the number of elements in the inputs."""
    points = sorted((x for x in rows if _right_median(x) and x.elements), key=lambda x: x.elements)
    sizes = {row.elements: row.size for row in points}
    if len(sizes) < 2:
        return ""
    medians = [*map(_right_median, points)]
    decades = range(math.floor(math.log10(min(medians))), math.ceil(math.log10(max(medians))) + 1)
    steps = [step * 10.0**power for power in decades for step in (1, 2, 5)]
    low = max(x for x in steps if x <= min(medians) * 1.001)
    ticks = [x for x in steps if low <= x <= min(y for y in steps if y >= max(medians) * 0.999)]
    across, up = _log_scale([*sizes], _LEFT, _RIGHT), _log_scale(ticks, _BOTTOM, _TOP)

    marks = [
        f'<line x1="{_LEFT - 30}" x2="{_RIGHT + 30}" y1="{up(x):.1f}" y2="{up(x):.1f}"/>'
        f'<text x="{_LEFT - 38}" y="{up(x) + 4:.1f}" text-anchor="end">{duration(x)}</text>'
        for x in ticks[:: 1 + len(ticks) // 10]
    ]
    # A size that is too long to fit under its point is given by its count of elements.
    marks += [
        f'<text x="{across(count):.1f}" y="{_BOTTOM + 22}" text-anchor="middle">'
        f"{_text(size) if len(size) <= 20 else f'{count:,} elements'}</text>"
        for count, size in sizes.items()
    ]
    names = dict.fromkeys(row.device for row in rows if _right_median(row))
    for name in names:
        own = [(across(x.elements), up(_right_median(x))) for x in points if x.device == name]
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in own)
        dots = "".join(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3"/>' for x, y in own)
        marks.append(
            f'<g fill="{colours[name]}" stroke="{colours[name]}" stroke-width="2">'
            f'<polyline fill="none" points="{path}"/>{dots}</g>'
        )
    return (
        "<h3>Median latency against size <small>(both axes are logarithmic)</small></h3>"
        + " &emsp; ".join(_key(name, colours) for name in names)
        + f'<svg viewBox="0 0 920 230" role="img" aria-label="latency">{"".join(marks)}</svg>'
    )


def _profiles(size: str, rows: Sequence[Measurement], colours: Mapping[str, str]) -> str:
    """Show where each contender's time goes, side by side and on one scale."""
    profiles = {}
    for row in (x for x in rows if x.op_seconds):
        ops = [*row.op_seconds.items()]
        rest = [("all others", sum(seconds for _, seconds in ops[_OPS_SHOWN:]))]
        profiles[row.device] = ops[:_OPS_SHOWN] + rest * (len(ops) > _OPS_SHOWN)
    if not profiles:
        return ""
    longest = max(seconds for ops in profiles.values() for _, seconds in ops) or 1
    columns = [
        f"<div>{_key(name, colours)}"
        + "".join(
            f'<div class="op">{_text(op)} <small>{duration(seconds)}</small></div>'
            + _bar(seconds / longest, colours[name])
            for op, seconds in ops
        )
        + "</div>"
        for name, ops in profiles.items()
    ]
    heading = f"<h3>Where the time goes <small>{_text(size)}</small></h3>"
    return f'{heading}<div class="columns">{"".join(columns)}</div>'
