"""`tensorspan.onnx` behaves as onnxruntime does. Most tests here run on both."""

import json
import pickle
import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tensorspan as ts
import tensorspan.onnx
from tensorspan.onnx import InferenceSession, OrtValue, SessionOptions, providers
from tests.formats.onnx.models import assert_same, model_of, parsed

f32 = np.float32
X = f32([[1, 2], [3, 4]])
SCALE = "g (float[n, 2] x) => (float[n, 2] y) <float[2] w = {2, 3}> { y = Mul(x, w) }"


@pytest.fixture(params=["tensorspan.onnx", "onnxruntime"])
def ort(request, monkeypatch):
    monkeypatch.setenv("TENSORSPAN_DEVICES", "numpy")
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    return pytest.importorskip(request.param)


def data(text):
    return parsed(text).SerializeToString()


def identity(declared):
    return data(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}")


def error_class(ort, name):
    builtin = {"ValueError": ValueError, "TypeError": TypeError}
    return builtin.get(name) or getattr(ort.capi.onnxruntime_pybind11_state, name)


@pytest.mark.parametrize(
    ("declared", "fed", "expected"),
    [
        ("float[n]", [1, 2], f32([1, 2])),
        ("float[n]", [], f32([])),
        ("float[1, 2]", [np.ones(2)], f32([[1, 1]])),
        ("float[2, 2]", X.T, X.T),
        ("float", X, X),
        ("int64[n]", [1.5, True], np.int64([1, 1])),
        ("bool[n]", [2, 0], np.array([True, False])),
        ("string[n]", ["é", 1], np.array(["é", "1"], object)),
        ("string[n]", np.array(["é"]), np.array(["é"], object)),
    ],
)
def test_feeds_are_lenient(ort, declared, fed, expected):
    assert_same(ort.InferenceSession(identity(declared)).run(None, {"x": fed})[0], expected)


@pytest.mark.parametrize(
    ("names", "feed", "error"),
    [
        (None, {}, "ValueError"),
        ("y", {"x": X}, "TypeError"),
        (["z"], {"x": X}, "InvalidArgument"),
        (None, {"x": X, "z": X}, "InvalidArgument"),
        (None, {"x": X[0]}, "InvalidArgument"),
        (None, {"x": X[:, :1]}, "InvalidArgument"),
        (None, {"x": X.astype(float)}, "InvalidArgument"),
    ],
)
def test_wrong_runs_raise_onnxruntimes_classes(ort, names, feed, error):
    with pytest.raises(error_class(ort, error)):
        ort.InferenceSession(data(SCALE)).run(names, feed)


def test_wrong_files_and_indices_raise_onnxruntimes_classes(ort, tmp_path):
    with pytest.raises(error_class(ort, "NoSuchFile")):
        ort.InferenceSession(tmp_path / "absent.onnx")
    (tmp_path / "cut.onnx").write_bytes(data(SCALE)[:40])
    with pytest.raises(error_class(ort, "InvalidProtobuf")):
        ort.InferenceSession(tmp_path / "cut.onnx")
    gather = data("g (float[n] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    with pytest.raises(error_class(ort, "InvalidArgument")):
        ort.InferenceSession(gather).run(None, {"x": X[0], "i": [5]})


def test_an_error_keeps_both_its_classes_in_another_process():
    with pytest.raises(ts.errors.DataLossError) as raised:
        InferenceSession(b"\xff")
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy)) == (raised.type, str(raised.value))


def test_a_model_describes_itself(ort):
    model = parsed("g (float[n, 2, ?] x) => (int64[k] y) { y = Shape(x) }")
    model.producer_name, model.doc_string, model.model_version = "me", "about", 3
    helper.set_model_props(model, {"labels": "a b"})
    session = ort.InferenceSession(model.SerializeToString())
    assert [(x.name, x.type, x.shape) for x in (*session.get_inputs(), *session.get_outputs())] == [
        ("x", "tensor(float)", ["n", 2, None]),
        ("y", "tensor(int64)", [3]),
    ]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.description, meta.graph_name) == ("me", "about", "g")
    assert (meta.version, meta.custom_metadata_map) == (3, {"labels": "a b"})
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}


def test_sequences_optionals_and_maps(ort):
    (items,) = ort.InferenceSession(identity("seq(float[2])")).run(None, {"x": [X, X[0]]})
    assert [x.tolist() for x in items] == [X.tolist(), X[0].tolist()]
    assert ort.InferenceSession(identity("optional(float[2])")).run(None, {}) == [None]
    model = parsed(
        "g (float[n, 2] x) => (seq(map(string, float)) y)"
        '{ y = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(x) }'
    )
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    session = ort.InferenceSession(model.SerializeToString())
    assert session.get_outputs()[0].type == "seq(map(string,tensor(float)))"
    assert session.run(None, {"x": X}) == [[{"a": 1, "b": 2}, {"a": 3, "b": 4}]]


