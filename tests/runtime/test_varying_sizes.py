"""Sessions whose inputs change size from run to run. Speed is tested by counting stages."""

import gc
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorspan as ts
from tensorspan._engine.runtime import promotion, threads
from tensorspan.tools.workloads.varying import VaryingModel
from tensorspan_numpy import strips
from tensorspan_numpy.device import NumpyDevice
from tests.runtime.varying import MODELS, stages_planned


@pytest.fixture
def on_numpy():
    with ts.Session(devices="numpy") as session:
        yield session


@pytest.fixture
def at_once(monkeypatch):
    """Work that is meant for the background is done before the run goes on."""
    monkeypatch.setattr(threads, "in_background", lambda job: job())


@pytest.fixture
def compiled(monkeypatch):
    """The programs that numpy compiles."""
    programs, compile_ = [], NumpyDevice.compile

    def recording(device, program):
        programs.append(program)
        return compile_(device, program)

    monkeypatch.setattr(NumpyDevice, "compile", recording)
    return programs


def rows(count, width=3):
    return np.arange(count * width, dtype=np.float32).reshape(count, width)


def planned_for(session, y, x, counts, width=3):
    """Run `y`, which is twice `x`, on that many rows, and count each run's stages."""
    planned = []
    for count in counts:
        np.testing.assert_array_equal(
            session.run(y, {x: rows(count, width)}), 2 * rows(count, width)
        )
        planned.append(session.last_run.stages_planned)
    return planned


@pytest.mark.parametrize("name", MODELS)
def test_a_model_plans_no_stage_for_a_new_size(on_numpy, name):
    build, sizes = MODELS[name]
    planned = stages_planned(on_numpy, build(), sizes)
    assert sum(planned[2:]) == 0, planned


@pytest.mark.parametrize("devices", ["numpy", None], ids=["listed", "by cost"])
def test_a_decoder_plans_few_stages_for_all_its_lengths(fakes, devices):
    model, planned, built = MODELS["decoder"][0](), 0, 0
    with ts.Session(devices=devices) as session:
        session.run(ts.global_variables_initializer())
        for length in range(1, 1025):
            _, keys, _ = session.run(model.fetches, model.feeds(length))
            assert keys.shape[2] == length + 1
            planned += session.last_run.stages_planned
            built += session.last_run.builds > 0
    assert planned <= 12
    assert built <= 12


def test_a_loop_whose_state_grows_is_not_planned_again(on_numpy):
    turns, shapes = ts.placeholder(ts.int32, []), [ts.TensorShape([]), ts.TensorShape([None])]
    _, y = ts.while_loop(
        lambda i, y: i < turns,
        lambda i, y: (i + 1, ts.concat([y, y[-1:] + 1], 0)),
        [0, ts.zeros([1])],
        shapes,
    )
    assert on_numpy.run(y, {turns: 100}).tolist() == [*range(101)]
    assert on_numpy.last_run.stages_planned <= 12
    on_numpy.run(y, {turns: 101})
    assert on_numpy.run(y, {turns: 150}).tolist() == [*range(151)]
    assert on_numpy.last_run.stages_planned == 0


def test_one_numpy_program_cuts_only_large_arrays_into_strips(on_numpy, monkeypatch):
    monkeypatch.setattr(strips, "_LARGE", 100)
    monkeypatch.setattr(strips, "_STRIP", 20)
    cuts = []
    monkeypatch.setattr(np, "setbufsize", cuts.append)
    x = ts.placeholder(ts.float32, [None, 3])
    y = (x * 3 + 1 - x + ts.reduce_max(x, 1, keepdims=True) * 0) - 1
    assert planned_for(on_numpy, y, x, [2, 3, 33]) == [1, 1, 0]
    assert not cuts
    assert planned_for(on_numpy, y, x, [34, 101]) == [0, 0]
    assert len(cuts) == 2


def test_a_failed_index_check_names_the_real_size(on_numpy):
    x, index = ts.placeholder(ts.float32, [None, 3]), ts.placeholder(ts.int32, [])
    y = ts.gather(x, index)
    for count in (20, 21, 22):
        on_numpy.run(y, {x: rows(count), index: 17})
    assert on_numpy.last_run.stages_planned == 0
    with pytest.raises(ts.errors.InvalidArgumentError, match=r"\b13\b") as raised:
        on_numpy.run(y, {x: rows(13), index: 17})
    assert not re.search(r"\bs\d", str(raised.value))
    assert on_numpy.run(y, {x: rows(18), index: 17}).tolist() == [51, 52, 53]
    assert on_numpy.last_run.stages_planned == 0


