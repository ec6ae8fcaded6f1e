"""The work of transformers on a GPU, against PyTorch at its best."""

import functools

import pytest

import tensorspan as ts
from benchmarks.against_torch import CONTENDERS, Contest, Row, torch

functional = torch.nn.functional
WIDTH, HEADS, LAYERS = 768, 12, 12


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


@pytest.fixture(scope="module", params=ROWS, ids=lambda row: row.title)
def contest(request, gpu):
    return Contest(request.param, gpu)


@pytest.mark.parametrize("contender", CONTENDERS)
def test_on_a_gpu(contest, contender, measure, monkeypatch):
    contest.enter(contender, measure, monkeypatch)
