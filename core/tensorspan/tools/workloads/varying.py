"""Models whose sizes change from run to run, as those of real inputs do.

Each function builds a model in the default graph. Its weights are random, and are variables. The
arguments set the model's own dimensions, so that one definition serves tests and benchmarks.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import tensorspan as ts
from tensorspan.dtypes import NDArray
from tensorspan.tools.workloads.workload import LEARNING_RATE, drawn_weight

_CLASSES = 10


@dataclass(frozen=True)
class VaryingModel:
    """A model in a graph, with the feeds for a run at any size."""

    fetches: Any
    feeds: Callable[..., Mapping[ts.Tensor, Any]]
    """A function from the run's sizes to its feeds. The model's docstring names those sizes."""
    carried: Sequence[ts.Tensor] = ()
    """The placeholders that, in real use, are fed all but the first result of the run before."""


def decoder(
    layers: int = 4, width: int = 256, heads: int = 4, vocabulary: int = 2000, context: int = 1280
) -> VaryingModel:
    """One token of a decoder like GPT-2. Its size is the length of the past, which is fed.

    It fetches the logits, and then each layer's keys and values with the new token's added.
    """
    depth = width // heads
    tokens = ts.placeholder(ts.int32, [1, None])
    pasts = [ts.placeholder(ts.float32, [1, heads, None, depth]) for _ in range(2 * layers)]
    words = _weight("words", (vocabulary, width), width**-0.5)
    before = ts.shape(pasts[0])[2]
    positions = before + ts.range(ts.shape(tokens)[1])
    x = ts.gather(words, tokens) + ts.gather(_weight("places", (context, width), 0.1), positions)
    is_future = positions[:, None] < ts.range(before + ts.shape(tokens)[1])
    mask, presents = ts.cast(is_future, ts.float32) * -1e9, []
    for i in range(layers):
        x, present = _block(f"layer{i}", x, heads, mask, pasts[2 * i : 2 * i + 2])
        presents += present
    logits = ts.matmul(_layer_norm("final", x)[:, -1], words, transpose_b=True)

    def feeds(length: int) -> dict[ts.Tensor, Any]:
        past = _normal(1, heads, length, depth)
        return {tokens: _labels(vocabulary, 1, 1), **dict.fromkeys(pasts, past)}

    return VaryingModel([logits, *presents], feeds, pasts)


def encoder(
    layers: int = 2, width: int = 128, heads: int = 4, vocabulary: int = 2000, context: int = 512
) -> VaryingModel:
    """An encoder like BERT, with a mask for padding. Its sizes are the batch and the length."""
    tokens = ts.placeholder(ts.int32, [None, None])
    places = _weight("places", (context, width), 0.1)[: ts.shape(tokens)[1]]
    x = ts.gather(_weight("words", (vocabulary, width), 1), tokens) + places
    mask = ts.cast(ts.equal(tokens, 0), ts.float32)[:, None, None, :] * -1e9
    for i in range(layers):
        x, _ = _block(f"layer{i}", x, heads, mask, [])
    logits = _dense("logits", ts.reduce_mean(_layer_norm("final", x), 1), _CLASSES)
    return VaryingModel(logits, lambda batch, length: {tokens: _labels(vocabulary, batch, length)})


def segmenter(channels: int = 16) -> VaryingModel:
    """A CNN that pools an image, and resizes it back. Its sizes are the height and the width."""
    image = ts.placeholder(ts.float32, [1, None, None, 3])
    fine = _convolved("first", image, channels, stride=2)
    x = ts.nn.max_pool(fine, [1, 3, 3, 1], [1, 2, 2, 1], "SAME")
    x = ts.nn.avg_pool(_convolved("second", x, 2 * channels), [1, 2, 2, 1], [1, 2, 2, 1], "SAME")
    x = ts.image.resize_bilinear(_convolved("third", x, channels), ts.shape(fine)[1:3])
    scores = _convolved("scores", ts.concat([fine, x], 3), _CLASSES)
    return VaryingModel(scores, lambda height, width: {image: _normal(1, height, width, 3)})


def training_step(inputs: int = 784, width: int = 256) -> VaryingModel:
    """An Adam step on a perceptron of three layers. Its size is the batch. It fetches the loss."""
    x, labels = ts.placeholder(ts.float32, [None, inputs]), ts.placeholder(ts.int32, [None])
    hidden = ts.nn.relu(_dense("second", ts.nn.relu(_dense("first", x, width)), width))
    logits = _dense("logits", hidden, _CLASSES)
    losses = ts.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    loss = ts.reduce_mean(losses)
    step = ts.train.AdamOptimizer(LEARNING_RATE).minimize(loss)
    return VaryingModel(
        [loss, step], lambda batch: {x: _normal(batch, inputs), labels: _labels(_CLASSES, batch)}
    )


def masked_matmul(rows: int = 2048, width: int = 256) -> VaryingModel:
    """A product of the rows that `boolean_mask` selects. Its size is how many the mask selects."""
    x, scores = ts.placeholder(ts.float32, [rows, width]), ts.placeholder(ts.float32, [rows])
    result = ts.nn.relu(_dense("product", ts.boolean_mask(x, scores > 0), width))
    table, ranks = _normal(rows, width), np.random.default_rng(0).permutation(rows)
    return VaryingModel(result, lambda count: {x: table, scores: np.float32(count - ranks)})


def _block(name: str, x: Any, heads: int, mask: Any, past: list[Any]) -> tuple[Any, list[Any]]:
    """A transformer's layer on `x` [batch, length, width], and the keys and values that it saw."""
    batch, length, width = ts.shape(x)[0], ts.shape(x)[1], int(x.shape[2])
    depth = width // heads
    projected = _dense(f"{name}/attention", _layer_norm(f"{name}/first", x), 3 * width)
    query, *seen = (
        ts.transpose(ts.reshape(part, [batch, length, heads, depth]), [0, 2, 1, 3])
        for part in ts.split(projected, 3, axis=2)
    )
    if past:
        seen = [ts.concat(pair, 2) for pair in zip(past, seen, strict=True)]
    attention = ts.nn.softmax(ts.matmul(query, seen[0], transpose_b=True) * depth**-0.5 + mask)
    mixed = ts.transpose(ts.matmul(attention, seen[1]), [0, 2, 1, 3])
    x += _dense(f"{name}/mix", ts.reshape(mixed, [batch, length, width]), width)
    wide = _dense(f"{name}/widen", _layer_norm(f"{name}/second", x), 4 * width)
    wide *= 0.5 * (1 + ts.tanh(0.7978846 * (wide + 0.044715 * wide * wide * wide)))
    return x + _dense(f"{name}/narrow", wide, width), seen


