"""Each variable stays itself, and of its own kind, through export, import and saving."""

from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format
from numpy.testing import assert_allclose, assert_array_equal

import tensorspan as ts
from tensorspan.graph_util import convert_variables_to_constants, extract_sub_graph

FROM_0_1 = Path(__file__).parent / "variables_0_1"
KINDS = ["ref", "resource", "ref in a branch", "resource in a branch"]


def model(weight, kind="ref in a branch"):
    """`y` is `w * x`, and `init` sets `w` to the weight."""
    x = ts.placeholder_with_default(1.0, [], "x")
    w = ts.Variable(weight, name="w", use_resource=kind.startswith("resource"))
    ts.identity(ts.cond(x > 0, lambda: w * x, lambda: x) if "branch" in kind else w * x, "y")
    return ts.variables_initializer([w])


def exported(*args):
    with ts.Graph().as_default() as graph:
        model(*args)
    return graph.as_graph_def()


def saved(prefix, *args):
    with ts.Graph().as_default(), ts.Session(devices=["numpy"]) as session:
        session.run(model(*args))
        return ts.train.Saver().save(session, prefix)


def restore(session, prefix, scope=None):
    with session.graph.as_default():
        ts.train.import_meta_graph(f"{prefix}.meta", import_scope=scope).restore(session, prefix)


def new_session():
    return ts.Session(graph=ts.Graph(), devices=["numpy"])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scope", ["copy", ""])
def test_graph_defs_that_are_imported_twice_keep_their_own_weights(session, kind, scope):
    ends = [
        ts.import_graph_def(exported(weight, kind), None, ["init", "y:0"], scope)
        for weight in (2.0, 3.0)
    ]
    session.run([init for init, _ in ends])
    assert session.run([y for _, y in ends]) == [2, 3]


@pytest.mark.parametrize("kind", KINDS)
def test_models_that_are_saved_side_by_side_keep_their_own_weights(session, tmp_path, kind):
    for scope, weight in ("a", 2.0), ("b", 3.0):
        restore(session, saved(tmp_path / scope, weight, kind), scope)
    session.run(model(5.0, kind))
    assert session.run(["a/y:0", "b/y:0", "y:0"]) == [2, 3, 5]

    together = ts.train.Saver().save(session, tmp_path / "together")
    with new_session() as later:
        restore(later, together, "one")
        restore(later, together, "two")
        later.graph.get_collection(ts.GraphKeys.GLOBAL_VARIABLES, "two/a/")[0].load(7, later)
        names = [f"{outer}/{inner}y:0" for outer in ("one", "two") for inner in ("a/", "b/", "")]
        assert later.run(names) == [2, 3, 5, 7, 3, 5]


@pytest.mark.parametrize("folder", ["module", "builder"])
def test_a_saved_model_that_is_loaded_twice_has_two_sets_of_variables(session, files, folder):
    for scope in ("a", "b"):
        ts.saved_model.load(session, ["serve"], files / folder, scope)
    variables = [x for x in session.graph.get_operations() if x.definition._is_variable]
    handles = [x.outputs[0] for x in variables if x.get_attr("dtype") is ts.float32]
    first, second = ([x for x in handles if x.name.startswith(scope)] for scope in ("a/", "b/"))
    before = session.run(second)
    assert any(value.any() for value in before)
    session.run([ts.assign(x, np.zeros_like(v)) for x, v in zip(first, before, strict=True)])
    assert not any(value.any() for value in session.run(first))
    for got, value in zip(session.run(second), before, strict=True):
        assert_array_equal(got, value)


