"""Buffers, their pool and their limits, and copies to and from the host."""

import gc

import numpy as np
import pyopencl as cl
import pytest

import tensorspan as ts
from tensorspan.backend import trace
from tensorspan_opencl.runtime import memory, transfers


def test_repeated_runs_reuse_memory_and_closing_frees_it(reopen):
    device, x = reopen(), ts.placeholder(ts.float32, [64, 64])
    y, held = x - ts.reduce_max(x), []
    with ts.Session(devices=[device], fallback=False) as session:
        for _ in range(6):
            session.run(y, {x: np.ones((64, 64))})
            held.append(device.opened.memory.bytes_held)
    gc.collect()
    assert held[1] == held[-1] > 0
    assert device.opened.memory.bytes_held == 0


def test_a_call_binds_only_the_buffers_that_changed(opencl, monkeypatch):
    one = np.ones(4, np.float32)
    add = opencl.compile(trace(lambda x, y: [x + y], one, one))
    first, second, third = (opencl.upload(one * n) for n in (1, 2, 3))
    add(first, second)
    bound, set_arg = [], cl.Kernel.set_arg
    monkeypatch.setattr(cl.Kernel, "set_arg", lambda *call: bound.append(set_arg(*call)))
    sums = [opencl.download(add(*pair)[0])[0] for pair in [(first, second), (first, third)]]
    assert (sums, len(bound)) == ([3, 4], 3)


@pytest.mark.parametrize("size", [4096, 4097, 8 * 4096, 20 * 4096 - 1])
def test_copies_through_pinned_memory(reopen, monkeypatch, size):
    monkeypatch.setattr(transfers, "_PINNED_FROM", 4096)
    monkeypatch.setattr(transfers, "_CHUNK", 4096)
    device, data = reopen("gpu"), np.random.default_rng(0).integers(0, 256, size, np.uint8)
    source = data.copy()
    buffer = device.upload(source)
    source[:] = 0
    np.testing.assert_array_equal(device.download(buffer), data)
    assert device.opened.transfers._pinned


def test_a_cpu_shares_large_arrays_with_numpy(pocl, reopen):
    device, array = reopen("cpu"), np.ones(2**16, np.float32)
    borrowed = device.borrow(array)
    array[0] = 5
    assert device.download(borrowed)[0] == 5
    buffer = device.upload(array)
    assert np.shares_memory(device.lend(buffer), device.lend(buffer))


def test_a_shared_feed_or_result_may_be_changed_after_the_run(on_opencl):
    x, feed = ts.placeholder(ts.float32, [2**16]), np.ones(2**16, np.float32)
    y = x + x
    resident, first = (on_opencl.run(y, {x: feed}, download=flag) for flag in (False, True))
    feed[:] = 7
    first[0] = 0
    assert set(on_opencl.run(y, {x: feed})) == {14}
    assert (set(resident.numpy()), set(first[1:])) == ({2}, {2})


def test_a_tensor_above_the_allocation_limit_falls_back_or_is_refused(opencl):
    x = ts.placeholder(ts.float32, [None])
    y = ts.reduce_sum(x + 1, name="total")
    # Every element is the same one, so this takes no memory.
    huge = np.broadcast_to(np.float32(1), [opencl._device.max_mem_alloc_size // 4 + 1])
    with ts.Session(devices=[opencl]) as session:
        assert "bytes in one buffer" in str(session.explain(y, {x: huge}))
    with ts.Session(devices=[opencl], fallback=False) as session:
        with pytest.raises(ts.errors.UnimplementedError, match="bytes in one buffer"):
            session.run(y, {x: huge})
        with pytest.raises(ts.errors.ResourceExhaustedError, match="in one buffer"):
            opencl.upload(huge)
        assert session.run(y, {x: [1, 2]}) == 5


def test_an_op_whose_temporary_is_above_the_limit_falls_back_alone(reopen):
    device, x = reopen(), ts.placeholder(ts.float16, [20_000])
    device._largest = device.opened.memory._largest = 100_000  # The sort's keys need 160,000.
    y = ts.negative(ts.nn.top_k(x, 20_000, name="sorted").values, name="negated")
    feed = {x: np.arange(20_000) % 100}
    with ts.Session(devices=[device]) as session:
        np.testing.assert_array_equal(session.run(y, feed), -np.sort(feed[x])[::-1])
        placement = session.last_run.placement
        assert (placement["sorted"], placement["negated"]) == ("numpy:0", device.name)
        assert "a temporary has" in str(session.explain(y, feed))


def test_the_pool_stays_near_the_most_that_was_in_use(reopen, monkeypatch):
    monkeypatch.setattr(memory, "_SMALL_POOL", 0)
    pool = reopen().opened.memory
    for size in range(10_000, 1_000_001, 10_000):
        pool.allocate(size)
        assert pool.bytes_held < 3.3 * size


def test_running_out_of_memory_at_a_launch_loses_nothing(on_opencl, monkeypatch):
    def no_memory(*arguments):
        raise cl.MemoryError("clEnqueueNDRangeKernel failed: MEM_OBJECT_ALLOCATION_FAILURE")

    count = ts.Variable([1.0, 2.0])
    step = ts.assign(count, count + count)
    on_opencl.run(count.initializer)
    on_opencl.run(step)
    with monkeypatch.context() as patch:
        patch.setattr(cl, "enqueue_nd_range_kernel", no_memory)
        with pytest.raises(ts.errors.ResourceExhaustedError, match="bytes"):
            on_opencl.run(step)
    assert on_opencl.run(step).tolist() == [4, 8]
