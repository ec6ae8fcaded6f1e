"""Train a small CNN, freeze it into one file, and serve that: `python digits_cnn.py [FILE.pb]`.

Data: the optical digits of E. Alpaydin and C. Kaynak (1998, UCI, CC BY 4.0), from scikit-learn.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tensorspan as ts

BATCH, STEPS = 64, 200
path = Path(sys.argv[1] if len(sys.argv) > 1 else "digits.pb")
train_x, test_x, train_y, test_y = train_test_split(*load_digits(return_X_y=True), random_state=0)

ts.set_random_seed(0)
pixels = ts.placeholder(ts.float32, [None, 64], name="pixels")
labels = ts.placeholder(ts.int64, [None], name="labels")
drop_rate = ts.placeholder_with_default(0.0, [], name="drop_rate")

x = ts.reshape(pixels / 16, [-1, 8, 8, 1])
for filters in (16, 32):
    x = ts.layers.conv2d(x, filters, 3, padding="same", activation=ts.nn.relu)
    x = ts.layers.max_pooling2d(x, 2, 2)
logits = ts.layers.dense(ts.nn.dropout(ts.layers.flatten(x), rate=drop_rate), 10)
digit = ts.argmax(logits, 1, name="digit")
step = ts.train.AdamOptimizer(0.01).minimize(ts.losses.sparse_softmax_cross_entropy(labels, logits))

with ts.Session() as sess:
    sess.run(ts.global_variables_initializer())
    for batch in np.random.default_rng(0).integers(len(train_x), size=(STEPS, BATCH)):
        sess.run(step, {pixels: train_x[batch], labels: train_y[batch], drop_rate: 0.2})
    print(f"trained: test accuracy {(sess.run(digit, {pixels: test_x}) == test_y).mean():.3f}")
    frozen = ts.graph_util.convert_variables_to_constants(sess, sess.graph_def, ["digit"])
    ts.train.write_graph(frozen, path.parent, path.name, as_text=False)

with ts.Session(graph=ts.load_graph(path)) as sess:
    served = sess.run("digit:0", {"pixels:0": test_x})
    print(f"frozen:  test accuracy {(served == test_y).mean():.3f}")
