"""Sizes that vary, on a worker's devices."""

import numpy as np
import pytest

import tensorspan as ts
from tensorspan import testing
from tests.runtime.varying import MODELS, stages_planned

WORKER = "/job:worker/task:0"


@pytest.mark.parametrize("name", MODELS)
def test_a_worker_plans_no_stage_for_a_new_size(client, name):
    build, sizes = MODELS[name]
    with ts.device(WORKER):
        model = build()
    with ts.Session(client, devices="numpy") as session:
        planned = stages_planned(session, model, sizes[:10])
        assert any(WORKER in device for device in session.last_run.placement.values())
    assert sum(planned[2:]) == 0


def guard_on_the_worker(method):
    """Make the worker's numpy device tell more than 5 rows from fewer, in one of its methods."""
    from tensorspan_numpy.device import NumpyDevice

    if not hasattr(NumpyDevice, "unguarded"):
        NumpyDevice.unguarded = {
            name: getattr(NumpyDevice, name) for name in ("supports", "compile")
        }
    for name, original in NumpyDevice.unguarded.items():
        setattr(NumpyDevice, name, original)

    def guarding(self, subject):
        _ = subject.inputs[0].size > 5
        return NumpyDevice.unguarded[method](self, subject)

    if method:
        setattr(NumpyDevice, method, guarding)


@pytest.mark.parametrize("method", ["supports", "compile"])
def test_the_guards_of_a_workers_device_hold_in_the_session(client, method):
    x = ts.placeholder(ts.float32, [None])
    with ts.device(f"{WORKER}/numpy:0"):
        y = -x
    client.run(guard_on_the_worker, method)
    try:
        with ts.Session(client, devices="numpy") as session:
            planned = []
            for size in [2, 3, 5, 6, 9, 4]:
                assert session.run(y, {x: np.ones(size)}).tolist() == [-1] * size
                planned.append(session.last_run.stages_planned)
    finally:
        client.run(guard_on_the_worker, None)
    assert planned == [1, 1, 0, 1, 0, 0]


def test_a_workers_device_passes_the_checks_of_sized_programs(client):
    with ts.Session(client) as session:
        device = next(x for x in session.list_devices() if WORKER in x.name and "numpy" in x.name)
        report = testing.check_device(device, "sizes")
    assert report.ok, str(report)
    assert not report.declined
