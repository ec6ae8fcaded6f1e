"""Writing and freezing graphs."""

import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorspan as ts
from tensorspan._engine.formats import open_model
from tensorspan.graph_util import convert_variables_to_constants, extract_sub_graph

X = np.float32([[1, -2], [0.5, 3]])


def imported(graph_def):
    """A session on what a file with this GraphDef loads as."""
    with ts.Graph().as_default() as graph:
        ts.import_graph_def(ts.GraphDef.FromString(graph_def.SerializeToString()), name="")
    return ts.Session(graph=graph, devices=["numpy"])


def nodes_in(graph_def):
    return [*graph_def.node, *(node for f in graph_def.library.function for node in f.node_def)]


def loop(x, body):
    return ts.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, body(i, y)), (0, x))[1]


def after(first, make):
    with ts.control_dependencies([first]):
        return make()


READERS = {
    "plain": lambda x, w: ts.nn.softmax(x @ w),
    "gather": lambda x, w: x + ts.gather(w, [1, 1]),
    "several outputs": lambda x, w: loop(x, lambda i, y: ts.nn.top_k(y @ w, 2)[0]),
    "branch": lambda x, w: ts.cond(x[0, 0] > 0, lambda: w, lambda: x),
    "nested": lambda x, w: loop(x, lambda i, y: ts.cond(i > 0, lambda: y @ w, lambda: y + w)),
    "gather in a loop": lambda x, w: loop(x, lambda i, y: y * ts.gather(w, i)),
    "list": lambda x, w: ts.map_fn(lambda row: row * w[0], x),
    "loop's gradient": lambda x, w: ts.gradients(loop(x, lambda i, y: ts.tanh(y @ w)), x)[0],
    "initialized_value": lambda x, w: x * ts.Variable(w.initialized_value() * 2),
}


def trained(x, w):
    loss = ts.reduce_sum(ts.square(loop(x, lambda i, y: y @ w)))
    return after(ts.train.AdamOptimizer(0.1).minimize(loss), lambda: x @ w)


WRITERS = {
    "write in a loop": lambda x, w: loop(x, lambda i, y: y + w.assign_add(x)),
    "write in a branch": lambda x, w: ts.cond(x[0, 0] > 0, lambda: w.assign_sub(x), lambda: x),
    "read after a loop": lambda x, w: loop(x, lambda i, y: w.assign_add(y)) + w.read_value() * 0,
    "loop after a write": lambda x, w: after(w.assign_add(x), lambda: loop(x, lambda i, y: y * w)),
    "training": trained,
}


def build(model, use_resource):
    x = ts.placeholder(ts.float32, [2, 2], "x")
    w = ts.Variable([[0.1, 0.2], [-0.3, 0.4]], name="w", use_resource=use_resource)
    ts.identity(model(x, w), "y")
    ts.global_variables_initializer()


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize("name", READERS | WRITERS)
def test_an_exported_graph_gives_the_same_results(graph, session, name, use_resource):
    build((READERS | WRITERS)[name], use_resource)
    graph_def = graph.as_graph_def(add_shapes=use_resource)
    with imported(graph_def) as copy:
        session.run("init"), copy.run("init")
        for _ in range(2):
            assert_allclose(copy.run("y:0", {"x:0": X}), session.run("y:0", {"x:0": X}), 1e-6)
            assert_allclose(copy.run("w:0"), session.run("w:0"), 1e-6)


def test_a_file_has_what_tensorflow_needs_to_run_it(graph):
    build(trained, use_resource=False)
    graph_def = graph.as_graph_def()
    loops = [node for node in graph_def.node if node.op == "While"]
    assert [node.attr["_lower_using_switch_merge"].b for node in loops] == [True, True]
    assert [node.attr["parallel_iterations"].i for node in loops] == [1, 1]
    names = [function.signature.name for function in graph_def.library.function]
    assert len(set(names)) == len(names) == 4
    product = next(node for node in graph_def.node if node.op == "MatMul")
    assert product.attr["T"].type == ts.float32.as_datatype_enum

    old = 'node { name: "k" op: "TopK" input: "x" attr { key: "k" value { i: 1 } } }'
    with_old_op = ts.Graph.parse_from_string(f"{graph_def}{old}").as_graph_def()
    assert with_old_op.versions.producer < 7 < graph_def.versions.producer


def test_only_the_variables_that_control_flow_needs_become_resources(graph):
    build(trained, use_resource=False)
    kinds = {node.name: node.op for node in graph.as_graph_def().node}
    assert [kinds[name] for name in ("w", "w/Adam", "beta1_power")] == [
        "VarHandleOp",
        "VarHandleOp",
        "VariableV2",
    ]


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize("name", READERS)
def test_a_frozen_graph_has_the_values_and_no_variable(graph, session, name, use_resource):
    build(READERS[name], use_resource)
    session.run("init")
    ts.global_variables()[0].load(X / 7)
    frozen = convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
    assert not [node.op for node in nodes_in(frozen) if "Var" in node.op or "Resource" in node.op]
    with imported(frozen) as copy:
        assert_allclose(copy.run("y:0", {"x:0": X}), session.run("y:0", {"x:0": X}), 1e-6)


