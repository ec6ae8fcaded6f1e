"""Models that are larger than a device, and devices that take only some of the work."""

import itertools

import numpy as np
import pytest

import tensorspan as ts
from tests.fakes import FakeDevice

WIDTH = 128
LAYER_BYTES = WIDTH * WIDTH * 4


def network(make=ts.constant, layers=10):
    """Each layer permutes its input, so that every device gives exactly the same numbers."""
    y = x = ts.placeholder(ts.float32, [None, WIDTH], name="x")
    for i in range(layers):
        weights = make(np.roll(np.eye(WIDTH, dtype=np.float32), i, 0))
        y = ts.nn.relu(ts.matmul(y, weights, name=f"layer{i}") + 1)
    return x, y


def batch(rows):
    return np.arange(rows * WIDTH, dtype=np.float32).reshape(rows, WIDTH) / 1024


def parts(session):
    places = [session.last_run.placement[f"layer{i}"] for i in range(10)]
    return [place for place, _ in itertools.groupby(places)]


def on_numpy(y, feeds):
    session = ts.Session(devices=["numpy"])
    session.run(ts.global_variables_initializer())
    return session.run(y, feeds)


@pytest.mark.parametrize("make", [ts.constant, ts.Variable], ids=["constants", "variables"])
@pytest.mark.parametrize("told_by", ["limits", "capacity"])
def test_a_large_model_is_cut_into_contiguous_parts(fakes, make, told_by):
    room = int(6.5 * LAYER_BYTES)
    devices = [fakes.add(memory=room), fakes.add(memory=room)]
    for device in devices:
        device.memory_bytes = room if told_by == "capacity" else None
    x, y = network(make)
    limits = {"gpu": room} if told_by == "limits" else None
    session = ts.Session(devices=devices, fallback=False, memory_limits=limits)
    session.run(ts.global_variables_initializer())
    for i, rows in enumerate([2, 2, 5, 1]):
        feeds = {x: batch(rows)}
        np.testing.assert_array_equal(session.run(y, feeds), on_numpy(y, feeds))
        assert parts(session) == ["fake:0", "fake:1"]
        assert all(0 < peak <= room for peak in session.last_run.peak_bytes.values())
        assert not i or max(copy.nbytes for copy in session.last_run.transfers) < LAYER_BYTES
    assert not session._state.policy.budgets.learnt


def test_running_out_of_memory_moves_work(fakes):
    x, y = network()
    session = ts.Session(devices=[fakes.add(memory=5 * LAYER_BYTES)])
    for _ in range(2):
        np.testing.assert_array_equal(session.run(y, {x: batch(2)}), on_numpy(y, {x: batch(2)}))
    assert parts(session) == ["fake:0", "numpy:0"]
    assert session.last_run.builds == 0


def test_no_host_step_is_repeated_when_work_moves(fakes):
    calls, (x, y) = [], network()
    fed = ts.py_func(lambda: (calls.append(1), batch(2))[1], [], ts.float32)
    graph_def = ts.get_default_graph().as_graph_def()
    with pytest.warns(UserWarning, match="PyFunc"):
        (copied,) = ts.import_graph_def(graph_def, {x.name: fed}, [y.name])
    ts.Session(devices=[fakes.add(memory=5 * LAYER_BYTES)]).run(copied)
    assert calls == [1]


