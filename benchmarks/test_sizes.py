"""What a size never seen before costs, beside a repeat of it, on models whose sizes vary.

There are two figures for each model and device:

- *median*: after a dozen sizes, the median of a new size's time over that of its repeat.
- *mean*: over 1,000 sizes in a new session, the total time of the first runs, with all planning,
  over the total time of the repeats. An earlier session has left its kernels in the disk cache.

The decoder's past stays on the device. Other feeds and results are numpy arrays.
Choose a device with `-k numpy`, `-k pocl` or `-k gpu`.
"""

import functools
import itertools
import random
import statistics
import time

import pytest

import tensorspan as ts
from tensorspan.tools.workloads import varying

SIZES, SEEN_FIRST = 1000, 12
GPT2 = {"layers": 12, "width": 768, "heads": 12, "vocabulary": 50257}
DEVICES = {"numpy": ("numpy", "CPU"), "pocl": ("opencl", "CPU"), "gpu": ("opencl", "GPU")}


def shuffled(*ranges):
    return random.Random(0).sample([*itertools.product(*ranges)], SIZES)


MODELS = {
    "decoder": (varying.decoder, [(length,) for length in range(1, SIZES + 1)]),
    "encoder": (varying.encoder, shuffled(range(1, 9), range(4, 129))),
    "segmenter": (varying.segmenter, shuffled(range(64, 257), range(64, 257))),
    "training_step": (varying.training_step, shuffled(range(1, SIZES + 1))),
    "masked_matmul": (varying.masked_matmul, shuffled(range(1, 2049))),
}


@pytest.fixture(scope="module")
def table():
    rows = []
    yield rows
    print("\n\n| model | device | repeat, ms | median | mean | stages | runs that built |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for row in rows:
        print("| {} | {} | {:.2f} | {:.2f} | {:.2f} | {} | {} |".format(*row))


def timed(session, model, feeds):
    """The seconds of one run, and the results that it leaves on the device for the next."""
    start = time.perf_counter()
    if model.carried:
        logits, *kept = session.run(model.fetches, feeds, download=False)
        logits.numpy()
    else:
        _, kept = session.run(model.fetches, feeds), []
    return time.perf_counter() - start, kept


def runs(session, model, sizes, repeats):
    """For each size, its first run's report, and the seconds of that run and of each repeat."""
    feeds, kept = {}, []
    for size in sizes:
        carried = dict(zip(model.carried, kept, strict=False))
        reports, seconds = [], []
        for _ in range(1 + repeats):
            # A repeat gets new arrays too, so that neither run finds its feeds in a cache.
            feeds = {**feeds, **carried} if carried else model.feeds(*size)
            taken, kept = timed(session, model, feeds)
            reports.append(session.last_run), seconds.append(taken)
        yield reports[0], *seconds


def started(device):
    session = ts.Session(devices=[device], fallback=False)
    session.run(ts.global_variables_initializer())
    return session


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kind", DEVICES)
def test_a_new_size_against_its_repeat(table, kind, name):
    found = [x for x in ts.list_devices() if (x.backend, x.type) == DEVICES[kind]]
    if not found:
        pytest.skip(f"this machine has no {kind} device")
    build, sizes = MODELS[name]
    if (kind, name) == ("gpu", "decoder"):
        build = functools.partial(build, **GPT2)

    with ts.Graph().as_default():
        model = build()
        if kind != "numpy":
            with started(found[0]) as session:
                for _ in runs(session, model, sizes, repeats=0):
                    pass
        with started(found[0]) as session:
            reports, new, repeats = zip(*runs(session, model, sizes, repeats=1), strict=True)

    stages, builds = sum(x.stages_planned for x in reports), sum(x.builds > 0 for x in reports)
    median = statistics.median([a / b for a, b in zip(new, repeats, strict=True)][SEEN_FIRST:])
    mean = sum(new) / sum(repeats)
    table.append((name, kind, statistics.median(repeats) * 1e3, median, mean, stages, builds))