def test_a_bad_reshape_names_the_real_size(on_numpy):
    x = ts.placeholder(ts.float32, [None, 3])
    y = ts.reshape(x, [-1, 2])
    for count in (2, 4, 6):
        on_numpy.run(y, {x: rows(count)})
    assert on_numpy.last_run.stages_planned == 0
    for count in (13, 15, 17, 19):
        with pytest.raises(ts.errors.InvalidArgumentError, match=rf"\[{count}, 3\]"):
            on_numpy.run(y, {x: rows(count)})
    assert on_numpy.run(y, {x: rows(8)}).shape == (12, 2)
    assert on_numpy.last_run.stages_planned == 0


def test_running_out_of_memory_names_the_real_size(on_numpy, monkeypatch):
    x = ts.placeholder(ts.float32, [None, 3])
    y = ts.concat([x, x], 0)
    for count in (2, 3, 4):
        on_numpy.run(y, {x: rows(count)})
    assert on_numpy.last_run.stages_planned == 0

    def full(*arguments):
        raise MemoryError

    feeds = {x: rows(1000)}
    monkeypatch.setattr(np, "concatenate", full)
    with pytest.raises(ts.errors.ResourceExhaustedError, match="result is 24,000 bytes"):
        on_numpy.run(y, feeds)


@pytest.mark.parametrize("use", ["alone", "listed first", "listed last", "pinned", "installed"])
def test_a_device_that_takes_no_sizes_sees_only_ints(fakes, at_once, use):
    fake, asked = fakes.add(), []
    supports = fake.supports
    fake.supports = lambda node: asked.append(node) or supports(node)
    x = ts.placeholder(ts.float32, [None, 300])
    with ts.device("fake:0" if use == "pinned" else None):
        y = x @ (2 * np.eye(300, dtype=np.float32))
    devices = {"alone": [fake], "listed first": [fake, "numpy"], "listed last": ["numpy", fake]}
    with ts.Session(devices=devices.get(use), fallback=use != "alone") as session:
        planned_for(session, y, x, [*range(2, 12), *range(300, 320)], width=300)
    assert fake.programs or use in ("listed last", "installed")
    assert not any(program.sizes for program in fake.programs)
    nodes = [*asked, *(node for program in fake.programs for node in program.nodes)]
    assert not any(node.is_sized for node in nodes)


def test_an_unused_device_that_takes_no_sizes_costs_no_stages(fakes):
    fakes.add()
    x = ts.placeholder(ts.float32, [None, 3])
    with ts.Session() as session:
        assert planned_for(session, x + x, x, range(2, 8)) == [1, 1, 0, 0, 0, 0]


def test_a_size_that_stays_gets_a_program_of_its_own(on_numpy, at_once, compiled, monkeypatch):
    monkeypatch.setattr(promotion, "_PATIENCE", 0)
    x = ts.placeholder(ts.float32, [None, 3])
    y = x + x
    assert sum(planned_for(on_numpy, y, x, [2, 3, *range(4, 44)])) == 2
    assert len(compiled) == 2
    assert sum(planned_for(on_numpy, y, x, [50] * 40 + [51])) == 0
    assert [program.inputs[0].shape for program in compiled[2:]] == [(50, 3)]


def test_a_promoted_stage_leads_on_to_the_same_later_stages(
    on_numpy, at_once, compiled, monkeypatch
):
    monkeypatch.setattr(promotion, "_PATIENCE", 0)
    x, limit = ts.placeholder(ts.float32, [None]), ts.placeholder(ts.float32, [])
    y = ts.boolean_mask(x * 2, x < limit) + ts.cast(ts.shape(x)[0], ts.float32)

    def planned(size, kept):
        result = on_numpy.run(y, {x: np.arange(size), limit: kept})
        assert result.tolist() == [2 * i + size for i in range(kept)]
        return on_numpy.last_run.stages_planned

    for size, kept in [(10, 2), (11, 3), (12, 4), (13, 5)]:
        planned(size, kept)
    compiled.clear()
    assert sum(planned(60, kept) for kept in range(2, 50)) == 0
    assert compiled
    assert not any(program.sizes for program in compiled)


def test_a_trial_ends_although_no_size_repeats(fakes, at_once):
    fake = fakes.add()
    fake.takes_sizes, fake.compile = True, NumpyDevice().compile
    fake.upload = fake.download = np.array
    x = ts.placeholder(ts.float32, [None, 300])
    y = x @ (2 * np.eye(300, dtype=np.float32))
    with ts.Session() as session:
        planned, settled, used = 0, [], set()
        for count in range(600, 900):
            planned += sum(planned_for(session, y, x, [count], width=300))
            settled.append(session.last_run.settled)
            used.add(session.last_run.placement[y.op.name])
            if count > 602 and settled[-1]:
                break
    assert planned == 2
    assert used == {"numpy:0", "fake:0"}
    assert settled[-1]