@pytest.mark.parametrize("name", WRITERS)
def test_a_variable_that_the_outputs_change_is_not_frozen(graph, session, name):
    build(WRITERS[name], use_resource=False)
    session.run("init")
    with pytest.raises(ValueError, match="variable_names_blacklist"):
        convert_variables_to_constants(session, graph.as_graph_def(), ["y"])


def test_freezing_and_extracting_take_lists_of_names(graph, session):
    ts.add(ts.Variable(1.0, name="a"), ts.Variable(2.0, name="b"), "sum")
    session.run(ts.global_variables_initializer())
    for lists in ({"variable_names_whitelist": ["a"]}, {"variable_names_blacklist": ["b"]}):
        frozen = convert_variables_to_constants(session, graph.as_graph_def(), ["sum"], **lists)
        kinds = {node.name: node.op for node in frozen.node}
        assert (kinds["a"], kinds["b"]) == ("Const", "VariableV2")
    assert [x.name for x in extract_sub_graph(frozen, ["b/read"]).node] == ["b", "b/read"]
    with pytest.raises(ValueError, match="no node named 'total'"):
        extract_sub_graph(frozen, ["total"])


VALUES = [
    np.float16([0.1, -np.inf]),
    np.float16(65504),
    np.float32(np.nan),
    np.float32(1 / 3),
    np.float64(1e-300),
    np.uint32(2**32 - 1),
    np.int64(-(2**63)),
    np.int8([[-128, 127]]),
    np.bool_(True),
    np.zeros((2, 0), np.uint8),
    np.array([b"\xff\0", "größe".encode()], object),
]


@pytest.mark.parametrize("as_text", [False, True])
def test_constants_are_written_exactly(graph, tmp_path, as_text):
    names = [ts.constant(value).name for value in VALUES]
    large = ts.constant(7.0, shape=[1000, 1000])
    path = Path(ts.train.write_graph(graph, tmp_path / "new", "graph", as_text))
    assert path.stat().st_size < 10_000
    with ts.Session(graph=ts.load_graph(path), devices=["numpy"]) as session:
        for got, value in zip(session.run(names), VALUES, strict=True):
            assert_array_equal(got, value, strict=True)
        assert session.run(large.name).sum() == 7e6


def test_a_pin_to_a_backend_is_kept_out_of_the_device_field(graph):
    for device in ("numpy:0", "/cpu:0"):
        with ts.device(device):
            ts.constant(1)
    graph_def = graph.as_graph_def()
    assert [node.device for node in graph_def.node] == ["", "/device:CPU:0"]
    with imported(graph_def) as copy:
        assert [x.device for x in copy.graph.get_operations()] == ["numpy:0", "/device:CPU:0"]


@pytest.mark.parametrize("name", ["a:0/", "^a/"])
def test_a_name_that_would_mean_another_node_is_not_exported(graph, name):
    ts.constant(1.0, name="a")
    ts.negative(ts.constant(2.0, name=name))
    with pytest.raises(ValueError, match="cannot export"):
        graph.as_graph_def()


def test_only_a_file_is_replaced(graph, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for folder, name in (tmp_path, "pipe"), (tmp_path, ""), ("", ""):
        with pytest.raises(ts.errors.FailedPreconditionError, match="is not a file"):
            ts.io.write_graph(graph, folder, name)
    assert [path.is_fifo() for path in tmp_path.iterdir()] == [True]


def test_python_code_is_not_exported(graph):
    ts.negative(ts.py_func(lambda: np.int32(1), [], ts.int32, name="call"), "y")
    assert "token" in graph.as_graph_def().node[0].attr
    with pytest.warns(UserWarning, match="PyFunc"), imported(graph.as_graph_def()) as copy:
        assert copy.run("y:0", {"call:0": 2}) == -2


def test_a_graph_that_version_0_1_wrote_still_loads(files, run_model):
    assert_array_equal(run_model(open_model(files / "frozen.pb"), x=[[1, 1]])["y"], [[22, 32]])


def test_clear_devices_drops_every_pin(graph):
    with ts.device("numpy:0"):
        x = ts.constant(1.0)
    with ts.device("/cpu:0"):
        ts.cond(x > 0, lambda: -x, lambda: x)
    assert all(word in str(ts.train.export_meta_graph()) for word in ("numpy:0", "CPU"))
    assert "device" not in str(ts.train.export_meta_graph(clear_devices=True))


def test_clear_extraneous_savers_leaves_only_the_given_saver(session, tmp_path):
    session.run(ts.Variable(2.0, name="w").initializer)
    _, saver, _ = (ts.train.Saver() for _ in range(3))
    meta = saver.export_meta_graph(clear_extraneous_savers=True)
    assert {node.name.partition("/")[0] for node in meta.graph_def.node} == {"w", "save_1"}
    prefix = saver.save(session, tmp_path / "model")
    ts.train.import_meta_graph(meta, import_scope="copy").restore(session, prefix)
    assert session.run("copy/w:0") == 2
