"""No kernel asks for more local memory than a small GPU has. This needs no driver."""

import functools
import re
from dataclasses import replace

import numpy as np
import pytest

from tensorspan.backend import Array, trace, transformer_ops
from tensorspan.backend import composites as c
from tensorspan.backend import primitives as p
from tensorspan_opencl.compiler.launches import plan_launches
from tensorspan_opencl.compiler.lowering import lower
from tensorspan_opencl.target import Target

GPU = Target(gpu=True, units=16, width=4, group_size=256, local_bytes=2**15, max_arguments=128)
DECLARATION = re.compile(r"__local u?([a-z]+)(\d*) \w+\[(\d+)\]")
SIZES = {"char": 1, "short": 2, "half": 2, "int": 4, "float": 4, "long": 8, "double": 8}
ALONG_ROWS = {
    "cumsum": functools.partial(p.cumsum, axis=1),
    "cumprod": functools.partial(p.cumprod, axis=1),
    "argmax": functools.partial(p.argmax, axis=1),
    "argsort": p.argsort,
    "sum": lambda x: p.reduce_sum(x, [1]),
    "matmul": lambda x: p.matmul(x, x.transpose([1, 0])),
    "scatter": lambda x: p.scatter(x, x[:, 0].astype(np.int32), x, combine="add"),
    "softmax": lambda x: c.softmax(x.astype(np.float64)),
}


@pytest.fixture(params=[2**14, 2**15])
def target(request):
    return replace(GPU, local_bytes=request.param)


def local_bytes(target, function, *arrays):
    """Return the most local memory that any of the function's kernels declares."""
    launches = plan_launches(lower(trace(function, *arrays), target), target)
    return max(
        sum(SIZES[kind] * int(lanes or 1) * int(count) for kind, lanes, count in declarations)
        for declarations in (DECLARATION.findall(x.source().text) for x in launches)
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("name", ALONG_ROWS)
def test_ops_along_rows(target, name, dtype):
    shapes = [(1, 300_000), (6, 300), (512, 4096), (70_000, 8)]
    used = [local_bytes(target, ALONG_ROWS[name], Array(dtype, shape)) for shape in shapes]
    assert 0 < max(used) <= target.local_bytes


@pytest.mark.parametrize("rows", [1, 4, 512])
@pytest.mark.parametrize("depth", [64, 256])
def test_attention(target, rows, depth):
    query, keys = (Array(np.float32, (1, 4, length, depth)) for length in (rows, 1024))
    attention = functools.partial(transformer_ops.attention, scale=1.0)
    used = local_bytes(target, attention, query, keys, keys, Array(np.int32, (1,)))
    assert 0 < used <= target.local_bytes


@pytest.mark.parametrize("rows", [1, 8, 512])
@pytest.mark.parametrize("depth", [576, 4096])
def test_packed_weights(target, rows, depth):
    x, scales = Array(np.float32, (rows, depth)), Array(np.float32, (1024, depth // 32))
    packed = Array(np.uint8, (*scales.shape, 16))
    product = functools.partial(transformer_ops.packed_matmul, bits=4)
    assert 0 < local_bytes(target, product, x, packed, scales) <= target.local_bytes