def test_profiles_and_explanations_show_the_real_sizes():
    x = ts.placeholder(ts.float32, [None, 3])
    y = ts.add(x, x, name="twice")
    with ts.Session(devices="numpy", profile_enabled=True) as session:
        assert planned_for(session, y, x, [2, 3, 41]) == [1, 1, 0]
        assert [(k.ops, k.shape) for k in session.last_run.kernels] == [(("twice",), (41, 3))]
        assert type(session.last_run.operations) is int
        explanation = str(session.explain(y, {x: rows(57)}))
    assert f"{57 * 3 * 4} bytes" in explanation
    assert not re.search(r"\bs\d", explanation)


def test_threads_share_a_sized_stage(on_numpy, compiled):
    x = ts.placeholder(ts.float32, [None, 3])
    y = ts.reshape(ts.reshape(x, [-1]) * 2, ts.shape(x))

    def check(count):
        np.testing.assert_array_equal(on_numpy.run(y, {x: rows(count)}), 2 * rows(count))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(2, 600)))
    assert len(compiled) <= 5


def test_memory_stays_flat_over_many_sizes(on_numpy):
    x = ts.placeholder(ts.float32, [None])
    y, ones = ts.reduce_sum(ts.concat([x, x[1:]], 0)), np.ones(11_000, np.float32)

    def objects_after(sizes):
        for size in sizes:
            assert on_numpy.run(y, {x: ones[:size]}) == 2 * size - 1
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(range(2, 1000))
    assert objects_after(range(1000, 11_000)) - before < 2000


@pytest.mark.parametrize("optimizer", ["GradientDescentOptimizer", "AdagradOptimizer"])
def test_sparse_updates_of_any_number_of_rows(on_numpy, optimizer):
    ids = ts.placeholder(ts.int32, [None])
    tables = [ts.Variable(rows(9)), ts.Variable(-rows(9))]
    loss = ts.reduce_mean(ts.gather(tables[0], ids) * ts.gather(tables[1], ids[::-1]))
    step = getattr(ts.train, optimizer)(0.1).minimize(loss)
    model = VaryingModel([loss, step], lambda count: {ids: np.arange(count) * 2 % 9})
    assert sum(stages_planned(on_numpy, model, [(3,), (4,), (12,), (2,), (30,)])[2:]) == 0


def test_a_failed_sized_run_changes_no_variable_and_repeats_no_host_step(on_numpy):
    ids, table, calls = ts.placeholder(ts.int32, [None]), ts.Variable(np.zeros(6, np.int32)), []
    seen = ts.py_func(lambda x: calls.append(len(x)) or x, [ids], ts.int32)
    step = ts.scatter_add(table, seen, ts.ones_like(seen))
    on_numpy.run(table.initializer)
    for count in (2, 3, 4):
        on_numpy.run(step, {ids: np.arange(count)})
    with pytest.raises(ts.errors.InvalidArgumentError, match=r"\b6\b"):
        on_numpy.run(step, {ids: np.arange(7)})
    assert calls == [2, 3, 4, 7]
    assert on_numpy.run(table).tolist() == [3, 3, 2, 1, 0, 0]


def test_a_variable_that_grows(on_numpy):
    cache = ts.Variable(np.zeros(1, np.float32), validate_shape=False)
    step = ts.assign(cache, ts.concat([cache, cache[-1:] + 1], 0), validate_shape=False)
    on_numpy.run(cache.initializer)
    planned = 0
    for length in range(2, 40):
        assert on_numpy.run(step).tolist() == [*range(length)]
        planned += on_numpy.last_run.stages_planned
    assert planned <= 3


def test_random_draws_do_not_depend_on_how_a_stage_was_planned(on_numpy, monkeypatch):
    count = ts.placeholder(ts.int32, [])
    y = [ts.random_normal([count, 3], seed=1), ts.nn.dropout(ts.ones([count]), rate=0.5, seed=2)]
    counts = [3, 4, 5, 2, 17, 6, 1, 0, 9]
    found = [on_numpy.run(y, {count: n}) for n in counts]
    monkeypatch.setattr(NumpyDevice, "takes_sizes", False)
    with ts.Session(devices="numpy") as exact:
        np.testing.assert_equal(found, [exact.run(y, {count: n}) for n in counts])
