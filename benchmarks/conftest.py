"""The fixtures that every benchmark uses, and the table of ratios that ends a run."""

import functools
import os
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import tensorspan as ts
from tensorspan.tools import timing

OURS = "tensorspan"
MODELS_VARIABLE = "TENSORSPAN_ONNX_MODELS"
_ROUNDS, _TURN_SECONDS = 11, 0.05
_MEDIANS = pytest.StashKey[dict]()


@pytest.fixture(scope="session")
def gpu():
    """The first GPU that OpenCL offers."""
    found = [d for d in ts.list_devices() if d.type == "GPU" and d.backend == "opencl"]
    return found[0] if found else pytest.skip("there is no OpenCL GPU")


@pytest.fixture(scope="session")
def onnx_model():
    """`onnx_model(name)` is the path `name/model.onnx` in the folder that the environment variable
    `TENSORSPAN_ONNX_MODELS` names. The benchmark is skipped without that file."""

    def path_of(name):
        if not (folder := os.environ.get(MODELS_VARIABLE)):
            pytest.skip(f"set {MODELS_VARIABLE} to a folder that has {name}/model.onnx")
        path = Path(folder, name, "model.onnx")
        return path if path.exists() else pytest.skip(f"there is no {path}")

    return path_of


@pytest.fixture
def measure(benchmark, pytestconfig):
    """`measure(row, contender, call)` times a call that waits for its device, and gives the median.

    A row's first contender is the one that the others are compared with.
    """

    def timed(row, contender, call):
        call()
        timing.warm_up(call)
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

    def timed(row, calls):
        contenders = {name: functools.partial(timing.turn, call) for name, call in calls.items()}
        turns = timing.take_turns(contenders, _ROUNDS * _TURN_SECONDS, _ROUNDS)
        rounds = np.array([[*map(statistics.median, each)] for each in turns.values()]).T
        first = rounds[:, :1]
        medians = dict(zip(calls, np.median(rounds / first, 0) * np.median(first), strict=True))
        pytestconfig.stash.setdefault(_MEDIANS, defaultdict(dict))[row] = medians

    return timed


def pytest_terminal_summary(terminalreporter, config):
    rows = config.stash.get(_MEDIANS, {})
    if rows:
        terminalreporter.section("medians in ms (and each over the row's first)")
    for row, medians in rows.items():
        first = next(iter(medians.values()))
        cells = [f"{name} {x * 1e3:.4g} ({x / first:.2f})" for name, x in medians.items()]
        terminalreporter.line(f"{row}: {', '.join(cells)}")
