"""Queries, pins, fallbacks, partitions, and placement by cost."""

import dataclasses
import itertools
import threading

import numpy as np
import pytest

import tensorspan as ts
from tensorspan._engine.planner.placement.trial import PlacementTrial
from tensorspan._engine.runtime import threads
from tensorspan.backend.queries import find_devices
from tests.fakes import FAST


def where(tensor, feeds=None, **options):
    session = ts.Session(**options)
    session.run(tensor, feeds)
    return session.last_run.placement[tensor.op.name]


@pytest.fixture
def x():
    return ts.placeholder_with_default(np.ones((4, 4), np.float32), None)


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("numpy", "numpy:0"),
        ("FAKE:1", "fake:1"),
        ("gpu", "fake:0"),
        ("/cpu:0", "numpy:0"),
        ("/gpu:1", "fake:1"),
        ("/device:GPU:0", "fake:0"),
        ("/job:localhost/replica:0/task:0/device:GPU:1", "fake:1"),
        ("/ts:fake:1", "fake:1"),
        ("reference", "reference:0"),
    ],
)
def test_one_grammar_for_pins_lists_and_the_environment(fakes, monkeypatch, x, query, name):
    fakes.add(), fakes.add()
    free = ts.exp(x)
    with ts.device(query):
        pinned = ts.exp(x)
    assert where(pinned) == where(free, devices=[query]) == name
    monkeypatch.setenv("TENSORSPAN_DEVICES", f"{query}, numpy")
    assert where(free) == name


def test_opencl_matches_its_platforms_name():
    pocl = [d for d in ts.list_devices() if "Portable Computing Language" in d.description]
    if not pocl:
        pytest.skip("this machine has no PoCL")
    assert find_devices("/ts:opencl:portable:0") == pocl[:1]
    with pytest.raises(ts.errors.PlacementError):
        find_devices("/ts:opencl:nosuchvendor:0")


def test_a_query_that_matches_nothing_lists_the_devices(fakes, x):
    fakes.add()
    with ts.device("/gpu:7"):
        y = ts.exp(x)
    for attempt in (lambda: where(y), lambda: ts.Session(devices=["/gpu:7"])):
        with pytest.raises(ts.errors.PlacementError, match=r"(?i)gpu:7.*fake:0.*numpy:0"):
            attempt()
    assert where(y, allow_soft_placement=True) == "fake:0"


def test_a_pinned_op_that_its_device_refuses(fakes, x):
    fakes.add(refuses=["exp"])
    with ts.device("fake"):
        y = ts.exp(x, name="y")
    with pytest.raises(ts.errors.PlacementError, match=r"'y'.*pinned.*it has no exp"):
        where(y)
    assert where(y, config=ts.ConfigProto(allow_soft_placement=True)) == "numpy:0"


def test_a_config_chooses_the_gpus(fakes):
    fakes.add(), fakes.add(), fakes.add()
    x = ts.placeholder(ts.float32, [2048, 2048])
    free, feeds = x @ x @ x, {x: np.zeros((2048, 2048), np.float32)}
    with ts.device("/gpu:1"):
        pinned = ts.exp(x)

    def devices(tensor, visible="", soft=False, **counts):
        gpus = ts.GPUOptions(visible_device_list=visible)
        config = ts.ConfigProto(device_count=counts, gpu_options=gpus, allow_soft_placement=soft)
        return {x.device for x in ts.Session(config=config).explain(tensor, feeds).partitions}

    assert devices(free, GPU=0) == devices(pinned, soft=True, GPU=0) == {"numpy:0"}
    assert devices(free, "2, 0") == {"fake:2"}
    assert devices(pinned, "2, 0") == {"fake:0"}
    with pytest.raises(
        ts.errors.PlacementError, match=r"ConfigProto leaves are: fake:0[^;]*; numpy"
    ):
        devices(pinned, GPU=1)
    with pytest.raises(ValueError, match="numbers below 3"):
        devices(free, "0,3")
    with ts.device("/cpu:2"):
        assert devices(ts.exp(x), CPU=3) == {"numpy:0"}


def test_fallback_can_be_turned_off(fakes, monkeypatch, x):
    fakes.add(refuses=["exp"])
    y = ts.exp(x)
    assert where(y, devices=["fake"]) == "numpy:0"
    assert where(y, devices=["fake", "reference"], fallback=False) == "reference:0"
    monkeypatch.setenv("TENSORSPAN_FALLBACK", "0")
    with pytest.raises(ts.errors.UnimplementedError, match="it has no exp"):
        where(y, devices=["fake"])


