"""`TensorArray`, and the loops over rows that are built on it."""

import numpy as np
import pytest

import tensorspan as ts
from tensorspan._engine.ops.lists.values import TensorList

X = np.arange(6, dtype=np.float32).reshape(3, 2)


def rows(**options):
    return ts.TensorArray(ts.float32, 3, **options).unstack(X)


def growing():
    return ts.TensorArray(ts.float32, 0, dynamic_size=True, element_shape=[2])


def pieces():
    return ts.TensorArray(ts.float32, 2, infer_shape=False).split(X, [2, 1])


def older_version():
    first = rows()
    return first.write(0, [9, 9]).read(0) + first.read(0)


RESULTS = {
    "read": (lambda: rows().read(1), X[1]),
    "gather": (lambda: rows().gather([2, 0, 2]), X[[2, 0, 2]]),
    "concat": (lambda: rows().concat(), X.ravel()),
    "size": (lambda: growing().write(4, X[0]).size(), 5),
    "gaps are zeros": (lambda: growing().write(1, X[1]).stack(), [[0, 0], X[1]]),
    "empty stack": (lambda: growing().stack(), np.zeros((0, 2))),
    "empty concat": (lambda: growing().concat(), np.zeros(0)),
    "scatter": (lambda: growing().scatter([2, 0, 1], X).stack(), X[[1, 2, 0]]),
    "split": (lambda: pieces().read(0), X[:2]),
    "split and concat": (lambda: pieces().concat(), X),
    "a write leaves the older version": (older_version, [9, 10]),
    "map_fn": (lambda: ts.map_fn(lambda row: row * row[1], X), X * X[:, 1:]),
    "map_fn of several": (
        lambda: ts.map_fn(lambda x: x[0] > x[1], (X, X[::-1]), ts.bool),
        X[::-1] < X,
    ),
    "map_fn of none": (lambda: ts.map_fn(ts.negative, X[:0]), X[:0]),
    "map_fn of many": (lambda: ts.map_fn(ts.negative, np.arange(131)), -np.arange(131)),
    "map_fn of strings": (lambda: ts.map_fn(ts.identity, ts.constant(["a", "b"])), [b"a", b"b"]),
    "scan": (lambda: ts.scan(ts.add, X), X.cumsum(0)),
    "scan back": (lambda: ts.scan(ts.add, X, X[0], reverse=True), X[::-1].cumsum(0)[::-1] + X[0]),
    "foldl": (lambda: ts.foldl(lambda n, digit: n * 10 + digit, ts.range(1, 4)), 123),
    "foldr": (lambda: ts.foldr(lambda n, digit: n * 10 + digit, ts.range(1, 4), 9), 9321),
}


@pytest.mark.parametrize("name", RESULTS)
def test_results(name):
    build, expected = RESULTS[name]
    value = ts.Session(devices=["numpy"], fallback=False).run(build())
    assert np.shape(value) == np.shape(expected)
    assert np.array_equal(value, expected)


def unknown(value):
    return ts.placeholder_with_default(value, None)


FAILURES = {
    "index 3 is outside": lambda: rows().read(3),
    "index -1 is outside": lambda: growing().write(-1, X[0]).size(),
    "must not be negative": lambda: ts.TensorArray(ts.float32, unknown(-1)).size(),
    "give element_shape": lambda: ts.TensorArray(ts.float32, 2).read(0),
    r"given one of shape \[3\]": lambda: growing().write(0, unknown(X[:, 0])).size(),
    "must be equal": lambda: pieces().stack(),
    "cannot split": lambda: growing().split(unknown(X[0]), [1, 2]).size(),
    "without dynamic_size": lambda: ts.TensorArray(ts.float32, 2).unstack(unknown(X)).size(),
    "2 indices for 3 rows": lambda: growing().scatter([0, 1], X).size(),
    "index 2 is outside": lambda: ts.map_fn(
        lambda x: x[0] + x[1], (unknown(X), unknown(X[:2])), "float32"
    ),
}


@pytest.mark.parametrize("message", FAILURES)
def test_failures(message):
    with pytest.raises(ts.errors.InvalidArgumentError, match=message):
        ts.Session(devices=["numpy"]).run(FAILURES[message]())


def test_a_list_past_the_limit_is_refused():
    huge = ts.TensorArray(ts.float32, 2**31 - 1, element_shape=[]).stack()
    with pytest.raises(ts.errors.ResourceExhaustedError, match="at most 10,000,000"):
        ts.Session(devices=["numpy"]).run(huge)


def test_in_eager_mode_each_write_happens_once():
    ts.enable_eager_execution()
    calls = ts.Variable(0)
    assert ts.map_fn(lambda _: calls.assign_add(1), ts.range(3)).numpy().tolist() == [1, 2, 3]


def test_a_write_in_a_loop_makes_the_shape_known():
    x = ts.placeholder(ts.float32, [5, None, 2])
    assert ts.map_fn(lambda row: ts.concat([row, row], 1), x).shape.as_list() == [5, None, 4]


def test_elements_stay_on_their_device(session):
    x = ts.placeholder(ts.float32, [None, 2])
    values = np.linspace(0, 1, 40, dtype=np.float32).reshape(20, 2)
    np.testing.assert_allclose(session.run(ts.scan(ts.add, x), {x: values}), values.cumsum(0), 1e-6)
    assert [t.nbytes for t in session.last_run.transfers if t.nbytes > 4] == [values.nbytes] * 2
    assert sum(t.destination == "host" for t in session.last_run.transfers) == 1


def test_a_new_version_of_a_list_shares_nearly_all_of_the_old():
    old = TensorList(ts.float32, None).updated(((i, X) for i in range(10_000)), 10_000)
    new = old.updated([(5_000, X[0])], 10_000)

    def leaves(items):
        return {id(leaf) for branch in items.tree.values() for leaf in branch.values()}

    assert len(leaves(new) - leaves(old)) == 1
    assert (old.find(5_000).shape, new.find(5_000).shape) == ((3, 2), (2,))
