"""Loading: names, inputs, missing ops, external data and damaged files."""

import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from numpy import float32 as f32
from onnx.helper import make_node

import tensorspan as ts
from tensorspan._engine.formats import open_model, unknown_operations
from tensorspan.onnx import Backend, InferenceSession, NodeArg
from tests.formats.onnx.models import assert_same, declared, model_of, parsed, session_for

X, W = f32([[1, -2]]), f32([[1, 2, 3], [4, 5, 6]])


def dense():
    nodes = [
        make_node("MatMul", ["in:0", "w"], ["^h"], name="layer:1"),
        make_node("Softmax", ["^h"], ["/soft"], name="in:0", axis=0),
        make_node("Relu", ["^h"], ["out"], name="layer:1/Relu"),
    ]
    return model_of(nodes, [declared("in:0", X, ["batch", 2])], ["out", "^h"], {"w": W})


def saved(model, path, **options):
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, format="protobuf", **options)
    return path


def with_external_data(folder):
    options = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    return saved(dense(), folder / "model.onnx", **options)


@pytest.mark.parametrize("name", ["model.onnx", "no_suffix"])
def test_tensors_and_ops_keep_their_names(tmp_path, name):
    graph = ts.load_graph(saved(dense(), tmp_path / name))
    assert graph.get_tensor_by_name("^h").op is graph.get_operation_by_name("layer:1")
    assert graph.get_tensor_by_name("out:0").op.name == "layer:1/Relu"
    with ts.Session(graph=graph, devices=["numpy"]) as session:
        assert_same(session.run("^h", {"in:0": X}), X @ W)
        assert_same(session.run("out", {"^h": f32([[1, -1, 2]])}), f32([[1, 0, 2]]))
        assert "layer:1/Relu" in str(session.explain("out", {"in:0": X}))


def test_the_commands_model_has_the_files_inputs_and_outputs(tmp_path, run_model):
    model = open_model(saved(dense(), tmp_path / "model.onnx"))
    assert (list(model.inputs), list(model.outputs)) == (["in:0"], ["out", "^h"])
    assert_same(run_model(model, **{"in:0": X})["^h"], X @ W)


def test_a_session_describes_and_runs_a_model(device):
    session = session_for(dense(), device)
    assert session.get_inputs() == [NodeArg("in:0", "tensor(float)", ["batch", 2])]
    assert [x.name for x in session.get_outputs()] == ["out", "^h"]
    for x in (X, np.vstack([X, -X])):
        assert_same(session.run(["out"], {"in:0": x})[0], np.maximum(x @ W, 0))
    with pytest.raises(ValueError, match="no input 'x'"):
        session.run(None, {"in:0": X, "x": X})


def test_the_backend_runs_models_and_nodes():
    assert Backend.supports_device("CPU")
    assert_same(Backend.prepare(dense(), devices="numpy").run([X])["^h"], X @ W)
    assert_same(Backend.run_node(make_node("Neg", ["x"], ["y"]), [X], devices="numpy")[0], -X)


def test_an_initializer_that_is_an_input_may_be_fed():
    text = "g (float[6] x, int64[2] s) => (y) <int64[2] s = {2, 3}> { y = Reshape(x, s) }"
    session = session_for(parsed(text))
    assert [x.name for x in session.get_inputs()] == ["x"]
    assert session.run(None, {"x": W.ravel()})[0].shape == (2, 3)
    assert session.run(None, {"x": W.ravel(), "s": [6, 1]})[0].shape == (6, 1)


def test_nodes_may_come_in_any_order():
    model = parsed("g (float[1, 2] x) => (z) { z = Neg(y) y = Relu(x) }")
    assert_same(session_for(model).run(None, {"x": X})[0], f32([[-1, 0]]))


def test_gradients_reach_the_weights():
    session = session_for(dense()).session
    with session.graph.as_default() as graph:
        (gradient,) = ts.gradients(graph.get_tensor_by_name("^h"), graph.get_tensor_by_name("w"))
    assert_same(session.run(gradient, {"in:0": X}), np.tile(X.T, 3))


def test_shape_arithmetic_is_done_while_planning():
    text = """
    g (float[N, M] x) => (y) <int64 two = {2}, int64 last = {-1}, int64[1] zero = {0}> {
        shape = Shape(x)
        width = Gather(shape, last)
        half = Div(width, two)
        end = Unsqueeze(half, zero)
        axes = Unsqueeze(last, zero)
        left = Slice(x, zero, end, axes)
        asked = Concat<axis = 0>(end, axes, axes)
        rank = Shape(asked)
        ones = ConstantOfShape<value = int64[1] {1}>(rank)
        is_open = Equal(asked, last)
        sizes = Where(is_open, ones, asked)
        y = Expand(left, sizes)
    }"""
    session, x = session_for(parsed(text)), np.arange(10, dtype=f32).reshape(2, 5)
    assert_same(session.run(None, {"x": x})[0], np.stack([x[:, :2]] * 2))
    report = session.session.last_run
    assert (report.stages_planned, set(report.placement)) == (1, {"left", "y"})