def test_results_belong_to_the_caller(ort):
    model = data("g (float[2] x) => (float[2] y, float[2] w) <float[2] w = {2, 3}> {y=Identity(x)}")
    session, x = ort.InferenceSession(model), f32([1, 2])
    for result in session.run(None, {"x": x}):
        result[:] = 0
    assert np.array(session.run(None, {"x": x})).tolist() == [[1, 2], [2, 3]]


def test_options_that_change_answers_are_honoured(ort):
    options, weights = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(f32([10, 100]))
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_initializer("w", weights)
    assert_same(ort.InferenceSession(data(SCALE), options).run(None, {"x": X})[0], X * f32(weights))
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 1)
    session = ort.InferenceSession(data(SCALE), options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [1, 2]
    with pytest.raises(error_class(ort, "InvalidArgument")):
        session.run(None, {"x": X})
    stopped = ort.RunOptions()
    stopped.terminate = True
    with pytest.raises(error_class(ort, "Fail"), match="terminate"):
        session.run(None, {"x": X[:1]}, stopped)


def test_options_that_write_files(ort, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    session = ort.InferenceSession(data(SCALE), options)
    (y,) = session.run(None, {"x": X})
    assert json.loads(Path(session.end_profiling()).read_text())
    assert_same(ort.InferenceSession(tmp_path / "saved.onnx").run(None, {"x": X})[0], y)


def test_a_library_of_ops_is_refused():
    with pytest.raises(ts.errors.UnimplementedError, match=r"ops\.so"):
        SessionOptions().register_custom_ops_library("ops.so")


def test_a_seed_repeats_the_draws(monkeypatch):
    monkeypatch.setattr(tensorspan.onnx.environment, "seed", None)
    model = data("g () => (float[4] y) { y = RandomNormal<shape = [4]>() }")

    def draw():
        return InferenceSession(model, devices="numpy").run(None, {})[0].tolist()

    assert draw() != draw()
    tensorspan.onnx.set_seed(1)
    assert draw() == draw()


def test_a_subclass_runs_in_threads_and_is_not_pickled(ort):
    class Scaler(ort.InferenceSession):
        def __init__(self):
            super().__init__(data(SCALE), providers=["CPUExecutionProvider"])

        def run(self, rows):
            return super().run(["y"], {"x": np.ones((rows, 2), f32)})[0].sum()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(Scaler().run, range(12))) == list(range(0, 60, 5))
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(ort.InferenceSession(data(SCALE)))


def test_an_async_run_reports_its_outputs_or_its_error():
    session, reports = InferenceSession(data(SCALE), devices="numpy"), queue.Queue()
    session.run_async(None, {"x": X}, lambda *report: reports.put(report), "mine")
    (y,), *rest = reports.get(timeout=60)
    assert (y.tolist(), rest) == ([[2, 6], [6, 12]], ["mine", ""])
    session.run_async(None, {}, lambda *report: reports.put(report), None)
    assert "missing" in reports.get(timeout=60)[2]


def test_bound_memory_is_read_and_written(ort):
    session, x, y = ort.InferenceSession(data(SCALE)), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    x += 1
    session.run_with_iobinding(binding)
    assert_same(y, x * f32([2, 3]))
    assert_same(binding.copy_outputs_to_cpu()[0], y)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([1, 2], f32))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


def test_ort_values(ort):
    x = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 2], "tensor(float)", 1)
    assert (value.device_name(), value.data_ptr()) == ("cpu", x.ctypes.data)
    (y,) = ort.InferenceSession(data(SCALE)).run_with_ort_values(None, {"x": value})
    value.update_inplace(-X)
    assert_same(x, -X)
    assert_same(y.numpy(), X * f32([2, 3]))


@pytest.mark.parametrize("declared", ["float[2, 2]", "seq(float[2, 2])"])
def test_a_kept_output_does_not_follow_its_feed(device, declared):
    x = X.copy()
    session = InferenceSession(identity(declared), devices=[device])
    binding = session.io_binding()
    binding.bind_cpu_input("x", [x] if "seq" in declared else x)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    x[:] = 0
    assert_same(np.reshape(binding.copy_outputs_to_cpu(), (2, 2)), X)


def test_bound_values_stay_on_the_device(device):
    session = InferenceSession(data(SCALE), devices=[device])
    first = value = OrtValue.ortvalue_from_numpy(X, "cuda", 0)
    binding = session.io_binding()
    binding.bind_output("y", "cuda")
    for turn in range(3):
        binding.bind_ortvalue_input("x", value)
        session.run_with_iobinding(binding)
        (value,) = binding.get_outputs()
        assert turn == 0 or not session.session.last_run.transfers
    assert_same(value.numpy(), X * f32([8, 27]))
    binding.bind_input("x", "cuda", 0, f32, first.shape(), first.data_ptr())
    session.run_with_iobinding(binding)
    assert not session.session.last_run.transfers
    first.update_inplace(-X)
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu()[0], X * f32([-2, -3]))
    with pytest.raises(ts.errors.UnimplementedError, match="another library's 'cuda' memory"):
        binding.bind_input("x", "cuda", 0, f32, [2, 2], 4096)


