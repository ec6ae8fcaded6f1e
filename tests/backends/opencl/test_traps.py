"""Where OpenCL C, or a driver, does not do what numpy does."""

import math
from dataclasses import replace

import numpy as np
import pytest

import tensorspan as ts
from tensorspan.backend import primitives as p
from tensorspan.backend import trace
from tensorspan_opencl.codegen import operations
from tensorspan_opencl.runtime import kernel_cache

NAN, INF, LOW, HIGH = np.nan, np.inf, -(2**31), 2**31 - 1
NEAR_ONE, LARGEST = 1 + 2**-12, np.finfo(np.float64).max
WHOLE = [3, 7, 21, 41, 47, 55, 61, 97]

# A function, its operands' dtype, the operands, and the result.
TRAPS = {
    "float to int": (lambda x: x.astype("i4"), "f4", [[NAN, 3e9, -INF, -1.9]], [0, HIGH, LOW, -1]),
    "true is 1": (lambda x: (x < 1).astype("i4"), "f4", [[0, 2]], [1, 0]),
    "int division": (p.div, "i4", [[7, LOW, -7], [0, -1, 2]], [0, LOW, -3]),
    "int remainder": (p.rem, "i4", [[7, LOW, -7], [0, -1, 2]], [0, 0, -1]),
    "overflow wraps": (lambda x: (x + 1 > x).astype("i4"), "i4", [[HIGH, 0]], [0, 1]),
    "abs wraps": (lambda x: p.maximum(abs(x), 0) + abs(x) % 10, "i4", [[LOW, -5]], [2, 10]),
    "long abs wraps": (lambda x: (abs(x) >= 0).astype("i8"), "i8", [[-(2**63), -5]], [0, 1]),
    "negation wraps": (lambda x: ((x < 0) & (-x < 0)).astype("i4"), "i4", [[LOW, -5]], [1, 0]),
    "squares wrap": (lambda x: (x * x < 0).astype("i4"), "i4", [[46_341, 5]], [1, 0]),
    "powers wrap": (p.power, "i4", [[-2, 3, 2], [31, 21, -1]], [LOW, 3**21 - 2**33, 0]),
    "narrowing wraps": (lambda x: x.astype("i4"), "i8", [[2**31, -(2**32) - 1]], [LOW, -1]),
    "long to float": (
        lambda x: x.astype("f4"),
        "i8",
        [[-(2**63), -(2**60) - 2**36 - 1]],
        [-(2**63), -(2**60) - 2**37],
    ),
    "wide shifts": (p.shift_left, "i4", [[1, 1], [32, -1]], [LOW, 1]),
    "narrow shifts": (p.shift_right, "i1", [[-128, 64], [8, 33]], [-1, 0]),
    "NaN in maximum": (p.maximum, "f4", [[NAN, 1, -INF], [1, NAN, INF]], [NAN, NAN, INF]),
    "NaN in minimum": (p.minimum, "f4", [[NAN, 1, -INF], [1, NAN, INF]], [NAN, NAN, -INF]),
    "halves to even": (p.rint, "f4", [[0.5, 1.5, 2.5, -2.5]], [0, 2, 2, -2]),
    "no contraction": (lambda x, y: x * x - y, "f4", [[NEAR_ONE], [1 + 2**-11]], [0]),
    "exact quotients": (lambda x, y: p.floor(x / y), "f4", [WHOLE, WHOLE], [1] * len(WHOLE)),
    "half rounds": (lambda x: x + 1 - x, "f2", [[2048, 1]], [0, 1]),
    "unaligned halves": (lambda x: p.full([201], NAN, x.dtype), "f2", [[0]], [NAN]),
    "sine beside a huge lane": (p.sin, "f4", [[2**-20, INF]], [2**-20, NAN]),
    "cosine beside a huge lane": (p.cos, "f4", [[2**-20, INF]], [1, NAN]),
    "tangent beside a huge lane": (p.tan, "f4", [[2**-20, INF]], [2**-20, NAN]),
    "huge fmod": (p.rem, "f8", [[LARGEST, LARGEST], [-1000, 2**-1000]], [368, 0]),
    "huge pow": (p.power, "f8", [[LARGEST, 2], [-1000, 3]], [0, 8]),
}


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i4", "i8"])
def test_arithmetic(opencl, dtype):
    if dtype == "f8" and not opencl._has_float64:
        pytest.skip("the device has no float64")
    # One element is computed as a scalar, and 48 in vectors. All share one build.
    cases = [
        (name, function, [np.resize(np.array(x, dtype), size) for x in operands], want)
        for name, (function, kind, operands, want) in TRAPS.items()
        for size in (1, 48)
        if kind == dtype
    ]

    def all_of_them(*inputs):
        rest = iter(inputs)
        return [function(*(next(rest) for _ in arrays)) for _, function, arrays, *_ in cases]

    arrays = [array for case in cases for array in case[2]]
    results = opencl.compile(trace(all_of_them, *arrays))(*map(opencl.upload, arrays))
    for (name, *_, want), result in zip(cases, results, strict=True):
        np.testing.assert_array_equal(opencl.download(result), np.resize(want, result.shape), name)