def _dense(name: str, x: Any, outputs: int) -> Any:
    """A dense layer on the last axis, through reshapes that are computed from the shape."""
    inputs = int(x.shape[-1])
    matrix = _weight(f"{name}/kernel", (inputs, outputs), inputs**-0.5)
    rows = ts.matmul(ts.reshape(x, [-1, inputs]), matrix) + _weight(f"{name}/bias", (outputs,), 0.1)
    return ts.reshape(rows, [*ts.unstack(ts.shape(x))[:-1], outputs])


def _layer_norm(name: str, x: Any) -> Any:
    mean, variance = ts.nn.moments(x, [-1], keepdims=True)
    scale = _weight(f"{name}/scale", (int(x.shape[-1]),), 0.1, mean=1)
    return (x - mean) * ts.rsqrt(variance + 1e-5) * scale


def _convolved(name: str, x: Any, outputs: int, stride: int = 1) -> Any:
    inputs = int(x.shape[3])
    filters = _weight(f"{name}/kernel", (3, 3, inputs, outputs), (4.5 * inputs) ** -0.5)
    y = ts.nn.conv2d(x, filters, [1, stride, stride, 1], "SAME")
    return ts.nn.relu(y + _weight(f"{name}/bias", (outputs,), 0.1))


def _weight(name: str, shape: tuple[int, ...], spread: float, mean: float = 0) -> Any:
    return ts.Variable(drawn_weight(name, shape, spread, mean), name=name)


def _normal(*shape: int) -> NDArray:
    """A new array of unit normals. Drawing them all afresh would take longer than a run."""
    return np.resize(np.random.default_rng(shape).standard_normal(4099, np.float32), shape)


def _labels(classes: int, *shape: int) -> NDArray:
    return np.random.default_rng(shape).integers(classes, size=shape, dtype=np.int32)
