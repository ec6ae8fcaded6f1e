"""SavedModels with each of Keras's preprocessing layers, and with each kind of lookup table."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

import tensorspan as ts
from tensorspan._engine.formats import open_model, saved_model

ARCHIVE = Path(__file__).parents[1] / "recorded/keras.tar.xz"
with tarfile.open(ARCHIVE) as archive:
    NAMES = [name for name in archive.getnames() if "/" not in name]
QUICK = ["tables", "keras-TextVectorization-int", "tf_keras-StringLookup-file"]


def extracted(name, folder):
    with tarfile.open(ARCHIVE) as archive:
        members = [member for member in archive if member.name.partition("/")[0] == name]
        archive.extractall(folder, members, filter="data")
    return folder / name


def assert_answers(folder, session, inputs, outputs):
    with np.load(folder / "answers.npz") as answers:
        found = session.run(outputs, {x: answers[f"in/{key}"] for key, x in inputs.items()})
        for key, value in found.items():
            wanted = answers[f"out/{key}"]
            if wanted.dtype.kind == "f":
                # TensorFlow's product cuts its result off to bfloat16, where ours rounds it.
                relative = 2**-7 if "bfloat16" in folder.name else 1e-4
                np.testing.assert_allclose(value, wanted, relative, 1e-4, strict=True)
            else:
                assert value.tolist() == wanted.tolist()


def assert_serves(folder, device="numpy"):
    model = open_model(folder)
    with ts.Session(graph=model.graph, devices=[device], fallback=False) as session:
        model.restore(session)
        assert_answers(folder, session, model.inputs, model.outputs)


@pytest.mark.parametrize("name", QUICK)
def test_load_sets_up_the_tables(name, tmp_path):
    folder = extracted(name, tmp_path)
    with ts.Session(devices=["numpy"]) as session:
        signature = ts.saved_model.load(session, ["serve"], folder).signature_def["serving_default"]
        sides = signature.inputs, signature.outputs
        assert_answers(folder, session, *({k: x.name for k, x in side.items()} for side in sides))


@pytest.mark.parametrize("name", QUICK)
def test_a_frozen_graph_holds_its_tables(name, tmp_path):
    model = open_model(folder := extracted(name, tmp_path))
    inputs, outputs = (
        {k: x.name for k, x in side.items()} for side in (model.inputs, model.outputs)
    )
    with ts.Session(graph=model.graph, devices=["numpy"]) as session:
        model.restore(session)
        kept = [x.op.name for x in model.outputs.values()]
        frozen = ts.graph_util.convert_variables_to_constants(
            session, model.graph.as_graph_def(), kept
        )
    ts.import_graph_def(frozen, name="")
    with ts.Session(devices=["numpy"]) as session:
        for _ in range(2):
            assert_answers(folder, session, inputs, outputs)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["numpy", "opencl"], indirect=True)
@pytest.mark.parametrize("name", NAMES)
def test_each_layer(name, device, tmp_path):
    assert_serves(extracted(name, tmp_path), device)


@pytest.mark.parametrize("name", ["../../words.txt", "{}/words.txt", "link.txt"])
def test_an_asset_must_lie_in_the_models_folder(name, tmp_path):
    folder = extracted("tables", tmp_path)
    (tmp_path / "words.txt").write_text("private\n")
    (folder / "assets/link.txt").symlink_to(tmp_path / "words.txt")
    (meta,) = saved_model.read_meta_graphs(folder)
    meta.asset_file_def[0].filename = name.format(tmp_path)
    renamed = saved_model.schema.SavedModel(meta_graphs=[meta])
    (folder / "saved_model.pb").write_bytes(renamed.SerializeToString())
    with pytest.raises(ts.errors.FailedPreconditionError, match="outside the model's folder"):
        assert_serves(folder)


def test_a_graph_cannot_name_a_file_to_read(tmp_path):
    from tensorspan._engine.ops.state.tables import HashTableV2, LookupTableFindV2
    from tensorspan._engine.ops.text.vocabulary_files import InitializeTableFromTextFileV2

    (tmp_path / "words.txt").write_text("private\n")
    table = HashTableV2(key_dtype=ts.string, value_dtype=ts.int64)()
    fill = InitializeTableFromTextFileV2(key_index=-2, value_index=-1)
    with ts.Session(devices=["numpy"]) as session:
        with pytest.raises(ts.errors.FailedPreconditionError, match="only the assets"):
            session.run(fill.apply(table, str(tmp_path / "words.txt")))
        with pytest.raises(ts.errors.FailedPreconditionError, match="not filled"):
            session.run(LookupTableFindV2()(table, "private", np.int64(-1)))


def test_each_session_has_its_own_mutable_table():
    from tensorspan._engine.ops.state import tables

    table = tables.MutableHashTableV2(key_dtype=ts.string, value_dtype=ts.int32)()
    found = tables.LookupTableFindV2()(table, ["a", "b", "c"], -1)
    with ts.Session(devices=["numpy"]) as first, ts.Session(devices=["numpy"]) as second:
        first.run(tables.LookupTableInsertV2().apply(table, ["a", "b", "a"], [1, 2, 3]))
        first.run(tables.LookupTableRemoveV2().apply(table, ["b"]))
        assert first.run(found).tolist() == [3, -1, -1]
        assert second.run(found).tolist() == [-1, -1, -1]
