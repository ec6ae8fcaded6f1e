"""The transfer cache, shown by counting, between each pair of our devices."""

import gc
import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorspan as ts

DEVICES = ["opencl:0", "opencl:1", "numpy:0", "reference:0"]


@pytest.fixture(params=list(itertools.permutations(DEVICES, 2)), ids="-".join)
def pair(request):
    present = {device.name for device in ts.list_devices()}
    if not present.issuperset(request.param):
        pytest.skip("this machine has fewer than two OpenCL devices")
    return request.param


def copies(session, name):
    return [(x.source, x.destination) for x in session.last_run.transfers if x.tensor == name]


def test_a_constant_goes_to_a_device_once_across_runs_and_plans(pair):
    table, x = ts.constant(np.arange(8.0), name="table"), ts.placeholder(ts.float64, [8])
    sums, products = [], []
    for device in pair:
        with ts.device(device):
            sums.append(x + table)
            products.append(x * table)
    session, made = ts.Session(), []
    for i in range(100):
        results = session.run(products if i % 2 else sums, {x: np.full(8, 2)})
        made += copies(session, "table:0")
    assert_array_equal(results, [np.arange(8) * 2] * 2)
    assert sorted(made) == sorted(("host", device) for device in pair)
    assert session.last_run.cache_hits == 2


def test_a_tensor_read_by_five_nodes_elsewhere_crosses_once(pair):
    x = ts.placeholder(ts.float32, [8])
    with ts.device(pair[0]):
        shared = ts.square(x, name="shared")
    with ts.device(pair[1]):
        readers = [shared + float(i) for i in range(1, 6)]
    session = ts.Session()
    assert [y[0] for y in session.run(readers, {x: np.full(8, 3)})] == [10, 11, 12, 13, 14]
    assert copies(session, "shared:0") == [pair]


def test_an_assigned_variable_is_never_read_stale(pair):
    with ts.device(pair[0]):
        v = ts.Variable(np.zeros(8, np.float32), name="v")
        step = v.assign_add(np.ones(8, np.float32))
    with ts.device(pair[1]):
        doubled = v * 2
    session = ts.Session()
    session.run(v.initializer)
    for i in range(1, 4):
        session.run(step.op)
        assert session.run(doubled)[0] == 2 * i
        assert copies(session, "v:0") == [pair]
        assert session.run(doubled)[0] == 2 * i
        assert copies(session, "v:0") == []


@pytest.mark.parametrize("size", [8, 40_000])
def test_a_feed_changed_in_place_is_seen(session, size):
    x, fed = ts.placeholder(ts.float32, [size]), np.zeros(size, np.float32)
    total = ts.reduce_max(x)
    for value in (1, 2):
        fed[-1] = value
        assert session.run(total, {x: fed}) == value


def test_a_put_value_is_not_sent_again(session, device):
    x, array = ts.placeholder(ts.float32, [8], name="x"), np.ones(8, np.float32)
    resident = session.put(array, device)
    array[...] = 9
    assert_array_equal(session.run(x + 1, {x: resident}), np.full(8, 2))
    assert (resident.device, copies(session, "x:0")) == (device, [])


def test_spare_copies_are_evicted_least_recently_used_first(fakes):
    gpu, x = fakes.add(), ts.placeholder(ts.float32, [])
    sums = {
        name: ts.reduce_sum(x * ts.constant(np.arange(1000.0, dtype="f"), name=name))
        for name in "abc"
    }
    session, sent = ts.Session(devices=[gpu], cache_bytes=8000), ""
    for name in "abacab":
        assert session.run(sums[name], {x: 1}) == 499500
        sent += name * len(copies(session, f"{name}:0"))
    assert sent == "abcb"


def test_clearing_and_closing_give_memory_back(fakes):
    gpu, v = fakes.add(), ts.Variable(np.arange(1000.0))
    session = ts.Session(devices=[gpu])
    session.run(v.initializer)
    session.run(v.assign_add(np.arange(1000.0)))
    assert gpu.used == 24000
    session.clear_cache()
    gc.collect()
    assert gpu.used == 8000
    assert session.run(v)[1] == 2
    session.close()
    gc.collect()
    assert gpu.used == 0


def test_a_full_device_evicts_and_then_raises_with_the_sizes(fakes):
    gpu, x = fakes.add(memory=21_000), ts.placeholder(ts.float64, [None])
    v = ts.Variable(np.arange(1000.0))
    step, total = v.assign_add(np.arange(1000.0) * 0), ts.reduce_sum(x)
    spare = ts.reduce_sum(x[:1] * np.arange(1000.0))
    session = ts.Session(devices=[gpu], fallback=False)
    gpu.memory, memory = np.inf, gpu.memory
    session.run(v.initializer)
    session.run([step, spare], {x: [1]})
    gpu.memory = memory
    assert session.run(total, {x: np.ones(1500)}) == 1500
    with pytest.raises(ts.errors.ResourceExhaustedError, match=r"fake:0.*40,000 bytes"):
        session.run([total, step], {x: np.ones(5000)})
    assert_array_equal(session.run(v), np.arange(1000.0))
    assert session.run(total, {x: np.ones(10)}) == 10
