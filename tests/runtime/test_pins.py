"""Pinning ops by their names, and pins that must reach into functions and loops."""

import numpy as np
import pytest

import tensorspan as ts

FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
WITH_A_CALL = f"""
node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }} }}
node {{ name: "model" op: "layers" input: "x" }}
library {{ function {{
  signature {{
    name: "layers"
    input_arg {{ name: "x" type: DT_FLOAT }} output_arg {{ name: "y" type: DT_FLOAT }}
  }}
  node_def {{ name: "first" op: "Exp" input: "x" {FLOAT} }}
  node_def {{ name: "second" op: "Sin" input: "first:y:0" {FLOAT} }}
  ret {{ key: "y" value: "second:y:0" }}
}} }}
"""
VALUES = np.float32([0.5, 1])


def pinned_ops(fetch, feeds, **options):
    """The names of the ops that ran on the reference device, in a session that lists numpy."""
    sess = ts.Session(devices=["numpy"], **options)
    sess.run(fetch, feeds)
    return {name for name, device in sess.last_run.placement.items() if device == "reference:0"}


def chain(*names):
    x = y = ts.placeholder(ts.float32, [2], name="x")
    for name in names:
        y = ts.sin(y)
        y.graph.rename(y.op, name)
    return y, {x: VALUES}


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ({"encoder/*": "reference"}, {"/encoder/a", "/encoder/b[0]"}),
        ({"/encoder": "reference"}, {"/encoder/a", "/encoder/b[0]"}),
        ({"*/b[0]": "reference"}, {"/encoder/b[0]"}),
        ({"encoder[12]/?": "reference"}, {"encoder2/a"}),
        ({"*/a": "reference", "encoder2/*": "numpy"}, {"/encoder/a"}),
        ({"encoder2/*": "numpy", "*/a": "reference"}, {"/encoder/a"}),
    ],
)
def test_patterns(pins, expected):
    assert pinned_ops(*chain("/encoder/a", "/encoder/b[0]", "encoder2/a"), pins=pins) == expected


def test_a_session_overrides_the_pins_of_the_graph():
    with ts.device("reference"):
        y, feeds = chain("a", "b")
    assert pinned_ops(y, feeds, pins={"b": "numpy"}) - {"x"} == {"a"}


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"encodr/*": "numpy"}, "matches no op.*encoder/a"),
        ({"encoder/*": "numpy:7"}, "encoder.*matches no device"),
        ({"where": "numpy"}, "only ops that run on the host"),
        ({"encoder/*": None}, "must map a pattern to a device"),
        (["encoder/*"], "must map patterns"),
    ],
)
def test_a_pin_that_can_have_no_effect_is_refused(pins, message):
    y, _ = chain("encoder/a")
    ts.where(y > 0, name="where")
    with pytest.raises(ts.errors.Error, match=message):
        ts.Session(pins=pins)


def test_a_graph_that_is_built_after_its_session_is_checked_at_the_first_run():
    sess = ts.Session(pins={"missing": "numpy"})
    with pytest.raises(ts.errors.InvalidValueError, match="matches no op"):
        sess.run(*chain("a"))


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ({"second": "reference"}, {"second"}),
        ({"model": "reference"}, {"first", "second"}),
        ({"model": "reference", "first": "numpy"}, {"second"}),
    ],
)
def test_patterns_reach_inside_functions(pins, expected):
    graph = ts.Graph.parse_from_string(WITH_A_CALL)
    assert pinned_ops("model:0", {"x:0": VALUES}, graph=graph, pins=pins) - {"model"} == expected


def test_device_functions_reach_inside_functions():
    graph_def = ts.Graph.parse_from_string(WITH_A_CALL).as_graph_def()
    with ts.device(lambda op: "reference" if op.type == "Exp" else None):
        ts.import_graph_def(graph_def, name="")
    assert pinned_ops("model:0", {"x:0": VALUES}) == {"first"}


@pytest.mark.parametrize("how", ["the body's op", "the loop", "the loop's attribute"])
def test_pins_reach_inside_loops(how):
    x = ts.placeholder(ts.float32, [2])
    _, y = ts.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, ts.sin(y, name="step")), [0, x])
    (loop,) = (op for op in y.graph.get_operations() if op.type.endswith("While"))
    pins = {"the body's op": {"*/step": "reference"}, "the loop": {loop.name: "reference"}}
    if how not in pins:
        loop.device = "reference"
    assert "while/step" in pinned_ops(y, {x: VALUES}, pins=pins.get(how))


@pytest.mark.parametrize("use_resource", [False, True])
def test_updates_follow_a_pinned_variable(use_resource):
    weights = ts.Variable(VALUES, name="weights", use_resource=use_resource)
    update = ts.assign_add(weights, VALUES, name="update")
    sess = ts.Session(devices=["numpy"], pins={"weights": "reference"})
    sess.run(weights.initializer)
    np.testing.assert_array_equal(sess.run(update), 2 * VALUES)
    assert sess.last_run.placement["update"] == "reference:0"


def test_a_new_pin_holds_from_the_next_run_and_a_new_op_keeps_the_plans():
    y, feeds = chain("a")
    sess = ts.Session(devices=["numpy"])
    sess.run(y, feeds)
    with ts.device("reference"):
        ts.cos(y)
    sess.run(y, feeds)
    assert sess.last_run.stages_planned == 0
    y.op.device = "reference"
    sess.run(y, feeds)
    assert sess.last_run.placement["a"] == "reference:0"


def test_explain_tells_of_a_pin_on_an_op_that_only_the_host_runs():
    y, feeds = chain("part/a")
    found = ts.where(y > 0, name="part/where")
    explained = ts.Session(pins={"part": "reference"}).explain(found, feeds)
    assert "only the host" in explained.fallbacks["part/where"]
