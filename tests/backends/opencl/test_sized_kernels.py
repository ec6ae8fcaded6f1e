"""Programs with symbolic sizes, against numpy on the same programs with ints."""

from dataclasses import replace

import numpy as np
import pytest

import tensorspan as ts
from tensorspan.backend import Array, trace
from tensorspan.backend import composites as c
from tensorspan.backend import primitives as p
from tensorspan.backend.discovery import devices_of
from tensorspan.backend.sizes import Symbols
from tensorspan.testing.programs import expanded
from tensorspan.tools.workloads import varying
from tensorspan_opencl.compiler import launches
from tensorspan_opencl.runtime import memory
from tensorspan_opencl.schedules import maps

SAME = {"strides": (1, 1), "dilations": (1, 1), "padding": ((1, 1), (1, 1))}
POOL = {"window": (3, 3), "strides": (2, 2), "padding": SAME["padding"]}
PAIRS = [(2, 2), (3, 2), (2, 17), (17, 3), (16, 16), (15, 33), (65, 18)]

on_both = pytest.mark.parametrize("schedule", ["cpu", "gpu"])


def turned(x):
    return c.swapped(x)


def whole(x):
    return x.astype(np.int32)


def attention(q, k, v):
    q, k, v = (x.reshape([*x.shape[:2], 2, 8]).transpose([0, 2, 1, 3]) for x in (q, k, v))
    mixed = p.matmul(c.softmax(p.matmul(q, turned(k))), v)
    return mixed.transpose([0, 2, 1, 3]).reshape([q.shape[0] * q.shape[2], 16])


def image_gradients(x, filters):
    y = c.conv2d(x, filters, groups=1, **SAME)
    return [
        c.conv2d_input_grad(y, filters, size=x.shape[1:3], groups=1, **SAME),
        c.conv2d_filter_grad(x, y, window=(3, 3), groups=1, **SAME),
        c.max_pool_grad(x, c.max_pool(x, **POOL), **POOL),
    ]


def scattered(table, indices, rows):
    return [p.scatter(table, whole(indices) + 1, rows, how) for how in ("add", "set")]


