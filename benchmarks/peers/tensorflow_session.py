"""TensorFlow's own `Session`, on the same graph-building code as ours."""

import numpy as np
import tensorflow.compat.v1 as tf

from tensorspan.tools.workloads import build
from tensorspan.tools.workloads.job import CHECKED_STEP


class Runner:
    def __init__(self, contest):
        self.built = build(contest.workload, tf)
        self.session = tf.Session(graph=self.built.graph)
        self.session.run(self.built.initializer)

    def __call__(self):
        return self.session.run(self.built.fetches, self.built.feeds)[0]

    def checked_result(self):
        *_, result = [self() for _ in range(CHECKED_STEP if len(self.built.fetches) > 1 else 1)]
        return np.asarray(result)
