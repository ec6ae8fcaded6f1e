"""The CPU's matmul schedule, at sizes on both sides of each of its blocks."""

from dataclasses import replace

import numpy as np
import pytest

import tensorspan as ts
from tensorspan.backend import ancestors, composites, trace
from tensorspan.backend import primitives as p
from tensorspan.testing.programs import run_on_reference
from tensorspan_opencl.compiler.lowering import lower
from tensorspan_opencl.compiler.packing import Packing


def turned(x):
    return x.transpose([*range(x.rank - 2), x.rank - 1, x.rank - 2])


def convolution(strides, padding):
    geometry = {"strides": strides, "dilations": (1, 1), "padding": padding, "groups": 1}
    return lambda x, filters: composites.conv2d(x, filters, **geometry)


CASES = {
    "ragged": (p.matmul, (13, 131), (131, 67), "f4"),
    "tall": (p.matmul, (259, 5), (5, 10), "f4"),
    "narrow": (p.matmul, (21, 30), (30, 3), "f4"),
    "deep": (p.matmul, (2, 1100), (1100, 16), "f4"),
    "batches": (p.matmul, (2, 1, 7, 20), (1, 3, 20, 40), "i4"),
    "left turned": (lambda a, b: p.matmul(turned(a), b), (37, 23), (37, 33), "f4"),
    "right turned": (lambda a, b: p.matmul(a, turned(b)), (9, 150), (35, 150), "f4"),
    "halves": (lambda a, b: p.matmul(turned(a), turned(b)), (20, 8), (17, 20), "f2"),
    "padded": (convolution((1, 1), ((1, 1), (1, 1))), (2, 4, 5, 32), (3, 3, 32, 8), "f4"),
    "few channels": (convolution((2, 2), ((2, 3), (2, 3))), (1, 9, 8, 3), (7, 7, 3, 16), "f4"),
}


@pytest.mark.parametrize("name", CASES)
def test_product(reopen, name):
    (function, *shapes, dtype), device = CASES[name], reopen("cpu")
    # Small whole numbers make every order of summation exact.
    arrays = [np.random.default_rng(0).integers(-3, 4, shape).astype(dtype) for shape in shapes]
    program = trace(lambda a, b: [function(a, b)], *arrays)
    (result,) = device.compile(program)(*map(device.upload, arrays))
    np.testing.assert_array_equal(device.download(result), *run_on_reference(program, arrays))


@pytest.mark.parametrize("name", ["ragged", "deep", "right turned", "padded"])
def test_constant_weights_are_packed_once_for_each_buffer(reopen, name):
    (function, *shapes, dtype), device = CASES[name], reopen("cpu")
    x, weights = (np.random.default_rng(0).integers(-3, 4, s).astype(dtype) for s in shapes)
    program = trace(lambda a, b: [function(a, b)], x, weights)
    compiled = device.compile(replace(program, constant=frozenset([1])))
    for array in weights, weights + 1:
        buffer, (expected,) = device.upload(array), run_on_reference(program, [x, array])
        for _ in range(2):
            (result,) = compiled(device.upload(x), buffer)
            np.testing.assert_array_equal(device.download(result), expected)
        assert len(buffer.packed) == 1


@pytest.mark.parametrize("is_limited", [False, True])
def test_weights_are_held_once_under_a_memory_limit(reopen, monkeypatch, is_limited):
    device, packed, pack = reopen("cpu"), [], Packing.apply
    monkeypatch.setattr(Packing, "apply", lambda *given: packed.append(1) or pack(*given))
    x = ts.placeholder(ts.float32, [4, 16])
    session = ts.Session(devices=[device], memory_limits={device: 2**20} if is_limited else None)
    assert (session.run(x @ np.ones((16, 32), np.float32), {x: np.ones((4, 16))}) == 16).all()
    assert len(packed) == (not is_limited)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_bytes_are_multiplied_in_pairs(reopen, dtype):
    device, random = reopen("cpu"), np.random.default_rng(0)
    if not device.target.multiplies_pairs:
        pytest.skip("the device has no such instruction")
    a, zeros, b = (random.integers(0, 256, x, np.uint8) for x in [(2, 19, 70), (19, 1), (70, 37)])
    a[0, 0], zeros[0], b[:, :2], b = 0, 255, [255, 128], b.view(dtype)

    def product(a, zeros, b):
        return p.matmul(a.astype(np.float32) - zeros.astype(np.float32), b.astype(np.float32))

    program = trace(product, a, zeros, b)
    assert any(x.op == "pairs" for x in ancestors(lower(program, device.target).outputs))
    (found,) = device.compile(program)(*map(device.upload, (a, zeros, b)))
    np.testing.assert_array_equal(device.download(found), (a.astype(int) - zeros) @ b)
