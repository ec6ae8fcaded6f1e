"""Attention as users call it, and numpy's kernels where they work a piece at a time."""

import tracemalloc

import numpy as np
import pytest

import tensorspan as ts
from tensorspan._engine.ops.nn.packed_weights import PackedMatMul
from tensorspan._engine.ops.nn.precise_softmax import StepwiseSoftmax
from tensorspan_numpy.kernels import transformer_ops

RANDOM = np.random.default_rng(0)
QUERY, KEY, VALUE = (RANDOM.normal(size=x) for x in [(2, 4, 5, 8), (2, 2, 9, 8), (2, 2, 9, 3)])
attention = ts.nn.scaled_dot_product_attention


def run(fetch, feeds=None):
    with ts.Session(devices=["numpy"]) as session:
        return session.run(fetch, feeds)


def spelled_out(visible, scale=8**-0.5):
    key, value = KEY.repeat(2, 1), VALUE.repeat(2, 1)
    powers = np.exp(QUERY @ key.swapaxes(2, 3) * scale) * visible
    return powers @ value / np.maximum(powers.sum(-1, keepdims=True), 1e-300)


@pytest.mark.parametrize("scores_at_once", [1, 40, 100, 10**6])
def test_masks_and_pasts_hold_in_pieces_of_any_size(monkeypatch, scores_at_once):
    monkeypatch.setattr(transformer_ops, "_SCORES", scores_at_once)
    monkeypatch.setattr(transformer_ops, "_FEWEST_ROWS", 1)
    mask = np.random.default_rng(1).random((4, 5, 9)) < 0.7
    causal = np.array([np.tri(5, 9, past) for past in (4, -2)])[:, None]
    found = run(attention(QUERY, KEY, VALUE, mask, is_causal=True, past_length=[4, -2]))
    np.testing.assert_allclose(found, spelled_out(mask * causal), atol=1e-12)
    assert not found[1, :, :2].any()


def test_without_keys_the_result_is_zero():
    np.testing.assert_array_equal(
        run(attention(QUERY, KEY[:, :, :0], VALUE[:, :, :0])), np.zeros((2, 4, 5, 3)), strict=True
    )


@pytest.mark.parametrize("scale", [None, 0.25])
def test_attention_is_exported_and_loaded_again(scale):
    result = attention(QUERY, KEY, VALUE, np.zeros(9), is_causal=True, scale=scale, name="result")
    exported = result.graph.as_graph_def()
    with ts.Graph().as_default():
        (loaded,) = ts.import_graph_def(exported, return_elements=["result:0"])
        np.testing.assert_allclose(run(loaded), spelled_out(np.tri(5, 9), scale or 8**-0.5))


def peak_bytes(fetch, feeds):
    tracemalloc.start()
    try:
        run(fetch, feeds)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_scores_are_never_all_in_memory():
    x, length = ts.placeholder(ts.float32), 4096
    feeds = {x: np.ones((1, 1, length, 4), np.float32)}
    assert peak_bytes(attention(x, x, x, is_causal=True), feeds) < length**2


def test_packed_weights_are_never_all_expanded():
    x, size = ts.placeholder(ts.float32), 2048
    weights = np.ones((size, size), np.uint8), np.ones(size * size // 32, np.float32)
    product = PackedMatMul(depth=size, outputs=size, bits=8, block_size=32)(x, *weights)
    assert peak_bytes(product, {x: np.ones((1, size), np.float32)}) < 3 * size**2


def test_a_long_float16_row_does_not_overflow_the_stepwise_softmax():
    assert (run(StepwiseSoftmax()(np.zeros(2**17, np.float16))) == 2**-17).all()
