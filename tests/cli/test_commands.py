"""`devices`, `inspect`, `run`, `explain` and `bench`."""

import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorspan as ts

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
        ("bench nothing", "these are: scalar_add"),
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


def test_bench_checks_results_and_writes_a_page(command, fakes, tmp_path):
    fakes.add(description="<script>", spoil=lambda program, node, result: result + 1)
    fakes.add(refuses=["add"])
    page = tmp_path / "page.html"
    report = command.json("bench", "scalar_add", "--seconds", 0, "--html", page, status=1)
    assert [(x["device"], x["status"], x["fallbacks"] > 0) for x in report["results"]] == [
        ("fake:0", "mismatch", False),
        ("fake:1", "ok", True),
        ("numpy:0", "ok", False),
    ]
    html = page.read_text(encoding="utf-8")
    assert "&lt;script&gt;" in html and "<script" not in html and "http" not in html
    assert html.count('class="bar"') == 2


def test_a_terminal_that_lacks_a_character_gets_its_escape(command, saved, monkeypatch):
    ts.constant(1.0, name="größe")
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert command("run", saved()) == 0
    terminal.flush()
    assert rb"gr\xf6\xdfe" in terminal.buffer.getvalue()
