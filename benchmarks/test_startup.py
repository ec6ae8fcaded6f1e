"""What comes before the first result: importing, building, and planning large graphs.

Each figure comes from a new process. The scripts use only the public API, so this file can also
measure an older version. Run it with `-s` to see the figures.
"""

import os
import subprocess
import sys

import numpy as np
import pytest

FIRST_RESULT = """
import sys, time
from tensorspan.tools.workloads import LARGE, Job, build

built = build(LARGE["resnet50"])
start = time.perf_counter()
job = Job(built, sys.argv[1])
job().numpy()
print(time.perf_counter() - start, job.session.last_run.builds)
"""

PREAMBLE = """
import resource, sys, time
import numpy as np
import tensorspan as ts

count = int(sys.argv[1])
"""

CHAIN = """
start = time.perf_counter()
with ts.Session(devices="numpy") as session:
    y = x = ts.placeholder(ts.float64, [4])
    for _ in range(count // 2):
        y = ts.sin(y) + x
    assert session.run(ts.gradients(y, x)[0], {x: np.zeros(4)})[0] == count // 2 + 1
print(time.perf_counter() - start)
"""

CONDS = """
y = x = ts.placeholder(ts.float32, [])
for _ in range(count):
    y = ts.cond(y >= 0, lambda: y + 1, lambda: y - 1)
session, start = ts.Session(devices="numpy"), time.perf_counter()
assert session.run(y, {x: 0}) == count
print(time.perf_counter() - start)
"""

DENSE_LAYERS = """
y = ts.placeholder(ts.float32, [None, 16])
for _ in range(count):
    y = ts.layers.dense(y, 16)
session, start = ts.Session(devices="numpy"), time.perf_counter()
session.run(ts.global_variables_initializer())
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
"""

UNROLLED_LSTM = """
images, labels = ts.placeholder(ts.float32, [128, count, 28]), ts.placeholder(ts.int32, [128])
cell = ts.nn.rnn_cell.BasicLSTMCell(128)
outputs, _ = ts.nn.static_rnn(cell, ts.unstack(images, axis=1), dtype=ts.float32)
loss = ts.losses.sparse_softmax_cross_entropy(labels, ts.layers.dense(outputs[-1], 10))
step = ts.train.AdamOptimizer().minimize(loss)
session = ts.Session(devices="opencl:pocl:0", fallback=False)
session.run(ts.global_variables_initializer())
feeds = {images: np.ones(images.shape.as_list()), labels: np.zeros(128, np.int32)}
start = time.perf_counter()
assert np.isfinite(session.run([loss, step], feeds)[0])
print(time.perf_counter() - start, session.last_run.builds)
"""


def python(*arguments, **variables):
    command = [sys.executable, "-c", *arguments]
    return subprocess.check_output(command, env=os.environ | variables, text=True)


def figures(script, count, rounds=3, **variables):
    """The median of each number that the script prints."""
    printed = [python(PREAMBLE + script, str(count), **variables) for _ in range(rounds)]
    return np.median([[*map(float, line.split())] for line in printed], axis=0)


def caches_in(folder):
    return dict.fromkeys(["XDG_CACHE_HOME", "TENSORSPAN_CACHE_DIR", "CUDA_CACHE_PATH"], str(folder))


@pytest.mark.parametrize("module", ["numpy", "tensorspan"])
def test_import(measure, module):
    timed = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    seconds = []
    measure("a process that imports", module, lambda: seconds.append(float(python(timed))))
    print(f"import {module} alone: {np.median(seconds) * 1e3:.1f} ms")


def test_resnets_first_result(gpu, tmp_path):
    """It includes opening the driver, but not drawing the weights."""
    for state in ("cold", "warm"):
        seconds, builds = python(FIRST_RESULT, gpu.name, **caches_in(tmp_path)).split()
        print(f"ResNet-50's first result, {state}: {float(seconds):.2f} s, {builds} kernels built")
    assert builds == "0"


@pytest.mark.parametrize("count", [5_000, 50_000])
def test_building_differentiating_and_planning(count):
    (seconds,) = figures(CHAIN, count)
    print(f"building, differentiating and planning {count} ops: {seconds:.2f} s")


@pytest.mark.parametrize("count", [500, 2_000])
def test_planning_consecutive_conds(count):
    (seconds,) = figures(CONDS, count, rounds=1)
    print(f"planning {count} consecutive conds: {seconds:.2f} s")


def test_initialising_dense_layers():
    seconds, peak = figures(DENSE_LAYERS, 1_000, rounds=1)
    print(f"initialising 1000 dense layers: {seconds:.2f} s, in a process of {peak / 1e6:.0f} MB")


def test_the_cold_build_of_an_unrolled_lstm(tmp_path):
    seconds, builds = figures(UNROLLED_LSTM, 28, rounds=1, **caches_in(tmp_path))
    print(
        f"the first step of an LSTM unrolled 28 times: {seconds:.2f} s, {builds:.0f} kernels built"
    )
