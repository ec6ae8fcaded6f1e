"""The fixtures that every benchmark uses, and the table of ratios that ends a run."""

import time
from collections import defaultdict

import pytest

import tensorspan as ts

OURS = "tensorspan"
_WARM_UP_SECONDS = 0.1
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
        warm = time.perf_counter() + _WARM_UP_SECONDS
        while time.perf_counter() < warm:
            call()
        benchmark.group, benchmark.name = row, contender
        benchmark(call)
        median = benchmark.stats.stats.median
        pytestconfig.stash.setdefault(_MEDIANS, defaultdict(dict))[row][contender] = median
        return median

    return timed


def pytest_terminal_summary(terminalreporter, config):
    rows = config.stash.get(_MEDIANS, {})
    if rows:
        terminalreporter.section("medians in ms (and each over the row's first)")
    for row, medians in rows.items():
        first = next(iter(medians.values()))
        cells = [f"{name} {x * 1e3:.4g} ({x / first:.2f})" for name, x in medians.items()]
        terminalreporter.line(f"{row}: {', '.join(cells)}")
