"""The large workloads on a GPU: ours through OpenCL, PyTorch and JAX on CUDA, and tinygrad."""

import numpy as np
import pytest

import tensorspan as ts
from benchmarks.conftest import OURS
from benchmarks.contest import Contest, peer
from tensorspan.tools.workloads import LARGE

FEED = "a 256 MiB feed from numpy"


@pytest.fixture(scope="module", params=LARGE)
def contest(request):
    return Contest(LARGE[request.param])


def test_ours(gpu, contest, measure):
    contest.enter_ours(measure, gpu)


def test_torch_eager(gpu, contest, measure):
    contest.enter(measure, "PyTorch eager", peer("torch", "pytorch")(contest))


def test_torch_channels_last(gpu, contest, measure):
    if all(x.ndim != 4 for x in contest.inputs.values()):
        pytest.skip("the workload has no images")
    runner = peer("torch", "pytorch")(contest, channels_last=True)
    contest.enter(measure, "PyTorch channels last", runner)


def test_torch_compile(gpu, contest, measure):
    contest.enter(measure, "torch.compile", peer("torch", "pytorch")(contest, compiled=True))


def test_jax(gpu, contest, measure):
    contest.enter(measure, "JAX", peer("jax", "jax_jit")(contest))


@pytest.fixture(scope="module")
def large_array():
    return np.random.default_rng(0).standard_normal((8192, 8192), np.float32)


def test_feed_ours(gpu, large_array, measure):
    with ts.Session(graph=ts.Graph(), devices=[gpu]) as session:
        x = ts.placeholder(ts.float32, large_array.shape)
        largest = ts.reduce_max(x)
        assert session.run(largest, {x: large_array}) == large_array.max()
        measure(FEED, OURS, lambda: session.run(largest, {x: large_array}))


def test_feed_torch(gpu, large_array, measure):
    torch = pytest.importorskip("torch")

    def copy():
        tensor = torch.from_numpy(large_array).cuda()
        torch.cuda.synchronize()
        return tensor

    assert copy().max().item() == large_array.max()
    measure(FEED, "PyTorch eager", copy)


# This comes last: once tinygrad has run beside PyTorch, `torch.compile`'s launches fail.
@pytest.mark.parametrize("name", LARGE)
def test_tinygrad(gpu, name, measure):
    runner = peer("tinygrad", "tinygrad_opencl")
    contest = Contest(LARGE[name])
    contest.enter(measure, "tinygrad", runner(contest, gpu))
