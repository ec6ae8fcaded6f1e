"""The work of transformers on a GPU, against PyTorch at its best.

Each row is one function, written once for tensorspan and once for PyTorch. Ours is timed with
NVIDIA's matrix instructions, and again with only the kernels that any GPU can run.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

import tensorspan as ts
from benchmarks.conftest import OURS
from tensorspan_opencl.runtime import drivers

torch = pytest.importorskip("torch")
functional = torch.nn.functional
torch.backends.cuda.matmul.allow_tf32 = False

# The most that a result may differ from PyTorch's float64, relative to its norm.
TOLERANCES = {"float32": 1e-5, "float16": 5e-3, "bfloat16": 1e-2}
WIDTH, HEADS, LAYERS = 768, 12, 12


@dataclass(frozen=True)
class Row:
    """Both functions take the inputs, and then the weights, which are constants for us."""

    title: str
    dtype: str
    ours: Callable
    theirs: Callable
    inputs: list
    weights: tuple = ()

    def arrays(self):
        random, dtype = np.random.default_rng(0), getattr(ml_dtypes, self.dtype, self.dtype)
        inputs = [random.standard_normal(x, np.float32) for x in self.inputs]
        weights = [random.standard_normal(x, np.float32) / x[0] ** 0.5 for x in self.weights]
        return [x.astype(dtype) for x in inputs + weights]


def attention(dtype, *shape):
    return Row(
        f"causal attention, {dtype}, {'×'.join(map(str, shape))}",
        dtype,
        functools.partial(ts.nn.scaled_dot_product_attention, is_causal=True),
        functools.partial(functional.scaled_dot_product_attention, is_causal=True),
        [shape] * 3,
    )


def attention_to_past(heads, key_heads, past):
    return Row(
        f"one query, float16, {heads} heads on {key_heads}×{past}×128",
        "float16",
        ts.nn.scaled_dot_product_attention,
        functools.partial(functional.scaled_dot_product_attention, enable_gqa=True),
        [(1, heads, 1, 128), *[(1, key_heads, past, 128)] * 2],
    )


def matmul(dtype, rows):
    title = f"{dtype} matmul {rows}×4096×11008"
    return Row(title, dtype, ts.matmul, torch.matmul, [(rows, 4096)], ((4096, 11008),))


def our_encoder(batch, x, *weights):
    """BERT's layers, with attention spelled out as an exported model has it."""
    remaining = iter(weights)

    def dense(x):
        return ts.matmul(x, next(remaining)) + next(remaining)

    def norm(x):
        wide = ts.cast(x, ts.float32)
        centred = wide - ts.reduce_mean(wide, 1, keepdims=True)
        normal = centred * ts.rsqrt(ts.reduce_mean(ts.square(centred), 1, keepdims=True) + 1e-5)
        return ts.cast(normal, x.dtype) * next(remaining) + next(remaining)

    for _ in range(LAYERS):
        query, key, value = (
            ts.transpose(ts.reshape(dense(x), [batch, -1, HEADS, 64]), [0, 2, 1, 3]) for _ in "qkv"
        )
        mixed = ts.matmul(ts.nn.softmax(ts.matmul(query, key, transpose_b=True) / 8), value)
        x = norm(x + dense(ts.reshape(ts.transpose(mixed, [0, 2, 1, 3]), [-1, WIDTH])))
        hidden = dense(x)
        x = norm(x + dense(hidden * 0.5 * (1 + ts.erf(hidden * 0.5**0.5))))
    return x


def their_encoder(batch, x, *weights):
    remaining = iter(weights)

    def dense(x):
        matrix = next(remaining)
        return torch.addmm(next(remaining), x, matrix)

    def norm(x):
        return functional.layer_norm(x, [WIDTH], next(remaining), next(remaining))

    for _ in range(LAYERS):
        heads = [dense(x).reshape(batch, -1, HEADS, 64).transpose(1, 2) for _ in "qkv"]
        mixed = functional.scaled_dot_product_attention(*heads)
        x = norm(x + dense(mixed.transpose(1, 2).reshape(-1, WIDTH)))
        x = norm(x + dense(functional.gelu(dense(x))))
    return x


def bert(batch, length):
    square, norm = [(WIDTH, WIDTH), (WIDTH,)], [(WIDTH,)] * 2
    mlp = [(WIDTH, 4 * WIDTH), (4 * WIDTH,), (4 * WIDTH, WIDTH), (WIDTH,)]
    return Row(
        f"BERT-base's layers, float16, {batch}×{length}",
        "float16",
        functools.partial(our_encoder, batch),
        functools.partial(their_encoder, batch),
        [(batch * length, WIDTH)],
        tuple(square * 4 + norm + mlp + norm) * LAYERS,
    )


ROWS = [
    attention("float16", 8, 12, 512, 64),
    attention("float16", 2, 32, 4096, 128),
    attention("float32", 4, 12, 2048, 64),
    attention_to_past(32, 32, 2000),
    attention_to_past(32, 8, 8000),
    *(matmul(dtype, rows) for dtype in ("float16", "bfloat16") for rows in (1, 16, 512)),
    bert(1, 128),
    bert(16, 512),
]


class Contest:
    def __init__(self, row):
        self.row, self.arrays = row, row.arrays()
        wide = [torch.from_numpy(x.astype(np.float32)).cuda() for x in self.arrays]
        self.tensors = [x.to(getattr(torch, row.dtype)) for x in wide]
        self.expected = row.theirs(*(x.double() for x in wide))
        torch.cuda.empty_cache()

    def enter(self, measure, contender, call):
        found = call()
        if not torch.is_tensor(found):
            found = torch.from_numpy(np.asarray(found).astype(np.float32)).cuda()
        error = float((found - self.expected).norm() / self.expected.norm())
        assert error <= TOLERANCES[self.row.dtype], f"{contender} is off by {error:.2g}"
        measure(self.row.title, contender, call)


@pytest.fixture(scope="module", params=ROWS, ids=lambda row: row.title)
def contest(request, gpu):
    return Contest(request.param)


@pytest.mark.parametrize("contender", [OURS, "portable"])
def test_ours(gpu, contest, measure, monkeypatch, contender):
    if contender == "portable":
        monkeypatch.setenv(drivers.PORTABLE_VARIABLE, "1")
        monkeypatch.setattr(gpu, "target", drivers.target_of(gpu._device))
    row, count = contest.row, len(contest.row.inputs)
    with ts.Session(graph=ts.Graph(), devices=[gpu], fallback=False) as session:
        feed = {
            ts.placeholder(x.dtype, x.shape): session.put(x, gpu) for x in contest.arrays[:count]
        }
        result = row.ours(*feed, *map(ts.constant, contest.arrays[count:]))
        contest.enter(measure, contender, lambda: session.run(result, feed, download=False))


def as_cuda_graph(function, tensors):
    function(*tensors)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function(*tensors)

    def replay(*_):
        graph.replay()
        return result

    return replay


@pytest.mark.parametrize("contender", ["eager", "CUDA graph", "torch.compile"])
def test_torch(contest, measure, contender):
    function, tensors = contest.row.theirs, contest.tensors
    if contender == "torch.compile":
        torch.compiler.reset()
        function = torch.compile(function, dynamic=False)
    elif contender == "CUDA graph":
        function = as_cuda_graph(function, tensors)

    def call():
        result = function(*tensors)
        torch.cuda.synchronize()
        return result

    contest.enter(measure, contender, call)
