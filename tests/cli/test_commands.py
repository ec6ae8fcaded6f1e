"""`devices`, `inspect`, `run`, `explain` and `bench`."""

import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorspan as ts
from tensorspan.backend import discovery

UNKNOWN = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "odd\\033[31m" op: "Mystery" input: "x" }
node { name: "[bold]fine" op: "Neg" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
"""


@pytest.fixture
def model(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = ts.placeholder(ts.float32, [None, 3], name="x")
    ts.add(ts.multiply(x, 2, name="doubled"), 1, name="file")
    np.save("x.npy", np.float32([[1, 2, 3]]))
    np.savez("all.npz", x=np.float64([[1, 2, 3]]))
    return saved()


def test_devices(command):
    listed = {device["name"]: device for device in command.json("devices")["devices"]}
    assert [listed[name]["automatic"] for name in ("numpy:0", "reference:0")] == [True, False]
    assert command("devices") == 0
    assert all(name in command.out for name in listed)


def test_devices_says_what_to_install_without_an_opencl_driver(command, monkeypatch):
    (opencl,) = [plugin for plugin in discovery.plugins() if plugin.name == "opencl"]
    monkeypatch.setattr(opencl, "_devices", ())
    monkeypatch.setattr(opencl, "problem", None)
    assert command("devices") == 0
    assert "pip install pocl-binary-distribution" in command.out


def test_version(command):
    assert command("--version") == 0
    assert command.out == f"tensorspan {ts.__version__}\n"


def test_inspect_lists_a_checkpoints_variables_and_leaves_training_out(command, tmp_path):
    x, labels = ts.placeholder(ts.float32, [None, 2], "x"), ts.placeholder(ts.float32, None, "t")
    weights = ts.Variable(ts.ones([2, 3]), name="w")
    loss = ts.reduce_mean(ts.square(ts.matmul(x, weights, name="y") - labels), name="loss")
    (gradient,) = ts.gradients(loss, [weights], name="slopes")
    rate = ts.placeholder(ts.float32, [], "rate")
    weights.assign_sub(rate * ts.clip_by_value(gradient, -1.0, 1.0)), ts.norm(gradient)
    with ts.Session(devices=["numpy"]) as session:
        session.run(ts.global_variables_initializer())
        ts.train.Saver().save(session, tmp_path / "model")
    report, variables = (
        command.json("inspect", tmp_path),
        [{"name": "w", "dtype": "float32", "shape": [2, 3]}],
    )
    assert [end["name"] for end in report["inputs"] + report["outputs"]] == ["x", "t", "y", "loss"]
    assert report["variables"] == variables

    (tmp_path / "model.meta").unlink()
    assert command.json("inspect", tmp_path) == {"variables": variables}
    assert command("inspect", tmp_path / "model.safetensors") == 0
    assert command.out.split()[-5:] == ["variable", "w", "float32", "[2,", "3]"]


def test_inspect(command, model):
    assert command.json("inspect", model) == {
        "inputs": [{"name": "x", "tensor": "x:0", "dtype": "float32", "shape": [None, 3]}],
        "outputs": [{"name": "file", "tensor": "file:0", "dtype": "float32", "shape": [None, 3]}],
        "ops": {"Const": 2, "Placeholder": 1, "Mul": 1, "AddV2": 1},
        "cannot_run": [],
    }


def test_inspect_says_what_cannot_run_and_names_stay_text(command, tmp_path):
    (tmp_path / "model.pbtxt").write_text(UNKNOWN)
    assert command("inspect", tmp_path / "model.pbtxt") == 0
    assert "[bold]fine" in command.out
    assert r"no op Mystery; needed for odd\x1b[31m" in command.out
    np.save(tmp_path / "x.npy", np.float32(1))
    assert command("run", tmp_path / "model.pbtxt", "--feed", tmp_path / "x.npy") == 2
    assert "\x1b" not in command.out + command.err


@pytest.mark.parametrize("feed", ["x.npy", "x=x.npy", "x:0=x.npy", "all.npz", "x=all.npz"])
def test_run(command, model, feed):
    report = command.json("run", model, "--feed", feed, "-o", "out.npz", "-d", "reference")
    assert report["outputs"] == {"file": {"dtype": "float32", "shape": [1, 3]}}
    assert list(report["ops"]) == ["reference:0"]
    assert_array_equal(np.load("out.npz")["file"], np.float32([[3, 5, 7]]), strict=True)


def test_an_npz_feeds_each_of_its_arrays(command, saved, tmp_path):
    ts.subtract(ts.placeholder(ts.float32, [], "a"), ts.placeholder(ts.float32, [], "b"), name="y")
    np.savez(tmp_path / "a=b.npz", b=2.0, a=5.0)
    assert command("run", saved(), "--feed", tmp_path / "a=b.npz", "-o", tmp_path / "out.npz") == 0
    assert np.load(tmp_path / "out.npz")["y"] == 3


@pytest.mark.parametrize("action", ["run model.pb", "freeze model.pb out.pb"])
@pytest.mark.parametrize("use_resource", [False, True])
def test_untrained_weights_are_used_only_on_request(
    command, saved, tmp_path, monkeypatch, action, use_resource
):
    monkeypatch.chdir(tmp_path)
    weight = ts.Variable(2.0, name="w", use_resource=use_resource)
    ts.multiply(weight, 3, name="y"), ts.constant(1, name="plain")
    saved()
    with ts.Session(devices=["numpy"]) as session:
        weight.load(5.0)
        ts.train.Saver().save(session, "trained")
    assert command(*action.split(), "--fetch", "y") == 2
    assert "no trained value for the variable 'w'" in command.err
    assert not (tmp_path / "out.pb").exists()
    assert command(*action.split(), "--fetch", "plain") == 0
    for option, expected in [("--untrained", "[6.]"), ("--checkpoint=trained", "[15.]")]:
        assert command(*action.split(), "--fetch", "y", option) == 0
        if action.startswith("freeze"):
            assert command("run", "out.pb") == 0
        assert expected in command.out


def test_commands_take_addresses(command, model, tmp_path):
    folder = f"memory://{tmp_path.name}"
    for name in ("model.pb", "x.npy"):
        ts.gfile.Copy(name, f"{folder}/{name}")
    before = set(tmp_path.iterdir())
    for line in [
        "freeze {0}/model.pb {0}/frozen.pb",
        "run {0}/frozen.pb --feed x={0}/x.npy -o {0}/out.npz --trace {0}/trace.json -d numpy",
        "explain {0}/model.pb --feed {0}/x.npy --draw {0}/plan.dot -d numpy",
    ]:
        assert command(*line.format(folder).split()) == 0, command.err
    assert {"trace.json", "plan.dot"} < set(ts.gfile.ListDirectory(folder))
    with ts.gfile.GFile(f"{folder}/out.npz", "rb") as file:
        assert_array_equal(np.load(file)["file"], [[3, 5, 7]])
    assert set(tmp_path.iterdir()) == before
    ts.gfile.DeleteRecursively(folder)


def test_run_fetches_any_tensor_and_writes_a_trace(command, model, tmp_path):
    assert command("run", model, "--feed", "x.npy", "--fetch", "doubled", "--trace", "t.json") == 0
    assert "[2. 4. 6.]" in command.out
    assert "doubled" in (tmp_path / "t.json").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run model.pb", "'x' (Placeholder, model.pb): you must feed"),
        ("run absent.pb", "absent.pb: no such file"),
        ("run model.pb --feed absent.npy", "absent.npy: no such file"),
        ("run model.pb --feed model.pb", "cannot read model.pb as .npy or .npz"),
        ("run model.pb --feed cut.npy", "cannot read cut.npy"),
        ("run model.pb --feed y=x.npy", "no tensor 'y'; try one of: x"),
        ("run model.pb --feed wide.npy", "shape [4] to 'x'"),
        ("run model.pb --feed x.npy -d gpu:7", "no device matches 'gpu:7'"),
        ("run model.pb --feed x.npy -o model.pb", "must end in .npz"),
        ("compare model.pb --shape x=1,?", "not a shape"),
        ("compare model.pb --shape 99999999999,3", "above the limit"),
        ("explain model.pb --draw plan.png", "use .dot or .svg"),
        ("run model.pb --feed x.npy -o nosuchfs://b/out.npz", "cannot use the address"),
        ("new-backend chip --in memory://b", "local folder"),
        ("bench nothing", "nor is it a workload: scalar_add"),
    ],
)
def test_bad_input_gives_one_line_and_loses_nothing(command, model, tmp_path, arguments, words):
    np.save("wide.npy", np.ones(4))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-3])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert command(*arguments.split()) == 2
    (line,) = command.err.splitlines()
    assert line.startswith("error: ") and words in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_explain(command, model, fakes, tmp_path):
    gpu = fakes.add(refuses=["add"])
    found = command.json("explain", model, "-d", "gpu", "--shape", "5,3", "--draw", "plan.dot")
    assert [part["device"] for part in found["partitions"]] == ["fake:0", "numpy:0"]
    assert found["fallbacks"] == {"file": "fake:0 refuses it: it has no add"}
    assert [transfer["nbytes"] for transfer in found["transfers"]] == [60, 60, 60]
    assert "fake:0" in (tmp_path / "plan.dot").read_text()
    assert gpu.programs == []


def test_pins_and_memory_limits(command, model, fakes):
    fakes.add()

    def devices(*flags):
        found = command.json("explain", model, "-d", "gpu", "--shape", "500,3", *flags)
        return [part["device"] for part in found["partitions"]]

    assert devices("--pin", "doub*=reference") == ["reference:0", "fake:0"]
    assert devices("--memory-limit", "gpu=1.5MiB") == ["fake:0"]
    assert devices("--memory-limit", "gpu=1kB") == ["numpy:0"]
    for flags in ["--pin", "gpu"], ["--pin", "nothing=gpu"], ["--memory-limit", "gpu=much"]:
        assert command("explain", model, *flags) == 2


def test_precision(command, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ts.matmul(ts.placeholder(ts.float32, [1, 2]), ts.eye(2), name="y")
    np.save("x.npy", np.float32([[2049, 1]]))
    assert command("run", saved(), "--feed", "x.npy", "--precision", "float16", "-o", "y.npz") == 0
    (result,) = np.load("y.npz").values()
    assert_array_equal(result, np.float32([[2048, 1]]), strict=True)


def test_a_terminal_that_lacks_a_character_gets_its_escape(command, saved, monkeypatch):
    ts.constant(1.0, name="größe")
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert command("run", saved()) == 0
    terminal.flush()
    assert rb"gr\xf6\xdfe" in terminal.buffer.getvalue()
