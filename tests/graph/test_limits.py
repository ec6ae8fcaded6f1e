"""Rank and nesting work up to their stated limits, and are clearly refused beyond them."""

import numpy as np
import pytest

import tensorspan as ts

DEPTH, RANK = 100, 32


def nested(leaf, depth):
    for _ in range(depth):
        leaf = [leaf]
    return leaf


def branches(x, depth):
    return ts.cond(x > 0, lambda: branches(x, depth - 1), lambda: x) if depth else x * 2


def loops(x, depth):
    def body(i, y):
        return i + 1, loops(y, depth - 1)

    return ts.while_loop(lambda i, _: i < 1, body, (0, x))[1] if depth else x * 2


def deep_text(depth):
    nest = "args { " * depth + "}" * depth
    return f'node {{ name: "a" op: "NoOp" experimental_type {{ {nest} }} }}'


@pytest.mark.slow
@pytest.mark.parametrize("nest", [branches, loops])
def test_control_flow_at_the_limit_survives_a_file(graph, nest):
    ts.identity(nest(ts.placeholder(ts.float32, [], "x"), DEPTH), "y")
    (y,) = ts.import_graph_def(graph.as_graph_def(), return_elements=["y:0"])
    with ts.Session(devices=["numpy"]) as session:
        assert session.run(y, {"import/x:0": 3}) == 6


def test_a_tensor_of_the_highest_rank_runs():
    x = ts.placeholder(ts.float32, [1] * RANK)
    with ts.Session(devices=["numpy"]) as session:
        got = session.run(ts.tile(x, [1] * (RANK - 1) + [2]), {x: nested(3, RANK)})
    assert got.ravel().tolist() == [3, 3]


TOO_MUCH = {
    "branches": lambda x: branches(x, DEPTH + 1),
    "loops": lambda x: loops(x, DEPTH + 1),
    "gradient": lambda x: ts.gradients(branches(x, 65), x),
    "placeholder": lambda x: ts.placeholder(ts.float32, [1] * (RANK + 1)),
    "reshape": lambda x: ts.reshape(x, [1] * (RANK + 1)),
    "zeros": lambda x: ts.zeros([1] * 70),
    "array": lambda x: ts.constant(np.ones([1] * (RANK + 1))),
    "constant": lambda x: ts.constant(nested(1, 3000)),
    "operand": lambda x: x + nested(x, 3000),
    "group": lambda x: ts.group(nested(x, 3000)),
    "branch's result": lambda x: ts.cond(x > 0, lambda: nested(x, 3000), lambda: x),
    "loop's variables": lambda x: ts.while_loop(lambda _: False, lambda y: y, nested(x, 3000)),
    "text": lambda x: ts.Graph.parse_from_string(deep_text(DEPTH + 10)),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_more_than_the_limit_is_refused(name):
    with pytest.raises(ts.errors.ResourceExhaustedError, match=r"above the limit of (32|64|100)"):
        TOO_MUCH[name](ts.constant(1.0))
