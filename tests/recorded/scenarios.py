"""The cases that take more than one expression. The tables call these without `tf`."""

from pathlib import Path

import numpy as np

__all__ = [
    "again",
    "custom_cell",
    "custom_layer",
    "halfway",
    "jpeg",
    "l2",
    "op",
    "scoped",
    "shared",
    "thrice",
]


def l2(tf, weight):
    return lambda x: weight * tf.nn.l2_loss(x)


def again(tf, layer, *inputs):
    """One layer or cell, called on each input."""
    return [layer(*x) if isinstance(x, tuple) else layer(x) for x in inputs]


def scoped(tf, name, make, **options):
    with tf.variable_scope(name, **options):
        return make()


def shared(tf, make, reuse=True):
    """A network built twice, the second time on the variables of the first."""
    first = None if reuse is True else reuse
    return [scoped(tf, "net", make, reuse=first), scoped(tf, "net", make, reuse=reuse)]


def custom_layer(tf):
    class ScaleBy(tf.layers.Layer):
        def build(self, shape):
            self.factor = self.add_weight("factor", shape[1:], regularizer=l2(tf, 0.5))
            self.built = True

        def call(self, inputs):
            return inputs * self.factor

    return ScaleBy()


def custom_cell(tf, overrides_dunder_call=False):
    def step(self, inputs, state, scope=None):
        output = tf.tanh(state + tf.matmul(inputs, tf.get_variable("w", [3, 2])))
        return output, output

    members = {"__call__" if overrides_dunder_call else "call": step}
    return type(
        "MyCell", (tf.nn.rnn_cell.RNNCell,), members | {"state_size": 2, "output_size": 2}
    )()


def thrice(tf, metric):
    value, update = metric
    return value, update, update, value


def op(tf, type_name, *inputs, **attrs):
    """An op that only imported graphs hold."""
    if hasattr(tf, "raw_ops"):
        function = getattr(tf.raw_ops, type_name).__wrapped__
        return function(*inputs, **attrs)
    from tensorspan._engine.graph.registry import lookup

    return lookup(type_name)(**attrs).apply(*inputs).outputs


def jpeg(tf):
    return Path(__file__).with_name("ramp.jpg").read_bytes()


def halfway(tf, low, high, intervals=255):
    """The values that lie halfway between quantisation levels, and those that are levels."""
    step = (np.float32(high) - np.float32(low)) / np.float32(intervals)
    return np.arange(-intervals - 2, intervals + 3, dtype=np.float32) / 2 * step
