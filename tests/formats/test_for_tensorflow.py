"""The files that are written for TensorFlow. `.ci/tensorflow` has TensorFlow itself read them."""

import numpy as np
import pytest

import tensorspan as ts
from tensorspan._engine.formats import disk
from tensorspan._engine.ops.array.rank_dependent import InsertAxes

FILES = ["model.data-00000-of-00001", "model.index", "model.meta"]


@pytest.fixture
def w(session):
    variable = ts.Variable(3.0, name="w")
    session.run(variable.initializer)
    return variable


def test_a_saved_model_with_a_loop_loads_again(session, w, tmp_path):
    x = ts.placeholder(ts.float32, [None])
    y = ts.scan(lambda total, item: total * w + item, x)
    ts.saved_model.simple_save(session, tmp_path / "model", {"x": x}, {"y": y})
    with ts.Session(graph=ts.Graph(), devices=["numpy"]) as later:
        meta = ts.saved_model.load(later, ["serve"], tmp_path / "model")
        signature = meta.signature_def["serving_default"]
        found = later.run(signature.outputs["y"].name, {signature.inputs["x"].name: [1, 2]})
    assert found.tolist() == [1, 5]
    with pytest.raises(AssertionError, match="not empty"):
        ts.saved_model.builder.SavedModelBuilder(tmp_path / "model")


@pytest.mark.parametrize("name", ["new", ""])
def test_a_failed_export_leaves_nothing(session, w, tmp_path, name):
    builder = ts.saved_model.Builder(tmp_path / name)
    missing = ts.constant(str(tmp_path / "missing.txt"))
    builder.add_meta_graph_and_variables(session, ["serve"], assets_collection=[missing])
    with pytest.raises(ts.errors.NotFoundError):
        builder.save()
    assert not disk.names_in(tmp_path)


def test_an_op_that_tensorflow_lacks_is_refused_by_name(session, w, tmp_path):
    y = InsertAxes()(w, [0], name="odd")
    with pytest.raises(ts.errors.UnimplementedError, match=r"InsertAxes \(node 'odd'\)"):
        ts.saved_model.simple_save(session, tmp_path / "model", {"x": w}, {"y": y})
    with pytest.raises(ts.errors.UnimplementedError, match="InsertAxes"):
        ts.train.Saver(file_format="tensorflow").save(session, tmp_path / "model")
    assert not disk.names_in(tmp_path)


def test_old_checkpoints_and_stale_weights_are_deleted(session, w, tmp_path):
    ts.train.Saver().save(session, tmp_path / "model")
    saver = ts.train.Saver(max_to_keep=1, file_format="tensorflow")
    saver.save(session, tmp_path / "older")
    session.run(w.assign(4))
    saver.save(session, tmp_path / "model")
    assert sorted(disk.names_in(tmp_path)) == ["checkpoint", *FILES]
    assert ts.train.load_variable(tmp_path, "w") == 4


@pytest.mark.parametrize("writes", range(4))
def test_an_interrupted_overwrite_leaves_a_whole_checkpoint(
    session, w, tmp_path, monkeypatch, writes
):
    saver = ts.train.Saver(file_format="tensorflow")
    saver.save(session, tmp_path / "model")
    session.run(w.assign(4))
    allowed = iter([disk.replacing] * writes)
    with monkeypatch.context() as patch:
        patch.setattr(disk, "replacing", lambda *args: next(allowed)(*args))
        with pytest.raises(StopIteration):
            saver.save(session, tmp_path / "model")
    assert ts.train.load_variable(tmp_path, "w") == (3 if writes < 2 else 4)
    saver.save(session, tmp_path / "model")
    assert sorted(disk.names_in(tmp_path)) == ["checkpoint", *FILES]


def test_every_kind_of_value_is_kept(session, tmp_path):
    values = [np.bool_([True, False]), np.zeros((0, 2)), np.float16([[1, 2]]), np.int64(-7), b"hi"]
    variables = [ts.Variable(value) for value in values]
    session.run(ts.global_variables_initializer())
    ts.train.Saver(file_format="tensorflow").save(session, tmp_path / "model")
    for variable, value in zip(variables, values, strict=True):
        found = ts.train.load_variable(tmp_path, variable.name)
        assert (found.shape, found.tolist()) == (np.shape(value), np.array(value).tolist())
