"""Every program op on a few natural shapes, beside eager PyTorch. It prints the worst rows last.

Each case is one program, called without a session. On a CPU, the quickest of our devices counts.
Choose the machine with `-k gpu` or `-k cpu`, and ops with `SWEEP_OPS="cumsum sort"`.
"""

import functools
import importlib
import os
import statistics

import numpy as np
import pytest

import tensorspan as ts
from tensorspan.backend import PROGRAM_OPS, trace
from tensorspan.tools import timing

torch = pytest.importorskip("torch")
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
cases = importlib.import_module("benchmarks.sweep_cases").cases

SIDES, TURN_SECONDS = {"gpu": 4096, "cpu": 1536}, {"gpu": 0.002, "cpu": 0.01}
# The first draws other numbers. Long products near 1 are mostly rounding, in any order.
NOT_COMPARED = ("random_bits", "reduce_prod", "cumprod")


def our_call(device, case):
    """Return a function that runs the case on `device` and waits, or None if it is declined."""
    program = trace(case.ours, *case.arrays)
    if any(device.supports(node) is not True for node in program.nodes):
        return None
    compiled, buffers = device.compile(program), [*map(device.upload, case.arrays)]

    def call():
        (result,) = compiled(*buffers)
        device.wait()
        return result

    return call


def their_call(kind, case):
    tensors = [torch.from_numpy(x).to("cuda" if kind == "gpu" else "cpu") for x in case.arrays]

    def call():
        result = case.theirs(*tensors)
        if kind == "gpu":
            torch.cuda.synchronize()
        return result

    return call


def check(case, found, expected):
    found = torch.from_numpy(np.array(found)).to(expected.device).reshape(expected.shape).double()
    error = float((found - expected.double()).norm() / max(expected.double().norm(), 1))
    assert error < 1e-3, f"{case.op}, {case.detail} is off by {error:.2g}"


@pytest.mark.parametrize("kind", SIDES)
def test_sweep(kind, request):
    if kind == "gpu":
        devices = [request.getfixturevalue("gpu")]
    else:
        devices = [x for x in ts.list_devices() if x.type == "CPU" and x.costs]
    wanted, rows = set(os.environ.get("SWEEP_OPS", "").split() or PROGRAM_OPS), []
    for case in (case for case in cases(SIDES[kind]) if case.op in wanted):
        calls = {x: call for x in devices if (call := our_call(x, case))}
        theirs = their_call(kind, case)
        for device, call in calls.items() if case.op not in NOT_COMPARED else ():
            check(case, device.download(call()), theirs())
        turns = {x: functools.partial(timing.turn, call) for x, call in calls.items()}
        turns["PyTorch"] = functools.partial(timing.turn, theirs)
        times = timing.take_turns(turns, 3 * TURN_SECONDS[kind], 3, is_brief=True)
        *ours, peer = (min(map(statistics.median, each)) for each in times.values())
        rows.append((peer / min(ours), case.op, case.detail, min(ours) * 1e3, peer * 1e3))
        print("{1}, {2}: {0:.2f}".format(*rows[-1]), flush=True)

    assert {op for _, op, *_ in rows} == wanted, "some ops have no case"
    print(f"\nThe geometric mean of {len(rows)} rows is", end=" ")
    print(f"{statistics.geometric_mean(row[0] for row in rows):.2f}.\n")
    print("| op | shape | ours, ms | PyTorch, ms | ratio |\n| --- | --- | ---: | ---: | ---: |")
    for row in sorted(rows)[:40]:
        print("| `{1}` | {2} | {3:.3g} | {4:.3g} | {0:.2f} |".format(*row))
