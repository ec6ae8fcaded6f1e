"""Classify irises. Each run resumes from the last one's checkpoint: `python iris.py [FOLDER]`.

Data: the iris set of R. A. Fisher (1936), from scikit-learn.
"""

import sys
from pathlib import Path

from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split

import tensorspan as ts

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "iris_checkpoints")
train_x, test_x, train_y, test_y = train_test_split(*load_iris(return_X_y=True), random_state=0)

ts.set_random_seed(0)
sizes = ts.placeholder(ts.float32, [None, 4], name="sizes")
species = ts.placeholder(ts.int64, [None], name="species")
hidden = ts.layers.dense((sizes - train_x.mean(0)) / train_x.std(0), 16, ts.nn.relu)
logits = ts.layers.dense(hidden, 3)
loss = ts.losses.sparse_softmax_cross_entropy(species, logits)
accuracy = ts.reduce_mean(ts.to_float(ts.equal(ts.argmax(logits, 1), species)))
count = ts.train.get_or_create_global_step()
step = ts.train.AdamOptimizer(0.01).minimize(loss, count)
saver = ts.train.Saver()

with ts.Session() as sess:
    if latest := ts.train.latest_checkpoint(folder):
        saver.restore(sess, latest)
    else:
        sess.run(ts.global_variables_initializer())
    for _ in range(200):
        sess.run(step, {sizes: train_x, species: train_y})
    folder.mkdir(parents=True, exist_ok=True)
    saver.save(sess, folder / "iris", global_step=count)
    steps, right = sess.run([count, accuracy], {sizes: test_x, species: test_y})

print(f"after {steps} steps, test accuracy {right:.3f}")
