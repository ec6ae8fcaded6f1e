"""The paths of the GPU schedules that small programs do not reach, run on any device."""

import functools
import itertools
from dataclasses import replace
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

from tensorspan import testing
from tensorspan.backend import Array, trace
from tensorspan.backend import composites as c
from tensorspan.backend import primitives as p
from tensorspan.backend.discovery import devices_of
from tensorspan.testing.programs import expanded
from tensorspan_opencl.codegen import ptx
from tensorspan_opencl.compiler import launches, sorting
from tensorspan_opencl.schedules import maps, scan, tiles, windows

SAME = {"strides": (1, 1), "dilations": (1, 1), "padding": ((1, 1), (1, 1)), "groups": 1}


@pytest.fixture
def gpu(reopen):
    return reopen("gpu")


def check(device, function, shapes, dtype="float32"):
    """Small whole numbers make every sum exact, in whatever order it is taken."""
    random, (numpy, *_) = np.random.default_rng(0), devices_of("numpy")
    arrays = [random.integers(-2, 3, x).astype(dtype) if type(x) is tuple else x for x in shapes]
    program = trace(function, *arrays)
    expected = numpy.compile(expanded(program, lambda x: numpy.supports(x) is True))(*arrays)
    found = device.compile(program)(*map(device.upload, arrays))
    for buffer, array in zip(found, expected, strict=True):
        np.testing.assert_array_equal(device.download(buffer), array)


def turned(x):
    return x.transpose([1, 0])


PRODUCTS = {
    "aligned": (lambda a, b, bias: p.matmul(a, b) + bias, [(72, 40), (40, 24), (24,)]),
    "turned": (lambda a, b: p.matmul(turned(a), turned(b)), [(40, 72), (24, 40)]),
    "odd": (lambda a, b, skip: p.matmul(a, b) - skip, [(37, 45), (45, 67), (37, 67)]),
    "even": (lambda a, b: p.matmul(turned(a), b), [(38, 70), (38, 34)]),
    "batched": (p.matmul, [(2, 1, 9, 40), (1, 2, 40, 16)]),
    "convolution": (functools.partial(c.conv2d, **SAME), [(2, 5, 4, 16), (3, 2, 16, 24)]),
}
TILES = [tile for tile in vars(tiles).values() if isinstance(tile, tiles.Tile)]


def force(monkeypatch, device, tile, parts):
    if device.target.group_size < 64:
        pytest.skip("the device's groups are too small for any tile")
    fitted = functools.partial(tiles._fitted, tile)
    monkeypatch.setattr(tiles, "choose", lambda *problem: (fitted(*problem), parts))


@pytest.mark.parametrize(("tile", "name"), list(zip(TILES, itertools.cycle(PRODUCTS))))
def test_each_tile(gpu, monkeypatch, tile, name):
    force(monkeypatch, gpu, tile, parts=1 + (name in ("turned", "batched")))
    check(gpu, *PRODUCTS[name])


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("parts", [1, 2])
def test_tensor_cores(gpu, monkeypatch, name, parts):
    if not gpu.target.tensor_cores:
        pytest.skip("the device has no tensor cores")
    for warp_groups in {False, gpu.target.warp_groups}:
        gpu.target = replace(gpu.target, warp_groups=warp_groups)
        for columns in (64, 128, 256):
            problem = tiles.Problem(1, 1, columns, 1, np.dtype(np.float16))
            others = tiles._OTHER_WIDTHS if warp_groups and columns == 256 else ()
            for tile in (*tiles._tensor_tiles(problem, gpu.target), *others):
                monkeypatch.setattr(tiles, "choose", lambda *_, tile=tile: (tile, parts))
                check(gpu, *PRODUCTS[name], "float16")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("rows", [3, 16, 24, 104, 520])
def test_the_tiles_that_tensor_cores_get(gpu, rows, dtype):
    if not gpu.target.tensor_cores:
        pytest.skip("the device has no tensor cores")
    for warp_groups in {False, gpu.target.warp_groups}:
        gpu.target = replace(gpu.target, warp_groups=warp_groups)
        check(gpu, p.matmul, [(rows, 72), (72, 11_000)], dtype)
        check(gpu, PRODUCTS["turned"][0], [(1100, rows), (136, 1100)], dtype)


@pytest.mark.parametrize("name", ["turned", "odd", "convolution"])
def test_simulated_tensor_cores(gpu, monkeypatch, name):
    if not gpu.matches(["oclgrind"]):
        pytest.skip("so many barriers take other drivers minutes to build")
    tile, write = tiles.Tile(32, 32, 32, 2, 8, 2), launches.write_matmul_tensor

    def with_scratch(body, *arguments):
        words = body.local_array("uint", "scratch", 6 * tile.items)
        body.line(f"__local uint (*scratch)[6] = (__local uint (*)[6]){words};")
        write(body, *arguments)

    monkeypatch.setattr(launches, "write_matmul_tensor", with_scratch)
    monkeypatch.setattr(tiles, "choose", lambda *_: (tile, 1))
    monkeypatch.setattr(ptx, "COPIES", [Path(__file__).with_name("tensor_cores.cl").read_text()])
    monkeypatch.setattr(ptx, "WARP_PRODUCTS", [])
    check(gpu, *PRODUCTS[name], "float16")


