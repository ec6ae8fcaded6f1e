"""Train one model on two devices, half a batch each: `python two_towers.py [DEVICE DEVICE]`.

Data: the optical digits of E. Alpaydin and C. Kaynak (1998, UCI, CC BY 4.0), from scikit-learn.
"""

import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tensorspan as ts

BATCH, STEPS = 128, 150
devices = sys.argv[1:] or ["/cpu:0", "/gpu:0"]
train_x, test_x, train_y, test_y = train_test_split(*load_digits(return_X_y=True), random_state=0)


def model(pixels):
    with ts.variable_scope("model", reuse=ts.AUTO_REUSE):
        hidden = ts.layers.dense(pixels / 16, 64, ts.nn.relu, name="hidden")
        return ts.layers.dense(hidden, 10, name="logits")


ts.set_random_seed(0)
pixels = ts.placeholder(ts.float32, [None, 64], name="pixels")
labels = ts.placeholder(ts.int64, [None], name="labels")
with ts.device(devices[0]):  # The first call makes the variables, so they live here.
    digit = ts.argmax(model(pixels), 1)

variables, towers = ts.trainable_variables(), []
shares = zip(devices, ts.split(pixels, len(devices)), ts.split(labels, len(devices)), strict=True)
for device, some_pixels, some_labels in shares:
    with ts.device(device), ts.name_scope("tower"):
        loss = ts.losses.sparse_softmax_cross_entropy(some_labels, model(some_pixels))
        towers.append(ts.gradients(loss, variables))

with ts.device(devices[0]):
    means = [ts.add_n(grads) / len(devices) for grads in zip(*towers, strict=True)]
    step = ts.train.AdamOptimizer(0.01).apply_gradients(zip(means, variables, strict=True))

# Soft placement lets the example run on a machine that lacks one of the devices.
with ts.Session(config=ts.ConfigProto(allow_soft_placement=True)) as sess:
    sess.run(ts.global_variables_initializer())
    for batch in np.random.default_rng(0).integers(len(train_x), size=(STEPS, BATCH)):
        sess.run(step, {pixels: train_x[batch], labels: train_y[batch]})
    used = sorted(set(sess.last_run.placement.values()))
    accuracy = (sess.run(digit, {pixels: test_x}) == test_y).mean()

print(f"on {', '.join(used)}: test accuracy {accuracy:.3f}")
