"""A float32 model in a session with `precision="float16"`, against the model built in float16."""

import dataclasses

import numpy as np
import pytest

import tensorspan as ts
from tensorspan.tools.workloads import LARGE, Job, build
from tensorspan.tools.workloads.workload import drawn_weight


def in_float16(workload):
    """The same workload, with float16 inputs, weights and activations."""

    def weights(name, *description):
        return ts.constant(drawn_weight(name, *description).astype(np.float16), name=name)

    return dataclasses.replace(
        workload,
        inputs={name: x._replace(dtype="float16") for name, x in workload.inputs.items()},
        compute=lambda library, _, **inputs: workload.compute(library, weights, **inputs),
    )


@pytest.mark.parametrize("name", ["resnet50", "resnet50_batch32"])
def test_precision(gpu, name, measure_in_turns):
    workload = LARGE[name]
    built = build(workload)
    jobs = {
        "built in float16": Job(build(in_float16(workload)), gpu, fallback=False),
        "precision=float16": Job(built, gpu, fallback=False, precision="float16"),
        "float32": Job(built, gpu, fallback=False),
    }
    exact = jobs["float32"].checked_result()
    for job in jobs.values():
        np.testing.assert_allclose(job.checked_result(), exact, atol=0.02 * np.abs(exact).max())
    measure_in_turns(f"{workload.title}, in 16 bits", jobs)
    for job in jobs.values():
        job.session.close()
