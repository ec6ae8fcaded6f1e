"""What the compiler makes of programs, counted without a driver."""

import functools
import math
import operator
from dataclasses import replace

import numpy as np
import pytest

from tensorspan.backend import Array, trace
from tensorspan.backend import composites as c
from tensorspan.backend import primitives as p
from tensorspan.backend.sizes import Symbols
from tensorspan_opencl.codegen import ptx
from tensorspan_opencl.compiler.launches import plan_launches
from tensorspan_opencl.compiler.lowering import lower
from tensorspan_opencl.compiler.memory_plan import plan_memory
from tensorspan_opencl.compiler.templates import program_text
from tensorspan_opencl.target import Target

CPU = Target(gpu=False, units=2, width=16, group_size=1, local_bytes=2**20, max_arguments=128)
GPU = Target(gpu=True, units=132, width=4, group_size=256, local_bytes=49152, max_arguments=128)
SAME = {"strides": (1, 1), "dilations": (1, 1), "padding": ((1, 1), (1, 1))}
POOL = {"window": (3, 3), "strides": (2, 2), "padding": SAME["padding"]}

on_both = pytest.mark.parametrize("target", [CPU, GPU], ids=["cpu", "gpu"])


def lowered(target, function, shapes, dtype="float32"):
    return lower(trace(function, *(Array(dtype, shape) for shape in shapes)), target)


def launches_of(target, *program):
    return plan_launches(lowered(target, *program), target)


def turned(x):
    return x.transpose([1, 0])


def mean(x):
    return p.reduce_sum(x, [-1], keepdims=True) / x.shape[-1]


def gelu(x):
    return 0.5 * x * (1 + p.tanh(0.7978846 * (x + 0.044715 * p.power(x, 3))))


def layer_norm(x, scale, offset):
    centred = x - mean(x)
    return centred * p.rsqrt(mean(centred * centred) + 1e-5) * scale + offset


def dense(x, weights, bias):
    return p.maximum(p.matmul(x, weights) + bias, 0)