@pytest.mark.parametrize("lanes", [1, 2, 3, 16])
def test_every_float16_converts_exactly(pocl, lanes):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        middles = (halves.astype("f4") + np.nextafter(halves, np.float16(INF)).astype("f4")) / 2
        middles = np.append(middles, np.float32([65520, -65520, 1e-30, 1e30]))
        floats = np.concatenate([middles, *(np.nextafter(middles, end) for end in (-INF, INF))])
        for given, dtype in [(halves, "f4"), (floats, "f2")]:
            rows = np.repeat(given[:, None], lanes + 1, 1)
            program = trace(lambda x, dtype=dtype: [x[:, :lanes].astype(dtype)], rows)
            (result,) = pocl.compile(program)(pocl.upload(rows))
            np.testing.assert_array_equal(pocl.download(result), rows[:, :lanes].astype(dtype))


def run(device, function, *arrays):
    (result,) = device.compile(trace(function, *arrays))(*map(device.upload, arrays))
    return device.download(result)


@pytest.mark.parametrize("lanes", [1, 3, 16])
def test_any_byte_but_zero_is_true(opencl, lanes):
    rows = np.resize(np.uint8([0, 255, 2, 1, 128]), (7, lanes + 1)).view(bool)
    found = run(
        opencl, lambda x: x[:, :lanes].astype("f4") + (~x[:, :lanes]).astype("f4") * 2, rows
    )
    np.testing.assert_array_equal(found, np.where(rows[:, :lanes], 1, 2))


def test_a_gap_beyond_the_range_of_int(opencl):
    x = np.float32([[1, 2]])
    found = run(opencl, lambda x: p.pad(x, [(1, 1), (0, 0)], 7, (2**32, 0)), x)
    assert found.tolist() == [[7, 7], [1, 2], [7, 7]]


@pytest.fixture(params=[1, -1], ids=["too large", "too small"])
def inexact(request, reopen, monkeypatch):
    """A device whose quotients and roots are about 2 ulp off, as OpenCL allows."""
    error = f" * (1.f + {request.param} * 0x1p-23f)"
    monkeypatch.setitem(operations._FLOAT, "div", "{a} * (1.f / {b})" + error)
    monkeypatch.setitem(operations._FLOAT, "sqrt", "sqrt({a})" + error)
    device = reopen()
    device.target = replace(device.target, exact_division=False)
    return device


@pytest.mark.parametrize("width", [1, 4])
def test_an_inexact_driver_is_corrected_to_the_last_bit(pocl, inexact, width):
    random, limits = np.random.default_rng(0), np.finfo("f4")
    edges = np.float32([0, limits.smallest_subnormal, limits.tiny, 1, 2, 3, limits.max, INF, NAN])
    edges = np.concatenate([edges, -edges, np.nextafter(edges, 0), np.nextafter(edges[:6], 4)])
    pairs = np.reshape(np.meshgrid(edges, edges), (2, -1))
    any_bits = random.integers(2**32, size=(2, 2**17), dtype="u4").view("f4")
    # These quotients are barely subnormal, where rounding twice would often show.
    tiny = (random.uniform(1, 2, (2, 2**14)) * [[2.0**-100], [2.0**27]]).astype("f4")
    x, y = np.concatenate([pairs, any_bits, tiny], 1)

    inexact.target = replace(inexact.target, width=width)
    found = run(inexact, lambda x, y: p.concat([x / y, p.sqrt(x)], 0), x, y)
    with np.errstate(all="ignore"):
        expected = np.concatenate([x / y, np.sqrt(x)])
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()


