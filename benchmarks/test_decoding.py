"""Generating one token at a time, while the past grows.

On a CPU, SmolLM2 runs with default placement beside onnxruntime with its default settings. The
folder that `TENSORSPAN_ONNX_MODELS` names holds:

- `smollm2/model.onnx`: `HuggingFaceTB/SmolLM2-135M-Instruct`, exported with its past
- `smollm2-q4/model.onnx`: the same after onnxruntime's `MatMulNBitsQuantizer`, in blocks of 32

On a GPU, the models of `decoders` run beside PyTorch. Ours is timed with NVIDIA's instructions, and
again with only the kernels that any GPU can run. `-k "not compile"` leaves out the slow build of
`torch.compile`.
"""

import dataclasses
import importlib

import numpy as np
import pytest

import tensorspan as ts
from benchmarks import decoders
from benchmarks.conftest import OURS
from benchmarks.decoders import TOKENS, Decoder
from tensorspan_opencl.runtime import drivers

PROMPT = 128
GPT2 = Decoder(
    is_llama=False,
    dtype="float32",
    layers=12,
    heads=12,
    width=768,
    hidden=3072,
    vocabulary=50257,
    past=200,
)
LLAMA = Decoder(
    is_llama=True,
    dtype="float16",
    layers=32,
    heads=32,
    width=4096,
    hidden=11008,
    vocabulary=32000,
    past=2000,
)
GPU_ROWS = {
    "GPT-2 small, float32": GPT2,
    "Llama 7B, float16": LLAMA,
    "Llama 7B, 4 bits": dataclasses.replace(LLAMA, is_packed=True),
}
# The most that the logits may differ from the peer's, relative to their norm.
TOLERANCES = {"float32": 2e-4, "float16": 3e-2}


class OnnxGenerator:
    """Each call feeds a token and returns the logits. The past stays in `OrtValue`s."""

    def __init__(self, library, session):
        self._session, self._value = session, library.OrtValue.ortvalue_from_numpy
        inputs = [x for x in session.get_inputs() if x.name.startswith("past")]
        self._names, self._count = [x.name for x in inputs], 0
        self._ids = np.random.default_rng(0).integers(100, 30000, (1, PROMPT + TOKENS))
        empty = [self._value(np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32)) for x in inputs]
        _, *self._first = self._run(0, PROMPT, empty)

    def __call__(self):
        step, self._count = self._count % TOKENS, self._count + 1
        past = self._past if step else self._first
        logits, *self._past = self._run(PROMPT + step, PROMPT + step + 1, past)
        return logits.numpy()

    def _run(self, start, stop, past):
        feed = {
            "input_ids": self._value(self._ids[:, start:stop]),
            "attention_mask": self._value(np.ones((1, stop), np.int64)),
            "position_ids": self._value(np.arange(start, stop)[None]),
        }
        feed.update(zip(self._names, past, strict=True))
        return self._session.run_with_ort_values(None, feed)


def assert_close(found, expected, dtype):
    found, expected = (np.asarray(x).astype(np.float64) for x in (found, expected))
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    assert error <= TOLERANCES[dtype], f"the logits are off by {error:.2g}"


@pytest.mark.parametrize(
    ("name", "row"), [("smollm2", "SmolLM2"), ("smollm2-q4", "SmolLM2, 4 bits")], ids=["32", "4"]
)
def test_cpu(onnx_model, measure_in_turns, name, row):
    onnxruntime, path = pytest.importorskip("onnxruntime"), onnx_model(name)
    session = ts.onnx.InferenceSession(path)
    peer = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    ours, theirs = OnnxGenerator(ts.onnx, session), OnnxGenerator(onnxruntime, peer)
    for _ in range(TOKENS):
        assert_close(ours(), theirs(), "float32")
    while not session.session.last_run.settled:
        ours()
    measure_in_turns(f"{row}, a token after {PROMPT}", {OURS: ours, "onnxruntime": theirs})


class Contest:
    """One model on a GPU. Each contender must end its first `TOKENS` as eager PyTorch does."""

    def __init__(self, title, model, torch_device):
        pytest.importorskip("torch")
        self.title, self.model = f"{title}, a token after {model.past}", model
        peers = importlib.import_module("benchmarks.peers.pytorch_decoders")
        self.peer = peers.Generator(model, torch_device)
        self.expected = self._last_logits(self.peer)

    def _last_logits(self, generator):
        for _ in range(TOKENS):
            generator()
        return generator.logits.cpu() if generator is self.peer else generator.logits

    def enter(self, measure, contender, generator):
        assert_close(self._last_logits(generator), self.expected, self.model.dtype)
        measure(self.title, contender, generator)


@pytest.fixture(scope="module", params=GPU_ROWS)
def contest(request, gpu):
    return Contest(request.param, GPU_ROWS[request.param], "cuda")


@pytest.mark.parametrize("contender", [OURS, "portable"])
def test_gpu(gpu, contest, measure, monkeypatch, contender):
    if contender == "portable":
        monkeypatch.setenv(drivers.PORTABLE_VARIABLE, "1")
        monkeypatch.setattr(gpu, "target", drivers.target_of(gpu._device))
    with ts.Session(graph=ts.Graph(), devices=[gpu], fallback=False) as session:
        generator = decoders.Generator(contest.model, session, gpu)
        contest.enter(measure, contender, generator)
        weights, launches = generator.weight_bytes / 1e9, session.last_run.launches
        print(f"\n{contest.title}: {weights:.2f} GB of weights, {launches} launches")


@pytest.mark.parametrize("contender", ["eager", "CUDA graph", "torch.compile"])
def test_gpu_peer(contest, measure, contender):
    if contest.model.is_packed:
        pytest.skip("this row is compared with our own float16")
    contest.peer.use(contender)
    contest.enter(measure, contender, contest.peer)