def centred(x):
    return x - p.reduce_max(x, [-1], keepdims=True) + p.reduce_sum(x, [-1], keepdims=True)


OTHERS = {
    "rows in registers": (centred, [(3, 2500)]),
    "odd rows in registers": (centred, [(5, 301)]),
    "rows beyond the registers": (centred, [(2, 33_000)]),
    "columns in parts": (lambda x: p.reduce_sum(x, [0]), [(2100, 30)]),
    "transpose": (lambda x, y: x.transpose([0, 2, 1]) + y, [(2, 18, 37), (18,)]),
    "gathered rows": (lambda x, i: p.gather(x, i.astype(np.int32), 2), [(2, 12, 3, 3), (45,)]),
    "sharing a launch": (
        lambda x, y, z: [p.matmul(turned(x), y), p.matmul(y, z), p.reduce_sum(y, [0]), x + 1],
        [(70, 40), (70, 10), (10, 67)],
    ),
    "a scan with a tail": (lambda x, y: p.maximum(p.cumsum(x, 1), y), [(3, 700), (3, 1)]),
    "a scan down columns with a tail": (lambda x, y: p.cumsum(x, 0) * y, [(300, 12), (12,)]),
    "stripes of gathered rows": (
        lambda x, i, y: p.gather(x, i.astype(np.int32) + 2) + y,
        [(5, 3, 64), (2, 7), (7, 1, 64)],
    ),
    "wide": (lambda *xs: [sum(xs[1:], xs[0]), p.concat(xs, 1)], [(3, 5)] * 500),
    "unrolled": (lambda x: [x[i] * (i + 0.5) for i in range(100)], [(100, 4)]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_other_paths(gpu, monkeypatch, name):
    monkeypatch.setattr(maps, "_LARGE", 1000)
    monkeypatch.setattr(maps, "_CACHED_BYTES", 0)
    check(gpu, *OTHERS[name])


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_long_positions(reopen, monkeypatch, schedule):
    monkeypatch.setattr(launches, "_LARGEST_FOR_INT", 0)
    topics = ["argsort", "concat", "conv2d", "cumsum", "gather", "pad", "reduce_sum", "scatter"]
    testing.assert_conforms(reopen(schedule), topics, sample=1)


def test_more_elements_than_an_int_counts(opencl):
    if opencl.type != "GPU" or opencl._device.max_mem_alloc_size < 2**32:
        pytest.skip("it needs a large GPU")
    rows, columns = np.arange(2**15 + 3) % 101, np.arange(2**16) % 23
    arrays = rows.astype(np.int8)[:, None], columns.astype(np.int8)
    (large,) = opencl.compile(trace(p.add, *arrays))(*map(opencl.upload, arrays))

    def read(x):
        return x[-1], p.reduce_max(x, [1]), p.reduce_min(x, [0]), p.reduce_sum(x.astype(np.int64))

    found = opencl.compile(trace(read, large))(large)
    total = rows.sum() * columns.size + columns.sum() * rows.size
    answers = [rows[-1] + columns, rows + 22, columns, total]
    for buffer, expected in zip(found, answers, strict=True):
        np.testing.assert_array_equal(opencl.download(buffer), expected)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 4096), (2, 4500), (3, 70)])
def test_the_radix_sort_keeps_ties_in_order(gpu, monkeypatch, shape):
    monkeypatch.setattr(sorting, "_LONGEST_MERGED", 0)
    monkeypatch.setattr(sorting, "_MANY_KEYS", 0)
    random = np.random.default_rng(0)
    x = random.choice(random.integers(-(2**31), 2**31, 900, np.int32), shape)
    x[:, ::7], x[:, 3::11] = 2**31 - 1, -(2**31)
    (found,) = gpu.compile(trace(p.argsort, x))(gpu.upload(x))
    np.testing.assert_array_equal(gpu.download(found), x.argsort(kind="stable"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "combine", "dtype"), [(256, "add", "int64"), (70_000, "set", "int32")]
)
def test_a_scatter_sorts_only_the_digits_that_its_table_needs(
    gpu, monkeypatch, size, combine, dtype
):
    monkeypatch.setattr(sorting, "_LONGEST_MERGED", 0)
    monkeypatch.setattr(sorting, "_MANY_KEYS", 0)
    random = np.random.default_rng(0)
    indices = random.integers(size, size=4500).astype(dtype)
    indices[::5], indices[1::13] = size - 1, 0
    outside = [-1, size, 2**17 + 3, -(2**24), np.iinfo(dtype).max, np.iinfo(dtype).min]
    indices[2::17] = random.choice(np.array(outside, dtype), indices[2::17].size)
    scatter = functools.partial(p.scatter, combine=combine)
    check(gpu, scatter, [(size, 2), indices, (indices.size, 2)])


