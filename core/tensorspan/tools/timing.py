"""The one way in which calls are timed: contenders take short turns, round after round.

A machine's speed drifts, so times that were taken a minute apart cannot be compared. Taking turns
spreads the drift over all contenders. The calls of one turn share that moment's noise, so it is the
turns, and not the calls, that count as independent when two contenders are compared.

A peer's process runs this file by its path, so it must import nothing of tensorspan.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Key = TypeVar("Key")

_MOST_CALLS_IN_A_TURN = 250
# After its last call, a BLAS keeps the cores spinning for up to this long, which slows the next
# contender.
_LONGEST_WARM_UP = 0.2
# With 8 turns each, two equal contenders pass this share once in about 200 comparisons.
_DECISIVE_SHARE = 0.9

clock = time.perf_counter


def timed(call: Callable[[], object]) -> float:
    """Return the seconds that one call takes. The call must wait for its device."""
    start = clock()
    call()
    return clock() - start


def warm_up(call: Callable[[], object], seconds: float = _LONGEST_WARM_UP) -> None:
    """Repeat `call` for `seconds`, without timing it."""
    end = clock() + seconds
    while clock() < end:
        call()


def turn(call: Callable[[], object], seconds: float) -> list[float]:
    """Warm up, and return the time of each call that then starts within `seconds`, at least one."""
    warm_up(call, min(4 * seconds, _LONGEST_WARM_UP))
    end, times = clock() + seconds, [timed(call)]
    while clock() < end and len(times) < _MOST_CALLS_IN_A_TURN:
        times.append(timed(call))
    return times


def threaded_turn(call: Callable[[], object], seconds: float, threads: int) -> list[float]:
    """Call from several threads at once. The one time returned is the turn's, over its calls."""

    def calls_until(end: float) -> int:
        count = 0
        while not count or clock() < end:
            call()
            count += 1
        return count

    warm_up(call, min(4 * seconds, _LONGEST_WARM_UP))
    with ThreadPoolExecutor(threads) as pool:
        start = clock()
        calls = sum(pool.map(calls_until, [start + seconds] * threads))
        return [(clock() - start) / calls]


def take_turns(
    contenders: Mapping[Key, Callable[[float], list[float]]],
    seconds: float,
    rounds: int = 8,
    is_brief: bool = False,
) -> dict[Key, list[list[float]]]:
    """Time each contender for about `seconds` in all, and return the times of each of its turns.

    A contender is a function that takes one turn of a given length. It leaves the contest by
    returning no times. If the contest `is_brief`, it also leaves once its `seconds` are used up.
    """
    turns: dict[Key, list[list[float]]] = {key: [] for key in contenders}
    playing = [*contenders]
    for _ in range(rounds):
        for key in [*playing]:
            if times := contenders[key](seconds / rounds):
                turns[key].append(times)
            if not times or (is_brief and sum(map(sum, turns[key])) >= seconds):
                playing.remove(key)
        playing = playing[1:] + playing[:1]  # No contender always goes first.
    return turns


def is_slower(turns: Sequence[Sequence[float]], others: Sequence[Sequence[float]]) -> bool:
    """Return whether `turns` are slower than `others` by more than the noise.

    This is Mann and Whitney's test on the medians of the turns: in nine of ten pairs of one turn
    from each side, the first must be the slower.
    """
    ours, theirs = ([statistics.median(times) for times in side] for side in (turns, others))
    pairs = [a > b for a in ours for b in theirs]
    return bool(pairs) and sum(pairs) >= _DECISIVE_SHARE * len(pairs)


def duration(seconds: float | None) -> str:
    """Three digits and a unit, or a dash for what was not measured."""
    if seconds is None:
        return "-"
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"
