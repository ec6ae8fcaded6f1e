"""Each schedule of attention, against numpy's float64 on the same inputs."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tensorspan.backend import Array, trace
from tensorspan.backend.discovery import devices_of
from tensorspan.backend.sizes import Symbols
from tensorspan.backend.transformer_ops import attention
from tensorspan_opencl.codegen import ptx
from tensorspan_opencl.compiler import launches
from tensorspan_opencl.compiler.lowering import lower
from tensorspan_opencl.compiler.memory_plan import plan_memory

TOLERANCES = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}
CAUSAL = {"causal": True}

# The sizes (B, H, G, L, S, D, E), the offsets, the mask's dtype and shape, and the attributes.
CASES = {
    "tiles": ((1, 2, 1, 70, 150, 16, 32), [80], None, CAUSAL),
    "odd sizes": ((2, 1, 1, 19, 70, 5, 7), [0], ("bool", (2, 1, 19, 70)), {"softcap": 2.0}),
    "wide heads": ((1, 1, 1, 60, 60, 80, 128), [0], ("added", (1, 1, 1, 60)), CAUSAL),
    "widest heads": ((1, 1, 1, 9, 70, 160, 256), [61], None, CAUSAL),
    "window": ((2, 2, 2, 40, 200, 64, 64), [160, -9], None, {"window": 70, **CAUSAL}),
    "hidden rows": (
        (1, 1, 1, 12, 300, 16, 16), [0], ("added", (1, 1, 12, 300)), {"zero_masked_rows": False}),
    "one token": ((2, 3, 1, 1, 700, 64, 64), [699, 5], None, CAUSAL),
    "few tokens": ((1, 2, 1, 3, 300, 6, 40), [-1], ("bool", (1, 2, 3, 300)), CAUSAL),
    "one row": ((1, 2, 2, 1, 33, 128, 128), [0], ("added", (1, 1, 1, 33)), {}),
}  # fmt: skip

on_both = pytest.mark.parametrize("schedule", ["cpu", "gpu"])


def drawn(sizes, offsets, mask, dtype):
    (batch, heads, key_heads, length, keys, depth, width), random = sizes, np.random.default_rng(0)
    shapes = [(batch, length, heads, depth), *((batch, keys, key_heads, n) for n in (depth, width))]
    dtype = ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype
    arrays = [*(random.normal(size=x).astype(dtype) for x in shapes), np.array(offsets, np.int32)]
    if mask:
        visible = random.random(mask[1]) < 0.7
        visible[..., 1::5, :] = False
        added = np.where(visible, random.normal(size=mask[1]), -np.inf).astype(dtype)
        arrays.append(visible if mask[0] == "bool" else added)
    return arrays


def from_projections(query, key, value, *rest, **attrs):
    """Attention as models have it, where the heads are views of [B, L, H, D]."""
    heads = [x.transpose([0, 2, 1, 3]) for x in (query, key, value)]
    return attention(*heads, *rest, scale=query.shape[3] ** -0.5, **attrs)


def assert_right(device, compiled, function, arrays, *sizes):
    exact = [x if x.dtype in (bool, np.int32) else x.astype(np.float64) for x in arrays]
    with np.errstate(all="ignore"):
        (expected,) = devices_of("numpy")[0].compile(trace(function, *exact))(*exact)
    found = device.download(compiled(*map(device.upload, arrays), *sizes)[0])
    tolerance = TOLERANCES[found.dtype.name]
    np.testing.assert_allclose(found.astype(np.float64), expected, tolerance, tolerance)


def check(device, name, dtype):
    *description, attrs = CASES[name]
    arrays, function = drawn(*description, dtype), partial(from_projections, **attrs)
    assert_right(device, device.compile(trace(function, *arrays)), function, arrays)


@pytest.mark.slow
@on_both
@pytest.mark.parametrize("name", CASES)
def test_float32(reopen, monkeypatch, schedule, name):
    monkeypatch.setattr("tensorspan_opencl.compiler.attention._MOST_STORED", 0)
    check(reopen(schedule), name, "float32")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("warp_groups", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_tensor_cores(reopen, name, warp_groups, dtype):
    device = reopen("gpu")
    if not (device.target.warp_groups if warp_groups else device.target.tensor_cores):
        pytest.skip("the device has no such tensor cores")
    device.target = replace(device.target, warp_groups=warp_groups)
    check(device, name, dtype)


@pytest.mark.slow
def test_simulated_tensor_cores(reopen, monkeypatch):
    device, write = reopen("gpu"), launches.write_attention_tensor
    if not device.matches(["oclgrind"]):
        pytest.skip("so many barriers take other drivers minutes to build")

    def with_scratch(body, kernel):
        words = body.local_array("uint", "scratch", 6 * kernel.first.attrs["tile"].items)
        body.line(f"__local uint (*scratch)[6] = (__local uint (*)[6]){words};")
        write(body, kernel)

    monkeypatch.setattr(launches, "write_attention_tensor", with_scratch)
    monkeypatch.setattr(ptx, "COPIES", (Path(__file__).with_name("tensor_cores.cl").read_text(),))
    monkeypatch.setattr(ptx, "WARP_PRODUCTS", ())
    monkeypatch.setattr(ptx, "SOFTMAX", ())
    monkeypatch.setitem(CASES, "small", ((1, 2, 1, 9, 70, 16, 16), [61], None, CAUSAL))
    device.target = replace(device.target, tensor_cores=True)
    check(device, "small", "float16")


@pytest.mark.slow
@on_both
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("is_one_token", [False, True])
def test_one_plan_serves_all_lengths(reopen, schedule, is_one_token, dtype):
    device, function, symbols = (
        reopen(schedule),
        partial(from_projections, **CAUSAL),
        Symbols([9, 9]),
    )
    length, keys = (1, symbols.sizes[1]) if is_one_token else symbols.sizes
    shapes = [(1, length, 2, 16), (1, keys, 1, 16), (1, keys, 1, 16)]
    rest = Array(np.int32, (1,)), Array(bool, (1, 1, length, keys))
    program = trace(function, *(Array(dtype, x) for x in shapes), *rest)
    compiled = device.compile(replace(program, sizes=symbols.sizes))
    for sizes in (2, 2), (70, 75), (3, 600):
        assert symbols.guard_function()(*sizes)
        length, keys = 1 if is_one_token else sizes[0], sizes[1]
        mask = "bool", (1, 1, length, keys)
        arrays = drawn((1, 2, 1, length, keys, 16, 16), [keys - length], mask, dtype)
        assert_right(device, compiled, function, arrays, *sizes)


@pytest.mark.slow
@on_both
@pytest.mark.parametrize("length", [1, 9])
def test_extreme_numbers(reopen, schedule, length):
    """Sums of huge values stay finite, and an infinity or a NaN reaches only its own results."""
    arrays = query, key, value, _ = drawn((4, 1, 1, length, 11, 4, 4), [0], None, "float32")
    value[0], value[1, -1, 0, 1], query[2, 0, 0, 0], key[3, 4, 0, 0] = 3e38, np.inf, np.nan, np.inf
    device = reopen(schedule)
    assert_right(device, device.compile(trace(from_projections, *arrays)), from_projections, arrays)


@pytest.mark.slow
@on_both
@pytest.mark.parametrize("length", [1, 9])
def test_float16_keeps_an_infinite_value_and_can_round_its_scores(reopen, schedule, length):
    arrays = query, key, value, _ = drawn((2, 1, 1, length, 11, 4, 4), [0], None, "float16")
    value[0, :, 0, 1], query[1, 0], key[1, 3] = np.inf, 200, 200
    device, function = reopen(schedule), partial(from_projections, round_scores=True)
    (found,) = device.compile(trace(function, *arrays))(*map(device.upload, arrays))
    infinite, overflowed = device.download(found)[:, 0]
    assert (infinite[:, 1] == np.inf).all()
    assert np.isfinite(infinite[:, ::2]).all()
    assert np.isnan(overflowed[0]).all()


@on_both
def test_memory_grows_in_step_with_the_length(reopen, schedule):
    device, x = reopen(schedule), Array(np.float32, (1, 1, 32_768, 64))
    program = trace(partial(attention, scale=1, **CAUSAL), x, x, x, Array(np.int32, (1,)))
    assert device.supports(program.nodes[-1]) is True
    graph = lower(program, device.target)
    planned = launches.plan_launches(graph, device.target)
    assert sum(plan_memory(graph, planned).scratch_sizes) <= 4 * 4 * x.size