def test_a_declined_composite_is_decomposed_before_it_moves(fakes, x):
    fakes.add(refuses=["softmax"])
    assert where(ts.nn.softmax(x), devices=["fake"], fallback=False) == "fake:0"


def test_scopes_nest_and_colocation_follows(fakes, x, capsys):
    fakes.add(), fakes.add()
    with ts.device("/gpu:1"):
        leader = ts.exp(x)
        with ts.device("/cpu:0"):
            inner = ts.sin(x)
            with ts.colocate_with(leader):
                follower = ts.cos(x, name="follower")
    assert [where(leader), where(inner)] == ["fake:1", "numpy:0"]
    assert where(follower, log_device_placement=True) == "fake:1"
    assert "follower : fake:1" in capsys.readouterr().out


def test_partitions_are_as_large_as_they_can_be(fakes):
    fakes.add(refuses=["exp"])
    x = ts.placeholder(ts.float32, [4])
    y = ts.sin(ts.exp(ts.cos(x))) + ts.tanh(ts.exp(-x)) + ts.square(x)
    found = ts.Session(devices=["fake"]).explain(y, {x: np.ones(4)})
    assert [part.device for part in found.partitions] == ["fake:0", "numpy:0", "fake:0"]


def test_independent_partitions_run_at_the_same_time(fakes):
    meeting = threading.Barrier(2, timeout=30)

    def meet(program, node, result):
        if node.op == "matmul":
            meeting.wait()
        return result

    x, products = ts.placeholder(ts.float32, [128, 128]), []
    for _ in range(2):
        with ts.device(fakes.add(spoil=meet)):
            products.append(x @ x)
    assert ts.Session().run(ts.add(*products), {x: np.eye(128)})[0, 0] == 2


@pytest.mark.parametrize(("size", "name"), [(1, "numpy:0"), (64, "numpy:0"), (2048, "fake:0")])
def test_size_decides_between_numpy_and_a_gpu(fakes, size, name):
    fakes.add()
    x = ts.placeholder(ts.float32, [size, size])
    found = ts.Session().explain(ts.tanh(x @ x @ x) + 1, {x: np.zeros((size, size), np.float32)})
    assert {part.device for part in found.partitions} == {name}


def test_a_lone_cheap_op_is_not_sent_away_and_back(fakes):
    fakes.add(refuses=["exp"])
    x = ts.placeholder(ts.float32, [2048, 2048])
    y = ts.exp(ts.negative(ts.exp(x @ x @ x), name="lone"))
    found = ts.Session().explain(y, {x: np.zeros((2048, 2048), np.float32)})
    assert [(part.device, "lone" in part.ops) for part in found.partitions] == [
        ("fake:0", False),
        ("numpy:0", True),
    ]


def test_a_device_without_costs_is_used_only_when_named(fakes):
    fakes.add(costs=None)
    x = ts.placeholder(ts.float32, [2048, 2048])
    found = ts.Session().explain(x @ x @ x, {x: np.zeros((2048, 2048), np.float32)})
    assert [part.device for part in found.partitions] == ["numpy:0"]


@pytest.fixture
def instant_reviews(monkeypatch):
    """An alternative placement is built before the run that asked for it has ended."""
    monkeypatch.setattr(threads, "in_background", lambda job: job())


@pytest.mark.usefixtures("instant_reviews")
def test_a_job_is_built_for_only_once_it_has_run_for_longer_than_that_takes(fakes, monkeypatch):
    gpu = fakes.add(costs=dataclasses.replace(FAST, build=1.0))
    record = PlacementTrial.record

    def on_a_made_up_clock(self, *_):
        record(self, 0.5 if self.standby is None else 0.01)

    monkeypatch.setattr(PlacementTrial, "record", on_a_made_up_clock)
    x, session, places = ts.placeholder(ts.float32, [128, 128]), ts.Session(), []
    y = ts.matmul(x, x, name="y")
    for _ in range(20):
        assert session.run(y, {x: np.eye(128)})[0, 0] == 1
        places.append(session.last_run.placement["y"])
    assert places == ["numpy:0"] * 8 + ["fake:0"] * 12
    assert session.last_run.settled
    assert len(gpu.programs) == 1


