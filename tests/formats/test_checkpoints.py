"""The Saver, with our checkpoints and with TensorFlow's."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import tensorspan as ts
from tensorspan._engine.formats import open_model


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_checkpoint_from_one_backend_restores_on_another(session, device, tmp_path):
    kinds = (np.float16, np.float32, np.int8, np.int64, np.uint32, bool)
    values = [np.arange(6).reshape(2, 3).T.astype(kind) for kind in kinds]
    values += [np.float32(2.5), np.zeros((0, 2), np.float32)]
    variables = [ts.Variable(x, use_resource=bool(i % 2)) for i, x in enumerate(values)]
    saver, initializer = ts.train.Saver(), ts.global_variables_initializer()
    session.graph.finalize()
    with ts.Session(devices=[device]) as other:
        other.run(initializer)
        saver.restore(session, saver.save(other, tmp_path / "größe" / "model"))
    for got, value in zip(session.run(variables), values, strict=True):
        assert_array_equal(got, value, strict=True)


def test_only_the_latest_checkpoints_are_kept(session, tmp_path):
    step = ts.train.get_or_create_global_step()
    saver, folder = ts.train.Saver(max_to_keep=2), tmp_path / "first"
    assert ts.train.latest_checkpoint(folder) is None
    for number in (1, 2, 3, 2, 4):
        step.load(number)
        prefix = saver.save(session, folder / "model", step, write_meta_graph=number != 4)
    assert ts.train.latest_checkpoint(folder) == prefix == str(folder / "model-4")
    kept = ["checkpoint", "model-2.meta", "model-2.safetensors", "model-4.safetensors"]
    assert names_in(folder) == kept
    assert len({path.stat().st_mode for path in folder.iterdir()}) == 1

    moved = folder.rename(tmp_path / "moved")
    listed = ts.train.get_checkpoint_state(moved).all_model_checkpoint_paths
    assert listed == [str(moved / "model-2"), str(moved / "model-4")]
    assert ts.train.load_variable(moved, "global_step") == 4


@pytest.mark.parametrize("options", [{"max_to_keep": None}, {"keep_checkpoint_every_n_hours": -1}])
def test_checkpoints_can_all_be_kept(session, tmp_path, options):
    ts.Variable(1).load(1)
    saver = ts.train.Saver(**{"max_to_keep": 1} | options)
    assert all(
        map(ts.train.checkpoint_exists, [saver.save(session, tmp_path / "m", i) for i in range(3)])
    )


def test_a_prefix_may_be_only_a_folder(session, tmp_path):
    ts.Variable(1, name="v").load(3)
    assert ts.train.Saver().save(session, f"{tmp_path}/") == ts.train.latest_checkpoint(tmp_path)
    assert ts.train.load_variable(tmp_path, "v") == 3


def test_a_dict_names_the_variables_and_a_meta_graph_remembers_that(graph, session, tmp_path):
    weights, _ = ts.Variable([1.0, 2.0], name="w"), ts.Variable(0, trainable=False, name="n")
    ts.add_to_collection("doubled", weights * 2), ts.add_to_collection("sizes", 3)
    session.run(weights.initializer)
    prefix = ts.train.Saver({"other": weights}).save(session, tmp_path / "model")
    assert ts.train.list_variables(prefix) == [("other", [2])]
    with ts.Graph().as_default(), ts.Session(devices=["numpy"]) as new:
        ts.train.import_meta_graph(prefix + ".meta", import_scope="old").restore(new, prefix)
        assert [(v.name, v.trainable) for v in ts.global_variables()] == [
            ("old/w:0", True),
            ("old/n:0", False),
        ]
        assert_array_equal(new.run(ts.get_collection("doubled")), [[2, 4]])
        assert ts.get_collection("sizes") == [3]


def cut(path):
    path.write_bytes(path.read_bytes()[:-1])


def flip(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def rewrite(metadata=None, **arrays):
    good = {"a": np.float32([9]), "b": np.float32([9, 9])}
    stored = {key: x for key, x in (good | arrays).items() if x is not None}
    return lambda path: safetensors.numpy.save_file(stored, path, metadata)


@pytest.mark.parametrize(
    ("damage", "error", "message"),
    [
        (cut, ts.errors.DataLossError, "cut short"),
        (flip, ts.errors.DataLossError, "'b' .* checksum"),
        (Path.unlink, ValueError, "there is no checkpoint"),
        (rewrite(b=None), ts.errors.NotFoundError, "has no 'b'"),
        (rewrite(b=np.float32([9])), ts.errors.InvalidArgumentError, r"'b' .*\[2\], .*\[1\]"),
        (rewrite(b=np.float64([9, 9])), ts.errors.InvalidArgumentError, "'b' .*float64"),
        (rewrite({"tensorspan.format_version": "2"}), ts.errors.UnimplementedError, "upgrade"),
    ],
)
def test_a_failed_restore_changes_no_variable(session, tmp_path, damage, error, message):
    a, b = ts.Variable([1.0], name="a"), ts.Variable([2.0, 3.0], name="b")
    saver = ts.train.Saver()
    session.run(ts.global_variables_initializer())
    prefix = saver.save(session, tmp_path / "model")
    a.load([4]), b.load([5, 6])
    damage(tmp_path / "model.safetensors")
    with pytest.raises(error, match=message):
        saver.restore(session, prefix)
    assert [x.tolist() for x in session.run([a, b])] == [[4], [5, 6]]


def test_a_failed_save_writes_nothing(session, tmp_path):
    with pytest.raises(ValueError, match="no variables"):
        ts.train.Saver()
    ts.Variable(1.0, name="unset")
    with pytest.raises(ts.errors.FailedPreconditionError, match="unset"):
        ts.train.Saver().save(session, tmp_path / "model")
    assert names_in(tmp_path) == []


def test_reshape_takes_other_shapes_of_the_same_size(files, session):
    flat = ts.Variable(np.zeros(4, np.float32))
    ts.train.Saver({"layer/w": flat}, reshape=True).restore(session, files / "model-7")
    assert_array_equal(session.run(flat), [1, 2, 3, 4])


@pytest.mark.parametrize("second_step", [1, 2])
def test_the_latest_checkpoint_is_whole_at_every_step_of_a_save(
    session, tmp_path, monkeypatch, second_step
):
    variable, folder, copies = ts.Variable(0, name="v"), tmp_path / "live", []
    saver = ts.train.Saver(max_to_keep=1)
    variable.load(1)
    saver.save(session, folder / "model", 1)

    def copying_first(call):
        def step(*arguments, **options):
            copies.append(shutil.copytree(folder, tmp_path / str(len(copies))))
            return call(*arguments, **options)

        return step

    variable.load(2)
    with monkeypatch.context() as patch:
        for name in ("fsync", "replace", "unlink"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        saver.save(session, folder / "model", second_step)
    seen = []
    for copy in copies:
        model = open_model(copy)
        with ts.Session(graph=model.graph, devices=["numpy"]) as new:
            model.restore(new)
            seen.append(new.run("v:0"))
    assert seen == sorted(seen)
    assert set(seen) == {1, 2}


SAVES_FOR_EVER = """
import itertools, sys
import tensorspan as ts
variable, session = ts.Variable(ts.zeros([2**22]), name="v"), ts.Session(devices=["numpy"])
saver, step = ts.train.Saver(), variable.assign_add(ts.ones([2**22]))
session.run(variable.initializer)
for _ in itertools.count():
    session.run(step.op)
    print(saver.save(session, sys.argv[1]), flush=True)
