"""The commands on ONNX files, and ONNX files at remote addresses."""

import json

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import tensorspan as ts
from tensorspan.cli import main
from tensorspan.onnx import InferenceSession, SessionOptions
from tests.formats.onnx.models import assert_same, model_of, parsed

W = np.arange(6, dtype=np.float32)
JOIN = """g (float[batch, past] old, float[batch, 1] new, float[batch, "past + 1"] mask)
    => (float[batch, total] masked, seq(float[batch, 1]) columns, string[1] word) {
    [join] whole = Concat<axis = 1>(old, new)
    [apply] masked = Mul(whole, mask)
    columns = SplitToSequence<axis = 1>(whole)
    word = Constant<value_strings = ["é"]>()
}"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(parsed(JOIN), "model.onnx")

    def run(line, status=0):
        name, *options = line.split()
        assert main([name, "model.onnx", *options]) == status, capsys.readouterr()
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in options else printed.out + printed.err

    return run


def test_inspect_shows_the_files_own_names_and_ops(command):
    assert "[batch, past + 1]" in command("inspect")
    report = command("inspect --json")
    assert report["ops"] == {"Concat": 1, "Mul": 1, "SplitToSequence": 1, "Constant": 1}
    assert report["outputs"][0]["tensor"] == "masked"


def test_run_keeps_tensors_sequences_and_strings(command):
    ones = {name: np.ones((1, n), np.float32) for name, n in [("old", 1), ("new", 1), ("mask", 2)]}
    np.savez("in.npz", **ones)
    command("run --feed in.npz -d numpy -o out.npz")
    with np.load("out.npz") as results:
        assert {name: x.tolist() for name, x in results.items()} == {
            "masked": [[1, 1]],
            "columns[0]": [[1]],
            "columns[1]": [[1]],
            "word": ["é".encode()],
        }


@pytest.mark.parametrize(
    ("shapes", "batch", "past"),
    [("", 1, 32), ("--shape batch=3 --shape past=2", 3, 2), ("--shape old=4,5", 4, 5)],
)
def test_compare_gives_a_named_dimension_one_size(command, shapes, batch, past):
    report = command(f"compare -d numpy --baseline reference --json {shapes}")
    assert report["ok"]
    assert report["random_inputs"] == {
        "old": [batch, past],
        "new": [batch, 1],
        "mask": [batch, past + 1],
    }


def test_explain_names_values_and_nodes_as_the_file_does(command):
    text = command("explain -d numpy --fetch masked")
    assert "join, apply" in text
    assert "  old: host -> numpy:0" in text
    assert "  masked: numpy:0 -> host" in text


def test_what_only_tensorflows_files_have_is_refused(command):
    assert "no variables to freeze" in command("freeze out.pb", status=2)
    assert "takes no checkpoint" in command("run --checkpoint .", status=2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html><html></html>", "a page saved in place of a download"),
        (b"\x14\0\0\0ORTM" + bytes(40), "onnxruntime's own format"),
        (parsed(JOIN).SerializeToString()[:99], "damaged or cut short"),
    ],
    ids=["empty", "pointer", "page", "ort", "cut"],
)
def test_a_file_that_is_no_model_is_named(command, tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    assert message in command("inspect", status=2)


@pytest.fixture
def remote(tmp_path):
    """Puts a model at an address, with its weights at `location`, and returns the address."""
    files = pytest.importorskip("fsspec").filesystem("memory")
    root = f"memory://{tmp_path.name}"

    def put(location, stored_at, weights):
        model = model_of([make_node("Neg", ["w"], ["y"])], [], ["y"], {"w": W})
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
        model.graph.initializer[0].ClearField("raw_data")
        files.pipe(f"{root}/folder/model.onnx", model.SerializeToString())
        files.pipe(f"{root}/{stored_at}", weights)
        return f"{root}/folder/model.onnx"

    yield put
    files.rm(root, recursive=True)


def test_a_model_and_its_weights_are_read_from_an_address(remote):
    address = remote("./data/w.bin", "folder/data/w.bin", W.tobytes())
    assert_same(InferenceSession(address, devices="numpy").run(None, {})[0], -W)
    assert main(["run", address, "-d", "numpy"]) == 0
    options, folder = SessionOptions(), address.rpartition("/")[0]
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    with ts.gfile.GFile(address, "rb") as file:
        assert_same(InferenceSession(file.read(), options, devices="numpy").run(None, {})[0], -W)


@pytest.mark.parametrize(
    ("location", "weights", "message"),
    [
        ("../w.bin", b"", "outside the model's folder"),
        ("%2e%2e/w.bin", b"", "outside the model's folder"),
        ("/w.bin", b"", "outside the model's folder"),
        ("absent.bin", b"", r"folder/absent\.bin: no such file"),
        ("w.bin", b"1234", r"w\.bin is cut short"),
        ("w.bin", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_remote_weights_that_are_elsewhere_or_damaged_are_refused(
    remote, location, weights, message
):
    with pytest.raises(ts.errors.OpError, match=message):
        ts.load_graph(remote(location, "folder/w.bin", weights))