def test_a_session_keeps_running_while_the_alternative_builds(fakes, monkeypatch):
    building, may_finish = threading.Event(), threading.Event()
    fakes.add(
        costs=dataclasses.replace(FAST, build=0.1),
        on_compile=lambda _: (building.set(), may_finish.wait(60)),
    )
    record = PlacementTrial.record
    monkeypatch.setattr(PlacementTrial, "record", lambda self, *_: record(self, 0.1))
    x, session = ts.placeholder(ts.float32, [128, 128]), ts.Session()
    y = ts.matmul(x, x, name="y")

    def place_of_a_run():
        assert session.run(y, {x: np.eye(128)})[0, 0] == 1
        return session.last_run.placement["y"]

    assert any(place_of_a_run() == "numpy:0" and building.wait(0.01) for _ in range(3000))
    assert {place_of_a_run() for _ in range(20)} == {"numpy:0"}
    assert not session.last_run.settled
    may_finish.set()
    assert any(place_of_a_run() == "fake:0" for _ in range(100_000))


def winner_of_trial(ms, slowness):
    """`ms` has each side's times, of which the last goes on. `slowness` has factors by turn."""
    times = {side: itertools.chain(own, itertools.repeat(own[-1])) for side, own in ms.items()}
    trial = PlacementTrial()
    for _ in ms["incumbent"]:
        trial.record(next(times["incumbent"]) * slowness.get(0, 1) / 1000)
    trial.swap("incumbent")
    running = "rival"
    while not trial.is_over:
        trial.record(next(times[running]) * slowness.get(trial.turns, 1) / 1000)
        running = trial.next_to_run(running)
    return running, trial.turns


@pytest.mark.parametrize(
    ("incumbent", "rival", "winner", "turns"),
    [
        ([5] + [10] * 200, [7], "rival", 3),  # One lucky run.
        ([10] * 200, [14] * 8 + [7], "rival", 3),  # A slow start.
        ([10] * 200, [9, 12], "incumbent", 3),
        ([900] * 2, [5000, 1000, 800], "rival", 3),
        ([10] * 200, [4], "rival", 1),
        ([10] * 200, [21], "incumbent", 1),
    ],
)
def test_the_placement_that_is_usually_faster_stays(incumbent, rival, winner, turns):
    assert winner_of_trial({"incumbent": incumbent, "rival": rival}, {}) == (winner, turns)


@pytest.mark.parametrize("change", [1.5, 1 / 1.5])
@pytest.mark.parametrize(("rival", "winner"), [(8, "rival"), (12, "incumbent")])
def test_a_spell_of_other_load_does_not_decide_the_trial(rival, winner, change):
    ms = {"incumbent": [10] * 20, "rival": [rival]}
    for start, stop in itertools.combinations(range(9), 2):
        assert winner_of_trial(ms, dict.fromkeys(range(start, stop), change))[0] == winner


def test_a_trial_between_equals_ends():
    assert winner_of_trial({"incumbent": [10] * 20, "rival": [10]}, {})[1] == 7


@pytest.fixture
def rival(fakes, monkeypatch, instant_reviews):
    """A device that gets a trial once numpy has run for a while. Both seem to take 0.1 s."""
    record = PlacementTrial.record
    monkeypatch.setattr(PlacementTrial, "record", lambda self, *_: record(self, 0.1))
    return fakes.add(costs=dataclasses.replace(FAST, build=0.1))


def test_variables_keep_every_update_while_placements_take_turns(rival):
    total = ts.Variable(np.zeros((128, 128), np.float32))
    x = ts.placeholder(ts.float32, [128, 128])
    step, session, places = total.assign_add(ts.matmul(x, x, name="y")), ts.Session(), []
    session.run(total.initializer)
    for count in range(1, 41):
        np.testing.assert_array_equal(session.run(step, {x: np.eye(128)}), count * np.eye(128))
        places.append(session.last_run.placement["y"])
    assert len([*itertools.groupby(places)]) >= 8
    assert session.last_run.settled


@pytest.mark.parametrize("matrices_that_fit", [0, 2], ids=["no constant fits", "no run fits"])
def test_a_trial_that_runs_out_of_memory_fails_no_run(rival, matrices_that_fit):
    identity = np.eye(128, dtype=np.float32)
    rival.memory = matrices_that_fit * identity.nbytes
    x, total = ts.placeholder(ts.float32, identity.shape), ts.Variable(0 * identity)
    step = total.assign_add(ts.matmul(x, ts.constant(identity) @ identity, name="y"))
    session = ts.Session()
    session.run(total.initializer)
    for count in range(1, 21):
        np.testing.assert_array_equal(session.run(step, {x: identity}), count * identity)
        assert session.last_run.placement["y"] == "numpy:0"
    assert rival.programs
    assert session.last_run.settled


