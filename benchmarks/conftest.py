"""The fixtures that every benchmark uses, and the table of ratios that ends a run."""

import itertools
import statistics
import time
from collections import defaultdict

import numpy as np
import pytest

import tensorspan as ts

OURS = "tensorspan"
# After its last call, a BLAS keeps the cores spinning for up to 0.2 s.
_WARM_UP_SECONDS = 0.25
_TURN_SECONDS = 0.05
_ROUNDS = 11
_MEDIANS = pytest.StashKey[dict]()


@pytest.fixture(scope="session")
def gpu():
    """The first GPU that OpenCL offers."""
    found = [d for d in ts.list_devices() if d.type == "GPU" and d.backend == "opencl"]
    return found[0] if found else pytest.skip("there is no OpenCL GPU")


@pytest.fixture
def measure(benchmark, pytestconfig):
    """`measure(row, contender, call)` times a call that waits for its device, and gives the median.

    A row's first contender is the one that the others are compared with.
    """

    def timed(row, contender, call):
        call()
        _times(call, _WARM_UP_SECONDS)
        benchmark.group, benchmark.name = row, contender
        benchmark(call)
        median = benchmark.stats.stats.median
        pytestconfig.stash.setdefault(_MEDIANS, defaultdict(dict))[row][contender] = median
        return median

    return timed


@pytest.fixture
def measure_in_turns(pytestconfig):
    """`measure_in_turns(row, {contender: call})` is for contenders that differ by less than a
    shared machine's speed drifts. They take short turns, and are compared within each round."""

    def turn(call):
        _times(call, _WARM_UP_SECONDS)
        return statistics.median(_times(call, _TURN_SECONDS))

    def timed(row, calls):
        rounds = np.array([[turn(call) for call in calls.values()] for _ in range(_ROUNDS)])
        first = rounds[:, :1]
        medians = dict(zip(calls, np.median(rounds / first, 0) * np.median(first), strict=True))
        pytestconfig.stash.setdefault(_MEDIANS, defaultdict(dict))[row] = medians

    return timed


def _times(call, seconds):
    """The time of each call, for as many as start within `seconds`."""
    clock = [time.perf_counter()]
    while clock[-1] < clock[0] + seconds:
        call()
        clock.append(time.perf_counter())
    return [end - start for start, end in itertools.pairwise(clock)]


def pytest_terminal_summary(terminalreporter, config):
    rows = config.stash.get(_MEDIANS, {})
    if rows:
        terminalreporter.section("medians in ms (and each over the row's first)")
    for row, medians in rows.items():
        first = next(iter(medians.values()))
        cells = [f"{name} {x * 1e3:.4g} ({x / first:.2f})" for name, x in medians.items()]
        terminalreporter.line(f"{row}: {', '.join(cells)}")
