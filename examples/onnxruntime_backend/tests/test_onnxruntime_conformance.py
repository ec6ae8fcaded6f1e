import dataclasses

import numpy as np
import onnxruntime
import pytest
from tensorspan_onnxruntime import OnnxRuntimeBackend

import tensorspan as ts
from tensorspan import testing
from tensorspan.backend import primitives, trace

DEVICES = OnnxRuntimeBackend().devices()
CPU = DEVICES[-1]


@pytest.mark.parametrize("topic", testing.TOPICS)
@pytest.mark.parametrize("device", DEVICES, ids=lambda device: device.word)
def test_conformance(device, topic):
    report = testing.check_device(device, [topic])
    assert not report.failed, str(report)
    assert not report.unexercised
    if not report.passed:
        pytest.skip(report.declined[0].detail)


def test_every_local_provider_is_a_device_and_no_remote_one(monkeypatch):
    names = [f"{name}ExecutionProvider" for name in ("CUDA", "QNN", "Azure", "CPU")]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: names)
    found = [(device.word, device.type) for device in OnnxRuntimeBackend().devices()]
    assert found == [("cuda", "GPU"), ("qnn", "ACCELERATOR"), ("cpu", "CPU")]


def test_weights_are_initializers_until_they_change(monkeypatch):
    opened, really_open = [], CPU.open

    def watched(model, weights):
        opened.append(list(weights))
        return really_open(model, weights)

    monkeypatch.setattr(CPU, "open", watched)
    x, weights = np.ones((1, 64), np.float32), np.ones((64, 64), np.float32)
    program = trace(primitives.matmul, x, weights)
    run = CPU.compile(dataclasses.replace(program, constant=frozenset({1})))
    assert [run(x, weights)[0][0, 0] for _ in range(2)] == [64, 64]
    assert opened == [["v1"]]
    assert [run(x, weights * scale)[0][0, 0] for scale in (2, 3)] == [128, 192]
    assert opened == [["v1"], []]


def test_a_network_runs_without_fallbacks_and_follows_its_variables():
    draw = np.random.default_rng(0)
    image = draw.normal(size=(2, 8, 8, 3)).astype(np.float32)
    with ts.Graph().as_default():
        x = ts.placeholder(ts.float32, image.shape)
        filters = ts.Variable(draw.normal(size=(3, 3, 3, 64)).astype(np.float32))
        hidden = ts.nn.max_pool(ts.nn.relu(ts.nn.conv2d(x, filters, 1, "SAME")), 2, 2, "VALID")
        y = ts.nn.softmax(ts.reduce_mean(hidden, [1, 2]))
        halve = filters.assign(filters / 2)
        answers = {}
        for device in ("onnxruntime", "numpy"):
            with ts.Session(devices=[device], fallback=False) as session:
                session.run(filters.initializer)
                before = session.run(y, {x: image})
                session.run(halve)
                answers[device] = [before, session.run(y, {x: image})]
    np.testing.assert_allclose(answers["onnxruntime"], answers["numpy"], rtol=1e-4, atol=1e-7)