def test_it_fails_only_when_nothing_fits(fakes):
    device, (x, y) = fakes.add(memory=LAYER_BYTES // 2), network()
    with pytest.raises(ts.errors.ResourceExhaustedError, match="fake:0 has no memory"):
        ts.Session(devices=[device], fallback=False).run(y, {x: batch(2)})
    limited = ts.Session(devices=[fakes.add()], fallback=False, memory_limits={"fake:1": 1000})
    with pytest.raises(ts.errors.ResourceExhaustedError, match="memory_limits allows it 1,000"):
        limited.run(y, {x: batch(2)})


def test_training_keeps_each_variable_with_its_updates(fakes):
    x, y = network(ts.Variable)
    step = ts.train.MomentumOptimizer(1e-4, 0.9).minimize(ts.reduce_mean(y))
    room = 30 * LAYER_BYTES
    devices = [fakes.add(memory=room), fakes.add(memory=room)]
    results = []
    for options in {"devices": "numpy"}, {"devices": devices, "memory_limits": {"gpu": room}}:
        session = ts.Session(fallback=False, **options)
        session.run(ts.global_variables_initializer())
        for _ in range(3):
            session.run(step, {x: batch(2)})
        report, places = session.last_run, parts(session)
        results.append(session.run(ts.global_variables()))
    assert places == ["fake:0", "fake:1"]
    assert not [copy for copy in report.transfers if copy.tensor.startswith("Variable")]
    np.testing.assert_allclose(*results, rtol=1e-5, atol=1e-7)


def test_two_models_share_a_budget(fakes):
    room = 14 * LAYER_BYTES
    (x, first), (z, second) = network(), network()
    session = ts.Session(devices=[fakes.add(memory=room)], memory_limits={"gpu": room})
    for turn in range(2):
        for y, fed in (first, x), (second, z):
            session.run(y, {fed: batch(2)})
            assert not turn or max(x.nbytes for x in session.last_run.transfers) < LAYER_BYTES


def test_by_cost_the_rest_goes_to_the_other_accelerator(fakes):
    fakes.add(), fakes.add()
    x, y = network()
    session, feeds = ts.Session(memory_limits={"gpu": 72 * 2**20}), {x: batch(2)}
    assert {part.device for part in session.explain(y, feeds).partitions} == {"numpy:0"}
    z = x = ts.placeholder(ts.float32, [512, 2048])
    for _ in range(5):
        z = z @ np.zeros((2048, 2048), np.float32)
    found = session.explain(z, {x: np.zeros(x.shape, np.float32)})
    assert [part.device for part in found.partitions] == ["fake:0", "fake:1"]
    assert found.partitions[0].reason == "it is chosen by cost"
    assert "fake:0 refuses it: it has no memory left" in found.partitions[1].reason
    assert found.estimates["fake:0"].seconds < found.estimates["numpy:0"].seconds
    assert all(use.needed <= use.budget == 72 * 2**20 for use in found.memory.values())


def test_a_sized_stage_is_cut_again_when_its_activations_outgrow_the_device():
    x, y = network()
    session = ts.Session(devices=["opencl"], memory_limits={"opencl:0": 40 * LAYER_BYTES})
    for rows in 2, 3, 4096:
        np.testing.assert_array_equal(
            session.run(y, {x: batch(rows)}), on_numpy(y, {x: batch(rows)})
        )
        assert session.last_run.peak_bytes.get("opencl:0", 0) <= 40 * LAYER_BYTES
    assert parts(session)[-1] != "opencl:0"


def test_checks_and_constant_work_do_not_take_their_op_along(fakes):
    device = fakes.add(refuses=["less", "less_equal", "transpose"])
    ids = ts.placeholder(ts.int32, [2])
    rows = ts.gather(np.eye(3, dtype=np.float32), ids, name="rows")
    y = ts.matmul(rows, np.arange(6, dtype=np.float32).reshape(2, 3), transpose_b=True, name="y")
    session = ts.Session(devices=[device], fallback=False)
    assert session.run(y, {ids: [2, 0]}).tolist() == [[2, 5], [0, 3]]
    assert session.last_run.placement["rows"] == session.last_run.placement["y"] == "fake:0"
    with pytest.raises(ts.errors.InvalidArgumentError, match=r"3 is not in \[0, 3\)"):
        session.run(y, {ids: [3, 0]})


def test_cheap_ops_between_fallbacks_stay_with_them_unless_pinned(fakes):
    device, x = fakes.add(refuses=["matmul"]), ts.placeholder(ts.float32, [2, 2])
    for pin, place in (None, "numpy:0"), (device, "fake:0"):
        product = x @ x
        with ts.device(pin):
            between = ts.nn.relu(product + 1)
        session = ts.Session(devices=[device])
        session.run(between @ x, {x: np.eye(2)})
        assert session.last_run.placement[between.op.name] == place


class FusesRelu(FakeDevice):
    name = "chip:0"

    def review(self, program):
        products = {node.output for node in program.nodes if node.op == "matmul"}
        relus = [(i, x) for i, x in enumerate(program.nodes) if x.op == "maximum"]
        return {i: "relu stands alone" for i, x in relus if x.inputs[0] not in products}


def test_a_device_takes_an_op_only_in_combination():
    x = ts.placeholder(ts.float32, [2, 2])
    alone = ts.nn.relu(x, name="alone")
    y, feeds = ts.nn.relu(alone @ alone, name="fused"), {x: [[1, -1], [0, 2]]}
    session = ts.Session(devices=[FusesRelu()])
    assert session.explain(y, feeds).fallbacks == {"alone": "chip:0 refuses it: relu stands alone"}
    assert session.run(y, feeds).tolist() == [[1, 0], [0, 4]]
    assert session.last_run.placement["fused"] == "chip:0"


@pytest.mark.parametrize("when", ["on_compile", "spoil"])
def test_a_declined_program_costs_a_device_only_that_program(fakes, when):
    def decline(program, _=None, result=None):
        if any(node.op == "exp" for node in program.nodes):
            raise ts.errors.UnimplementedError("it has run out of tables")
        return result

    x, session = ts.placeholder(ts.float32, []), ts.Session(devices=[fakes.add(**{when: decline})])
    for op, place in (ts.exp, "numpy:0"), (ts.cos, "fake:0"):
        assert session.run(y := op(x), {x: 0}) == 1
        assert session.last_run.placement[y.op.name] == place


def test_a_variable_is_constant_until_it_keeps_changing(fakes):
    device, x = fakes.add(), ts.placeholder(ts.float32, [2])
    w = ts.Variable([1.0, 2.0])
    y, double = x * ts.square(w), w.assign(w * 2)
    session = ts.Session(devices=[device])
    session.run(w.initializer)

    def launches():
        np.testing.assert_array_equal(session.run(y, {x: [1, 1]}), session.run(w) ** 2)
        session.run(y, {x: [1, 1]})
        return session.last_run.launches

    assert launches() == 1
    assert [x.is_constant for x in device.programs[-1].inputs] == [False, True]
    session.run(double)
    assert launches() == 1
    for _ in range(4):
        expected = session.run(double) ** 2
        np.testing.assert_array_equal(session.run(y, {x: [1, 1]}), expected)
    assert not device.programs[-1].constant


def test_a_result_of_variables_alone_is_computed_in_every_run(session):
    w = ts.Variable(np.eye(2, dtype=np.float32))
    product = w @ w
    session.run(w.initializer)
    session.run(product), session.run(product)
    assert session.last_run.launches > 0


def test_a_variable_that_is_updated_in_place_is_never_constant(fakes):
    device, x = fakes.add(), ts.placeholder(ts.float32, [2])
    w = ts.Variable([1.0, 2.0])
    y, session = x * w, ts.Session(devices=[device])
    session.run(w.initializer)
    session.run(y, {x: [1, 1]})
    session.run(ts.scatter_add(w, [0], [1.0]).op)
    assert session.run(y, {x: [1, 1]}).tolist() == [2, 2]
    assert not device.programs[-1].constant