def variable_node(name, op, **texts):
    attributes = "".join(f'attr {{ key: "{k}" value {{ s: "{v}" }} }}' for k, v in texts.items())
    return f"""node {{ name: "{name}" op: "{op}" {attributes}
    attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
    attr {{ key: "shape" value {{ shape {{ }} }} }} }}"""


ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
REF, HANDLE = "VariableV2", "VarHandleOp"
PAIRS = {
    "one shared name": (HANDLE, {"shared_name": "w"}, HANDLE, {"shared_name": "w"}, True),
    "refs with one shared name": (REF, {"shared_name": "w"}, REF, {"shared_name": "w"}, True),
    "the other node's name": (REF, {}, REF, {"shared_name": "a"}, True),
    "the default container": (REF, {}, REF, {"shared_name": "a", "container": "localhost"}, True),
    "two containers": (
        *(HANDLE, {"shared_name": "w", "container": "first"}),
        *(HANDLE, {"shared_name": "w", "container": "second"}),
        False,
    ),
    "refs in two containers": (REF, {}, REF, {"shared_name": "a", "container": "other"}, False),
    "anonymous": (HANDLE, {"shared_name": ANONYMOUS}, HANDLE, {"shared_name": ANONYMOUS}, False),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_files_nodes_are_one_variable_where_tensorflow_says_so(graph, name):
    first_op, first, second_op, second, are_one = PAIRS[name]
    text = variable_node("a", first_op, **first) + variable_node("b", second_op, **second)
    a, b = ts.import_graph_def(text_format.Parse(text, ts.GraphDef()), None, ["a:0", "b:0"], "in")
    writes = [ts.assign(a, 1.0).name, ts.assign(b, 2.0).name]
    if first_op == REF:  # A branch makes the export write one of the two as a resource.
        ts.cond(ts.constant(True), lambda: a + 1, lambda: a)
    for copy in graph, ts.Graph.parse_from_string(str(graph.as_graph_def())):
        with ts.Session(graph=copy, devices=["numpy"]) as session:
            for write in writes:
                session.run(write)
            assert session.run([a.name, b.name]) == [2 if are_one else 1, 2]


def test_a_new_variable_does_not_take_an_imported_shared_name(session):
    text = variable_node("theirs", HANDLE, shared_name="w")
    (theirs,) = ts.import_graph_def(text_format.Parse(text, ts.GraphDef()), None, ["theirs:0"], "")
    ours = ts.Variable(2.0, name="w", use_resource=True)
    session.run(ts.assign(theirs, 1.0))
    session.run(ours.initializer)
    assert (ours.name, session.run([theirs, ours])) == ("w:0", [1, 2])


def test_a_function_finds_a_variable_of_its_own_import_by_the_shared_name(session):
    inner = variable_node("inner", HANDLE, shared_name="w").replace("node {", "node_def {")
    text = f"""{variable_node("outer", HANDLE, shared_name="w")} node {{ name: "y" op: "f" }}
    library {{ function {{ {inner}
      signature {{ name: "f" output_arg {{ name: "value" type: DT_FLOAT }} }}
      node_def {{ name: "read" op: "ReadVariableOp" input: "inner:resource:0"
        attr {{ key: "dtype" value {{ type: DT_FLOAT }} }} }}
      ret {{ key: "value" value: "read:value:0" }} }} }}"""
    for scope, weight in ("a", 2.0), ("b", 3.0):
        graph_def = text_format.Parse(text, ts.GraphDef())
        session.run(ts.assign(*ts.import_graph_def(graph_def, None, ["outer:0"], scope), weight))
    assert session.run(["a/y:0", "b/y:0"]) == [2, 3]


def test_a_ref_variable_that_a_branch_reads_comes_back_as_a_ref(session, tmp_path):
    restore(session, saved(tmp_path / "model", 2.0))
    (variable,) = ts.trainable_variables()
    w, y = map(session.graph.get_tensor_by_name, ["w:0", "y:0"])
    assert (variable.name, w.dtype, w.op.type) == ("w:0", ts.float32, "VariableV2")
    assert session.run(w * 2) == 4
    with pytest.raises(ts.errors.UnimplementedError, match="cannot be fed"):
        session.run(y, {w: 6})
    assert session.run(ts.gradients(y, w), {"x:0": 3}) == [3]

    step = ts.train.GradientDescentOptimizer(0.5).minimize(y, name="step")
    with ts.control_dependencies([step]):
        ts.multiply(variable, 1, "after")
    assert session.run("after:0") == 1.5
    trained = ts.train.Saver().save(session, tmp_path / "trained")
    with new_session() as later:
        restore(later, trained)
        assert later.graph.get_tensor_by_name("w:0").dtype is ts.float32
        assert [later.run("after:0"), later.run("y:0"), later.run("w/Assign:0")] == [1, 1, 2]


def test_export_and_import_can_be_repeated_without_growth():
    graph_def = exported(2.0)
    again = ts.Graph.parse_from_string(str(graph_def)).as_graph_def()
    assert [(x.name, x.op, x.input) for x in again.node] == [
        (x.name, x.op, x.input) for x in graph_def.node
    ]


def test_a_ref_stays_one_if_it_is_extracted_or_left_unfrozen(graph, session):
    session.run(model(2.0))
    whole = graph.as_graph_def()
    unfrozen = convert_variables_to_constants(session, whole, ["y"], variable_names_blacklist=["w"])
    for part in extract_sub_graph(whole, ["y"]), unfrozen:
        assert ts.import_graph_def(part, None, ["w:0"])[0].dtype is ts.float32


def test_a_second_copys_snapshot_still_sees_writes(session):
    graph_def = exported(2.0, "ref")
    for _ in range(2):
        w, snapshot = ts.import_graph_def(graph_def, None, ["w:0", "w/read:0"], "")
    with ts.control_dependencies([ts.assign(w, 4.0)]):
        assert session.run(snapshot + 1) == 5


@pytest.mark.parametrize(
    ("name", "other", "weight"),
    [("with_teacher", "teacher/{}:0", 2), ("with_unscoped", "{}_1:0", 3)],
)
def test_models_that_release_0_1_saved_side_by_side_load_apart(session, name, other, weight):
    restore(session, FROM_0_1 / name)
    feeds = {"x:0": 1, other.format("x"): 1}
    assert_allclose(session.run(["y:0", other.format("y")], feeds), [55, 11 * weight])
    assert session.run(session.graph.get_tensor_by_name("w:0") * 2) == 10
    assert session.graph.get_tensor_by_name(other.format("b")).op.type == "VarHandleOp"
