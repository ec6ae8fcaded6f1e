"""Single ops on a GPU, against PyTorch at its best: sampling, indexing, layers."""

import functools

import pytest

import tensorspan as ts
from benchmarks.against_torch import CONTENDERS, Contest, Indices, Row, torch


def plain(title, ours, theirs, *inputs):
    return Row(title, "float32", ours, theirs, [*inputs])


def convolution(title, dtype, shape, depthwise=False):
    """PyTorch gets the same memory, which it calls channels last."""
    channels = shape[-1]
    ours = ts.nn.depthwise_conv2d if depthwise else ts.nn.conv2d

    @functools.cache
    def turned(filters):
        turned = filters.permute((2, 3, 0, 1) if depthwise else (3, 2, 0, 1))
        return turned.contiguous(memory_format=torch.channels_last)

    def theirs(x, filters):
        groups = channels if depthwise else 1
        image = torch.conv2d(x.permute(0, 3, 1, 2), turned(filters), padding=1, groups=groups)
        return image.permute(0, 2, 3, 1)

    return Row(
        f"{title} 3×3, {'×'.join(map(str, shape))}",
        dtype,
        lambda x, filters: ours(x, filters, [1, 1, 1, 1], "SAME"),
        theirs,
        [shape],
        ((3, 3, channels, 1 if depthwise else channels),),
    )


def lstm(batch, steps, depth, units):
    """The peer is cuDNN. TensorFlow orders the gates i, j, f, o, and PyTorch i, f, j, o."""

    def ours(x, kernel, bias):
        def given(name, **_):
            return kernel if name.endswith("kernel") else bias

        with ts.variable_scope("given", custom_getter=given):
            cell = ts.nn.rnn_cell.BasicLSTMCell(units, forget_bias=0)
            return ts.nn.dynamic_rnn(cell, x, dtype=x.dtype)[0]

    @functools.cache
    def layer(kernel, bias):
        made = torch.nn.LSTM(depth, units, batch_first=True).to(kernel).requires_grad_(False)
        both = torch.cat([kernel, bias[None]]).unflatten(1, (4, units))[:, [0, 2, 1, 3]].flatten(1)
        parts = both[:depth].T, both[depth:-1].T, both[-1], both[-1] * 0
        for parameter, part in zip(made.parameters(), parts, strict=True):
            parameter.copy_(part)
        return made

    return Row(
        f"dynamic_rnn with an LSTM, {batch}×{steps}×{depth} to {units}",
        "float32",
        ours,
        lambda x, *weights: layer(*weights)(x)[0],
        [(batch, steps, depth)],
        ((depth + units, 4 * units), (4 * units,)),
    )


ROWS = [
    plain(
        "top_k, 50 of 64×50,257",
        lambda x: ts.nn.top_k(x, 50).values,
        lambda x: x.topk(50).values,
        (64, 50257),
    ),
    plain("sort of 4 million", ts.sort, lambda x: x.sort().values, (2**22,)),
    plain("cumsum of 16 million", ts.cumsum, lambda x: x.cumsum(0), (2**24,)),
    plain("cumsum of 4096², rows", lambda x: ts.cumsum(x, 1), lambda x: x.cumsum(1), (4096, 4096)),
    plain("argmax 256×50,257", lambda x: ts.argmax(x, 1), lambda x: x.argmax(1), (256, 50257)),
    plain("softmax 32×128,256", ts.nn.softmax, lambda x: x.softmax(1), (32, 128256)),
    plain(
        "gather of 65,536 rows of 768",
        ts.gather,
        lambda x, indices: x.index_select(0, indices),
        (50257, 768),
        Indices(65536, 50257),
    ),
    plain(
        "4 million summed into 256 segments",
        lambda x, indices: ts.unsorted_segment_sum(x, indices, 256),
        lambda x, indices: x.new_zeros(256).index_add_(0, indices, x),
        (2**22,),
        Indices(2**22, 256),
    ),
    convolution("depthwise", "float32", (32, 56, 56, 144), depthwise=True),
    convolution("float16 conv", "float16", (32, 56, 56, 64)),
    convolution("float16 conv", "float16", (32, 14, 14, 256)),
    Row("float64 matmul 2048³", "float64", ts.matmul, torch.matmul, [(2048, 2048)] * 2),
    lstm(64, 100, 256, 512),
]


@pytest.fixture(scope="module", params=ROWS, ids=lambda row: row.title)
def contest(request, gpu):
    return Contest(request.param, gpu)


@pytest.mark.parametrize("contender", CONTENDERS)
def test_on_a_gpu(contest, contender, measure, monkeypatch):
    contest.enter(contender, measure, monkeypatch)
