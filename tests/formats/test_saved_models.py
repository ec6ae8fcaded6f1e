"""SavedModels that TensorFlow wrote, and the command that freezes them."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorspan as ts
from tensorspan._engine.formats import open_model
from tensorspan.cli import main

WEIGHTS = np.sin(np.arange(9)).reshape(3, 3)


@pytest.mark.parametrize(("name", "key"), [("module", "serving_default"), ("builder", "predict")])
@pytest.mark.parametrize("load", [ts.saved_model.load, ts.saved_model.loader.load])
def test_load(files, answers, session, load, name, key):
    signature = load(session, [ts.saved_model.SERVING], files / name).signature_def[key]
    got = session.run(signature.outputs["y"].name, {signature.inputs["x"].name: answers["x"]})
    assert_allclose(got, answers[name], 1e-5)


@pytest.mark.parametrize("path", ["module", "module/saved_model.pb", "builder"])
def test_open_model_takes_the_default_or_only_signature(files, answers, run_model, path):
    got = run_model(open_model(files / path), x=answers["x"])
    assert_allclose(got["y"], answers[path.partition("/")[0]], 1e-5)


def test_another_signature(files, run_model):
    assert_allclose(
        run_model(open_model(files / "module", "rows"), ids=[2])["rows"], WEIGHTS[2:], 1e-6
    )


def test_what_is_absent_is_named_beside_what_is_there(files, session):
    with pytest.raises(ts.errors.NotFoundError, match=r"'cols'.*'rows', 'serving_default'"):
        open_model(files / "module", "cols")
    with pytest.raises(RuntimeError, match=r"\['train'\].*\['serve'\]"):
        ts.saved_model.load(session, ["train"], files / "module")
    with pytest.raises(OSError, match="no SavedModel"):
        ts.saved_model.load(session, ["serve"], files / "training")
    (files / "builder/variables/variables.index").unlink()
    with pytest.raises(ts.errors.NotFoundError, match=r"variables\.index"):
        ts.saved_model.load(session, ["serve"], files / "builder")


def test_a_partitioned_variable_is_saved_whole(files, session, tmp_path):
    meta = ts.saved_model.load(session, ["serve"], files / "builder")
    prefix = ts.train.Saver(saver_def=meta.saver_def).save(session, tmp_path / "ours")
    for checkpoint in (prefix, files / "builder/variables/variables"):
        assert_allclose(ts.train.load_variable(checkpoint, "w"), WEIGHTS, 1e-6)


@pytest.mark.parametrize(("name", "file"), [("module", "frozen.pb"), ("builder", "frozen.pbtxt")])
def test_freeze_a_saved_model(files, answers, tmp_path, capsys, name, file):
    assert main(["freeze", str(files / name), str(tmp_path / file), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    with ts.Session(graph=ts.load_graph(tmp_path / file), devices=["numpy"]) as session:
        got = session.run(report["outputs"]["y"], {report["inputs"]["x"]: answers["x"]})
    assert_allclose(got, answers[name], 1e-5)


@pytest.mark.parametrize("part", ["saved_model.pb", "variables/variables.index"])
def test_freeze_replaces_no_part_of_a_model(files, tmp_path, part):
    model = shutil.copytree(files / "module", tmp_path / "module")
    assert main(["freeze", str(model), str(model / part)]) == 2
    assert (model / part).read_bytes() == (files / "module" / part).read_bytes()


def test_freeze_a_graph_with_a_checkpoints_values(files, graph, tmp_path, capsys, run_model):
    ts.negative(ts.Variable(ts.zeros([2, 2]), name="layer/w"), "y")
    model, frozen = ts.train.write_graph(graph, tmp_path, "graph.pbtxt"), str(tmp_path / "out.pb")
    assert main(["freeze", model, frozen, "--fetch", "z"]) == 2
    assert "no operation named 'z'" in capsys.readouterr().err
    assert main(["freeze", model, frozen, "--checkpoint", str(files), "--fetch", "y"]) == 0
    assert run_model(open_model(frozen))["y"].tolist() == [[-1, -2], [-3, -4]]
