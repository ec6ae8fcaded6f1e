"""Fetches, feeds, plans and errors of `Session.run`."""

import collections
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorspan as ts
from tensorspan._engine.ops.state.handles import ReadVariableOp

Pair = collections.namedtuple("Pair", "left right")


def test_results_are_nested_as_the_fetches_are():
    a, b = ts.constant(1.0, name="a"), ts.constant([2, 3])
    result = ts.Session().run({"x": [a, ("a:0", ts.no_op())], "y": Pair(b[0], a + 1)})
    assert result == {"x": [1.0, (1.0, None)], "y": Pair(2, 2.0)}
    assert isinstance(result["y"], Pair)
    assert type(result["y"].left) is np.int32


def test_any_tensor_can_be_fed(session):
    middle = ts.placeholder(ts.float32, [2]) * 2
    assert_array_equal(session.run(middle + 1, {middle: [5, 6]}), [6, 7])


def test_a_fed_shape_and_axis_may_change_between_runs(session):
    x, shape, axis = np.arange(12.0), ts.placeholder(ts.int32, [2]), ts.placeholder(ts.int32, [])
    total = ts.reduce_sum(ts.reshape(x, shape), axis)
    for sizes, along in [((3, 4), 0), ((3, 4), 1), ((2, 6), 1), ((3, 4), 0)]:
        result = session.run(total, {shape: sizes, axis: along})
        assert_array_equal(result, x.reshape(sizes).sum(along), strict=True)


def test_a_constant_can_be_fed_unless_it_is_built_into_the_graph():
    sizes, scale, session = ts.constant([2, 3]), ts.constant(1), ts.Session()
    table = ts.reshape(ts.range(6), sizes * 1) * scale
    assert session.run(table, {sizes: [3, 2]}).shape == (3, 2)
    measured = ts.shape(table)
    assert session.run([measured, table], {scale: 2})[1][1, 2] == 10
    with pytest.raises(ValueError, match="the shape of 'mul_1:0' is built into the graph"):
        session.run(measured, {sizes: [3, 2]})


def test_a_fed_shape_changed_in_place_is_seen():
    shape, sizes, session = ts.placeholder(ts.int32, [2]), np.int32([2, 3]), ts.Session()
    zeros = ts.zeros(shape)
    assert session.run(zeros, {shape: sizes}).shape == (2, 3)
    sizes[0] = 5
    assert session.run(zeros, {shape: sizes}).shape == (5, 3)


def test_a_resident_result_survives_later_runs_and_the_session(session):
    x = ts.placeholder(ts.float32, [40_000])
    y = x * 2
    kept = [session.run(y, {x: np.full(40_000, i)}, download=False) for i in range(4)]
    assert_array_equal(session.run(y, {x: kept[1]}), np.full(40_000, 4))
    session.close()
    assert [value.numpy()[-1] for value in kept] == [0, 2, 4, 6]


def test_a_result_shares_no_memory_with_state_or_feeds(session):
    v, c = ts.Variable(np.ones(40_000)), ts.constant(np.ones(40_000))
    x, fed = ts.placeholder(ts.float64), np.ones(40_000)
    fetches = [v, ts.reshape(v, [200, 200]), c, ts.reshape(x, [200, 200]), x, v.assign(v * 1)]
    session.run(v.initializer)
    for _ in range(2):
        for result in session.run(fetches, {x: fed}):
            assert (result == 1).all()
            result[...] = 7
    assert (fed == 1).all()


def test_a_variable_does_not_follow_the_array_that_it_was_given(session):
    v, x, fed = ts.Variable(np.zeros(40_000)), ts.placeholder(ts.float64), np.ones(40_000)
    session.run([v.assign(x), ts.reduce_sum(x)], {x: fed})
    fed[...] = 5
    assert session.run(ts.reduce_max(v)) == 1


def test_plans_are_kept_up_to_the_limit():
    x, session = ts.placeholder(ts.float32), ts.Session(devices="numpy", max_plans=3)
    y, planned = x + 1, []
    for rank in [1, 2, 3, 1, 4, 1, 2]:
        session.run(y, {x: np.zeros([1] * rank)})
        planned.append(session.last_run.stages_planned)
    assert planned == [1, 1, 1, 0, 1, 0, 1]


@pytest.mark.parametrize(
    ("value", "kind", "words"),
    [
        (np.zeros((2, 4)), ValueError, r"shape \[2, 4\].*has shape \[\?, 3\]"),
        ([[1.5, 2, 3]], TypeError, "1.5.*int32"),
        ([[2**40, 2, 3]], TypeError, "1099511627776.*int32"),
        ([[1, 2, 3], [4]], ValueError, "rows of different lengths"),
        ("text", TypeError, "'text'"),
        (None, TypeError, "None"),
    ],
)
def test_a_bad_feed_names_the_node_and_its_line(value, kind, words):
    x = ts.placeholder(ts.int32, [None, 3], name="ids")
    with pytest.raises(kind, match=words) as raised:
        ts.Session().run(x + 1, {x: value})
    assert isinstance(raised.value, ts.errors.Error)
    assert re.search(r"'ids' \(Placeholder, test_session.py:\d+\)", str(raised.value))


