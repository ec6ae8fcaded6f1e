"""Data-parallel training on two Dask workers, which ends with the weights that one device gets.

    python examples/distributed_training.py [tcp://scheduler:8786]

Without an address it starts two workers on this machine.
"""

import sys

import numpy as np
from distributed import LocalCluster

import tensorspan as ts

WORKERS = ["/job:worker/task:0", "/job:worker/task:1"]


def train(target, devices, steps=100):
    """The weights of a small network, after each device has worked on its share of the data."""
    random = np.random.default_rng(0)
    points = random.normal(size=(2048, 32)).astype(np.float32)
    heights = np.sin(points[:, :1]) * points[:, 1:2]
    starts = [random.normal(0, 0.1, shape).astype(np.float32) for shape in [(32, 256), (256, 1)]]

    with ts.Graph().as_default(), ts.Session(target) as sess:
        with ts.device(devices[0]):
            weights = [ts.Variable(start) for start in starts]

        losses, gradients = [], []
        shares = [np.split(data, len(devices)) for data in (points, heights)]
        for device, x, y in zip(devices, *shares, strict=True):
            # The data are constants, so each share goes to its worker once.
            with ts.device(device):
                guess = ts.nn.relu(ts.matmul(x, weights[0])) @ weights[1]
                losses.append(ts.reduce_sum(ts.square(guess - y)) / len(points))
                gradients.append(ts.gradients(losses[-1], weights))

        with ts.device(devices[0]):
            loss = ts.add_n(losses)
            totals = [ts.add_n(parts) for parts in zip(*gradients, strict=True)]
            optimizer = ts.train.GradientDescentOptimizer(0.05)
            step = optimizer.apply_gradients(zip(totals, weights, strict=True))

        sess.run(ts.global_variables_initializer())
        for i in range(steps):
            _, value = sess.run([step, loss])
            if i % 33 == 0:
                print(f"step {i} on {' and '.join(devices)}: loss {value:.5f}")
        return sess.run(weights)


def main():
    if len(sys.argv) > 1:
        shared = train(sys.argv[1], WORKERS)
    else:
        with LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster:
            shared = train(cluster, WORKERS)
    alone = train("", ["cpu"])
    difference = max(abs(a - b).max() for a, b in zip(shared, alone, strict=True))
    print(f"the weights differ from one device's by at most {difference:.1e}")


if __name__ == "__main__":
    main()