@pytest.mark.slow
def test_a_scan_in_one_pass_beside_a_small_product(gpu, opencl):
    if not (gpu.target.starts_in_order or opencl.matches(["pocl"])):
        pytest.skip("the device's groups cannot wait for each other")
    gpu.target = replace(gpu.target, starts_in_order=True, units=4)

    def both(x, y):
        return p.cumsum(x, 1), p.matmul(*[p.matmul(y, y)] * 2)

    assert scan.looks_back(Array(np.float32, (3, 23_000, 1)), gpu.target)
    check(gpu, both, [(3, 23_000), (40, 40)])


@pytest.mark.slow
@pytest.mark.parametrize(("length", "launches"), [(34_000, 2), (3 * 11 * 1031, 2), (34_019, 3)])
def test_a_long_softmax(gpu, length, launches):
    gpu.target = replace(gpu.target, units=32)
    x = np.random.default_rng(0).normal(0, 4, (4, length)).astype(np.float32)
    x[1, :-5], x[2, 17], x[3, 9000:] = -np.inf, np.nan, 3e38
    compiled = gpu.compile(trace(c.softmax, x))
    (found,) = compiled(gpu.upload(x))
    powers = np.exp(x.astype(np.float64) - x.max(1, keepdims=True))
    expected = powers / powers.sum(1, keepdims=True)
    np.testing.assert_allclose(gpu.download(found), expected, rtol=1e-5)
    assert compiled.launches == launches or gpu.target.group_size < 256


def test_a_scalar_is_read_while_later_kernels_run(gpu):
    def total_and_more(x, y):
        total = p.reduce_sum(x)
        return total, y * total

    x, y = np.float32([1, 2, 3]), np.ones(3000, np.float32)
    compiled = gpu.compile(trace(total_and_more, x, y))
    for step in range(3):
        total, _ = compiled(gpu.upload(x + step), gpu.upload(y))
        assert total.ready is not None
        assert gpu.download(total) == 6 + 3 * step


POOL = {"window": (3, 3), "strides": (2, 2), "padding": ((0, 1), (1, 1))}
DEPTHWISE = SAME | {"groups": 20}
WINDOWS = {
    "depthwise": (
        lambda x, w, bias: p.maximum(c.conv2d(x, w, **DEPTHWISE) + bias, 0),
        [(2, 3, 14, 20), (3, 3, 1, 20), (20,)],
    ),
    "pool": (functools.partial(c.max_pool, **POOL), [(1, 5, 12, 3)]),
    "gradient": (
        functools.partial(c.conv2d_input_grad, size=(4, 6), **DEPTHWISE | {"strides": (2, 2)}),
        [(1, 2, 3, 20), (3, 3, 1, 20)],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
@pytest.mark.parametrize("name", WINDOWS)
def test_neighbouring_windows_together(reopen, monkeypatch, name, schedule):
    device = reopen(schedule)
    monkeypatch.setattr(windows, "_ITEMS_PER_UNIT", 1)
    device.target = replace(device.target, units=1)
    with mock.patch.object(windows, "write_windows", wraps=windows.write_windows) as write:
        check(device, *WINDOWS[name])
    write.assert_called()


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("parts", [1, 2])
def test_float64_on_tensor_cores(gpu, monkeypatch, name, parts):
    if not gpu.target.warp_groups:
        pytest.skip("the device has no such tensor cores")
    for tile in tiles._double_tiles():
        monkeypatch.setattr(tiles, "choose", lambda *_, tile=tile: (tile, parts))
        check(gpu, *PRODUCTS[name], "float64")


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "axis"), [((6, 300), 1), ((6, 16_000), 1), ((300, 6), 0)])
def test_a_long_running_product_underflows_and_overflows_as_if_taken_in_order(gpu, shape, axis):
    x = np.random.default_rng(0).choice(np.float32([-1, 1]), shape)
    rows = np.moveaxis(x, axis, 1)
    small, large = 2.0**-100, 2.0**100
    rows[:, [3, 100, 101, 200, -2]] = [
        [small, large, large, small, 3],
        [small, small, large, large, large],
        [large, large, small, small, small],
        [small, small, 1, np.inf, 1],
        [large, large, 1, 0, 1],
        [0, large, large, large, np.nan],
    ]
    (found,) = gpu.compile(trace(functools.partial(p.cumprod, axis=axis), x))(gpu.upload(x))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(gpu.download(found), x.cumprod(axis))


@pytest.mark.slow
def test_a_long_running_product_passes_through_subnormal_and_huge_numbers(gpu):
    x = np.ones((1, 300), np.float32)
    x[0, [5, 6, 7, 100, 101, 250]] = [3 * 2.0**-149, 2.0**127, 2.0**127, 2.0**21, -(2.0**-140), 0]
    (found,) = gpu.compile(trace(functools.partial(p.cumprod, axis=1), x))(gpu.upload(x))
    np.testing.assert_array_equal(gpu.download(found), x.cumprod(1))
