"""Ctrl-C, signal handlers and refused launches in the middle of a call harm nothing."""

import contextlib
import itertools
import sys
import threading
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

import tensorspan as ts
from tensorspan.backend import primitives as p
from tensorspan.backend import trace
from tensorspan_opencl.runtime import transfers

DATA = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)


def centred(x):
    """Two launches, with a temporary between them."""
    return [x - p.reduce_max(x[:, ::2], [0, 1])]


def run(device, compiled, array):
    return device.download(*compiled(device.upload(array)))


@contextlib.contextmanager
def at_step(number, handler):
    """Call `handler` at the nth of the places in the backend where Python can handle a signal."""
    steps, reached = itertools.count(), []

    def profile(frame, event, argument):
        is_ours = "tensorspan_opencl" in frame.f_code.co_filename
        if is_ours and event in ("call", "c_return") and next(steps) == number:
            reached.append(True)
            handler()

    sys.setprofile(profile)
    try:
        yield reached
    finally:
        sys.setprofile(None)


def interrupt():
    raise KeyboardInterrupt


@pytest.fixture
def device(reopen, monkeypatch):
    """A device whose copies of `DATA` go through pinned memory."""
    monkeypatch.setattr(transfers, "_PINNED_FROM", 4096)
    monkeypatch.setattr(transfers, "_CHUNK", 8192)
    return reopen("gpu")


def test_after_ctrl_c_at_any_point_another_thread_gets_right_results(device):
    compiled, results = device.compile(trace(centred, DATA)), []
    expected = run(device, compiled, DATA)
    for number in itertools.count():
        with contextlib.suppress(KeyboardInterrupt), at_step(number, interrupt) as reached:
            run(device, compiled, -DATA)
        if not reached:
            break
        other = threading.Thread(
            target=lambda: results.append(run(device, compiled, DATA)), daemon=True
        )
        other.start()
        other.join(30)
        np.testing.assert_array_equal(results.pop(), expected)
        assert not device.opened.is_launching
    assert number > 20


def use_the_device(device, compiled):
    np.testing.assert_array_equal(run(device, compiled, -DATA), -DATA)
    device.release_memory()


def test_a_handler_may_use_the_device_at_any_point_of_a_call(device):
    compiled = device.compile(trace(centred, DATA))
    for number in itertools.count():
        with at_step(number, lambda: use_the_device(device, compiled)) as reached:
            result = run(device, compiled, DATA)
        np.testing.assert_array_equal(result, DATA - DATA[:, ::2].max())
        if not reached:
            break
    assert number > 20


def test_a_finalizer_may_use_the_device_between_two_launches(device, monkeypatch):
    compiled, count = device.compile(trace(centred, DATA)), itertools.count()
    assert compiled.launches > 1
    enqueue = cl.enqueue_nd_range_kernel

    def interrupted(*arguments):
        if next(count) == compiled.launches - 1:
            use_the_device(device, compiled)
        return enqueue(*arguments)

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", interrupted)
    np.testing.assert_array_equal(run(device, compiled, DATA), DATA - DATA[:, ::2].max())


@pytest.mark.parametrize("code", ["MEM_OBJECT_ALLOCATION_FAILURE", "OUT_OF_RESOURCES"])
@pytest.mark.parametrize("refusals", [1, 1000])
def test_a_refused_launch_applies_all_of_a_programs_updates_or_none(
    reopen, monkeypatch, code, refusals
):
    def update(first, second, few, many):
        pairs = [(first, few), (second, many)]
        return [p.scatter(x, i, p.full((i.size, 8), 1, x.dtype), "sum") for x, i in pairs]

    device, enqueue = reopen("gpu"), cl.enqueue_nd_range_kernel
    arrays = [*np.zeros((2, 100, 8), np.float32), np.arange(2), np.arange(90)]
    compiled = device.compile(replace(trace(update, *arrays), donated=frozenset({0, 1})))
    record = cl._cl._ErrorRecord("clEnqueueNDRangeKernel", getattr(cl.status_code, code), "")
    outcomes = set()
    for refused in range(compiled.launches):

        def refusing(*arguments, refused=refused, count=itertools.count()):  # noqa: B008
            if refused <= next(count) < refused + refusals:
                raise cl.RuntimeError(record)
            return enqueue(*arguments)

        buffers = [device.upload(x) for x in arrays]
        with monkeypatch.context() as patch:
            patch.setattr(cl, "enqueue_nd_range_kernel", refusing)
            try:
                tables, expected = compiled(*buffers), 1
            except ts.errors.ResourceExhaustedError:
                tables, expected = buffers[:2], 0
        # A call on other tables must not disturb the launches that remain.
        compiled(*(device.upload(x[::-1] + 3) for x in arrays))
        assert [device.download(x)[:2].tolist() for x in tables] == [[[expected] * 8] * 2] * 2
        outcomes.add(expected)
    assert outcomes == {0, 1}
