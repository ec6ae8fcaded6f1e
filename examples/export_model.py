"""Write a small image classifier with seeded weights as a GraphDef, for `tensorspan compare`."""

import sys
from pathlib import Path

import numpy as np

import tensorspan as ts

generator = np.random.default_rng(0)


def weights(*shape: int) -> ts.Tensor:
    spread = np.sqrt(2 / np.prod(shape[:-1]))
    return ts.constant(generator.normal(0, spread, shape), ts.float32)


x, channels = ts.placeholder(ts.float32, [16, 64, 64, 3], name="images"), 3
for width in (32, 64, 128):
    x = ts.nn.relu(ts.nn.conv2d(x, weights(3, 3, channels, width), 1, "SAME"))
    x, channels = ts.nn.max_pool(x, 2, 2, "VALID"), width
ts.nn.softmax(ts.reduce_mean(x, [1, 2]) @ weights(channels, 10), name="probabilities")

path = Path(sys.argv[1])
ts.io.write_graph(ts.get_default_graph(), path.parent, path.name, as_text=False)
