import logging

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorspan as ts
from tensorspan.errors import InvalidArgumentError


@pytest.mark.parametrize("dtype", [ts.float16, ts.float32])
def test_check_numerics_tells_nan_from_inf(session, dtype):
    x = ts.placeholder(dtype, [2])
    checked = ts.check_numerics(x, "in x", name="guard")
    assert_array_equal(session.run(checked, {x: [0, dtype.max]}), [0, dtype.max])
    for value, found in [
        ([1, np.nan], "NaN"),
        ([-np.inf, 1], "Inf"),
        ([np.nan, np.inf], "Inf and NaN"),
    ]:
        with pytest.raises(
            InvalidArgumentError, match=f"'guard'.*in x : Tensor had {found} values"
        ):
            session.run(checked, {x: value})


def test_the_first_op_to_overflow_is_named_though_later_ones_hide_it(session):
    x = ts.placeholder(ts.float16, [2])
    ts.tanh(ts.square(x, name="squares") + 1)
    checks = ts.add_check_numerics_ops()
    session.run(checks, {x: [1, 200]})
    with pytest.raises(
        InvalidArgumentError, match=r"'squares' \(Square, test_debugging.py.*had Inf"
    ):
        session.run(checks, {x: [1, 300]})


def test_checks_neither_train_nor_restore_and_stop_a_bad_step(start):
    w = ts.Variable(1.0)
    step = ts.train.AdamOptimizer(2.0).minimize(ts.sqrt(w, name="root"))
    ts.train.Saver()
    checks, session = ts.add_check_numerics_ops(), start()
    session.run(checks)
    assert session.run([step, checks, w])[2] == pytest.approx(-1, abs=1e-4)
    with pytest.raises(InvalidArgumentError, match=r"root.*NaN"):
        session.run([step, checks])
    assert session.run(w) == pytest.approx(-1, abs=1e-4)


def test_check_numerics_checks_the_gradient(start):
    x = ts.constant(0.0)
    with pytest.raises(InvalidArgumentError, match="gradient of x : Tensor had Inf"):
        start().run(ts.gradients(ts.sqrt(ts.check_numerics(x, "x")), x))


def test_assert_shows_its_data_and_copies_none_when_it_holds(session):
    x = ts.placeholder(ts.float32, [2, 2], name="x")
    with ts.control_dependencies([ts.Assert(x[0, 0] > 0, ["bad", x * 2, 7])]):
        total = ts.reduce_sum(x, name="total")
    assert session.run(total, {x: [[1, 2], [3, 4]]}) == 10
    assert [transfer.tensor for transfer in session.last_run.transfers] == ["x:0", "total:0"]
    with pytest.raises(InvalidArgumentError) as caught:
        session.run(total, {x: [[0, 1.25], [3, 4]]})
    assert "assertion failed: [bad] [[0 2.5][6...]...] [7]" in caught.value.message
    assert caught.value.op.type == "Assert"


def test_a_constant_condition_shows_fed_data(start):
    x = ts.placeholder(ts.float32)
    with pytest.raises(InvalidArgumentError, match=r"failed: \[5\]"):
        start().run(ts.Assert(False, [x]), {x: 5})


def test_an_assertion_on_shapes_speaks_before_the_op_that_it_guards(start):
    x = ts.placeholder(ts.float32, [None])
    with ts.control_dependencies([ts.assert_equal(ts.size(x), 4, message="need four")]):
        square = ts.reshape(x, [2, 2])
    with pytest.raises(InvalidArgumentError, match="need four"):
        start().run(square, {x: [1, 2, 3]})


@pytest.mark.parametrize(
    ("name", "others", "good", "bad"),
    [
        ("equal", [1], [1, 1], [1, 2]),
        ("none_equal", [1], [0, 2], [0, 1]),
        ("less", [1], [0], [1]),
        ("less_equal", [1], [1], [np.nan]),
        ("greater", [1], [2], [1]),
        ("greater_equal", [1], [], [0]),
        ("near", [1], [1 + 1e-7], [1.001]),
        ("positive", [], [1], [0]),
        ("negative", [], [-1], [0]),
        ("non_negative", [], [0], [-1]),
        ("non_positive", [], [0], [1]),
        ("rank", [1], [0], 0),
        ("rank_at_least", [1], [[0]], 0),
        ("rank_in", [(0, 2)], [[0]], [0]),
    ],
)
def test_assertion(start, name, others, good, bad):
    x, assertion = ts.placeholder(ts.float32), getattr(ts.debugging, f"assert_{name}")
    checked, session = assertion(x, *others, message="mine"), start()
    session.run(checked, {x: good})
    with pytest.raises(InvalidArgumentError, match="mine"):
        session.run(checked, {x: bad})


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: ts.assert_equal([1, 2], [1, 3]), InvalidArgumentError),
        (lambda: ts.assert_positive(0.0), InvalidArgumentError),
        (lambda: ts.assert_rank([1], 2), ValueError),
        (lambda: ts.assert_scalar([1]), ValueError),
        (lambda: ts.assert_type(1, ts.float32), TypeError),
        (lambda: ts.assert_integer(1.0), TypeError),
        (lambda: ts.Assert([True, True], []), ValueError),
        (lambda: ts.check_numerics(1, ""), TypeError),
        (lambda: ts.py_func(None, [], []), TypeError),
        (lambda: ts.print(1, output_stream="file://log"), ValueError),
    ],
)
def test_what_is_known_at_once_fails_at_once(call, error):
    with pytest.raises(error):
        call()


