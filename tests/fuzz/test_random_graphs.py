"""Differential fuzzing: random graphs on each backend, against the reference.

The long mode takes its settings from the environment, and splits into tests for `-n auto`:

    FUZZ_GRAPHS=20000 FUZZ_SEED=1 FUZZ_DEVICES=numpy,opencl:0 pytest tests/fuzz -n auto

A failure prints the graph's recipe, which `faults([recipe], device)` runs alone.
"""

import dataclasses
import os
import random

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

import tensorspan as ts
from tensorspan.testing.tolerance import EXACT, Tolerance, difference
from tensorspan_numpy.kernels import BUILDERS
from tests.fuzz.graphs import Builder
from tests.fuzz.rules import RULES

QUICK = {"numpy": 150, "opencl": 10}
LONG = int(os.environ.get("FUZZ_GRAPHS", 0))
SEED = int(os.environ.get("FUZZ_SEED", 0))
DEVICES = os.environ.get("FUZZ_DEVICES", ",".join(QUICK)).split(",")
# Building a program is slow on some devices, so graphs share runs.
GRAPHS_IN_A_RUN = 5
GRAPHS_IN_A_TEST = 250
# A seed for each step, and whether to scatter the steps between the device and numpy.
RECIPES = st.tuples(st.lists(st.integers(0, 2**32), min_size=4, max_size=14), st.booleans())


def shares():
    for device in DEVICES:
        count = LONG or QUICK.get(device, 10)
        for first in range(0, count, GRAPHS_IN_A_TEST):
            yield device, first, min(count - first, GRAPHS_IN_A_TEST)


def distinct(recipes, salt):
    """Hypothesis repeats most of an example in the next, so every seed is made to depend on all."""
    mix = random.Random(repr((recipes, salt, SEED)))
    return [([mix.getrandbits(32) for _ in seeds], scattered) for seeds, scattered in recipes]


def run(recipes, device, given_values=None):
    """Each graph's builder, and its values: first the inexact ones, then the results."""
    with ts.Graph().as_default(), ts.Session(devices=[device], fallback=False) as session:
        builders, feeds = [], {}
        for i, (seeds, scattered) in enumerate(recipes):
            places = [device, device, "numpy"] if scattered and not given_values else []
            with ts.name_scope(f"graph{i}"):
                builders.append(Builder(seeds, RULES, places))
            feeds |= builders[i].feeds
            if given_values:
                read_as = [tensor for _, tensor in builders[i].rounded]
                feeds |= zip(read_as, given_values[i], strict=False)
        fetches = [[r.tensor for r, _ in x.rounded] + x.results for x in builders]
        return builders, session.run(fetches, feeds)


def faults(recipes, device):
    _, found = run(recipes, device)
    builders, expected = run(recipes, "reference", found)
    for recipe, builder, ours, right in zip(recipes, builders, found, expected, strict=True):
        checks = [
            (r.tensor, Tolerance(r.epsilons, r.epsilons * r.scale)) for r, _ in builder.rounded
        ]
        checks += [(tensor, EXACT) for tensor in builder.results]
        for (tensor, tolerance), x, y in zip(checks, ours, right, strict=True):
            if fault := difference(np.asarray(x), np.asarray(y), tolerance):
                yield "\n  ".join([f"{tensor} on {device}: {fault}", repr(recipe), *builder.steps])
                break


@pytest.mark.parametrize(("query", "first", "count"), list(shares()))
def test_random_graphs(query, first, count):
    if not any(query in (x.name, x.backend, x.type.lower()) for x in ts.list_devices()):
        pytest.skip(f"this machine has no {query} device")

    @seed(SEED * 10**9 + first)
    @settings(
        max_examples=-(-count // GRAPHS_IN_A_RUN),
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(RECIPES, min_size=GRAPHS_IN_A_RUN, max_size=GRAPHS_IN_A_RUN))
    def agree(recipes):
        found = list(faults(distinct(recipes, first), query))
        assert not found, "\n".join(found)

    agree()


@pytest.mark.parametrize(
    ("op", "wrong"),
    [
        ("maximum", lambda x, y, out=None: np.fmax(x, y)),
        ("tanh", lambda x, out=None: np.tanh(x) * x.dtype.type(1.0001)),
    ],
)
def test_the_fuzzer_finds_a_planted_fault(monkeypatch, op, wrong):
    monkeypatch.setitem(BUILDERS, op, dataclasses.replace(BUILDERS[op], build=lambda node: wrong))
    runs = (distinct([(range(14), False)], salt) for salt in range(500))
    assert any(fault for recipes in runs for fault in faults(recipes, "numpy"))
