"""The pass that merges equal work and cancels transposes."""

from collections import Counter

import numpy as np
import pytest

import tensorspan as ts

TO_NHWC, TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]


def ops_run(device):
    return Counter(node.op for program in device.programs for node in program.nodes)


def test_equal_work_is_done_once(fakes):
    device, x = fakes.add(), ts.placeholder(ts.float32, [4, 4])
    products = [ts.matmul(ts.reshape(x + 1, [2, 8]), ts.ones([8, 2]), name=name) for name in "ab"]
    session = ts.Session(devices=[device])
    first, second = session.run(products, {x: np.ones((4, 4))})
    assert first.tolist() == second.tolist() == [[16, 16]] * 2
    assert not np.shares_memory(first, second)
    assert ops_run(device)["matmul"] == 1
    assert session.last_run.placement["b"] == device.name


def test_constants_that_differ_only_in_sign_or_dtype_are_not_equal():
    x = ts.placeholder(ts.float32, [])
    results = ts.Session().run(
        [x / 0.0, x / -0.0, ts.cast(x, ts.int8), ts.cast(x, ts.bool)], {x: 2}
    )
    assert results == [np.inf, -np.inf, 2, True]


def test_work_under_another_pin_is_not_shared(fakes):
    devices, x, results = [fakes.add(), fakes.add()], ts.placeholder(ts.float32, [2]), []
    for device in devices:
        with ts.device(device):
            results.append(ts.exp(x))
    ts.Session().run(results, {x: [0, 1]})
    assert [ops_run(device)["exp"] for device in devices] == [1, 1]


BETWEEN_LAYERS = {
    "bias and relu": lambda y: ts.nn.relu(y + np.arange(3, dtype=np.float32)[:, None, None]),
    "residual": lambda y: y + ts.tanh(y),
    "gate": lambda y: y * ts.sigmoid(ts.reduce_mean(y, [2, 3], keepdims=True)),
    "concat and slice": lambda y: ts.concat([y, -y], 1)[:, 1:4, ::2],
    "pad": lambda y: ts.pad(y, [[0, 0], [0, 0], [1, 2], [0, 3]]),
    "gather": lambda y: ts.gather(y, [0, 0, 3], axis=3),
    "select": lambda y: ts.where_v2(y > 0, y, 0.1 * y),
}


@pytest.mark.parametrize("between", BETWEEN_LAYERS.values(), ids=BETWEEN_LAYERS)
def test_an_nchw_network_is_transposed_only_at_its_ends(fakes, between):
    def layer(x):
        y = ts.nn.conv2d(ts.transpose(x, TO_NHWC), filters, 1, "SAME")
        return ts.transpose(y, TO_NCHW)

    random, device = np.random.default_rng(0), fakes.add()
    filters = random.standard_normal((3, 3, 3, 3), np.float32)
    x, image = ts.placeholder(ts.float32, [2, 3, 5, 4]), random.standard_normal((2, 3, 5, 4))
    first = layer(x)
    middle = between(first)
    y = layer(middle)
    got = ts.Session(devices=[device]).run(y, {x: image})
    assert ops_run(device)["transpose"] == 2

    value, session = image, ts.Session(devices=["numpy"])
    for fed, fetched in (x, first), (first, middle), (middle, y):
        value = session.run(fetched, {fed: value})
    np.testing.assert_allclose(got, value, rtol=1e-4, atol=1e-4)
