"""Mish, x * tanh(softplus(x)), as a graph op with a gradient.

It lowers to primitives, so it runs on every device without a kernel of its own.
"""

import tensorspan as ts
from tensorspan.backend import hookimpl
from tensorspan.backend import primitives as p


class Mish(ts.Op):
    signature = "x: T=float -> T"

    def infer(self, x):
        return x.shape

    def lower(self, x):
        # In this form of softplus, exp never overflows.
        softplus = p.maximum(x, 0) + p.log1p(p.exp(-abs(x)))
        return x * p.tanh(softplus)

    def gradient(self, op, grad):
        (x,) = op.inputs
        gate = ts.tanh(ts.nn.softplus(x))
        return grad * (gate + x * (1 - gate * gate) * ts.sigmoid(x))


def mish(x, name=None):
    return Mish()(x, name=name)


@hookimpl
def tensorspan_ops():
    """With this, a graph file that holds a Mish node runs without importing this module."""
    return [Mish]
