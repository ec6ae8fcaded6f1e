"""Variables: their updates, and when they are read."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorspan as ts

either_kind = pytest.mark.parametrize("use_resource", [False, True])

# Each starts from [12, 6, 4].
UPDATES = [
    (lambda v: v.assign([1, 2, 3]), [1, 2, 3]),
    (lambda v: v.assign_add([1, 2, 3]), [13, 8, 7]),
    (lambda v: ts.assign_sub(v, [1, 2, 3]), [11, 4, 1]),
    (lambda v: v[1].assign(0), [12, 0, 4]),
    (lambda v: v[::-2].assign([1, 2]), [2, 6, 1]),
    (lambda v: ts.scatter_update(v, [0, 2, 0], [1, 2, 3]), [3, 6, 2]),
    (lambda v: ts.scatter_add(v, [[0, 2], [0, 0]], 1), [15, 6, 5]),
    (lambda v: ts.scatter_sub(v, [0, 2, 0], [1, 2, 3]), [8, 6, 2]),
    (lambda v: ts.scatter_mul(v, [0, 2, 0], [2, 2, 3]), [72, 6, 8]),
    (lambda v: ts.scatter_div(v, [0, 2, 0], [2, 2, 3]), [2, 6, 2]),
    (lambda v: ts.scatter_max(v, [1, 2, 1], [9, 2, 7]), [12, 9, 4]),
    (lambda v: ts.scatter_min(v, [1, 2, 1], [1, 5, 3]), [12, 1, 4]),
    (lambda v: ts.scatter_nd_add(v, [[1], [1]], [1, 2]), [12, 9, 4]),
]


@either_kind
@pytest.mark.parametrize("dtype", [ts.int32, ts.float32])
@pytest.mark.parametrize(("update", "expected"), UPDATES)
def test_update(start, update, expected, dtype, use_resource):
    v = ts.Variable([12, 6, 4], dtype=dtype, use_resource=use_resource)
    session = start()
    before = session.run(v)
    assert_array_equal(session.run(update(v)), expected)
    assert_array_equal(session.run(v), expected)
    assert_array_equal(before, [12, 6, 4])


@either_kind
def test_a_slice_is_assigned_in_a_loop(start, use_resource):
    v = ts.Variable([0, 0, 0], use_resource=use_resource)

    def body(i):
        with ts.control_dependencies([v[i].assign(i + 1)]):
            return i + 1

    session = start()
    session.run(ts.while_loop(lambda i: i < 3, body, [0]))
    assert_array_equal(session.run(v), [1, 2, 3])


@either_kind
def test_a_read_sees_only_the_writes_ordered_before_it(start, use_resource):
    v = ts.Variable(1, use_resource=use_resource)
    write = v.assign_add(1)
    with ts.control_dependencies([write]):
        after = v * 10
    assert start().run([v * 10, after, v]) == [10, 20, 2]


def test_unordered_assignments_swap(start):
    a, b = ts.Variable(1), ts.Variable(2)
    session = start()
    session.run([a.assign(b), b.assign(a)])
    assert session.run([a, b]) == [2, 1]


@either_kind
def test_one_run_initialises_variables_that_depend_on_others(start, use_resource):
    a = ts.Variable(ts.random_normal([3]), use_resource=use_resource)
    b = ts.Variable(a.initialized_value() * 2)
    c = ts.Variable(a + b)
    session = start()
    first, second, third = session.run([a, b, c])
    assert_array_equal([second, third], [2 * first, 3 * first])
    a.load([1, 2, 3], session)
    session.run(b.initializer)
    assert_array_equal(session.run(b), [2, 4, 6])


def test_a_shape_changes_only_without_validation(start):
    v, value = ts.Variable([1.0]), ts.placeholder(ts.float32)
    session = start()
    with pytest.raises(ts.errors.InvalidArgumentError, match=r"\[1\].*\[2\]"):
        session.run(v.assign(value), {value: [1, 2]})
    session.run(ts.assign(v, value, validate_shape=False), {value: [1, 2]})
    assert_array_equal(session.run(v), [1, 2])


def test_sessions_and_feeds_do_not_share_memory_with_a_variable(start):
    v, given = ts.Variable(np.zeros(2)), np.ones(2)
    first, second = start(), start()
    v.load(given, first)
    given[:] = first.run(v)[:] = 7
    assert_array_equal([first.run(v), second.run(v)], [[1, 1], [0, 0]])


@either_kind
@pytest.mark.parametrize("use", [lambda v: v, lambda v: v + 1, lambda v: v.assign_add(1)])
def test_an_uninitialised_variable_is_named(start, use, use_resource):
    ts.Variable(0, name="ready")
    session = start()
    v = ts.Variable(0, name="late", use_resource=use_resource)
    with pytest.raises(ts.errors.FailedPreconditionError, match="'late'"):
        session.run(use(v))
    assert session.run(ts.report_uninitialized_variables()).tolist() == [b"late"]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda v: v.assign([1.0]), ValueError),
        (lambda v: v.assign_add(1.0), ValueError),
        (lambda v: v.assign(ts.constant([1, 2])), TypeError),
        (lambda v: ts.assign(v + 0, v), TypeError),
        (lambda v: ts.scatter_add(v, [0], [1.0, 2.0]), ValueError),
        (lambda v: ts.Variable(), ValueError),
        (lambda v: ts.Variable(ts.placeholder(ts.float32, [None])), ValueError),
    ],
)
def test_bad_input(call, error):
    with pytest.raises(error) as caught:
        call(ts.Variable([1.0, 2.0]))
    assert isinstance(caught.value, ts.errors.Error)
