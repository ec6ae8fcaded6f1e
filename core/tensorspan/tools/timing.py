"""Timing a call that waits for its device."""

from __future__ import annotations

import time
from collections.abc import Callable

_MOST_CALLS = 1000


def timed_calls(call: Callable[[], object], least: int, seconds: float = 0.3) -> list[float]:
    """The time of each of at least `least` calls, repeated until `seconds` have passed."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < least or (time.perf_counter() < end and len(times) < _MOST_CALLS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def duration(seconds: float | None) -> str:
    """Three digits and a unit, or a dash for what was not measured."""
    if seconds is None:
        return "-"
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"