FAILURES = {
    "gather": (lambda i: ts.gather([1.0, 2.0], i + 2, name="bad"), r"2 is not in \[0, 2\)"),
    "division": (lambda i: ts.floordiv(7, i, name="bad"), "division by zero"),
    "numerics": (lambda i: ts.check_numerics(1 / ts.cast(i, "float32"), "!", name="bad"), "Inf"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_run_changes_no_variable_and_the_session_goes_on(session, failure):
    build, words = FAILURES[failure]
    count, i = ts.Variable(0), ts.placeholder(ts.int32, [])
    fetches = [build(i), count.assign_add(1)]
    session.run(count.initializer)
    with pytest.raises(ts.errors.InvalidArgumentError, match=f"'bad'.*{words}"):
        session.run(fetches, {i: 0})
    assert session.run(fetches, {i: -1})[1] == 1


def test_shapes_that_clash_only_in_a_run_are_named():
    a, b = ts.placeholder(ts.float32), ts.placeholder(ts.float32)
    product = ts.matmul(a, b, name="product")
    with pytest.raises(ts.errors.InvalidArgumentError, match=r"'product'.*\[2, 3\].*\[4, 5\]"):
        ts.Session().run(product, {a: np.ones((2, 3)), b: np.ones((4, 5))})


def test_a_closed_session_refuses_to_run():
    with ts.Session() as session:
        one = ts.constant(1)
    with pytest.raises(RuntimeError, match="closed"):
        session.run(one)


def test_a_chain_of_any_depth_runs():
    y = x = ts.placeholder(ts.int32, [])
    one = ts.constant(1)
    for _ in range(3000):
        y += one
    assert ts.Session().run(y, {x: 5}) == 3005


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: ts.Session().run(x, [(x, 1)]),
        lambda x: ts.Session().run(x, {(x,): 1}),
        lambda x: ts.Session().run(x, {x: 1}, options=object()),
        lambda x: ts.Session(config={}.keys),
        lambda x: ts.Session(devices=0),
        lambda x: ts.negative(x, name="a:0"),
        lambda x: ts.compare(x, {x: 1}, devices=""),
    ],
)
def test_misuse_raises_an_error_of_ours(misuse):
    with pytest.raises(ts.errors.Error):
        misuse(ts.placeholder(ts.float32))


def test_a_constant_without_values_is_blank():
    blanks = [ts.constant([], dtype, [2]) for dtype in (ts.string, ts.int32)]
    assert [x.tolist() for x in ts.Session().run(blanks)] == [[b"", b""], [0, 0]]


def test_a_loop_that_swaps_variables_handles_is_refused():
    a, b = (ts.Variable(value, use_resource=True) for value in (1.0, 2.0))
    _, first, _ = ts.while_loop(
        lambda i, x, y: i < 2, lambda i, x, y: (i + 1, y, x), [0, a.handle, b.handle]
    )
    session = ts.Session()
    session.run(ts.global_variables_initializer())
    with pytest.raises(ts.errors.UnimplementedError, match="depends on the branch or the iter"):
        session.run(ReadVariableOp(dtype=ts.float32)(first))


def test_fetches_that_a_branch_makes_equal_share_no_memory(session):
    x, doubles = ts.placeholder(ts.float32, [3]), ts.placeholder(ts.bool, [])
    hidden = x + 1
    passed_on = ts.cond(doubles, lambda: hidden * 2, lambda: hidden)
    looped = ts.while_loop(lambda _: doubles, lambda y: y * 2, [hidden])
    first, *others = session.run([hidden, passed_on, looped], {x: np.zeros(3), doubles: False})
    assert not any(np.shares_memory(first, other) for other in others)
    assert not np.shares_memory(*others)


def test_any_byte_but_zero_is_true(session):
    mask = np.array([0, 255, 2], np.uint8).view(bool)
    x = ts.placeholder(ts.bool, [3])
    fetches = [ts.cast(y, ts.int32) for y in (x, ts.py_func(lambda: mask, [], ts.bool))]
    for fed in mask, session.put(mask, session.list_devices()[0]):
        assert np.array(session.run(fetches, {x: fed})).tolist() == [[0, 1, 1]] * 2


def test_nesting_and_rank_past_their_limits_are_refused():
    x, shape = ts.placeholder(ts.float32, []), ts.placeholder(ts.int32, [None])
    fetch, value = x, 1.0
    for _ in range(1200):
        fetch, value = (fetch,), (value,)
    for fetches, feeds in [
        (fetch, {x: 1}),
        (x, {fetch: value}),
        (ts.reshape(x, shape) * 2, {x: 1, shape: [1] * 70}),
    ]:
        with pytest.raises(ts.errors.ResourceExhaustedError, match="above the limit"):
            ts.Session().run(fetches, feeds)