def test_print_counts_its_runs_in_each_session(start, capsys):
    x = ts.placeholder(ts.float32)
    printed = ts.Print(x, [x * 2, "é", x > 1], "at ", first_n=2)
    for session in (start(), start()):
        for i in range(3):
            assert_array_equal(session.run(printed, {x: [i, 0.25, 2, 3]}), [i, 0.25, 2, 3])
        lines = [f"at [{n} 0.5 4...][é][0 0 1...]" for n in (0, 2)]
        assert capsys.readouterr().err.splitlines() == lines


def test_print_runs_on_each_turn_and_only_in_the_branch_taken(start, capsys):
    def body(i):
        return ts.cond(ts.equal(i, 1), lambda: i, lambda: ts.Print(i, [i])) + 1

    start().run(ts.while_loop(lambda i: i < 3, body, [0]))
    assert capsys.readouterr().err == "[0]\n[2]\n"


def test_lowercase_print(start, capsys):
    values = ["%s {}", {"n": ts.range(9)}, ts.eye(2)]
    start().run(ts.print(*values, output_stream="stdout", summarize=2))
    assert capsys.readouterr().out == "%s {} {'n': [0 1 ... 7 8]} [[1 0]\n [0 1]]\n"


def test_py_func_runs_each_time_on_its_own_copies(session):
    calls = []

    def spoil(values, word):
        calls.append(word)
        values[:] = 0
        return values[: len(calls)], word + b"!"

    x = ts.constant([1.0, 2.0])
    zeros, shout = ts.py_func(spoil, [x, "hi"], [ts.float32, ts.string])
    for count in (1, 2):
        np.testing.assert_equal(session.run([zeros, shout, x]), [[0] * count, b"hi!", [1, 2]])
    assert ts.gradients(zeros, x) == [None]


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda: 1.0, InvalidArgumentError, "float64 where Tout says float32"),
        (lambda: None, InvalidArgumentError, "0 values"),
        (lambda: int("x"), InvalidArgumentError, "ValueError"),
        (lambda: next(iter([])), ts.errors.OutOfRangeError, "StopIteration"),
        (lambda: 1 / 0, ts.errors.UnknownError, "ZeroDivisionError"),
    ],
)
def test_py_func_errors(start, function, error, words):
    with pytest.raises(error, match=f"'mine'.*{words}"):
        start().run(ts.py_func(function, [], ts.float32, name="mine"))


@pytest.mark.parametrize(
    "formula",
    [
        "x + w * 2.0",
        "(x + w) * -0.5",
        "x - w - (x - w)",
        "(-x) ** (w ** x)",
        "~(x < w) | (x >= [1.0, 2.0])",
        "tanh(x / w)",
    ],
)
def test_a_formula_reads_as_it_was_written(formula):
    names = {"x": ts.placeholder(ts.float32, name="x"), "w": ts.Variable(1.0, name="w")}
    assert eval(formula, names | {"tanh": ts.tanh}).to_math() == formula


def test_a_formula_stays_short():
    x = ts.placeholder(ts.float32, name="x")
    for _ in range(2000):
        x = ts.multiply(x, x, name="m")
    assert ts.to_math(x, max_ops=1) == "m_1998 * m_1998"
    assert len(x.to_math()) < 300


def test_log_intermediates(session):
    x = ts.placeholder(ts.float32, [2], name="x")
    total = ts.reduce_sum(ts.square(x, name="squares"), name="total")
    assert session.run(total, {x: [1, 2]}, log_intermediates=True) == 5
    logged = {entry.name: entry for entry in session.last_run.intermediates}
    squares = logged["squares:0"]
    assert (squares.type, squares.shape, squares.formula) == ("Square", (2,), "square(x)")
    assert squares.source.startswith(__file__)
    assert (squares.value.tolist(), logged["total:0"].value) == ([1, 4], 5)


def test_logging_does_not_change_a_training_step(start):
    table = ts.Variable(ts.random_uniform([3], seed=1))
    loss = ts.reduce_sum(ts.nn.dropout(ts.gather(table, [0, 0, 2]), rate=0.3, seed=1) ** 2)
    step, results = ts.train.AdagradOptimizer(0.1).minimize(loss), []
    for logs in (False, True):
        session = ts.Session(devices=["numpy"])
        for fetch in (ts.global_variables_initializer(), step, step):
            session.run(fetch, log_intermediates=logs)
        results.append(session.run(table))
    assert_array_equal(*results)


def test_a_breakpoint_sees_each_turn_of_a_loop_and_can_be_set_late(start):
    seen, watched = [], []

    def body(x):
        watched.append(x * 3)
        return watched[0]

    result, session = ts.while_loop(lambda x: x < 5, body, [1]), start()
    session.run(result)
    watched[0].breakpoint(lambda tensor, inputs, value: seen.append((tensor, inputs, value)))
    assert session.run(result) == 9
    assert seen == [(watched[0], [1, 3], 3), (watched[0], [3, 3], 9)]


def test_a_breakpoint_that_raises_changes_no_variable(start):
    v = ts.Variable(0)
    bumped = (v.assign_add(1) * 2).breakpoint(lambda *_: 1 / 0)
    session = start()
    with pytest.raises(ZeroDivisionError):
        session.run(bumped)
    assert session.run(v) == 0


def test_logging(caplog):
    before = ts.logging.get_verbosity()
    try:
        for level in (ts.logging.ERROR, ts.logging.INFO):
            ts.logging.set_verbosity(level)
            ts.logging.info("at level %d", level)
    finally:
        ts.logging.set_verbosity(before)
    assert caplog.record_tuples == [("tensorspan", logging.INFO, "at level 20")]
