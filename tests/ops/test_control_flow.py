"""`cond`, `case` and `while_loop`: their results, their refusals, and what they leave undone."""

import collections
import functools

import numpy as np
import pytest

import tensorspan as ts
from tensorspan._engine.planner.lowering import specialise

Pair = collections.namedtuple("Pair", "left right")


@pytest.fixture
def run():
    """Runs on numpy alone, for what is the same on every device."""
    with ts.Session(devices=["numpy"], fallback=False) as session:
        yield session.run


def count_to(limit, step=lambda i: i + 1, **options):
    return ts.while_loop(lambda i: i < limit, step, [0], **options)


def repeat(count, step, first):
    return ts.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, step(i, x)), (0, first))[1]


def logged(log, label, x):
    return ts.py_func(lambda value: log.append(label) or value, [x], x.dtype)


def test_a_branch_inside_a_loop_runs_on_each_device(session):
    x = ts.placeholder(ts.float32, [2])
    y = repeat(5, lambda i, h: ts.cond(ts.equal(i % 2, 0), lambda: h * x, lambda: h + 1), x)
    assert session.run(y, {x: [1, 2]}).tolist() == [3, 22]


def test_cond_keeps_the_structure_and_the_shapes_that_its_branches_share(run):
    p = ts.placeholder(ts.bool, [])
    result = ts.cond(
        p,
        lambda: {"pair": Pair(1, ts.zeros([2, 3])), "text": ["yes"]},
        lambda: {"text": ["no"], "pair": Pair(2, ts.zeros([1, 3]))},
    )
    assert result["pair"].right.shape.as_list() == [None, 3]
    value = run(result, {p: False})
    assert (value["pair"].left, value["pair"].right.shape, value["text"]) == (2, (1, 3), [b"no"])


@pytest.mark.parametrize(("strict", "kind"), [(False, ts.Tensor), (True, list)])
def test_cond_unpacks_a_list_of_one_unless_strict(strict, kind):
    assert isinstance(ts.cond(ts.constant(True), lambda: [1], lambda: [2], strict), kind)


@pytest.mark.parametrize("taken", [True, False])
def test_an_untaken_branch_never_runs(run, taken):
    log, p, x = [], ts.placeholder(ts.bool), ts.constant(1.0)
    run(ts.cond(p, lambda: logged(log, True, x), lambda: logged(log, False, x)), {p: taken})
    assert log == [taken]


def test_an_untaken_branch_may_hold_what_would_fail(run):
    p, x, unset = ts.placeholder(ts.bool, []), ts.placeholder(ts.float32, [None]), ts.Variable(1.0)

    def failing():
        with ts.control_dependencies([ts.Assert(False, ["taken"])]):
            return ts.gather(x, 7) + ts.reshape(x, [3])[0] + unset

    y = ts.cond(p, failing, lambda: x[0])
    assert run(y, {p: False, x: [4, 5]}) == 4
    with pytest.raises(ts.errors.OpError):
        run(y, {p: True, x: [4, 5]})


@pytest.mark.parametrize(("x", "expected"), [(-1, "negative"), (3, "small"), (30, "large")])
def test_case_takes_the_first_branch_that_holds(run, x, expected):
    x = ts.constant(x)
    pairs = [(x < 0, lambda: "negative"), (x < 10, lambda: "small")]
    assert run(ts.case(pairs, lambda: "large")) == expected.encode()


@pytest.mark.parametrize(
    ("preds", "options", "message"),
    [
        ([True, True], {"exclusive": True, "default": lambda: 0}, "more than one"),
        ([False, False], {}, "no default"),
    ],
)
def test_case_fails_without_one_clear_branch(run, preds, options, message):
    with pytest.raises(ts.errors.InvalidArgumentError, match=message):
        run(ts.case([(ts.constant(pred), lambda: 1) for pred in preds], **options))


@pytest.mark.parametrize(("index", "expected"), [(0, 10), (1, 11), (2, 12), (-1, 12)])
def test_switch_case_takes_the_default_when_out_of_range(run, index, expected):
    assert run(ts.switch_case(index, {1: lambda: 11, 0: lambda: 10}, lambda: 12)) == expected


