"""The device memory that inference takes, against what the graph itself needs."""

import math

import pytest

from tensorspan.tools.workloads import LARGE, Job, build


def largest_live_set(graph):
    """In bytes, if the ops ran in the order of their making, and freed what nothing else reads."""
    ops = [op for op in graph.get_operations() if op.type != "Const"]
    last_reader = {tensor: op for op in ops for tensor in op.inputs}
    live, largest = set(), 0
    for op in ops:
        live |= {x for x in op.outputs if x in last_reader}
        largest = max(largest, sum(math.prod(x.shape.as_list()) * x.dtype.size for x in live))
        live -= {x for x in op.inputs if last_reader[x] is op}
    return largest


@pytest.mark.parametrize("name", ["resnet50", "resnet50_batch32"])
def test_peak_memory(gpu, name):
    """The pool gives nothing back at these sizes, so what it holds afterwards is the peak."""
    built = build(LARGE[name])
    gpu.release_memory()
    before = gpu.opened.memory.bytes_held
    job = Job(built, gpu, fallback=False)
    for _ in range(5):
        job()
    peak = gpu.opened.memory.bytes_held - before
    job.session.close()
    weights, live = sum(x.nbytes for x in built.weights.values()), largest_live_set(built.graph)
    print(f"{name}: {peak >> 20} MiB, for {weights >> 20} of weights and {live >> 20} live")
    assert peak < 1.5 * (weights + live)