def test_crops_and_floor_division_on_an_inexact_driver(inexact):
    image, boxes = ts.placeholder(ts.float32, [1, 62, 62, 1]), ts.placeholder(ts.float32, [1, 4])
    x, y = ts.placeholder(ts.float32, [99]), ts.placeholder(ts.float32, [99])
    fetches = [ts.image.crop_and_resize(image, boxes, [0], (8, 8)), x // y, ts.sqrt(x * y) // x]
    numbers = np.arange(1, 100)
    feeds = {image: np.ones(image.shape), boxes: [[0, 0, 1, 1]], x: numbers, y: numbers}
    for result in ts.Session(devices=[inexact], fallback=False).run(fetches, feeds):
        np.testing.assert_array_equal(result, 1)


def test_empty_tensors_need_no_buffer_and_no_work_item(on_opencl):
    x = ts.placeholder(ts.float32, [None, 3])
    doubled, sums = on_opencl.run([x + x, ts.reduce_sum(x, 0)], {x: np.zeros((0, 3))})
    assert (doubled.shape, sums.tolist()) == ((0, 3), [0, 0, 0])


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [(ts.add_n, sum), (lambda parts: ts.concat(parts, 0), np.concatenate)],
    ids=["add_n", "concat"],
)
def test_more_inputs_than_a_kernel_may_have_arguments(on_opencl, ours, numpys):
    feeds = {ts.placeholder(ts.int32, [2]): np.array([i, -2 * i]) for i in range(300)}
    result = on_opencl.run(ours(list(feeds)), feeds)
    np.testing.assert_array_equal(result, numpys(list(feeds.values())))


def test_a_kernel_that_fits_only_a_small_group_is_written_again(reopen, monkeypatch):
    device, rows = reopen("gpu"), np.arange(3 * 1500, dtype=np.int32).reshape(3, 1500)
    monkeypatch.setattr(device, "_largest_group", lambda kernel: 200)
    compiled = device.compile(trace(lambda x: [p.reduce_sum(x, [1])], rows))
    assert device.download(*compiled(device.upload(rows))).tolist() == rows.sum(1).tolist()
    assert all(group <= 200 for *_, (group,) in compiled._steps)


def test_names_never_reach_the_source(cache, reopen, monkeypatch):
    texts, program_text = [], kernel_cache.program_text

    def recorded(sources):
        texts.append(program_text(sources))
        return texts[-1]

    monkeypatch.setattr(kernel_cache, "program_text", recorded)
    x = ts.placeholder(ts.float32, [2], name="marker/in")
    with ts.Session(devices=[reopen()], fallback=False) as session:
        assert session.run(ts.add(x, x, name="marker.-/out"), {x: [1, 2]}).tolist() == [2, 4]
    assert texts
    assert "marker" not in "".join(texts)


def test_profiling_times_each_kernel_and_names_its_ops(opencl):
    x = ts.placeholder(ts.float32, [64, 64])
    y = ts.subtract(x, ts.reduce_max(ts.transpose(x)[::2], name="peak"), name="shifted")
    with ts.Session(devices=[opencl], fallback=False, profile_enabled=True) as session:
        session.run(y, {x: np.ones((64, 64))})
    kernels = sorted(session.last_run.kernels, key=lambda kernel: kernel.start)
    assert len(kernels) == session.last_run.launches > 1
    assert "peak" in kernels[0].ops
    assert "shifted" in kernels[-1].ops


@pytest.mark.parametrize("name", ["erf", "exp", "tanh"])
def test_our_functions_over_the_range_of_float32(pocl, name):
    """Every 1,021st bit pattern, so each exponent comes with many fractions."""
    values = np.arange(0, 2**32, 1021).astype(np.uint32).view(np.float32)
    values = np.append(values[~np.isnan(values)], np.float32([NAN, INF, -INF]))
    x = ts.placeholder(ts.float32, values.shape)
    got = ts.Session(devices=[pocl], fallback=False).run(getattr(ts, name)(x), {x: values})
    limits = np.finfo(np.float32)
    with np.errstate(over="ignore"):
        exact = getattr(np, name, np.vectorize(math.erf))(values.astype("f8"))
    exact[exact > limits.max] = np.inf
    np.testing.assert_allclose(got, exact, 2 * limits.eps, limits.smallest_subnormal)
    assert np.nanmax(abs(got)) == (np.inf if name == "exp" else 1)


def test_padding_of_one_channel_with_sizes_that_vary(on_opencl):
    """The compiler of the `pocl` extra gets the first row of later images wrong, if it may."""
    x = ts.placeholder(ts.float32, [None, None, None, 1])
    margins = [(0, 0), (2, 2), (2, 2), (0, 0)]
    padded = ts.pad(x, margins)
    for shape in (1, 17, 23, 1), (2, 9, 12, 1), (3, 11, 13, 1):
        images = np.random.default_rng(0).standard_normal(shape, np.float32)
        np.testing.assert_array_equal(on_opencl.run(padded, {x: images}), np.pad(images, margins))
