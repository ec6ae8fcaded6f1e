"""Record Switch/Merge loops with TensorFlow's own gradients. Run this with TensorFlow's Python."""

import json
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()
x = tf.constant(np.linspace(-1, 1, 6, dtype=np.float32).reshape(3, 2), name="x")
w = tf.constant([[0.5, -0.3], [0.8, 0.2]], name="w")


def repeat(count, step, first):
    return tf.while_loop(lambda i, _: i < count, lambda i, h: (i + 1, step(i, h)), [0, first])[1]


def branching(i, h):
    return tf.cond(tf.equal(i % 2, 0), lambda: tf.tanh(h @ w), lambda: h * h + x)


ys = {
    "recurrent": tf.scan(lambda h, row: tf.tanh(h @ w + row), x, x[:1]),
    "nested": repeat(3, lambda i, h: repeat(i, lambda _, g: tf.sin(g @ w), h) + x, x),
    "branching": repeat(3, branching, x),
}
losses = {name: tf.reduce_sum(y * y, name=name) for name, y in ys.items()}
tf.identity(tf.gradients(losses["branching"], w)[0], name="saved_gradient")
Path(__file__).with_name("graph.pb").write_bytes(x.graph.as_graph_def().SerializeToString())
found = tf.Session().run({name: tf.gradients(y, [x, w]) for name, y in losses.items()})
Path(__file__).with_name("gradients.json").write_text(json.dumps(found, default=np.ndarray.tolist))
