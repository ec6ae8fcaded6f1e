"""One function, written for tensorspan and for PyTorch, and timed on a GPU.

Ours is timed with NVIDIA's own instructions, and again with only the kernels that any GPU can run.
PyTorch is timed eagerly, as a replayed CUDA graph, and compiled.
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
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True

CONTENDERS = [OURS, "portable", "eager", "CUDA graph", "torch.compile"]
# The most that a result may differ from PyTorch's float64, relative to its norm.
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 5e-3, "bfloat16": 1e-2}


@dataclass(frozen=True)
class Indices:
    """An input of `count` random int32 indices below `limit`."""

    count: int
    limit: int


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

        def drawn(shape, spread=1):
            if isinstance(shape, Indices):
                return random.integers(shape.limit, size=shape.count, dtype=np.int32)
            return (random.standard_normal(shape, np.float32) * spread).astype(dtype)

        return [*map(drawn, self.inputs), *(drawn(x, x[0] ** -0.5) for x in self.weights)]


def as_cuda_graph(function, tensors):
    function(*tensors)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function(*tensors)

    def replay(*_):
        graph.replay()
        return result

    return replay


def _tensor(array, dtype=None):
    """Copy `array` to the GPU for PyTorch. Floats become `dtype`, or else float64."""
    if array.dtype.kind == "i":
        return torch.from_numpy(array).cuda()
    wide = array if array.dtype.itemsize > 2 else array.astype(np.float32)
    return torch.from_numpy(wide).cuda().to(getattr(torch, dtype or "float64"))


class Contest:
    def __init__(self, row, gpu):
        self.row, self.gpu, self.arrays = row, gpu, row.arrays()
        self.tensors = [_tensor(x, row.dtype) for x in self.arrays]
        self.expected = row.theirs(*map(_tensor, self.arrays)).double()
        torch.cuda.empty_cache()

    def enter(self, contender, measure, monkeypatch):
        """Check the result of one of `CONTENDERS`, and then time it."""
        if contender == "portable":
            monkeypatch.setenv(drivers.PORTABLE_VARIABLE, "1")
            monkeypatch.setattr(self.gpu, "target", drivers.target_of(self.gpu._device))
        with ts.Session(graph=ts.Graph(), devices=[self.gpu], fallback=False) as session:
            is_ours = contender in (OURS, "portable")
            call = self._ours(session) if is_ours else self._theirs(contender)
            found = _tensor(np.asarray(call())) if is_ours else call()
            error = float((found - self.expected).norm() / self.expected.norm())
            assert error <= TOLERANCES[self.row.dtype], f"{contender} is off by {error:.2g}"
            measure(self.row.title, contender, call)

    def _ours(self, session):
        inputs, weights = self.arrays[: len(self.row.inputs)], self.arrays[len(self.row.inputs) :]
        feed = {ts.placeholder(x.dtype, x.shape): session.put(x, self.gpu) for x in inputs}
        result = self.row.ours(*feed, *map(ts.constant, weights))
        call = functools.partial(session.run, result, feed, download=False)
        for _ in range(2):
            call()
        while not session.last_run.settled:
            call()
        return call

    def _theirs(self, contender):
        function = self.row.theirs
        if contender == "torch.compile":
            torch.compiler.reset()
            function = torch.compile(function, dynamic=False)
        elif contender == "CUDA graph":
            function = as_cuda_graph(function, self.tensors)

        def call():
            result = function(*self.tensors)
            torch.cuda.synchronize()
            return result

        return call
