"""Gradient rows for the ops of neural networks."""

from functools import partial

import numpy as np

import tensorspan as ts
from tests.ops.gradient_cases.math import op

_rng = np.random.default_rng(2)


def apart(*shape):
    """Values from -2 to 2, none of them near another or near zero."""
    count = np.prod(shape)
    return _rng.permutation(np.linspace(-2, 2, count + count % 2)[:count]).reshape(shape)


def chances(rows, classes):
    return _rng.dirichlet(np.ones(classes), rows)


def batch_norm(version, is_training):
    normalise = op(f"FusedBatchNorm{version}", is_training=is_training, epsilon=0.1)
    statistics = np.array([0.5, -1]), np.array([2, 0.5])
    return lambda *x: normalise(*x, *statistics), [apart(2, 2, 3, 2), apart(2), apart(2)]


def thrice(function):
    """Brings the op that holds the second derivative under test too."""
    return lambda x: ts.gradients(ts.sin(function(x)), x)


IMAGES, VOLUMES = apart(2, 4, 5, 2), apart(1, 4, 3, 3, 2)
WINDOWS = {"ksize": [3, 2], "strides": [2, 1], "padding": "SAME"}
BOXES = {"ksize": [3, 2, 1], "strides": [2, 1, 2], "padding": "SAME"}
UNEVEN = [[0, 0], [1, 0], [0, 1], [0, 0]]

CASES = {
    **{
        name: (getattr(ts.nn, name), [apart(3, 4) * 4])
        for name in "elu l2_loss leaky_relu log_softmax relu relu6 selu softmax softplus softsign "
        "swish".split()
    },
    "bias_add": (ts.nn.bias_add, [IMAGES, apart(2)]),
    "bias_add_first": (partial(ts.nn.bias_add, data_format="NCHW"), [IMAGES, apart(4)]),
    "conv2d": (partial(ts.nn.conv2d, strides=[2, 1], padding="SAME"), [IMAGES, apart(3, 2, 2, 3)]),
    "conv2d_grouped": (
        partial(ts.nn.conv2d, padding=UNEVEN, dilations=[1, 2]),
        [apart(1, 3, 4, 4), apart(2, 2, 2, 6)],
    ),
    "conv3d": (
        partial(ts.nn.conv3d, strides=[2, 1, 2], padding="SAME"),
        [VOLUMES, apart(3, 2, 2, 2, 2)],
    ),
    "conv3d_dilated": (
        partial(ts.nn.conv3d, padding="VALID", dilations=[2, 1, 1]),
        [VOLUMES, apart(2, 2, 2, 2, 1)],
    ),
    "depthwise": (
        partial(ts.nn.depthwise_conv2d, strides=2, padding="SAME"),
        [IMAGES, apart(2, 3, 2, 2)],
    ),
    "avg_pool": (partial(ts.nn.avg_pool, **WINDOWS), [IMAGES]),
    "max_pool": (thrice(partial(ts.nn.max_pool, **WINDOWS)), [IMAGES]),
    "max_pool_padded": (partial(ts.nn.max_pool, ksize=2, strides=2, padding=UNEVEN), [IMAGES]),
    "max_pool_v2": (
        lambda x: op("MaxPoolV2", padding="VALID")(x, [1, 2, 2, 1], [1, 1, 2, 1]),
        [IMAGES],
    ),
    "max_pool_with_argmax": (partial(ts.nn.max_pool_with_argmax, **WINDOWS), [IMAGES]),
    "avg_pool3d": (partial(ts.nn.avg_pool3d, **BOXES), [VOLUMES]),
    "max_pool3d": (partial(ts.nn.max_pool3d, **BOXES), [VOLUMES]),
    "batch_norm": batch_norm("", True),
    "batch_norm_v3": batch_norm("V3", True),
    "batch_norm_frozen": batch_norm("V2", False),
    "lrn": (partial(ts.nn.lrn, depth_radius=1, beta=0.75), [apart(1, 2, 2, 4)]),
    "l2_normalize": (partial(ts.nn.l2_normalize, axis=1), [apart(3, 4)]),
    "cross_entropy": (
        # The gradient for the logits takes it that each row of labels sums to 1.
        lambda x, y: ts.nn.softmax_cross_entropy_with_logits_v2(ts.nn.softmax(x), y),
        [apart(3, 4), apart(3, 4)],
    ),
    "sparse_cross_entropy": (
        ts.nn.sparse_softmax_cross_entropy_with_logits,
        [np.array([3, 0, 1]), apart(3, 4)],
    ),
    "sigmoid_cross_entropy": (
        ts.nn.sigmoid_cross_entropy_with_logits,
        [chances(3, 2), apart(3, 2)],
    ),
    # With so many levels the steps vanish, and the slope is the one that training assumes.
    "fake_quant": (
        lambda x: op("FakeQuantWithMinMaxVars", num_bits=16)(x, -0.5, 0.5),
        [np.float32([-2, -0.25, 0.125, 1])],
    ),
}