def test_missing_ops_fail_only_the_runs_that_need_them():
    text = """
    g (float[1, 2] x) => (fine, a, b) {
        fine = Neg(x)
        indices = my.First(x)
        a = Gather(x, indices)
        b = my.Second(x)
    }"""
    with pytest.warns(UserWarning, match="lacks: my.First, my.Second"):
        session = session_for(parsed(text))
    assert len(unknown_operations(session.session.graph)) == 2
    assert_same(session.run(["fine"], {"x": X})[0], -X)
    with pytest.raises(ts.errors.NotFoundError, match=r"my\.First.*my\.Second"):
        session.run(["a"], {"x": X})


@pytest.mark.parametrize(
    ("nodes", "opset", "message"),
    [
        ("y = Neg(z)", 21, "nothing gives the value 'z'"),
        ("y = Neg(z) z = Neg(y)", 21, "cycle"),
        ("y = Neg(x) y = Abs(x)", 21, "given twice"),
        ("y = Add(x)", 21, "cannot take 1 inputs"),
        ("y = Concat(x, x)", 21, "needs the attribute 'axis'"),
        ("y = Flatten<axis = 1.0>(x)", 21, "'axis' must be of type int"),
        ("y = Add<broadcast = 1>(x, x)", 6, "no attribute 'broadcast'"),
        ("y = Neg(x)", 999, "opset 999"),
    ],
)
def test_a_model_that_makes_no_sense_is_refused(nodes, opset, message):
    with pytest.raises(ValueError, match=message):
        session_for(parsed(f"g (float[1, 2] x) => (y) {{ {nodes} }}", opset))


@pytest.mark.filterwarnings("ignore:.*tensorspan lacks")
def test_damage_gives_only_our_own_errors():
    whole = dense().SerializeToString()
    for length in range(len(whole)):
        with pytest.raises(ts.errors.Error):
            InferenceSession(whole[:length])
    refused = 0
    for place in range(len(whole)):
        try:
            InferenceSession(whole[:place] + b"\xff" + whole[place + 1 :], devices=["numpy"])
        except ts.errors.Error:
            refused += 1
    assert refused > len(whole) / 2


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.onnx").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(ts.errors.ResourceExhaustedError, match=r"huge\.onnx.*above the limit"):
        ts.load_graph(tmp_path / "huge.onnx")


def test_weights_are_held_once_while_loading(tmp_path):
    weights = np.ones(2**21, f32)
    model = model_of([make_node("Neg", ["w"], ["y"])], [], ["y"], {"w": weights})
    path = saved(model, tmp_path / "model.onnx")
    tracemalloc.start()
    ts.load_graph(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert weights.nbytes <= peak < 1.2 * weights.nbytes


def test_external_data_is_read_beside_the_model_or_its_target(tmp_path):
    path = with_external_data(tmp_path / "blobs")
    (tmp_path / "links").mkdir()
    for name in ("model.onnx", "w.bin"):
        (tmp_path / "links" / name).symlink_to(path.with_name(name))
    for each in (path, tmp_path / "links/model.onnx"):
        assert_same(InferenceSession(each, devices=["numpy"]).run(["^h"], {"in:0": X})[0], X @ W)
    with pytest.raises(ts.errors.FailedPreconditionError, match="by its path"):
        InferenceSession(path.read_bytes())


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../outside.bin", "outside the model's folder"),
        ("{folder}/outside.bin", "outside the model's folder"),
        ("link.bin", "outside the model's folder"),
        ("short.bin", "cut short"),
        ("absent.bin", "no such file"),
        ("", "not a file"),
    ],
)
def test_external_data_that_is_elsewhere_or_damaged_is_refused(tmp_path, location, message):
    path = with_external_data(tmp_path / "model")
    (tmp_path / "outside.bin").write_bytes(W.tobytes())
    path.with_name("link.bin").symlink_to(tmp_path / "outside.bin")
    path.with_name("short.bin").write_bytes(W.tobytes()[:-1])
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(folder=tmp_path)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ts.errors.OpError, match=message):
        ts.load_graph(path)


@pytest.mark.slow
def test_without_the_extra_only_onnx_files_fail():
    script = (
        "import sys; sys.modules['onnx'] = None\nfrom tensorspan import *\nload_graph('model.onnx')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install onnx" in done.stderr