# A function, and the shapes of its operands. The symbols are at least 2, so `m - 1` can be 1.
CASES = {
    "maps": (
        lambda x, y, z: [x * y + z, z * z, turned(x)[::-1, 1:], turned(x)],
        lambda m, n: [(m, n), (n,), (m, 1)],
    ),
    "single": (lambda x, y: [x + y, c.softmax(x)], lambda m, n: [(m - 1, n - 1), (n - 1,)]),
    "movement": (
        lambda x, y: [
            p.concat([x, y, x[:, ::2]], 1),
            p.pad(x, [(1, 0), (x.shape[0], 2), (0, 0)], 7, [0, 1, 0]),
            x.reshape([4, x.size // 4])[1:, ::-1],
            p.gather(x, whole(y[0, :, 0]), 1),
            x[:, x.shape[1] - 1 :],
        ],
        lambda m, n: [(m, n, 4), (m, m, 4)],
    ),
    "sizes as values": (
        lambda x: [x / x.size, p.iota(x.shape[1]) + x.shape[0], c.random_bits(
            p.iota(4, np.uint32), blocks=x.shape[0])],
        lambda m, n: [(m, n)],
    ),
    "reductions": (
        lambda x: [p.reduce_sum(x, axes) for axes in ([0], [1], [2], [0, 2], None)]
        + [p.argmax(x, 2), x - p.reduce_max(x, [0], keepdims=True)],
        lambda m, n: [(m, 3, n)],
    ),
    "products": (
        lambda a, b, w: [p.matmul(a, b) + b[0], p.matmul(turned(a), a), p.matmul(w, turned(a))],
        lambda m, n: [(m, 12), (12, n), (9, 12)],
    ),
    "deep product": (p.matmul, lambda m, n: [(m, 520), (520, 8)]),
    "attention": (attention, lambda m, n: [(2, m, 16), (2, n, 16), (2, n, 16)]),
    "images": (
        lambda x, f, d: [
            c.max_pool(c.conv2d(x, f, groups=1, **SAME), **POOL),
            c.conv2d(x, d, groups=3, **SAME),
        ],
        lambda m, n: [(1, m, n, 3), (3, 3, 3, 8), (3, 3, 1, 3)],
    ),
    "image gradients": (image_gradients, lambda m, n: [(1, m, n, 2), (3, 3, 2, 2)]),
    "resize": (c.bilinear, lambda m, n: [(2, m, n, 3), (3, n + 1), (3, m)]),
    "order": (
        lambda x: [p.cumsum(x, 0), p.cumsum(x, 1), p.argsort(turned(x))],
        lambda m, n: [(m, n)],
    ),
    "scatter": (scattered, lambda m, n: [(n, n), (m,), (m, n)]),
}  # fmt: skip

# Functions of one long axis, and lengths on both sides of the guards that their kernels have.
LONG = {
    "rows": (lambda x: [c.softmax(x), p.reduce_sum(x, [1])], lambda n: [(2, n)], [4096, 4097]),
    "total": (p.reduce_sum, lambda n: [(n,)], [2**17, 2**17 + 1, 2**18, 2**18 + 1]),
    "columns": (lambda x: p.reduce_sum(x, [0]), lambda n: [(n, 5)], [2048, 2049, 2**15 + 1]),
    "depth": (p.matmul, lambda n: [(2, n), (n, 8)], [4096, 4097, 2**15 + 1]),
    "scan": (lambda x: p.cumsum(x, 0), lambda n: [(n,)], [1024, 1025, 1280, 1281]),
    "sort": (p.argsort, lambda n: [(n,)], [64, 65, 256, 257]),
    "scatter": (scattered, lambda n: [(4, 2), (n,), (n, 2)], [1023, 1024, 1089]),
}


def check(device, function, shapes, runs, dtype="float32"):
    """Run at each tuple of sizes, planning whenever the guards fail. Return the number of plans."""
    random, (numpy, *_), plans = np.random.default_rng(0), devices_of("numpy"), []
    for sizes in runs:
        compiled = next((x for guards_hold, x in reversed(plans) if guards_hold(*sizes)), None)
        if compiled is None:
            symbols = Symbols(sizes)
            program = trace(function, *(Array(dtype, x) for x in shapes(*symbols.sizes)))
            compiled = device.compile(replace(program, sizes=symbols.sizes))
            plans.append((symbols.guard_function(), compiled))
        arrays = [random.integers(-2, 3, shape).astype(dtype) for shape in shapes(*sizes)]
        exact = expanded(trace(function, *arrays), lambda x: numpy.supports(x) is True)
        found = compiled(*map(device.upload, arrays), *sizes)
        for buffer, array in zip(found, numpy.compile(exact)(*arrays), strict=True):
            tolerance = 1e-5 if array.dtype == np.float32 else 0
            assert buffer.shape == array.shape
            np.testing.assert_allclose(device.download(buffer), array, tolerance, tolerance)
    return len(plans)


@on_both
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x != "single")) for x in CASES]
)
def test_one_plan_serves_all_small_sizes(reopen, schedule, name):
    assert check(reopen(schedule), *CASES[name], PAIRS) == 1


@pytest.mark.slow
@on_both
@pytest.mark.parametrize("name", ["maps", "movement", "reductions", "products"])
def test_kernels_tuned_for_large_sizes_serve_small_ones(reopen, monkeypatch, schedule, name):
    monkeypatch.setattr(maps, "_LARGE", 1000)
    assert check(reopen(schedule), *CASES[name], [(130, 40), *PAIRS[:4]]) == 1


@pytest.mark.slow
@on_both
@pytest.mark.parametrize("name", LONG)
def test_both_sides_of_each_guard(reopen, schedule, name):
    function, shapes, lengths = LONG[name]
    device = reopen(schedule)
    if name == "depth" and device.matches(["oclgrind"]):
        lengths = lengths[:2]  # A simulator needs minutes for the longest.
    assert check(device, function, shapes, [(n,) for n in [2, *lengths, 3]]) <= 3


@pytest.mark.slow
@on_both
@pytest.mark.parametrize("name", ["movement", "reductions"])
def test_positions_become_long_at_a_guard(reopen, monkeypatch, schedule, name):
    monkeypatch.setattr(launches, "_LARGEST_FOR_INT", 200)
    assert check(reopen(schedule), *CASES[name], [(2, 2), (17, 18), (40, 3)]) == 2