"""


def test_a_kill_during_a_save_leaves_the_last_checkpoint(tmp_path):
    command = [sys.executable, "-c", SAVES_FOR_EVER, str(tmp_path / "model")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline()
            while child.poll() is None and not list(tmp_path.glob(".partial-*")):
                pass
        finally:
            child.kill()
    values = ts.train.load_variable(tmp_path, "v")
    assert values.min() == values.max() >= 1


def test_a_list_of_checkpoints_leads_nowhere_but_its_folder(files):
    folder = files / "training"
    (folder / "checkpoint").write_text('model_checkpoint_path: "/elsewhere/model-1"\n')
    assert ts.train.latest_checkpoint(folder) == str(folder / "model-1")
    (folder / "checkpoint").write_text('model_checkpoint_path: "../model-7"\n')
    with pytest.warns(UserWarning, match="outside its folder"):
        assert ts.train.latest_checkpoint(folder) is None
    with pytest.raises(ValueError, match="is not below"):
        ts.train.update_checkpoint_state(folder, files / "model-7")


@pytest.mark.parametrize("listed", [None, "best/model", "{}/best/model", "/moved/run/best/model"])
def test_a_list_may_name_a_checkpoint_in_a_subfolder(session, tmp_path, listed):
    ts.Variable(0).load(1)
    best = ts.train.Saver().save(session, tmp_path / "best/model")
    ts.train.Saver().save(session, tmp_path / "model")
    if listed:
        (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{listed.format(tmp_path)}"')
    else:
        ts.train.update_checkpoint_state(tmp_path, best)
    assert ts.train.latest_checkpoint(tmp_path) == best


def test_max_to_keep_deletes_where_it_saved_after_a_change_of_folder(
    session, tmp_path, monkeypatch
):
    ts.Variable(0).load(1)
    one, other, saver = tmp_path / "one", tmp_path / "other", ts.train.Saver(max_to_keep=1)
    ts.train.Saver().save(session, other / "model", 1)
    one.mkdir()
    for step, folder in enumerate([one, other], 1):
        monkeypatch.chdir(folder)
        saver.save(session, "model", step)
    assert names_in(one) == ["checkpoint"]
    assert ts.train.checkpoint_exists("model-1")
    assert ts.train.latest_checkpoint(".") == "./model-2"


def test_saving_over_tensorflows_checkpoint_keeps_it_under_another_prefix(files, session):
    prefix = files / "training/model-1"
    theirs, their_graph = ts.train.load_variable(prefix, "w"), Path(f"{prefix}.meta").read_bytes()
    ts.Variable(0, name="w").load(5)
    with pytest.warns(UserWarning, match=r"kept as .*model-1\.tensorflow-1"):
        ts.train.Saver().save(session, prefix)
    assert not Path(f"{prefix}.index").exists()
    assert ts.train.load_variable(prefix, "w") == 5
    assert_array_equal(ts.train.load_variable(f"{prefix}.tensorflow-1", "w"), theirs)
    assert Path(f"{prefix}.tensorflow-1.meta").read_bytes() == their_graph


def test_of_two_checkpoints_with_one_prefix_the_later_is_restored(files, session, tmp_path):
    ts.Variable(0, name="w").load(5)
    prefix = ts.train.Saver().save(session, tmp_path / "model-1")
    ours, our_graph = Path(f"{prefix}.safetensors"), Path(f"{prefix}.meta").read_bytes()
    for file in (files / "training").iterdir():
        shutil.copy(file, tmp_path)
    theirs = ts.train.load_variable(files / "training", "w")
    assert_array_equal(ts.train.load_variable(prefix, "w"), theirs)

    os.utime(f"{prefix}.index", (1, 1))  # Now the times and the graph's writer disagree.
    with pytest.raises(ts.errors.FailedPreconditionError, match="share a prefix"):
        ts.train.load_variable(prefix, "w")
    assert ts.train.load_variable(ours, "w") == 5
    assert_array_equal(ts.train.load_variable(f"{prefix}.index", "w"), theirs)

    Path(f"{prefix}.meta").write_bytes(our_graph)  # As the first release left such a folder.
    assert ts.train.load_variable(prefix, "w") == 5


def test_max_to_keep_leaves_tensorflows_checkpoints_whole(files, session):
    ts.Variable(0).load(1)
    saver, before = ts.train.Saver(max_to_keep=1), names_in(files / "training")
    saver.recover_last_checkpoints([files / "training/model-1"])
    saver.save(session, files / "training/model", 2)
    assert set(before) < set(names_in(files / "training"))


def test_files_that_are_overwritten_or_copied_keep_their_permissions(graph, session, tmp_path):
    variable, saver = ts.Variable(0), ts.train.Saver()
    variable.load(1)

    def write_all():
        saver.save(session, tmp_path / "model")
        ts.train.write_graph(graph, tmp_path, "graph.pbtxt")
        ts.to_graphml(graph, tmp_path / "graph.graphml")

    write_all()
    for path in tmp_path.iterdir():
        path.chmod(0o640)
    write_all()
    ts.gfile.Copy(tmp_path / "model.meta", tmp_path / "copy")
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o640] * 6


@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("__metadata__", {}),
        ("v", {"meta_graph_suffix": "safetensors"}),
        ("v", {"latest_filename": "model.meta"}),
    ],
)
def test_a_save_that_could_not_be_restored_is_refused(session, tmp_path, key, options):
    (variable := ts.Variable(0)).load(1)
    with pytest.raises(ValueError, match=r"reserves|overwrite"):
        ts.train.Saver({key: variable}).save(session, tmp_path / "model", **options)
    assert names_in(tmp_path) == []


def test_the_reserved_key_opens_as_the_first_release_wrote_it(tmp_path):
    value = np.array(3, np.float32)
    checksum = f"{google_crc32c.value(value.tobytes()):08x}"
    metadata = {"tensorspan.format_version": "1", "crc32c:__metadata__": checksum}
    safetensors.numpy.save_file({"__metadata__": value}, tmp_path / "model.safetensors", metadata)
    assert ts.train.load_variable(tmp_path / "model", "__metadata__") == 3


def test_a_deferred_saver_takes_the_variables_that_exist_when_it_is_built(session, tmp_path):
    saver = ts.train.Saver(defer_build=True)
    ts.Variable(0, name="later").load(1)
    with pytest.raises(RuntimeError, match="build"):
        saver.save(session, tmp_path / "model")
    saver.build()
    assert ts.train.list_variables(saver.save(session, tmp_path / "model")) == [("later", [])]
    with pytest.raises(ValueError, match="builder"):
        ts.train.Saver(builder=object())


def test_a_warm_start_keeps_the_old_weights_out_of_the_graph(graph, session, tmp_path):
    old = np.arange(10_000, dtype=np.float32)
    safetensors.numpy.save_file({"w": old}, tmp_path / "old.safetensors")
    weights = ts.Variable(ts.zeros([10_000]), name="w")
    ts.train.init_from_checkpoint(tmp_path / "old", {"w": weights})
    for _ in range(2):
        session.run(weights.initializer)
        assert_array_equal(session.run(ts.scatter_add(weights, [0], [0.5]))[:2], [0.5, 1])
    prefix = ts.train.Saver().save(session, tmp_path / "new")
    assert (tmp_path / "new.meta").stat().st_size < old.nbytes / 4
    with ts.Graph().as_default(), ts.Session(devices=["numpy"]) as new:
        ts.train.import_meta_graph(f"{prefix}.meta").restore(new, prefix)
        assert_array_equal(new.run("w:0")[1:], old[1:])
        with pytest.raises(ts.errors.UnimplementedError, match="init_from_checkpoint again"):
            new.run(ts.global_variables_initializer())


def test_a_checkpoint_of_format_version_1_still_opens(files, run_model):
    stored = {
        "flags": np.array([True, False]),
        "half": np.float16([0.5, -2]),
        "layer/w": np.float32([[1, 2], [3, 4]]),
        "step": np.array(7, np.int64),
    }
    assert [name for name, _ in ts.train.list_variables(files)] == list(stored)
    for name, value in stored.items():
        assert_array_equal(ts.train.load_variable(files, name), value, strict=True)
    assert_array_equal(run_model(open_model(files), x=[[1, 1]])["y"], [[22, 32]])


def test_training_goes_on_from_tensorflows_checkpoint(files, answers, session, tmp_path):
    saver = ts.train.import_meta_graph(files / "training/model-1.meta")
    saver.restore(session, ts.train.latest_checkpoint(files / "training"))
    saver.restore(session, saver.save(session, tmp_path / "ours"))
    session.run(ts.get_collection(ts.GraphKeys.TRAIN_OP), {"x:0": answers["x"]})
    (got,) = session.run(ts.get_collection("predictions"), {"x:0": answers["x"]})
    assert_allclose(got, answers["training"], 1e-5)


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        ("data-00000-of-00001", flip, "'w/Momentum' .* checksum"),
        ("data-00000-of-00001", cut, "'w/Momentum' .* cut short"),
        ("data-00000-of-00001", Path.unlink, "data-00000-of-00001: no such file"),
        ("index", cut, "index: it is cut short"),
    ],
)
def test_damage_to_tensorflows_checkpoint_is_named(files, session, suffix, damage, message):
    saver = ts.train.import_meta_graph(files / "training/model-1.meta")
    damage(files / f"training/model-1.{suffix}")
    with pytest.raises(ts.errors.OpError, match=message):
        saver.restore(session, files / "training/model-1")
    assert not session.run(ts.is_variable_initialized(ts.global_variables()[0]))


def test_tensorflows_first_format_of_one_file(files, session):
    weights, step = ts.Variable(ts.zeros([3, 3]), name="w"), ts.Variable(np.int64(0), name="step")
    ts.train.Saver().restore(session, files / "legacy.ckpt")
    assert_allclose(session.run(weights), np.sin(np.arange(9)).reshape(3, 3), 1e-6)
    assert session.run(step) == 7


@pytest.mark.parametrize("mapping", [{"layer/": "new/"}, {"layer/w": "new/w"}])
def test_init_from_checkpoint_changes_only_the_mapped_initialisers(files, session, mapping):
    weights, other = ts.Variable(ts.zeros([2, 2]), name="new/w"), ts.Variable(5, name="step")
    ts.train.init_from_checkpoint(files, mapping)
    for wrong in ({"half": weights}, {"absent": weights}, {"step": "absent"}):
        with pytest.raises(ValueError, match=r"half|absent"):
            ts.train.init_from_checkpoint(files, wrong)
    session.run(ts.global_variables_initializer())
    assert [x.tolist() for x in session.run([weights, other])] == [[[1, 2], [3, 4]], 5]