@pytest.mark.parametrize("tables_that_fit", [0.5, 1.5, 10])
def test_a_trial_fails_no_update_in_place(rival, tables_that_fit):
    identity, zeros = np.eye(128, dtype=np.float32), np.zeros((4096, 128), np.float32)
    rival.memory = tables_that_fit * zeros.nbytes
    x, table = ts.placeholder(ts.float32, identity.shape), ts.Variable(zeros)
    step, session = ts.scatter_add(table, np.arange(128), x @ x).op, ts.Session()
    session.run(table.initializer)
    for _ in range(40):
        session.run(step, {x: identity})
    assert rival.programs
    assert session.last_run.settled
    np.testing.assert_array_equal(session.run(table)[:128], 40 * identity)


def test_a_fault_in_the_alternative_fails_no_run(rival):
    rival.on_compile = lambda _: 1 // 0
    x, session = ts.placeholder(ts.float32, [128, 128]), ts.Session()
    y = x @ x
    with pytest.warns(UserWarning, match="the backend 'fake' failed to compile"):
        assert all(session.run(y, {x: np.eye(128)})[0, 0] == 1 for _ in range(20))
    assert session.last_run.settled


def test_the_log_follows_each_move(rival, capsys):
    x, places = ts.placeholder(ts.float32, [128, 128]), []
    y, session = ts.matmul(x, x, name="y"), ts.Session(log_device_placement=True)
    for _ in range(40):
        session.run(y, {x: np.eye(128)})
        places.append(f"y : {session.last_run.placement['y']}")
    logged = [line for line in capsys.readouterr().out.splitlines() if line.startswith("y ")]
    assert logged == [place for place, _ in itertools.groupby(places)]
    assert len(logged) > 2


def test_a_device_that_cannot_build_is_passed_over_with_one_warning(fakes, x):
    def fail(program):
        raise ts.errors.UnavailableError("no compiler")

    session = ts.Session(devices=[fakes.add(on_compile=fail)])
    with pytest.warns(UserWarning, match="fake:0.*no compiler") as caught:
        assert session.run(x + 1)[0, 0] == session.run(x * 2)[0, 0] == 2
    assert len(caught) == 1
    assert set(session.last_run.placement.values()) == {"numpy:0"}


@pytest.mark.parametrize(
    "spoil",
    [lambda x: x[:1], lambda x: x.astype(np.float64), lambda x: 1 // 0],
    ids=["shape", "dtype", "exception"],
)
def test_a_backend_that_breaks_the_contract_is_named(fakes, x, spoil):
    fakes.add(spoil=lambda program, node, result: spoil(result))
    with pytest.raises(ts.errors.InternalError, match="the backend 'fake'"):
        where(ts.exp(x), devices="fake")


UNARY = [ts.tanh, ts.abs, ts.transpose, ts.identity, ts.nn.softmax, lambda x: ts.cumsum(x, 1)]
BINARY = [ts.add, ts.maximum, ts.matmul, lambda a, b: a - ts.reduce_mean(b, 0)]


def random_graph(seed, devices):
    """The same graph for the same seed, whatever the devices."""
    shape, place = np.random.default_rng(seed), np.random.default_rng(seed)
    x = ts.placeholder(ts.float32, [4, 4], name="x")
    with ts.device(place.choice(devices)):
        v = ts.Variable(shape.random((4, 4), np.float32))
    tensors = [x, v, ts.constant(shape.random((4, 4), np.float32))]
    for _ in range(14):
        a, b = (tensors[i] for i in shape.integers(len(tensors), size=2))
        with ts.device(place.choice(devices)):
            is_unary = shape.random() < 0.4
            tensors.append(shape.choice(UNARY)(a) if is_unary else shape.choice(BINARY)(a, b))
    with ts.control_dependencies(tensors[3:]):
        return [*tensors[-4:], v.assign(ts.tanh(tensors[-1]))]


def results_on(seed, devices):
    with ts.Session(graph=ts.Graph(), devices="numpy") as session:
        fetches = random_graph(seed, devices)
        session.run(ts.global_variables_initializer())
        return [session.run(fetches, {"x:0": np.eye(4) * i}) for i in range(3)]


@pytest.mark.parametrize("seed", range(40))
def test_any_placement_gives_the_single_device_answer(fakes, seed):
    fakes.add(), fakes.add()
    spread = results_on(seed, ["fake:0", "fake:1", "numpy", "reference"])
    np.testing.assert_allclose(spread, results_on(seed, ["numpy"]), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_any_placement_on_real_devices_gives_that_answer(seed):
    spread = results_on(seed, [device.name for device in ts.list_devices()])
    np.testing.assert_allclose(spread, results_on(seed, ["numpy"]), rtol=1e-4, atol=1e-5)
