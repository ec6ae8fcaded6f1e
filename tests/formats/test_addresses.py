"""Every reader and writer takes an address with a scheme, or refuses it."""

import sys
from pathlib import Path

import fsspec
import pytest
from numpy.testing import assert_array_equal

import tensorspan as ts
from tensorspan._engine.formats import open_model


@pytest.fixture(autouse=True)
def nothing_lands_in_the_current_folder(tmp_path, monkeypatch):
    (current := tmp_path / "current").mkdir()
    monkeypatch.chdir(current)
    yield
    assert list(current.iterdir()) == []


@pytest.fixture(params=["memory", "file"])
def folder(request, tmp_path):
    address = f"memory://{tmp_path.name}" if request.param == "memory" else f"file://{tmp_path}/x"
    yield address
    ts.gfile.DeleteRecursively(address)


def test_checkpoints(session, folder):
    variable, saver = ts.Variable(0, name="v"), ts.train.Saver(max_to_keep=1)
    for step in (1, 2):
        variable.load(step)
        prefix = saver.save(session, f"{folder}/model", step)
    assert ts.train.latest_checkpoint(folder) == prefix == f"{folder}/model-2"
    assert ts.gfile.ListDirectory(folder) == ["checkpoint", "model-2.meta", "model-2.safetensors"]
    with ts.Graph().as_default(), ts.Session(devices=["numpy"]) as new:
        ts.train.import_meta_graph(f"{prefix}.meta").restore(new, prefix)
        assert new.run("v:0") == 2


def test_tensorflows_files(files, answers, folder, run_model):
    for path in filter(Path.is_file, files.rglob("*")):
        ts.gfile.Copy(path, f"{folder}/{path.relative_to(files).as_posix()}")
    for name in ("training", "legacy.ckpt"):
        here, there = (ts.train.load_variable(f"{at}/{name}", "w") for at in (files, folder))
        assert_array_equal(there, here)
    here, there = (open_model(f"{at}/module") for at in (files, folder))
    feeds = dict.fromkeys(here.inputs, answers["x"])
    for key, expected in run_model(here, **feeds).items():
        assert_array_equal(run_model(there, **feeds)[key], expected)


def test_graphs(graph, folder):
    ts.constant(1, name="one")
    assert ts.load_graph(ts.train.write_graph(graph, folder, "g.pbtxt")).get_operation_by_name(
        "one"
    )
    text = ts.to_graphml(graph, f"{folder}/g.graphml")
    with ts.gfile.GFile(f"{folder}/g.graphml") as file:
        assert file.read() == text


def test_summaries(folder):
    with ts.summary.FileWriter(folder) as writer:
        for tag in ("first", "second"):
            writer.add_summary(ts.Summary(value=[{"tag": tag, "simple_value": 1}]), 1)
    written = b""
    for path in ts.gfile.Glob(f"{folder}/events.out.tfevents.*"):
        with ts.gfile.GFile(path, "rb") as file:
            written += file.read()
    assert 0 < written.index(b"first") < written.index(b"second")


def test_gfile(folder):
    ts.gfile.MakeDirs(f"{folder}/a")
    with ts.gfile.GFile(f"{folder}/a/one", "w") as file:
        file.write("größe\r\n")
    ts.gfile.Copy(f"{folder}/a/one", f"{folder}/a/two")
    ts.gfile.Rename(f"{folder}/a/two", f"{folder}/a/three")
    ts.gfile.Remove(f"{folder}/a/one")
    assert ts.gfile.IsDirectory(f"{folder}/a") and not ts.gfile.Exists(f"{folder}/a/one")
    assert ts.gfile.Glob(f"{folder}/*/t*") == [f"{folder}/a/three"]
    assert list(ts.gfile.Walk(folder)) == [(folder, ["a"], []), (f"{folder}/a", [], ["three"])]
    with ts.gfile.GFile(f"{folder}/a/three") as file:
        assert file.read() == "größe\r\n"


@pytest.mark.parametrize(
    ("address", "message"),
    [("nosuchfs://bucket/m", "cannot use the address"), (Path("memory://bucket/m"), "pathlib")],
)
def test_an_address_that_cannot_be_used_is_refused(graph, session, address, message):
    ts.Variable(0).load(1)
    for use in [
        lambda path: ts.train.Saver().save(session, path),
        lambda path: ts.train.write_graph(graph, path, "g.pb"),
        lambda path: ts.train.write_graph(graph, "", path),
        lambda path: ts.to_graphml(graph, path),
        ts.train.latest_checkpoint,
        ts.train.export_meta_graph,
        ts.load_graph,
        ts.summary.FileWriter,
        ts.gfile.MakeDirs,
        ts.gfile.Exists,
    ]:
        with pytest.raises(ts.errors.Error, match=message):
            use(address)


def test_a_remote_folders_name_is_never_taken_for_a_pattern():
    with pytest.raises(ValueError, match="pattern"):
        ts.gfile.DeleteRecursively("memory://run[12]")


def test_without_fsspec_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ts.errors.UnavailableError, match="pip install fsspec"):
        ts.gfile.MakeDirs("memory://bucket")


def test_a_lost_connection_is_not_taken_for_a_folder_without_checkpoints(monkeypatch):
    def fail(*arguments):
        raise RuntimeError("no answer")

    monkeypatch.setattr(fsspec.get_filesystem_class("memory"), "info", fail)
    with pytest.raises(ts.errors.UnavailableError, match="no answer"):
        ts.train.latest_checkpoint("memory://bucket")
