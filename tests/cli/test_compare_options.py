"""The baselines, inputs and reproducers of `tensorspan compare`."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import tensorspan as ts
from tensorspan.tools.requests import request
from tests.formats.onnx.models import parsed

LAYERS = """g (float[2, 4] x) => (float[2, 4] y) {
    [first] a = Sin(x)
    ["planted:0"] b = Softsign(a)
    [last] y = Tanh(b)
}"""
LOOP = """g (float[3] x) => (float[3] y, float[n, 3] all) {
    count = Constant<value_int = 3>()
    start = Sin(x)
    ["planted:0"] end, all = Loop(count, "", start) <body = b (int64 i, bool go, float[3] v)
        => (bool on, float[3] next, float[3] each) {
        on = Identity(go)
        ["inner:0"] next = Cos(v)
        each = Identity(v)
    }>
    y = Tanh(end)
}"""


def wrong(op):
    return lambda program, node, result: result * 1.5 if node.op == op else result


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_only_ops_that_do_work_are_counted(fakes):
    fakes.add(refuses=["tanh"])
    x = ts.placeholder(ts.float32, [2, 4])
    y = ts.tanh(x @ ts.identity(ts.identity(ts.constant(np.ones((4, 3), "f")))))
    (result,) = ts.compare(y, {x: np.ones((2, 4))}, devices="fake").results
    assert (result.ops, result.fallbacks, result.run_seconds, result.spread_seconds) == (
        1,
        1,
        0.125,
        0,
    )


@pytest.mark.slow
def test_a_wrong_op_is_named_against_onnxruntime(command, fakes):
    fakes.add(spoil=wrong("div"))
    onnx.save(parsed(LAYERS), "model.onnx")
    report = command.json("compare", "model.onnx", "--baseline", "onnxruntime", status=1)
    fake, *ours = report["results"]
    assert (report["baseline"], fake["culprit"]["op"]) == ("onnxruntime", "planted:0")
    assert [x["status"] for x in ours] == ["ok", "ok"]


@pytest.mark.slow
def test_an_op_that_all_our_backends_get_wrong_is_named_too(command, fakes, monkeypatch):
    onnx.save(parsed(LAYERS), "model.onnx")
    sine = type(ts.sin(1.0).op.definition)
    monkeypatch.setattr(sine, "lower", lambda self, x: x)
    line = "compare model.onnx --baseline onnxruntime -d numpy".split()
    assert command.json(*line, status=1)["results"][0]["culprit"]["op"] == "first"


def test_stored_answers_are_a_baseline(command, fakes):
    fakes.add(spoil=wrong("div"))
    onnx.save(parsed(LAYERS), "model.onnx")
    assert command("compare", "model.onnx", "-d", "numpy", "--save-outputs", "out.npz") == 0
    line = "compare model.onnx -d fake,numpy --expect out.npz".split()
    fake, numpy = command.json(*line, status=1)["results"]
    assert (fake["culprit"]["op"], numpy["status"]) == ("planted:0", "ok")
    _, numpy = command.json(*line, "--seed", 1, status=1)["results"]
    assert (numpy["status"], numpy["culprit"]) == ("mismatch", None)
    assert numpy["note"] == "'y' differs, but each op agrees with reference:0"
    np.savez("out.npz", z=1)
    assert command(*line) == 2
    assert "there is no 'y' in out.npz" in command.err


def test_each_output_has_its_tolerance(command, fakes, saved):
    fakes.add(spoil=wrong("sin"))
    x = ts.placeholder(ts.float32, [3])
    fetches = {"rough": ts.sin(x, name="rough"), "exact": ts.cos(x, name="exact")}
    line = ["compare", saved(), "-d", "fake", "--tolerance"]
    assert [command(*line, x) for x in ("rough=0.5", "exact=0.5", "0.5", "no=1")] == [0, 1, 0, 2]
    assert ts.compare(fetches, {x: [1, 2, 3]}, devices="fake", tolerance={"rough": 0.5}).ok


def test_a_split_is_a_row_and_a_precision_spares_the_baseline(command, fakes, saved):
    fakes.add(spoil=wrong("sin"))
    ts.sin(ts.placeholder(ts.float32, [4, 4]) @ np.full((4, 4), 0.1, "f"), name="sine")
    line = ["compare", saved(), "-d", "fake", "--pin", "sine=numpy"]
    rows = command.json(*line, status=1)["results"]
    assert [(x["device"], x["status"]) for x in rows] == [("fake:0", "mismatch"), ("split", "ok")]
    assert (rows[1]["ops"], rows[1]["fallbacks"]) == (2, 0)
    line = ["compare", saved(), "-d", "numpy", "--baseline", "numpy", "--precision", "float16"]
    assert command.json(*line)["results"][0]["error"] > 1e-5


def test_drawn_inputs_keep_to_their_ranges(command, saved):
    ts.log(ts.placeholder(ts.float32, [99], name="x"), name="log")
    ts.negative(ts.placeholder(ts.int32, [99], name="i"), name="minus")
    line = ["compare", saved(), "-d", "numpy", "--save-outputs", "out.npz", "--range"]
    assert command(*line, "x=1,2", "--range", "i=-2,1") == 0
    with np.load("out.npz") as outputs:
        assert 0 <= outputs["log"].min() < outputs["log"].max() <= np.log(2)
        assert {*outputs["minus"]} == {-1, 0, 1, 2}
    for bad in ("x=2,1", "x=1", "x=0,inf", "i=0,1e12", "i=0.2,0.8", "1,2"):
        assert command(*line, bad) == 2


@pytest.mark.parametrize(
    ("dtype", "declared", "ranges", "shape", "first"),
    [
        (ts.float32, [None, None, None, 3], {}, (1, 2, 6, 3), [1, 0, 0.2]),
        (ts.float32, [2, 3, 5, 7], {"x": (-1, 1)}, (2, 3, 5, 7), [1, 1, 1]),
        (ts.uint8, [5, 5, 1], {}, (5, 5, 1), [82, 82, 82]),
    ],
)
def test_an_image_is_fitted_to_its_input(saved, dtype, declared, ranges, shape, first):
    ts.identity(ts.placeholder(dtype, declared, name="x"))
    Image.new("RGBA", (6, 2), (255, 0, 51, 255)).save("photo.PNG")
    (fed,) = request(str(saved()), None, ["photo.PNG"], None, ranges=ranges).feeds.values()
    assert (fed.shape, fed.dtype) == (shape, dtype.numpy)
    assert fed.ravel()[:3] == pytest.approx(first)


def test_images_as_cameras_and_scanners_save_them(command, saved):
    ts.identity(ts.placeholder(ts.float32, [None, None, 1], name="x"))
    on_its_side = Image.Exif()
    on_its_side[0x0112] = 6
    Image.new("L", (6, 2)).save("turned.jpg", exif=on_its_side)
    Image.fromarray(np.full((1, 1), 51 * 257, np.uint16)).save("deep.png")
    (turned,), (deep,) = (
        request(str(saved()), None, {"x": x}, None).feeds.values()
        for x in ("turned.jpg", "deep.png")
    )
    assert (turned.shape, deep.item()) == ((6, 2, 1), pytest.approx(0.2))
    Path("empty.png").touch()
    assert command("compare", saved(), "--feed", "empty.png") == 2
    assert "cannot read empty.png as an image" in command.err


def update(resource):
    w = ts.Variable([1.0, 2.0], name="w", use_resource=resource)
    step = ts.assign_sub(w, ts.sin(ts.placeholder(ts.float32, [2])), name="planted")
    with ts.control_dependencies([step]):
        ts.tanh(w.read_value(), name="y")
    return "sub"


def loop_with_variable(resource):
    w = ts.Variable([1.0, 2.0], name="w", use_resource=resource)
    start = ts.sin(ts.placeholder(ts.float32, [2]))
    _, end = ts.while_loop(
        lambda i, x: i < 3, lambda i, x: (i + 1, ts.cos(x) + ts.assign_add(w, x)), [0, start]
    )
    ts.tanh(end, name="y")
    return "cos"


def loop_of_switches(_):
    """`x = sin(input)`, then `x = exp(x)` while `x < 9`, as TensorFlow 1 writes it."""
    nodes = """
        input Placeholder; start Sin input; enter Enter start; merge Merge enter next;
        nine Const ^merge; less Less merge nine; go LoopCond less; switch Switch merge go;
        body Exp switch:1; next NextIteration body; exit Exit switch; y Neg exit"""
    graph_def = ts.GraphDef()
    for name, op, *inputs in map(str.split, nodes.split(";")):
        node = graph_def.node.add(name=name, op=op, input=inputs)
        if op != "LoopCond":
            node.attr["dtype" if op in ("Placeholder", "Const") else "T"].type = 1
    graph_def.versions.producer = 27
    graph_def.node[0].attr["shape"].shape.SetInParent()
    graph_def.node[2].attr["frame_name"].s = b"loop"
    graph_def.node[3].attr["N"].i = 2
    nine = graph_def.node[4].attr["value"].tensor
    nine.dtype, nine.float_val[:] = 1, [9]
    ts.import_graph_def(graph_def, name="")
    return "exp"


def assert_reproduced(command, model, *options):
    line = ["compare", model, "-d", "fake", *options, "--repro", "repro"]
    found = command.json(*line, status=1)["results"][0]["culprit"]
    fake, numpy = command.json("compare", "repro", "-d", "fake,numpy", status=1)["results"]
    assert (fake["status"], numpy["status"]) == ("mismatch", "ok")
    assert fake["culprit"]["error"] == pytest.approx(found["error"], rel=1e-4)
    assert not {"Sin", "Tanh", "Neg"} & {*command.json("inspect", "repro/graph.pb")["ops"]}


@pytest.mark.parametrize(
    ("build", "resource"),
    [(x, y) for x in (update, loop_with_variable) for y in (False, True)]
    + [(loop_of_switches, None)],
)
def test_a_reproducer_holds_updates_and_loops(command, fakes, saved, build, resource):
    op = build(resource)
    fakes.add(spoil=lambda program, node, result: result + 0.5 if node.op == op else result)
    assert_reproduced(command, saved(), "--fetch", "y")


@pytest.mark.parametrize(("text", "op"), [(LAYERS, "div"), (LOOP, "cos")], ids=["op", "loop"])
def test_a_reproducer_is_made_from_an_onnx_model(command, fakes, text, op):
    fakes.add(spoil=wrong(op))
    onnx.save(parsed(text), "model.onnx")
    assert_reproduced(command, "model.onnx")
