"""Products of one row, with the norms and gates around them, on both kinds of schedule."""

from dataclasses import replace

import numpy as np
import pytest

from tensorspan.backend import composites, trace
from tensorspan.backend import primitives as p
from tensorspan.backend.discovery import devices_of
from tensorspan.backend.transformer_ops import packed_matmul
from tensorspan_opencl.compiler.launches import plan_launches
from tensorspan_opencl.compiler.lowering import lower

pytestmark = pytest.mark.parametrize("schedule", ["cpu", "gpu"])


def drawn(dtype, *shapes):
    random = np.random.default_rng(0)
    return [(random.standard_normal(x) * x[0] ** -0.5).astype(dtype) for x in shapes]


def normed(x):
    wide = x.astype(np.float32)
    centred = wide - p.reduce_sum(wide, [1], keepdims=True) / x.size
    spread = p.reduce_sum(centred * centred, [1], keepdims=True) / x.size
    return (centred * p.rsqrt(spread + 1e-5)).astype(x.dtype)


def gated_layer(x, gate, up, down):
    """The last matrix lies by column, and the others by depth."""
    y = normed(x)
    return x + p.matmul(p.tanh(p.matmul(y, gate)) * p.matmul(y, up), composites.swapped(down))


def gated_operands(dtype, width, hidden):
    return drawn(dtype, (1, width), (width, hidden), (width, hidden), (width, hidden))


def assert_right(device, function, arrays, tolerance):
    program = trace(function, *arrays)
    assert any("matvec" in x.name for x in launches_of(program, device))
    (expected,) = devices_of("numpy")[0].compile(program)(*arrays)
    (found,) = device.compile(program)(*map(device.upload, arrays))
    limit = tolerance * np.abs(expected).max()
    np.testing.assert_allclose(device.download(found), expected, rtol=0, atol=limit)


def launches_of(program, device):
    return plan_launches(lower(program, device.target), device.target)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "width", "hidden", "tolerance"),
    [("float32", 36, 104, 1e-5), ("float32", 300, 520, 1e-5), ("float16", 64, 136, 4e-3)],
)
def test_a_gated_layer(reopen, schedule, dtype, width, hidden, tolerance):
    assert_right(reopen(schedule), gated_layer, gated_operands(dtype, width, hidden), tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "bits", "tolerance"),
    [("float32", 4, 1e-5), ("float16", 4, 4e-3), ("float32", 8, 1e-5)],
)
def test_joined_packed_weights(reopen, schedule, dtype, bits, tolerance):
    random, blocks = np.random.default_rng(0), 5
    arrays = drawn(dtype, (1, blocks * 32))
    for columns in 37, 64:
        arrays.append(random.integers(0, 256, (columns, blocks, 4 * bits), np.uint8))
        arrays += drawn(dtype, (columns, blocks))
        arrays.append(random.integers(0, 256, (columns, (blocks * bits + 7) // 8), np.uint8))

    def layer(x, *weights):
        y = normed(x)
        return p.concat([packed_matmul(y, *weights[i : i + 3], bits=bits) for i in (0, 3)], 1)

    assert_right(reopen(schedule), layer, arrays, tolerance)


def test_a_gated_layer_with_its_norm_takes_two_launches(reopen, schedule):
    program = trace(gated_layer, *gated_operands("float32", 64, 128))
    assert len(launches_of(program, reopen(schedule))) == 2


def test_an_activation_is_computed_once_and_not_by_every_group_that_reads_it(reopen, schedule):
    arrays = drawn("float32", (1, 64), (64, 128), (128, 64))
    program = trace(lambda x, a, b: p.matmul(p.tanh(p.matmul(normed(x), a)), b), *arrays)
    launches = launches_of(program, reopen(schedule))
    assert [any(program.nodes[i].op == "tanh" for i in x.nodes) for x in launches] == [True, False]


@pytest.mark.slow
def test_a_huge_vector_does_not_overflow_before_its_small_scales(reopen, schedule):
    packed = np.random.default_rng(0).integers(0, 256, (32, 2, 16), np.uint8)
    arrays = [np.full((1, 64), 3e38, "f4"), packed, np.full((32, 2), 1e-9, "f4")]
    assert_right(reopen(schedule), lambda *xs: packed_matmul(*xs, bits=4), arrays, 1e-5)


@pytest.mark.slow
def test_a_wide_matrix_on_a_device_with_small_groups(reopen, schedule):
    device = reopen(schedule)
    device.target = replace(device.target, units=1, group_size=min(device.target.group_size, 32))
    assert_right(device, p.matmul, drawn("float16", (1, 64), (64, 256)), 4e-3)
