"""ONNX's own transformer ops on inputs of unknown rank, judged by ONNX's reference evaluator."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import tensorspan as ts
from tests.formats.onnx.models import run_node

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


HEADS = [normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 6)]
JOINED = [normal(2, 3, 32), normal(2, 3, 16), normal(2, 3, 12)]
TURNS = [normal(9, 2), normal(9, 2), np.int64([[4, 5, 6], [0, 8, 1]])]
CASES = {
    "short_mask": ("Attention", [*HEADS, normal(3, 4) > 0], {"softcap": 2.0}, 1),
    "lengths": ("Attention", [*HEADS, None, None, None, np.int64([2, 4])], {"is_causal": 1}, 1),
    "window": ("Attention", HEADS, {"left_window_size": 0, "right_window_size": 1}, 1),
    "past_and_scores": (
        "Attention",
        [*JOINED, normal(3, 8), *HEADS[1:]],
        {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1, "qk_matmul_output_mode": 3},
        4,
    ),
    "rotary": ("RotaryEmbedding", [HEADS[0], *TURNS], {"rotary_embedding_dim": 4}, 1),
    "rotary_joined": (
        "RotaryEmbedding",
        [JOINED[0], *TURNS],
        {"num_heads": 8, "interleaved": 1},
        1,
    ),
    "layer_norm": ("LayerNormalization", [JOINED[0], normal(3, 32), normal(32)], {"axis": 1}, 3),
    "rms_norm": ("RMSNormalization", [JOINED[0], normal(32)], {"epsilon": 0.5}, 1),
    "circular_cache": (
        "TensorScatter",
        [HEADS[1], normal(2, 2, 3, 8), np.int64([4, 1])],
        {"mode": "circular"},
        1,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_answers_are_those_of_the_reference(name):
    op_type, inputs, attributes, count = CASES[name]
    names = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
    node = helper.make_node(op_type, names, [f"out{i}" for i in range(count)], **attributes)
    wanted = ReferenceEvaluator(node).run(None, dict(zip(names, inputs, strict=True)))
    found = run_node(op_type, 25, inputs, attributes, count, "unknown rank")
    for got, want in zip(found, wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5, strict=True)


def test_writing_past_the_end_of_a_cache_is_an_error():
    inputs = [HEADS[1], normal(2, 2, 3, 8), np.int64([4, 1])]
    with pytest.raises(ts.errors.InvalidArgumentError):
        run_node("TensorScatter", 25, inputs, {}, 1, "known shape")


def test_a_float16_softmax_rounds_as_its_definition_does():
    x = normal(20, 7).astype(np.float16)
    powers = np.exp(np.float32(x - x.max(-1, keepdims=True))).astype(np.float16)
    (found,) = run_node("Softmax", 13, [x], {}, 1, "known shape")
    np.testing.assert_array_equal(found, powers / powers.sum(-1, keepdims=True))
