"""What `gradients` does around the ops' own rules, which test_gradients.py checks."""

import sys

import numpy as np
import pytest

import tensorspan as ts


def run(fetches, feeds=None):
    with ts.Session(devices=["numpy"], fallback=False) as session:
        session.run(ts.global_variables_initializer())
        return session.run(fetches, feeds)


def repeat(count, step, first, **options):
    return ts.while_loop(
        lambda i, _: i < count, lambda i, x: (i + 1, step(i, x)), (0, first), **options
    )[1]


def in_branch(function, x):
    return ts.cond(ts.constant(True), lambda: function(x), lambda: x)


def in_loop(function, x):
    return repeat(2, lambda _, y: function(y), x)


def plainly(function, x):
    return function(x)


class Opaque(ts.Op):
    signature = "x: T -> T"

    def infer(self, x):
        return x.shape

    def lower(self, x):
        return x + x


def test_options():
    x, other = ts.constant([1.0, 2.0]), ts.constant(5.0)
    square = x * x
    y = square * x
    assert ts.gradients(y, other) == [None]
    assert ts.gradients(ts.stop_gradient(y), x) == [None]
    assert ts.gradients(repeat(2, lambda _, h: h * x, x, back_prop=False), x) == [None]
    weighted, stopped, zero = run(
        ts.gradients(y, x, [[2.0, 0.5]])
        + ts.gradients(y, x, stop_gradients=square)
        + ts.gradients(y, other, unconnected_gradients="zero")
    )
    assert (weighted.tolist(), stopped.tolist(), zero) == ([6, 6], [1, 4], 0)


def test_hessians():
    x = ts.constant([1.0, 2.0])
    assert run(ts.hessians(x[0] ** 2 * x[1], x))[0].tolist() == [[4, 2], [2, 0]]


@pytest.mark.parametrize("within", [plainly, in_branch, in_loop])
def test_a_missing_gradient_names_the_op_and_spoils_nothing(within):
    x = ts.constant(1.0)
    y = within(lambda h: ts.square(Opaque()(h, name="secret")), x)
    before = run(y)
    with pytest.raises(LookupError, match=r"secret' \(Opaque, test_autodiff.py:\d+\)"):
        ts.gradients(y, x)
    assert run(y) == before
    assert ts.get_default_graph().as_graph_def().node


def test_a_missing_gradient_off_the_path_does_no_harm():
    x, other = ts.constant(3.0), ts.constant(1.0)
    y, _ = repeat(2, lambda _, s: (s[0] * s[1], Opaque()(s[1])), (x, other))
    assert run(ts.gradients(y, x)) == [2]


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize(("within", "expected"), [(in_branch, 2), (in_loop, 12)])
def test_a_body_passes_gradients_to_the_variables_that_it_captures(within, expected, use_resource):
    v = ts.Variable(3.0, use_resource=use_resource)
    assert run(ts.gradients(within(lambda h: h * v, ts.constant(2.0)), v)) == [expected]


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize(("within", "rows"), [(in_branch, [7]), (in_loop, [7, 7])])
def test_the_gradient_of_a_lookup_in_a_body_stays_sparse(within, rows, use_resource):
    table = ts.Variable(ts.ones([1000, 2]), use_resource=use_resource)
    y = within(lambda h: h + 3 * ts.gather(table, 7), ts.zeros([2]))
    (grad,) = run(ts.gradients(y, table))
    assert (grad.indices.tolist(), grad.values.tolist()) == (rows, [[3, 3]] * len(rows))
    assert grad.dense_shape.tolist() == [1000, 2]


@pytest.mark.parametrize("within", [in_branch, in_loop])
def test_the_gradient_of_a_body_uses_the_draws_that_the_body_made(within):
    x = ts.ones([8])
    y = within(lambda h: h * ts.random_uniform([8]), x)
    np.testing.assert_allclose(*run([y, *ts.gradients(y, x)]), rtol=1e-6)


def test_the_gradient_follows_a_branch_that_overwrote_its_predicate():
    flag, x = ts.Variable(True), ts.constant(1.0)
    y = ts.cond(flag, lambda: x * (2 + ts.to_float(flag.assign(False))), lambda: x * 5)
    assert run(ts.gradients(y * y, x)) == [8]


def test_gradients_inside_a_body_reach_outer_tensors():
    w = ts.constant(3.0)
    square = w * w
    y = repeat(2, lambda _, total: total + ts.gradients(square * total, w)[0], 1.0)
    assert run(y) == 49


def test_a_tensor_inside_a_finished_body_is_refused():
    inside = []
    y = in_branch(lambda h: inside.append(h * 2) or inside[0], ts.constant(1.0))
    with pytest.raises(ValueError, match="finished branch"):
        ts.gradients(y, inside)


def test_a_run_without_the_gradient_keeps_no_history():
    x = ts.placeholder(ts.float32, [2])
    y = in_loop(ts.tanh, x)
    ts.gradients(y, x)
    session = ts.Session(devices=["numpy"])
    session.run(y, {x: [1, 2]})
    assert not [name for name in session.last_run.placement if "List" in name]


def test_a_gated_gradient_of_a_variable_waits_for_those_that_read_the_variable():
    x, w = ts.ones([1, 2]), ts.Variable(ts.ones([2, 2]))
    of_x, of_w = ts.gradients(x @ w, [x, w], gate_gradients=True)
    (gate,) = of_w.op.control_inputs
    assert of_x.op.inputs[0].op in gate.control_inputs


def chain(length):
    y = x = ts.placeholder(ts.float64, [2])
    for _ in range(length):
        y = -y
    return run([y, *ts.gradients(y, x)], {x: [1, 2]})


def calls_made(function, *args):
    count = 0

    def note(*_):
        nonlocal count
        count += 1

    previous = sys.getprofile()
    sys.setprofile(note)
    try:
        function(*args)
    finally:
        sys.setprofile(previous)
    return count


def test_the_work_for_a_chain_is_linear_in_its_length():
    chain(10)
    assert calls_made(chain, 1_200) < 4.2 * calls_made(chain, 300)


@pytest.mark.slow
def test_a_chain_50_000_deep_builds_differentiates_and_runs():
    assert np.array(chain(50_000)).tolist() == [[1, 2], [1, 1]]
