"""What the numpy backend promises beyond conformance: accuracy, and thrift with memory."""

import dataclasses
import math
import tracemalloc

import numpy as np
import pytest

from tensorspan import testing
from tensorspan.backend import primitives as p
from tensorspan.backend import trace
from tensorspan.testing.samples import SAMPLED_TOPICS
from tensorspan_numpy import strips
from tensorspan_numpy.device import NumpyDevice
from tensorspan_numpy.kernels import convolution

DEVICE = NumpyDevice()


def run(function, *arrays, donated=()):
    program = dataclasses.replace(trace(function, *arrays), donated=frozenset(donated))
    return DEVICE.compile(program)(*arrays)


def peak_bytes(function, *arrays):
    compiled = DEVICE.compile(trace(function, *arrays))
    tracemalloc.start()
    try:
        compiled(*arrays)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("dtype", "error"), [("float64", 2e-15), ("float32", 4e-7)])
@pytest.mark.parametrize(("op", "exact"), [(p.erf, math.erf), (p.erfc, math.erfc)])
def test_error_functions(op, exact, dtype, error):
    x = np.concatenate([np.linspace(-7, 26.4, 40_001), np.logspace(-30, 0, 300)]).astype(dtype)
    expected = [exact(point) for point in x.tolist()]
    np.testing.assert_allclose(*run(op, x), expected, rtol=error, atol=np.finfo(dtype).tiny)


def test_erf_reaches_one():
    assert run(p.erf, np.float32([-np.inf, 4.5, 1e30]))[0].tolist() == [-1, 1, 1]


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1_000_003, 2), [0]),
        ((2, 1_000_003), [1]),
        ((1000, 2, 1000), [0, 2]),
        ((999, 999, 2), [0, 1]),
    ],
)
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_long_float32_sums_are_accurate_along_any_axis(shape, axes, layout):
    x = layout(np.full(shape, 0.1, np.float32))
    (total,) = run(lambda x: p.reduce_sum(x, axes), x)
    np.testing.assert_allclose(total, x.sum(tuple(axes), np.float64), rtol=3e-6)


def test_a_chain_of_elementwise_ops_allocates_one_array():
    x = np.ones((500, 500), np.float32)
    assert peak_bytes(lambda x: p.tanh(p.exp(x * 2 + 1).reshape([x.size]) - 3), x) < 1.5 * x.nbytes


def test_dead_temporaries_are_freed():
    def chain(x):
        for _ in range(20):
            x = p.cumsum(x, 0)
        return x

    x = np.zeros(100_000)
    assert peak_bytes(chain, x) < 3 * x.nbytes


def test_a_donated_scatter_writes_in_place():
    table = np.zeros((5, 2), np.float32)
    (result,) = run(p.scatter, table, np.int32([3]), np.float32([[1, 2]]), donated=[0])
    assert result is table
    assert result[3].tolist() == [1, 2]


def test_a_donated_input_may_be_read_only():
    x = np.broadcast_to(np.float32(1), (3,))
    assert run(lambda x: x + 1, x, donated=[0])[0].tolist() == [2, 2, 2]


def test_outputs_are_dense_writable_arrays():
    def views(x):
        return [(x + 1).transpose([1, 0]), p.full([3, 3], 1, x.dtype), x[0, 0], p.reduce_sum(x)]

    for result in run(views, np.ones((2, 3), np.float32)):
        assert isinstance(result, np.ndarray)
        assert result.flags.c_contiguous
        assert result.flags.writeable


@pytest.mark.parametrize("band_bytes", [1, 2000, 5000])
def test_convolution_in_bands(band_bytes, monkeypatch):
    monkeypatch.setattr(convolution, "_BAND_BYTES", band_bytes)
    report = testing.check_device(DEVICE, ["conv2d", "conv2d_input_grad", "conv2d_filter_grad"])
    assert report.ok, str(report)


class Reversed(NumpyDevice):
    """Gives kernels what a caller may lend: arrays that are neither dense nor writable."""

    def upload(self, array):
        view = np.asarray(np.flip(np.array(np.flip(array), order="F")))
        view.flags.writeable = False
        return view


class Donating(NumpyDevice):
    takes_sizes = False

    def compile(self, program):
        everything = frozenset(range(len(program.inputs)))
        run = super().compile(dataclasses.replace(program, donated=everything))
        return lambda *inputs: run(*(np.array(x, order="F") for x in inputs))


@pytest.mark.parametrize("device", [Reversed, Donating])
def test_any_layout_and_any_donation(device):
    report = testing.check_device(device(), SAMPLED_TOPICS)
    assert report.ok, str(report)


def test_a_very_long_program():
    def chain(x):
        for _ in range(10_000):
            x = x + 1
        return x

    assert run(chain, np.array(0, np.int32))[0] == 10_000


def test_a_chain_on_large_arrays_is_one_kernel_without_large_temporaries():
    def normalised(x):
        centred = x - p.reduce_sum(x, [1], keepdims=True) / 1024
        return centred * p.rsqrt(p.reduce_sum(centred * centred, [1], keepdims=True)) * (x + 1)

    x = np.random.default_rng(0).random((2051, 1024), np.float32)
    assert peak_bytes(normalised, x) < 1.2 * x.nbytes
    program = trace(normalised, x)
    (result,), (kernel,) = DEVICE.compile(program).profile(x)
    assert {program.nodes[i].op for i in kernel.nodes} >= {"reduce_sum", "rsqrt", "add"}
    centred = x - x.mean(1, np.float64, keepdims=True)
    expected = centred / np.linalg.norm(centred, axis=1, keepdims=True) * (x + 1)
    np.testing.assert_allclose(result, expected, atol=1e-6)


@pytest.mark.parametrize("device", [NumpyDevice, Donating])
def test_strips_of_small_arrays(monkeypatch, device):
    for name, value in {"_LARGE": 2, "_STRIP": 100, "_PASSES": 1}.items():
        monkeypatch.setattr(strips, name, value)
    topics = ["fusion", "random_programs", "softmax", "reduce_sum", "select", "add", "sizes"]
    testing.assert_conforms(device(), topics)