def test_devices_come_before_the_variable_and_that_before_providers(monkeypatch):
    def backends(**keywords):
        session = InferenceSession(data(SCALE), providers=["CPUExecutionProvider"], **keywords)
        return [device.backend for device in session.session.list_devices()]

    monkeypatch.delenv("TENSORSPAN_DEVICES", raising=False)
    assert backends() == ["numpy"]
    monkeypatch.setenv("TENSORSPAN_DEVICES", "reference")
    assert backends() == ["reference"]
    assert backends(devices="numpy") == ["numpy"]


def test_a_gpus_provider_means_the_gpus_first(monkeypatch):
    def devices(*listed):
        return providers.devices_for(providers.with_options(listed, None))

    monkeypatch.setattr(providers, "_gpus", lambda: ["a GPU"])
    assert providers.get_available_providers()[0] == "CUDAExecutionProvider"
    assert devices() == []
    assert devices("CPUExecutionProvider") == ["cpu"]
    assert devices("DmlExecutionProvider") == ["gpu:*", "cpu"]
    assert devices(("CUDAExecutionProvider", {"device_id": 1})) == ["gpu:1", "cpu"]
    monkeypatch.setattr(providers, "_gpus", list)
    with pytest.warns(UserWarning, match="no device serves CUDA"):
        assert devices("CUDAExecutionProvider") == ["cpu"]


def test_other_keywords_go_to_the_session():
    with pytest.warns(UserWarning, match="ignores the keywords.*provider"):
        session = InferenceSession(data(SCALE), devices="numpy", profile_enabled=True, provider="")
    session.set_providers(["CPUExecutionProvider"])
    assert session.session.profile_enabled


@pytest.mark.parametrize(
    "lacking",
    [
        helper.make_tensor_type_proto(TensorProto.COMPLEX64, [2]),
        helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(1, [])),
        helper.make_sequence_type_proto(helper.make_tensor_type_proto(TensorProto.COMPLEX64, [])),
    ],
)
def test_an_input_of_a_lacking_type_fails_only_the_runs_that_need_it(lacking):
    inputs = [helper.make_tensor_value_info("x", 1, None), helper.make_value_info("odd", lacking)]
    nodes = [helper.make_node("Neg", ["x"], ["y"]), helper.make_node("Identity", ["odd"], ["z"])]
    with pytest.warns(UserWarning, match="Input with"):
        session = InferenceSession(model_of(nodes, inputs, "yz").SerializeToString(), devices="cpu")
    for feed in ({"x": X}, {"x": X, "odd": {1: 2}}):
        assert_same(session.run(["y"], feed)[0], -X)
        with pytest.raises(ts.errors.NotFoundError, match=r"complex64|map\(int64"):
            session.run(["z"], feed)


PROGRAM = """
import importlib.util, sys, tensorspan.onnx
sys.modules["onnxruntime"] = tensorspan.onnx

import onnxruntime as ort
import onnxruntime.backend
from onnxruntime.capi import _pybind_state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

assert importlib.util.find_spec("onnxruntime") and ort.__version__ > "1.23"
assert InferenceSession is ort.InferenceSession and _pybind_state.RunOptions is ort.RunOptions
assert ort.capi.onnxruntime_pybind11_state.InvalidArgument is InvalidArgument
print(onnxruntime.backend.prepare(sys.argv[1]).run([[[1, 1]]])[0])
try:
    InferenceSession(sys.argv[1], devices="numpy").run(None, {"x": [1]})
except InvalidArgument:
    print("refused")
"""


@pytest.mark.slow
def test_the_package_stands_in_for_onnxruntime(tmp_path):
    onnx.save(parsed(SCALE), path := tmp_path / "model.onnx")
    done = subprocess.run([sys.executable, "-c", PROGRAM, path], capture_output=True, text=True)
    assert done.stdout == "[[2. 3.]]\nrefused\n", done.stderr


def test_the_phase_of_a_steady_signal_is_a_number(device):
    """Speech synthesizers divide the parts of a spectrum, even where they have only a constant."""
    text = """g (float[n, 20, 1] x, float[20] window) => (ratio) <int64 step = {5}> {
        spectrum = STFT(x, step, window)
        real, imag = Split<axis = 3, num_outputs = 2>(spectrum)
        ratio = Div(imag, real)
    }"""
    levels = np.linspace(-0.1, 0.1, 50, dtype=f32).reshape(-1, 1, 1)
    feed = {"x": levels.repeat(20, 1), "window": f32(np.hanning(21)[:20])}
    assert not np.isnan(InferenceSession(data(text), devices=[device]).run(None, feed)[0]).any()
