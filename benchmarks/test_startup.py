"""What comes before the first result: importing, building, and planning large graphs."""

import os
import subprocess
import sys

import numpy as np
import pytest

import tensorspan as ts

FIRST_RESULT = """
import sys, time
from tensorspan.tools.workloads import LARGE, Job, build

built = build(LARGE["resnet50"])
start = time.perf_counter()
job = Job(built, sys.argv[1])
job().numpy()
print(time.perf_counter() - start, job.session.last_run.builds)
"""


@pytest.mark.parametrize("module", ["numpy", "tensorspan"])
def test_import(measure, module):
    timed = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    seconds = []
    measure("a process that imports", module, lambda: seconds.append(float(python(timed))))
    print(f"import {module} alone: {np.median(seconds) * 1e3:.1f} ms")


def python(*arguments, **variables):
    command = [sys.executable, "-c", *arguments]
    return subprocess.check_output(command, env=os.environ | variables, text=True)


def test_resnets_first_result(gpu, tmp_path):
    """It includes opening the driver, but not drawing the weights."""
    caches = dict.fromkeys(["XDG_CACHE_HOME", "CUDA_CACHE_PATH"], str(tmp_path))
    for state in ("cold", "warm"):
        seconds, builds = python(FIRST_RESULT, gpu.name, **caches).split()
        print(f"ResNet-50's first result, {state}: {float(seconds):.2f} s, {builds} kernels built")
    assert builds == "0"


@pytest.mark.parametrize("count", [5_000, 50_000])
def test_building_differentiating_and_planning(benchmark, count):
    def all_of_it():
        with ts.Session(graph=ts.Graph(), devices="numpy") as session:
            y = x = ts.placeholder(ts.float64, [4])
            for _ in range(count // 2):
                y = ts.sin(y) + x
            return session.run(ts.gradients(y, x)[0], {x: np.zeros(4)})

    assert benchmark.pedantic(all_of_it, rounds=3)[0] == count // 2 + 1
    print(f"{count} ops: {benchmark.stats.stats.median:.2f} s")