def test_a_loop_carries_nested_structures(run):
    def step(i, state):
        left, right = state["pair"]
        return i + 1, {"pair": Pair(right, left + right)}

    assert run(ts.while_loop(lambda i, _: i < 9, step, (0, {"pair": Pair(0, 1)}))) == (
        9,
        {"pair": Pair(34, 55)},
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 5),
        ({"maximum_iterations": 3}, 3),
        ({"maximum_iterations": 9}, 5),
        ({"return_same_structure": True}, [5]),
    ],
)
def test_while_loop_options(run, options, expected):
    assert np.array_equal(run(count_to(5, **options)), expected)


def test_a_variable_of_a_loop_may_grow_under_an_invariant(run):
    _, grown = ts.while_loop(
        lambda i, _: i < 3,
        lambda i, xs: (i + 1, ts.concat([xs, [i]], 0)),
        (0, ts.constant([7])),
        (ts.TensorShape([]), ts.TensorShape([None])),
    )
    assert grown.shape.as_list() == [None]
    assert run(grown).tolist() == [7, 0, 1, 2]


def leak():
    inside = []
    count_to(3, lambda i: inside.append(i + 1) or inside[0])
    return inside[0] * 2


def cond(true_fn, false_fn):
    return ts.cond(ts.placeholder(ts.bool, []), true_fn, false_fn)


REFUSALS = {
    "Python bool": (TypeError, lambda: ts.cond(True, lambda: 1, lambda: 2)),
    "must be a scalar": (ValueError, lambda: ts.cond(ts.constant([True]), lambda: 1, lambda: 2)),
    "false_fn must be callable": (TypeError, lambda: cond(lambda: 1, 2)),
    "true_fn must return a value": (ValueError, lambda: cond(lambda: None, lambda: 2)),
    "int32 and float32": (ValueError, lambda: cond(lambda: 1, lambda: 2.0)),
    "same structure": (ValueError, lambda: cond(lambda: (1, 2), lambda: (1, 2, 3))),
    "count from 0": (ValueError, lambda: ts.switch_case(0, {1: lambda: 1})),
    "shape_invariants": (ValueError, lambda: count_to(3, lambda i: ts.stack([i, i]))),
    "must keep its type": (ValueError, lambda: count_to(3, ts.to_float)),
    "does not fit its invariant": (ValueError, lambda: count_to(3, shape_invariants=[[2]])),
    "made inside a branch or loop body": (ValueError, leak),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    kind, build = REFUSALS[message]
    with pytest.raises(kind, match=message) as caught:
        build()
    assert isinstance(caught.value, ts.errors.Error)


def test_a_predicate_of_unknown_shape_must_hold_one_value(run):
    p = ts.placeholder(ts.bool)
    y = ts.cond(p, lambda: 1, lambda: 2)
    assert run(y, {p: [False]}) == 2
    with pytest.raises(ts.errors.InvalidArgumentError):
        run(y, {p: [False, False]})


@pytest.mark.parametrize("use_resource", [False, True])
def test_only_the_taken_branch_writes(run, use_resource):
    p = ts.placeholder(ts.bool, [])
    up, down = (ts.Variable(0, use_resource=use_resource) for _ in range(2))
    step = ts.cond(p, lambda: ts.group(up.assign_add(1)), lambda: ts.group(down.assign_sub(1)))
    run(ts.global_variables_initializer())
    for taken in (True, True, False):
        run(step, {p: taken})
    assert run([up, down]) == [2, -1]


@pytest.mark.parametrize("use_resource", [False, True])
def test_an_iteration_sees_the_writes_of_earlier_ones(run, use_resource):
    v = ts.Variable(1, use_resource=use_resource)

    def step(_, total):
        with ts.control_dependencies([v.assign(v * 2)]):
            return total + v

    total = repeat(3, step, 0)
    run(v.initializer)
    assert (run(total), run(v)) == (2 + 4 + 8, 8)


def test_a_loop_that_fails_changes_no_variable(session):
    v, limit = ts.Variable([0.0, 0.0]), ts.placeholder(ts.int32, [])

    def step(i):
        with ts.control_dependencies([ts.scatter_add(v, [1], [1.0]), ts.assert_less(i, 3)]):
            return i + 1

    loop = count_to(limit, step)
    session.run(v.initializer)
    session.run(loop, {limit: 2})
    with pytest.raises(ts.errors.InvalidArgumentError):
        session.run(loop, {limit: 5})
    assert session.run(v).tolist() == [0, 2]


def test_a_variable_made_in_a_body_is_made_once(run):
    y = repeat(3, lambda _, x: x * ts.get_variable("scale", initializer=2.0), 1.0)
    run(ts.global_variables_initializer())
    assert ([v.name for v in ts.global_variables()], run(y)) == (["scale:0"], 8)


def test_a_body_may_wait_for_an_outer_operation(run):
    log = []
    first = logged(log, "outer", ts.constant(0))

    def step(i):
        with ts.control_dependencies([first]):
            return ts.reshape(logged(log, "inner", i), []) + 1

    run(count_to(2, step))
    assert log == ["outer", "inner", "inner"]


def test_what_a_branch_made_can_be_used_in_runs_that_take_it(run):
    p, x, v, made = ts.placeholder(ts.bool, []), ts.constant(3.0), ts.Variable(0), []
    y = ts.cond(p, lambda: made.extend([x * x, v.assign_add(1).op]) or x, lambda: -x)
    square, update = made
    with ts.control_dependencies([update]):
        total = y + square
    run(v.initializer)
    assert run([total, *ts.gradients(total, x)], {p: True}) == [12, 7]
    assert (run(y, {p: True}), run(y, {p: False}), run(v)) == (3, -3, 1)
    with pytest.raises(ts.errors.InvalidArgumentError, match="not taken"):
        run(total, {p: False})


def test_each_iteration_draws_anew(run):
    draws = run(ts.map_fn(lambda x: x + ts.random_uniform([], seed=1), ts.zeros([6])))
    assert len(set(draws)) == 6


def test_unused_results_need_neither_their_work_nor_their_feeds(run):
    log, unfed = [], ts.placeholder(ts.float32, [])

    def costly(x):
        return ts.reshape(logged(log, "ran", x + unfed), [])

    count, _ = ts.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, costly(x)), (0, 0.0))
    chosen, _ = ts.cond(count > 0, lambda: (1, costly(unfed)), lambda: (2, unfed))
    assert (run([count, chosen]), log) == ([3, 1], [])


