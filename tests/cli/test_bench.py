"""`tensorspan bench` on real contenders. No test here looks at how long anything took."""

import functools

import numpy as np
import onnx
import pytest

import tensorspan as ts
from tensorspan import tools
from tensorspan.backend import discovery
from tensorspan.cli import options
from tests.formats.onnx.models import parsed

QUICK = ("--seconds", 0, "--in-process")
MODEL = """g (float[batch, 4] x) => (float[batch, 4] y) {
    w = Constant<value = float[4, 4] {1.1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5, 6, 7}>()
    [product] h = MatMul(x, w)
    [sine] y = Abs(h)
}"""


@pytest.fixture
def model(tmp_path):
    onnx.save(parsed(MODEL), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def column(report, *names):
    return [tuple(row[name] for name in names) for row in report["results"]]


def test_a_workload_is_checked_and_gets_a_page(command, fakes, tmp_path):
    fakes.add(description="<script>", spoil=lambda program, node, result: result + 1)
    fakes.add(refuses=["add"])
    page = tmp_path / "page.html"
    report = command.json("bench", "scalar_add", *QUICK, "--html", page, status=1)
    assert column(report, "device", "status", "fallbacks") == [
        ("fake:0", "mismatch", 0),
        ("fake:1", "ok", 1),
        ("numpy:0", "ok", 0),
    ]
    html = page.read_text(encoding="utf-8")
    assert "&lt;script&gt;" in html and "<script" not in html and "http" not in html


def test_sizes_precisions_and_a_split_are_swept(command, fakes, model):
    fake = fakes.add()
    sweep = "--shape batch=1 --shape batch=3 --precision float32 --precision float16 --threads 2"
    report = command.json("bench", model, *QUICK, *sweep.split(), "--pin", "sine=numpy")
    names = [x + y for x in ("fake:0", "numpy:0", "split") for y in ("", " float16")]
    assert column(report, "size", "device", "status") == [
        (size, name, "ok") for size in ("[1, 4]", "[3, 4]") for name in names
    ]
    plain, narrow, *_, split, _ = report["results"][:6]
    assert plain["error"] < 1e-6 < narrow["error"]
    assert [*plain["device_bytes"]] == ["fake:0"]
    assert {*split["device_bytes"]} == {"fake:0", "numpy:0"}
    assert any("MatMul" in label for label in plain["op_seconds"])
    assert (len(plain["turns"]), len(plain["threaded_turns"]), plain["threads"]) == (8, 8, 2)
    # Each size is compiled for exactly, and not served by a program for any size.
    assert all(type(n) is int for x in fake.programs for value in x.inputs for n in value.shape)


@pytest.mark.slow
def test_a_device_that_no_plugin_offers_runs_in_this_process(fakes, model):
    device = type(fakes.add())()
    device.name = "mine:0"
    run = tools.bench(model, devices=[device], feeds={"x": np.eye(4)}, seconds=0)
    assert [(x.device, x.size, x.status) for x in run.results] == [("mine:0", "[4, 4]", "ok")]
    assert device.programs


def test_a_random_output_is_not_called_wrong(command, fakes, saved, tmp_path):
    fakes.add()
    ts.random_normal([9], name="noise")
    line = ["bench", saved(), *QUICK, "--save", tmp_path / "run.json"]
    assert column(command.json(*line), "status", "note") == [
        ("inconclusive", "'noise' changes with each run"),
        ("ok", ""),
    ]
    assert command(*line, "--against", tmp_path / "run.json") == 0


def test_repeated_shapes_are_paired():
    assert options.swept_shapes(["a=1,2", "b=3", "a=4,5", "b=6", "c=7"]) == [
        {"a": (1, 2), "b": (3,), "c": (7,)},
        {"a": (4, 5), "b": (6,), "c": (7,)},
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("matmul --peer onnxruntime", "is built in"),
        ("MODEL --peer nothing", "these are: onnxruntime, tensorflow"),
        ("MODEL --peer tensorflow=nothing/python", "is no program"),
        ("MODEL --shape batch=1 --shape batch=1", "twice"),
        ("MODEL --shape a=1 --shape a=2 --shape b=1 --shape b=2 --shape b=3", "either one, or 3"),
        ("MODEL --precision int8", "precision must be"),
        ("MODEL --pin sine=gpu:7", "matches no device"),
        ("MODEL --pin nothing=numpy", "matches no op"),
        ("MODEL --threads 0", "threads"),
        ("MODEL --tolerance z=1", "no output 'z'"),
        ("MODEL --save model.onnx", "must end in .json"),
    ],
)
def test_a_bad_option_is_refused(command, fakes, model, line, message):
    assert command("bench", *(model if x == "MODEL" else x for x in line.split())) == 2
    assert message in command.err


PLUGIN = """
import os, pathlib, time
from tensorspan.backend import Backend, hookimpl
from tensorspan_numpy.device import NumpyDevice

class Dying(NumpyDevice):
    def compile(self, program):
        os._exit(7)

class Doomed(Backend):
    name = "doomed"
    def devices(self):
        return [Dying()]

@hookimpl
def tensorspan_backend():
    return Doomed()

@hookimpl
def tensorspan_peers():
    return {path.stem: path for path in pathlib.Path(__file__).parent.glob("peers/*.py")}
"""
PEER = """
import sys, time

class Engine:
    version = "1.0"

    def __init__(self, path, outputs, **_):
        print("chatter on standard output")
        assert "tensorspan" not in sys.modules
        self.calls = 0

    def run(self, feeds):
        self.calls += 1
        return {}
"""
PEERS = {
    "wrong": "[feeds['x']]",
    "raises": "[1 / (5 - self.calls)]",
    "hangs": "time.sleep(600)",
}


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Installs a backend whose process dies, and the peers of `PEERS`."""
    (tmp_path / "doomed.py").write_text(PLUGIN)
    (tmp_path / "peers").mkdir()
    for name, result in PEERS.items():
        (tmp_path / f"peers/{name}.py").write_text(PEER.format(result))
    (info := tmp_path / "doomed-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: doomed\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tensorspan]\ndoomed = doomed\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("TENSORSPAN_DISABLE", "opencl,dask")
    loading = functools.cache(discovery._load_plugins.__wrapped__)
    monkeypatch.setattr(discovery, "_load_plugins", loading)


@pytest.mark.slow
def test_a_contender_that_dies_costs_only_its_own_row(command, plugin, model):
    peers = "--peer wrong --peer raises --peer onnxruntime".split()
    report = command.json("bench", model, "--seconds", 0, "-d", "doomed,numpy", *peers, status=1)
    assert column(report, "device", "status", "note") == [
        ("doomed:0", "failed", "its process died (exit status 7)"),
        ("numpy:0", "ok", ""),
        ("wrong", "mismatch", "'y' differs from numpy's"),
        ("raises", "failed", "ZeroDivisionError: division by zero"),
        ("onnxruntime", "ok", ""),
    ]
    assert report["devices"]["wrong"] == "1.0"
    assert report["results"][1]["peak_bytes"] > 2**20


@pytest.mark.slow
def test_a_contender_that_hangs_costs_only_its_own_row(command, plugin, model):
    line = "-d numpy --peer hangs --timeout 2".split()
    assert column(command.json("bench", model, *QUICK, *line, status=1), "status", "note") == [
        ("ok", ""),
        ("failed", "it gave no answer in 2 s"),
    ]
