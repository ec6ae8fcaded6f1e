"""JAX, with the whole workload under `jit`, on its default device."""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tensorspan.tools.workloads.job import CHECKED_STEP
from tensorspan.tools.workloads.library import BATCH_NORM_EPSILON
from tensorspan.tools.workloads.workload import LEARNING_RATE

jax.config.update("jax_default_matmul_precision", "highest")


class Library:
    tanh, rsqrt, relu, relu6, softmax = map(
        staticmethod, [jnp.tanh, lax.rsqrt, jax.nn.relu, jax.nn.relu6, jax.nn.softmax]
    )
    sum, mean, reshape, transpose = map(
        staticmethod, [jnp.sum, jnp.mean, jnp.reshape, jnp.transpose]
    )

    def row_mean(self, x):
        return x.mean(-1, keepdims=True)

    def matmul(self, a, b, transpose_a=False, transpose_b=False):
        return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)

    def dense(self, x, weights, bias):
        return x @ weights + bias

    def cross_entropy(self, logits, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    def conv(self, x, filters, stride=1, bias=None):
        y = lax.conv_general_dilated(
            x,
            filters,
            (stride, stride),
            [(filters.shape[0] // 2,) * 2] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=x.shape[3] // filters.shape[2],
        )
        return y if bias is None else y + bias

    depthwise_conv = conv

    def max_pool(self, x, size):
        margin = (size % 2 * (size // 2),) * 2
        padding = [(0, 0), margin, margin, (0, 0)]
        return lax.reduce_window(x, -np.inf, lax.max, (1, size, size, 1), (1, 2, 2, 1), padding)

    def batch_norm(self, x, scale, offset, mean, variance):
        return (x - mean) * (scale * lax.rsqrt(variance + BATCH_NORM_EPSILON)) + offset

    def image_mean(self, x):
        return x.mean((1, 2))

    def resize(self, x, height, width):
        return jax.image.resize(x, (x.shape[0], height, width, x.shape[3]), "bilinear")


def adam(weights, grads, count, first, second):
    count += 1
    first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, grads)
    second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, grads)
    rate = LEARNING_RATE * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    step = jax.tree.map(lambda m, v: rate * m / (jnp.sqrt(v) + 1e-8), first, second)
    return jax.tree.map(jnp.subtract, weights, step), count, first, second


def descent(weights, grads, *rest):
    return jax.tree.map(lambda w, g: w - LEARNING_RATE * g, weights, grads), *rest


class Runner:
    def __init__(self, contest):
        workload = contest.workload
        self.inputs, weights = jax.device_put((contest.inputs, contest.weights))
        self.trains = workload.optimizer is not None

        def forward(weights, inputs):
            return workload.compute(Library(), lambda name, *_: weights[name], **inputs)

        def train(state, inputs):
            loss, grads = jax.value_and_grad(forward)(state[0], inputs)
            update = adam if workload.optimizer == "adam" else descent
            return loss, update(state[0], grads, *state[1:])

        if self.trains:
            moments = [jax.tree.map(jnp.zeros_like, weights) for _ in range(2)]
            self.state = (weights, jnp.float32(0), *moments)
            self.run = jax.jit(train, donate_argnums=0)
        else:
            self.state, self.run = weights, jax.jit(forward)

    def __call__(self):
        result = self.run(self.state, self.inputs)
        if self.trains:
            result, self.state = result
        return result.block_until_ready()

    def checked_result(self):
        *_, result = [self() for _ in range(CHECKED_STEP if self.trains else 1)]
        return np.asarray(result)