def test_a_body_is_planned_once_and_what_it_keeps_moves_once(session):
    w, x = ts.placeholder(ts.float32, [4, 4], "w"), ts.placeholder(ts.float32, [4, 4], "x")
    limit = ts.placeholder(ts.float32, [])
    y = repeat(ts.to_int32(limit), lambda _, h: ts.tanh(h @ w), x)
    reports = []
    for count in (2, 30):
        session.run(y, {w: np.eye(4), x: np.eye(4), limit: count})
        reports.append(session.last_run)
    short, long = reports
    assert (long.stages_planned, long.builds) == (0, 0)
    assert [t.tensor for t in long.transfers] == [t.tensor for t in short.transfers]
    assert sum(t.nbytes == 64 and t.source == "host" for t in long.transfers) == 2


@pytest.mark.parametrize(
    ("first", "step", "expected"),
    [
        (2**31 - 2, lambda x: x + 1, -(2**31) + 1),
        (-7, lambda x: x // 2, -1),
        (np.int8(50), lambda x: x * 3, np.array(50 * 27).astype(np.int8)),
    ],
)
def test_counting_on_the_host_gives_what_a_device_does(run, first, step, expected):
    assert run(repeat(3, lambda _, x: step(x), first)) == expected


def test_a_counter_that_divides_by_zero_fails(run):
    with pytest.raises(ts.errors.InvalidArgumentError, match="zero"):
        run(repeat(3, lambda i, x: x // (1 - i), 6))


def test_in_eager_mode_bodies_are_plain_python():
    ts.enable_eager_execution()
    seen = []

    def step(i):
        seen.append(i.numpy())
        return ts.cond(i > 0, lambda: i * 2, lambda: i + 1)

    assert (count_to(9, step, maximum_iterations=4).numpy(), seen) == (8, [0, 1, 2, 4])
    assert ts.switch_case(5, [lambda: "first", lambda: "last"]) == "last"


def test_each_stage_of_a_long_chain_of_conds_looks_at_only_a_few_steps(monkeypatch):
    y = x = ts.placeholder(ts.int32, [])
    early = x * 3
    for i in range(200):
        y = ts.cond(y > i, lambda y=y: y - 1, lambda y=y: y + 2)
    add, seen = specialise.StageBuilder.add, []
    monkeypatch.setattr(specialise.StageBuilder, "add", lambda *call: seen.append(add(*call)))
    expected = functools.reduce(lambda y, i: y - 1 if y > i else y + 2, range(200), 5)
    assert ts.Session(devices=["numpy"]).run(y + early, {x: 5}) == expected + 15
    assert len(seen) < 200 * 120
