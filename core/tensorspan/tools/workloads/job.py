"""A workload as a graph, in a session that is ready to run it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import tensorspan as ts
from tensorspan.backend import Device
from tensorspan.dtypes import NDArray
from tensorspan.tools.workloads.library import Library
from tensorspan.tools.workloads.workload import LEARNING_RATE, Workload, drawn_weight

# A loss shows that gradients and updates are right only after a few steps.
CHECKED_STEP = 3


@dataclass(frozen=True)
class Built:
    graph: Any
    feeds: dict[Any, Any]
    fetches: list[Any]
    """The result, and then the training step if there is one."""
    initializer: Any
    weights: dict[str, NDArray]


def build(workload: Workload, tf: Any = ts) -> Built:
    drawn = {}

    def weights(name: str, *description: Any) -> Any:
        drawn[name] = drawn_weight(name, *description)
        return (tf.Variable if workload.optimizer else tf.constant)(drawn[name], name=name)

    with tf.Graph().as_default() as graph:
        arrays = workload.drawn_inputs()
        inputs = {name: tf.placeholder(x.dtype, x.shape, name) for name, x in arrays.items()}
        fetches = [tf.identity(workload.compute(Library(tf), weights, **inputs), "result")]
        if workload.optimizer:
            kinds = {"adam": tf.train.AdamOptimizer, "descent": tf.train.GradientDescentOptimizer}
            fetches.append(kinds[workload.optimizer](LEARNING_RATE).minimize(fetches[0]))
        feeds = {inputs[name]: array for name, array in arrays.items()}
        return Built(graph, feeds, fetches, tf.global_variables_initializer(), drawn)


class Job:
    """Call it for one run. On a named device, the inputs and the result stay there. Without one,
    the session places the work, and they are numpy arrays."""

    def __init__(self, built: Built, device: str | Device | None, **options: Any) -> None:
        self.built = built
        self.session = ts.Session(graph=built.graph, **{"devices": device or (), **options})
        self._download = device is None
        self._feeds = {
            tensor: array if device is None else self.session.put(array, device)
            for tensor, array in built.feeds.items()
        }
        self.restart()

    def __call__(self) -> Any:
        return self.session.run(self.built.fetches, self._feeds, download=self._download)[0]

    def restart(self) -> None:
        self.session.run(self.built.initializer)

    def checked_result(self) -> NDArray:
        """The result to compare: for training, the loss of the `CHECKED_STEP`th step."""
        self.restart()
        for _ in range(CHECKED_STEP - 1 if len(self.built.fetches) > 1 else 0):
            self()
        return np.asarray(self())
