"""Small models give numpy's answers. `.ci/drivers` runs these on every driver."""

import numpy as np
import pytest

import tensorspan as ts
from tensorspan.tools.workloads import Job, build, models
from tensorspan.tools.workloads.workload import Input, Workload


def small_cnn(lib, weights, image, labels):
    x = lib.conv(image, weights("first", (3, 3, 3, 8), 0.3), bias=weights("bias", (8,), 0.1))
    x = lib.max_pool(lib.relu(x), 2)
    x = ts.nn.depthwise_conv2d(x, weights("depthwise", (3, 3, 8, 2), 0.3), [1] * 4, "SAME")
    x = ts.nn.conv2d(x, weights("strided", (3, 3, 16, 10), 0.1), [1, 2, 2, 1], "SAME")
    return lib.cross_entropy(lib.image_mean(x), labels)


INPUTS = {"image": Input((3, 9, 10, 3)), "labels": Input((3,), "int64", 10)}
MODELS = [
    Workload("cnn", "training a CNN", INPUTS, small_cnn, "adam"),
    models.transformer_block(2, 9, 24, 2),
]


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_model(opencl, model):
    built = build(model)
    ours, numpys = (Job(built, x, fallback=False).checked_result() for x in (opencl, "numpy"))
    np.testing.assert_allclose(ours, numpys, rtol=1e-4, atol=1e-5)