@pytest.mark.slow
def test_a_temporary_that_outgrows_the_largest_buffer_falls_back(reopen):
    device, x = reopen(), ts.placeholder(ts.float16, [None])
    device._largest = device.opened.memory._largest = 100_000  # A sort's keys have 8 bytes.
    y = ts.nn.top_k(x, ts.size(x), name="sorted").values
    with ts.Session(devices=[device]) as session:
        for length in 5000, 6000, 12_000, 20_000, 7000:
            feed = np.arange(length) % 100
            np.testing.assert_array_equal(session.run(y, {x: feed}), np.sort(feed)[::-1])
            assert (session.last_run.placement["sorted"] == device.name) == (length < 20_000)
            assert session.last_run.stages_planned == (length in (5000, 6000, 20_000))


@pytest.mark.slow
@pytest.mark.parametrize("warp_groups", [False, True])
def test_tensor_cores(reopen, warp_groups):
    device = reopen("gpu")
    if not (device.target.warp_groups if warp_groups else device.target.tensor_cores):
        pytest.skip("the device has no such tensor cores")
    device.target = replace(device.target, warp_groups=warp_groups)

    def products(a, b, w):
        return [p.matmul(a, w), p.matmul(a, b), p.matmul(turned(a), a)]

    def shapes(m, n):
        return [(m, 128), (128, n), (128, 72)]

    assert check(device, products, shapes, [*PAIRS, (500, 300)], "float16") == 1


def test_sizes_may_change_one_at_a_time(opencl):
    m, n = Symbols([2, 3]).sizes
    program = trace(lambda x, y: [x + 1, y + 1], Array("f4", (m, 16)), Array("f4", (n, 16)))
    compiled = opencl.compile(replace(program, sizes=(m, n)))
    for sizes in (2, 3), (2, 900), (700, 900), (2, 3):
        found = compiled(*(opencl.upload(np.ones((k, 16), "f4")) for k in sizes), *sizes)
        assert [opencl.download(x).sum() for x in found] == [32 * k for k in sizes]


@pytest.mark.slow
def test_memory_is_flat_over_many_sizes(reopen, monkeypatch):
    monkeypatch.setattr(memory, "_SMALL_POOL", 2**20)
    device, x = reopen(), ts.placeholder(ts.float32, [None, 4])
    if device.matches(["oclgrind"]):
        pytest.skip("a simulator would take hours")
    y, planned = x - ts.reduce_max(x, 0), 0
    with ts.Session(devices=[device], fallback=False) as session:
        for rows in range(2, 10_002):
            session.run(y, {x: np.zeros((rows, 4), np.float32)})
            planned += session.last_run.stages_planned
            assert device.opened.memory.bytes_held < 2**21
    assert planned <= 4


# Each model with its own dimensions, and the sizes of its runs.
MODELS = {
    "decoder": ((2, 32, 2, 50), [(n,) for n in range(1, 1025)]),
    "encoder": ((1, 32, 2, 50), [(1 + i * 5 % 7, 2 + i * 13 % 40) for i in range(30)]),
    "segmenter": ((4,), [(17 + i * 13 % 50, 17 + i * 7 % 41) for i in range(30)]),
    "training_step": ((20, 16), [(2 + i * 37 % 300,) for i in range(30)]),
    "masked_matmul": ((300, 16), [(2 + i * 37 % 290,) for i in range(30)]),
}


@pytest.mark.slow
@on_both
@pytest.mark.parametrize("name", MODELS)
def test_a_model_settles_within_a_dozen_sizes(reopen, schedule, name):
    device, (dimensions, runs) = reopen(schedule), MODELS[name]
    model, planned, last_busy = getattr(varying, name)(*dimensions), 0, 0
    with (
        ts.Session(devices=[device], fallback=False) as session,
        ts.Session(devices=["numpy"]) as trusted,
    ):
        for each in session, trusted:
            each.run(ts.global_variables_initializer())
        for number, sizes in enumerate(runs[: 14 if device.matches(["oclgrind"]) else None]):
            found, expected = (
                x.run(model.fetches, model.feeds(*sizes)) for x in (session, trusted)
            )
            np.testing.assert_allclose(found[0], expected[0], rtol=1e-3, atol=1e-4)
            planned += session.last_run.stages_planned
            if session.last_run.stages_planned or session.last_run.builds:
                last_busy = number
    assert planned <= 6
    assert last_busy < 12