def conv(x, filters):
    return c.conv2d(x, filters, groups=x.shape[3] // filters.shape[2], **SAME)


def adam(*arrays):
    results = []
    for weights, first, second, grad in zip(*[iter(arrays)] * 4, strict=True):
        first, second = first + 0.1 * (grad - first), second + 0.001 * (grad * grad - second)
        results += [weights - 0.01 * first / (p.sqrt(second) + 1e-8), first, second]
    return results


ONE_KERNEL = {
    "gelu": (gelu, [(512, 300)]),
    "movement": (lambda x, y: p.concat([turned(x)[::2], p.pad(y, [(0, 0), (1, 2)])], 0) + 1,
                 [(40, 30), (7, 37)]),
    "into a sum": (lambda x, y: p.reduce_sum(p.exp(turned(x) - y), [1]), [(300, 512), (300,)]),
    "softmax": (c.softmax, [(512, 1000)]),
    "softmax of long rows": (c.softmax, [(8192, 8191)]),
    "layer norm": (layer_norm, [(4, 128, 768), (768,), (768,)]),
    "layer norm of long rows": (layer_norm, [(8192, 8192), (8192,), (8192,)]),
    "dense": (lambda x, w, b: gelu(dense(x, turned(w), b)), [(256, 300), (512, 300), (512,)]),
    "residual": (lambda x, f, b: p.maximum(conv(x, f) + b + x, 0),
                 [(8, 28, 28, 32), (3, 3, 32, 32), (32,)]),
    "depthwise": (lambda x, f, b: conv(x, f) * b, [(8, 28, 28, 32), (3, 3, 1, 32), (32,)]),
    "pooling": (lambda x: c.max_pool(x, **POOL) * 2, [(8, 28, 28, 32)]),
    "optimizer": (adam, [s for s in [(784, 512), (512,), (512, 10), (10,)] for _ in range(4)]),
}  # fmt: skip


@on_both
@pytest.mark.parametrize("name", ONE_KERNEL)
def test_is_one_kernel(target, name):
    """Only a CPU stores the padded image of a plain convolution, in a kernel of its own."""
    pads_first = name == "residual" and not target.gpu
    assert len(launches_of(target, *ONE_KERNEL[name])) == 1 + pads_first


def dense_gradients(x, weights, grad):
    return p.matmul(turned(x), grad), p.matmul(grad, turned(weights)), p.reduce_sum(grad, [0])


def test_the_gradients_of_a_small_layer_share_a_launch():
    assert len(launches_of(GPU, dense_gradients, [(256, 512), (512, 256), (256, 256)])) == 1


BY_BATCH = {
    "vector": (gelu, lambda n: [(n,)]),
    "bias": (operator.add, lambda n: [(n, 64, 64, 3), (3,)]),
    "softmax": (c.softmax, lambda n: [(n, 10)]),
    "layer norm": (layer_norm, lambda n: [(n, 128, 768), (768,), (768,)]),
    "mean": (lambda x: p.reduce_sum(x) / x.size, lambda n: [(n, 1001)]),
    "bias gradient": (lambda x: p.reduce_sum(x, [0, 1, 2]), lambda n: [(n, 7, 7, 64)]),
    "transpose": (turned, lambda n: [(n, 100)]),
    "dense": (dense, lambda n: [(n, 784), (784, 512), (512,)]),
    "gradients": (dense_gradients, lambda n: [(n, 512), (512, 256), (n, 256)]),
    "convolution": (conv, lambda n: [(n, 28, 28, 64), (3, 3, 64, 64)]),
    "filter gradient": (
        functools.partial(c.conv2d_filter_grad, window=(3, 3), groups=1, **SAME),
        lambda n: [(n, 14, 14, 32), (n, 14, 14, 64)],
    ),
}


@on_both
@pytest.mark.parametrize("name", BY_BATCH)
def test_few_plans_serve_all_batch_sizes(target, name):
    plans = []
    for batch in range(2, 4097):
        if not any(guards_hold(batch) for guards_hold in plans):
            symbols = Symbols([batch])
            sized_sources(target, symbols, *BY_BATCH[name])
            plans.append(symbols.guard_function())
    assert len(plans) <= 3


def sized_sources(target, symbols, function, shapes, dtype="float32"):
    program = trace(function, *(Array(dtype, shape) for shape in shapes(*symbols.sizes)))
    graph = lower(replace(program, sizes=symbols.sizes), target)
    return [launch.source() for launch in plan_launches(graph, target)]


@on_both
@pytest.mark.parametrize("name", BY_BATCH)
def test_similar_sizes_give_the_same_source(target, name):
    first, second = (sized_sources(target, Symbols([n]), *BY_BATCH[name]) for n in (3, 16))
    assert first == second


@pytest.mark.parametrize("shapes", [lambda n: [(n, 512), (512, 512)], lambda n: [(512, n), (n, n)]])
def test_varying_sizes_keep_the_tensor_cores(shapes):
    target = replace(GPU, tensor_cores=True)
    assert "mma.sync" in program_text(sized_sources(target, Symbols([40]), p.matmul, shapes, "f2"))


def chain(length):
    return lambda x: functools.reduce(lambda y, i: y * (i + 0.5), range(length), x)


LARGE = {
    "sum": (lambda *terms: sum(terms[1:], terms[0]), [(5,)] * 500),
    "concat": (lambda *parts: p.concat(parts, 1), [(3, 5)] * 500),
    "fused chain": (lambda *xs: functools.reduce(lambda y, x: p.tanh(y) * x, xs), [(5,)] * 500),
    "gathers": (
        lambda x, *picks: sum((p.gather(x, i.astype(np.int32), 2) for i in picks), x),
        [(8, 64, 512)] + [(512,)] * 200,
    ),
    "gather into long rows": (
        lambda x, i: c.softmax(p.gather(x, i.astype(np.int32), 1) * p.gather(x[0], p.iota(16_001))),
        [(8, 100), (16_001,)],
    ),
    "unstack": (lambda x: [x[i] for i in range(500)], [(500, 5)]),
    "stack": (lambda *parts: p.concat([x[None] for x in parts], 0), [(5,)] * 6000),
    "chain": (chain(5000), [(5,)]),
    "deep chain": (chain(50_000), [(5,)]),
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.slow] * (x in ("stack", "deep chain"))) for x in LARGE],
)
def test_a_large_program_has_few_kernels_of_few_arguments(name):
    launches = launches_of(GPU, *LARGE[name])
    assert max(len(launch.arguments) for launch in launches) <= GPU.max_arguments
    assert len({launch.source().name for launch in launches}) <= 6


@on_both
@pytest.mark.parametrize(("rows", "kind"), [(2**14, "int"), (2**15 + 1, "long")])
def test_positions_are_long_only_where_they_must_be(target, rows, kind):
    first, *_ = launches_of(target, lambda x: p.reduce_sum(x, [1]), [(rows, 2**16)], "int8")
    assert f"{kind} group = " in first.source().text


@on_both
def test_a_chain_of_layers_takes_turns_in_two_buffers(target):
    shape = (8, 28, 28, 32)
    program = lowered(
        target, lambda x, *each: functools.reduce(conv, each, x), [shape] + [(3, 3, 32, 32)] * 9
    )
    plan = plan_memory(program, plan_launches(program, target))
    padded = shape if target.gpu else (8, 30, 30, 32)
    assert plan.scratch_sizes == [4 * math.prod(padded), 4 * math.prod(shape)]


@pytest.mark.parametrize(
    ("features", "dtype", "instruction"),
    [
        ({}, np.float16, "fma("),
        ({"tensor_cores": True}, np.float16, "mma.sync"),
        ({"tensor_cores": True, "warp_groups": True}, np.float16, "wgmma.mma_async"),
        ({"tensor_cores": True, "warp_groups": True}, np.float32, "fma("),
    ],
)
def test_only_float16_goes_to_tensor_cores(features, dtype, instruction):
    (launch,) = launches_of(replace(GPU, **features), p.matmul, [(2048, 2048)] * 2, dtype)
    text = program_text([launch.source()])
    assert instruction in text
    assert ("__asm__" in text) == (instruction != "fma(")
    assert ptx.needs_second_build(text) == ("wgmma" in instruction)
