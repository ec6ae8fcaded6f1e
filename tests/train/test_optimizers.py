"""The optimizers and their schedules. The expected numbers and names are TensorFlow's."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorspan as ts
from tensorspan import train

OPTIMIZERS = {
    "sgd": lambda: train.GradientDescentOptimizer(0.1),
    "momentum": lambda: train.MomentumOptimizer(0.1, 0.9),
    "nesterov": lambda: train.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
    "adagrad": lambda: train.AdagradOptimizer(0.1),
    "adadelta": lambda: train.AdadeltaOptimizer(1.0, epsilon=1e-3),
    "rmsprop": lambda: train.RMSPropOptimizer(0.1, momentum=0.5),
    "centered": lambda: train.RMSPropOptimizer(0.1, centered=True),
    "adam": lambda: train.AdamOptimizer(0.1),
}
# The two variables of `model` after `BATCHES`, which repeat rows and never touch the last.
BATCHES = [[0, 0], [1, 0], [1, 1]]
TRAINED = {
    "sgd": [0.834727, -1.461059, 0.1657094, 1.456408, -1.0],
    "momentum": [0.7617173, -1.360204, 0.008209348, 1.427176, -1.0],
    "nesterov": [0.65369, -0.986806, -0.2129719, 1.020362, -1.0],
    "adagrad": [0.8851753, -1.765229, 0.3326107, 1.813998, -1.0],
    "adadelta": [0.8076565, -1.548292, 0.2247365, 1.666507, -1.0],
    "rmsprop": [0.7818726, -1.591974, 0.1214399, 1.648361, -1.0],
    "centered": [0.8253291, -1.631642, 0.1937394, 1.66082, -1.0],
    "adam": [0.9526451, -1.728515, 0.2229573, 1.854098, -1.0],
}
SCHEDULES = [
    (lambda g: train.exponential_decay(0.1, g, 10, 0.5), [0.1, 0.07578583, 0.05, 0.01767767]),
    (lambda g: train.exponential_decay(0.1, g, 10, 0.5, staircase=True), [0.1, 0.1, 0.05, 0.025]),
    (lambda g: train.natural_exp_decay(0.1, g, 5, 0.5), [0.1, 0.067032, 0.03678795, 0.008208501]),
    (
        lambda g: train.inverse_time_decay(0.1, g, 5, 0.5, staircase=True),
        [0.1, 0.1, 0.05, 0.02857143],
    ),
    (lambda g: train.polynomial_decay(0.1, g, 10), [0.1, 0.06004, 0.0001, 0.0001]),
    (
        lambda g: train.polynomial_decay(0.1, g, 10, 0.01, 2.0, cycle=True),
        [0.1, 0.0424, 0.01, 0.0125],
    ),
    (lambda g: train.cosine_decay(0.1, g, 20, 0.1), [0.1, 0.09140576, 0.055, 0.01]),
    (lambda g: train.piecewise_constant(g, [4, 10], [1.0, 0.5, 0.1]), [1.0, 1.0, 0.5, 0.1]),
]


def model(ids, **options):
    dense, table = ts.Variable([1.0, -2.0], **options), ts.Variable([0.5, 2.0, -1.0], **options)
    return ts.reduce_sum(ts.square(dense * ts.gather(table, ids) - 1)) / 4, [dense, table]


def assert_all_train_as_recorded(start, device, **options):
    ids = ts.placeholder(ts.int32, [2])
    models = {name: model(ids, **options) for name in OPTIMIZERS}
    steps = [OPTIMIZERS[name]().minimize(loss) for name, (loss, _) in models.items()]
    session = start(device)
    for batch in BATCHES:
        session.run(steps, {ids: batch})
    for name, (_, variables) in models.items():
        assert_allclose(
            np.concatenate(session.run(variables)), TRAINED[name], 0, 2e-6, err_msg=name
        )


def test_dense_and_sparse_steps(start, device):
    assert_all_train_as_recorded(start, device)


@pytest.mark.parametrize("options", [{"use_resource": True}, {"dtype": ts.float64}])
def test_other_kinds_of_variable(start, options):
    assert_all_train_as_recorded(start, "numpy:0", **options)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_empty_batch_changes_nothing(start, name):
    table, ids = ts.Variable([1.0, 2.0]), ts.placeholder(ts.int32, [None])
    step = OPTIMIZERS[name]().minimize(ts.reduce_sum(ts.gather(table, ids)))
    session = start()
    session.run(step, {ids: []})
    assert_array_equal(session.run(table), [1, 2])


@pytest.mark.parametrize(
    ("name", "slots", "others"),
    [
        ("sgd", {}, []),
        ("momentum", {"momentum": "w/Momentum"}, []),
        ("adagrad", {"accumulator": "w/Adagrad"}, []),
        ("adadelta", {"accum": "w/Adadelta", "accum_update": "w/Adadelta_1"}, []),
        ("rmsprop", {"momentum": "w/RMSProp_1", "rms": "w/RMSProp"}, []),
        ("centered", {"mg": "w/RMSProp_1", "momentum": "w/RMSProp_2", "rms": "w/RMSProp"}, []),
        ("adam", {"m": "w/Adam", "v": "w/Adam_1"}, ["beta1_power", "beta2_power"]),
    ],
)
def test_slots(name, slots, others):
    w, unused, optimizer = ts.Variable([1.0], name="w"), ts.Variable(0.0), OPTIMIZERS[name]()
    for _ in range(2):
        optimizer.minimize(w * w)
    assert {key: optimizer.get_slot(w, key).op.name for key in optimizer.get_slot_names()} == slots
    assert [x.op.name for x in optimizer.variables()] == sorted([*slots.values(), *others])
    assert ts.trainable_variables() == [w, unused]
    assert all(optimizer.get_slot(unused, key) is None for key in slots)


@pytest.mark.parametrize(("schedule", "rates"), SCHEDULES)
def test_schedule(start, schedule, rates):
    step = ts.placeholder(ts.int64, [])
    rate, session = schedule(step), start()
    assert_allclose([session.run(rate, {step: n}) for n in (0, 4, 10, 25)], rates, rtol=1e-6)


def test_a_step_uses_the_rate_from_before_it_is_counted(start):
    w, count = ts.Variable(1.0), train.get_or_create_global_step()
    rate = train.exponential_decay(0.25, count, 1, 0.5)
    step, session = train.GradientDescentOptimizer(rate).minimize(w * w, count), start()
    assert [session.run([step, w * w, w, count])[1:] for _ in range(2)] == [
        [1, 0.5, 1],
        [0.25, 0.375, 2],
    ]
    assert train.global_step(session, train.get_global_step()) == 2


def test_clipped_gradients_stay_sparse(start):
    w, table, optimizer = ts.Variable(0.0), ts.Variable([0.0, 0.0]), OPTIMIZERS["sgd"]()
    grads, variables = zip(
        *optimizer.compute_gradients(3 * w + 4 * ts.gather(table, 1)), strict=True
    )
    clipped, norm = ts.clip_by_global_norm(grads, 1.0)
    assert isinstance(clipped[1], ts.IndexedSlices)
    step, session = optimizer.apply_gradients(zip(clipped, variables, strict=True)), start()
    assert session.run([norm, step])[0] == 5
    assert_allclose(np.hstack(session.run([w, table])), [-0.06, 0, -0.08], rtol=1e-6)


def test_a_constraint_follows_the_step(start):
    w = ts.Variable([0.05, 1.0], constraint=ts.nn.relu)
    session = start()
    session.run(OPTIMIZERS["sgd"]().minimize(ts.reduce_sum(w)))
    assert_allclose(session.run(w), [0, 0.9])


def test_a_subclass_gets_slots_and_merged_rows(start):
    class Squares(train.Optimizer):
        def _create_slots(self, var_list):
            for var in var_list:
                self._zeros_slot(var, "sum", self._name)

        def _apply_sparse(self, grad, var):
            return ts.scatter_add(self.get_slot(var, "sum"), grad.indices, grad.values**2)

    table, optimizer = ts.Variable([0.0, 0.0]), Squares(False, "Squares")
    step = optimizer.minimize(ts.reduce_sum(ts.gather(table, [1, 1, 1])))
    session = start()
    session.run(step)
    assert_array_equal(session.run(optimizer.get_slot(table, "sum")), [0, 9])


def test_a_step_moves_only_its_feeds_and_fetches(start, device):
    ids = ts.placeholder(ts.int32, [2], name="ids")
    loss, _ = model(ids)
    loss = ts.identity(loss * ts.random_uniform([]), "loss")
    count = train.create_global_step()
    step = train.AdamOptimizer(train.exponential_decay(0.1, count, 9, 0.5)).minimize(loss, count)
    session = start(device)
    for batch in BATCHES:
        session.run([step, loss], {ids: batch})
    report = session.last_run
    assert [(x.tensor, x.destination) for x in report.transfers] == [
        ("ids:0", device),
        ("loss:0", "host"),
    ]
    assert (report.builds, report.stages_planned) == (0, 0)


@pytest.mark.parametrize("name", [name for name in OPTIMIZERS if name != "adam"])
def test_a_sparse_step_allocates_nothing_as_large_as_the_table(start, name):
    table, ids = ts.Variable(ts.zeros([50_000, 8])), ts.placeholder(ts.int32, [None])
    step = OPTIMIZERS[name]().minimize(ts.nn.l2_loss(ts.nn.embedding_lookup(table, ids) - 1))
    session = start()
    session.run(step, {ids: [1, 2, 1]})
    tracemalloc.start()
    try:
        session.run(step, {ids: [3, 3, 4]})
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 50_000
    assert_array_equal(np.flatnonzero(session.run(table)[:, 0]), [1, 2, 3, 4])


def test_a_failed_step_changes_nothing(start):
    ids = ts.placeholder(ts.int32, [2])
    step = OPTIMIZERS["adagrad"]().minimize(model(ids)[0], train.create_global_step())
    session = start()
    session.run(step, {ids: [0, 1]})
    before = session.run(ts.global_variables())
    with pytest.raises(ts.errors.InvalidArgumentError, match="3 is not in"):
        session.run(step, {ids: [0, 3]})
    np.testing.assert_equal(session.run(ts.global_variables()), before)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda sgd, w: sgd.minimize(ts.constant(1.0)), ValueError, "No gradients.*weight"),
        (lambda sgd, w: sgd.minimize(ts.to_float(ts.argmax(w))), ValueError, "No gradients"),
        (lambda sgd, w: sgd.minimize(ts.to_int32(w)), ValueError, "must be a float"),
        (lambda sgd, w: sgd.minimize(w, var_list=[]), ValueError, "No variables"),
        (lambda sgd, w: sgd.minimize(w, var_list=["weight"]), TypeError, "only a variable"),
        (lambda sgd, w: sgd.apply_gradients([(ts.ones([3]), w)]), ValueError, r"weight.*\[3\]"),
        (lambda sgd, w: train.AdagradOptimizer(0.1, 0), ValueError, "must be positive"),
        (lambda sgd, w: train.exponential_decay(0.1, None, 1, 1), ValueError, "global_step"),
        (lambda sgd, w: train.piecewise_constant(1, [1], [1.0]), ValueError, "one more value"),
        (lambda sgd, w: [train.create_global_step() for _ in "ab"], ValueError, "already"),
        (lambda sgd, w: train.Coordinator, AttributeError, "on purpose"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words) as caught:
        call(OPTIMIZERS["sgd"](), ts.Variable([1.0, 2.0], name="weight"))
    assert isinstance(caught.value, ts.errors.Error)
