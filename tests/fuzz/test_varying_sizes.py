"""Differential fuzzing of symbolic sizes: one session at many sizes, against a fresh exact plan.

The long mode takes the same settings as that of `test_random_graphs.py`. A failure prints the
graph's number, which `faults(number, device)` runs alone.
"""

import os
import random
from collections import Counter

import numpy as np
import pytest

import tensorspan as ts
from tensorspan.backend import sizes
from tensorspan.testing.tolerance import EXACT, Tolerance, difference
from tests.fuzz.sized_graphs import SizedBuilder

QUICK = {"numpy": 30, "reference": 3, "opencl": 1}
LONG = int(os.environ.get("FUZZ_GRAPHS", 0))
SEED = int(os.environ.get("FUZZ_SEED", 0))
DEVICES = os.environ.get("FUZZ_DEVICES", ",".join(QUICK)).split(",")
GRAPHS_IN_A_TEST = 250
# The range that a device compiles for ends at a power of two, from 256 on.
EDGES = [(256, 2), (257, 3), (128, 3), (129, 2), (512, 2), (513, 2)]


def sizes_to_try(draw):
    """Two usual pairs, which bring in the symbols, and then the awkward ones among others."""
    usual = [tuple(draw.sample(range(3, 18), 2)) for _ in range(6)]
    awkward = [tuple(draw.sample([n, draw.randint(2, 9)], 2)) for n in (0, 1, 2)]
    later = [
        *usual[2:],
        *awkward,
        (draw.randint(2, 9),) * 2,
        *draw.choice([EDGES[:2], EDGES[2:4], EDGES[4:]]),
    ]
    return usual[:2] + draw.sample(later, len(later))


def outcome(session, fetches, feeds):
    try:
        return session.run(fetches, feeds)
    except ts.errors.InvalidArgumentError as error:
        return str(error)


def faults(number, device, counts=None):
    """What one graph gets wrong. `counts` gains the runs that needed a plan, and the others."""
    draw = random.Random(number)
    seeds = [draw.getrandbits(32) for _ in range(draw.randint(2, 7))]
    places = [device, device, "numpy"] if draw.random() < 0.3 else []
    with ts.Graph().as_default(), ts.Session(devices=[device], fallback=False) as session:
        try:
            graph = SizedBuilder(seeds, places)
        except ValueError:
            return  # Its shapes are wrong at every size.
        checks = [(r.tensor, Tolerance(r.epsilons, r.epsilons * r.scale)) for r, _ in graph.rounded]
        checks += [(tensor, EXACT) for tensor in graph.results]
        fetches = [tensor for tensor, _ in checks]
        for pair in sizes_to_try(draw):
            feeds = graph.feeds_at(*pair)
            found = outcome(session, fetches, feeds)
            if not isinstance(found, str):
                feeds |= zip([tensor for _, tensor in graph.rounded], found, strict=False)
                if counts is not None:
                    counts["planned" if session.last_run.stages_planned else "reused"] += 1
            with ts.Session(devices=["numpy", device], allow_soft_placement=True) as fresh:
                expected = outcome(fresh, fetches, feeds)
                if isinstance(found, str) and isinstance(expected, str) and found != expected:
                    # Of two invalid ops, either may be reported. Its message begins with its name.
                    blamed = session.graph.get_operation_by_name(found.split("'")[1])
                    expected = outcome(fresh, blamed.outputs, feeds)
            for fault in differences(checks, found, expected):
                yield "\n  ".join([f"graph {number} on {device} at {pair}: {fault}", *graph.steps])
                return


def differences(checks, found, expected):
    if isinstance(found, str) or isinstance(expected, str):
        if type(found) is not type(expected) or found != expected:
            yield f"{found!s:.300} instead of {expected!s:.300}"
        return
    for (tensor, tolerance), ours, right in zip(checks, found, expected, strict=True):
        if fault := difference(np.asarray(ours), np.asarray(right), tolerance):
            yield f"{tensor}: {fault}"


def shares():
    for device in DEVICES:
        count = LONG or QUICK.get(device, 1)
        for first in range(0, count, GRAPHS_IN_A_TEST):
            yield device, first, min(count - first, GRAPHS_IN_A_TEST)


@pytest.mark.parametrize(("query", "first", "count"), list(shares()))
def test_random_graphs_at_many_sizes(query, first, count):
    if not any(query in (x.name, x.backend, x.type.lower()) for x in ts.list_devices()):
        pytest.skip(f"this machine has no {query} device")
    counts, start = Counter(), SEED * 10**9 + first
    found = [x for number in range(start, start + count) for x in faults(number, query, counts)]
    assert not found, "\n".join(found)
    if count >= QUICK["numpy"]:
        assert counts["reused"] > counts["planned"] / 4, "few runs used a sized stage"


def test_the_fuzzer_finds_a_missing_guard(monkeypatch):
    monkeypatch.setattr(sizes.Symbols, "guard_never_negative", lambda symbols, size: None)

    def fails(number):
        try:
            return any(faults(number, "numpy"))
        except ts.errors.InternalError:
            return True

    assert any(map(fails, range(200)))
