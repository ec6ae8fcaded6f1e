"""onnxruntime's own ops, judged by onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import tensorspan as ts
from tests.formats.onnx.models import declared, model_of, session_for

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def octets(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


def i32(values):
    return np.array(values, np.int32)


def case(op_type, *inputs, outputs="y", **attributes):
    """`outputs` has a letter for each output, or a dash for one that is skipped."""
    return op_type, inputs, [name.strip("-") for name in outputs], attributes


def grouped(length, past, ends, *more, packed=False, **attributes):
    """GroupQueryAttention with 4 heads of queries and 2 of keys, each of depth 16."""
    batch = len(ends)
    new = [normal(batch, length, width) for width in (64, 32, 32)]
    pasts = [None if past is None else normal(batch, 2, past, 16) for _ in "kv"]
    new = [np.concatenate(new, -1), None, None] if packed else new
    inputs = [*new, *pasts, i32(ends) - 1, i32(max(ends)), *more]
    attributes |= {"num_heads": 4, "kv_num_heads": 2}
    return case("GroupQueryAttention", *inputs, outputs="ykv", **attributes)


def n_bits(bits, zero_points, *more, depth=80):
    zeros = {None: None, "packed": octets(5, -(-3 * bits // 8)), "float": normal(5, 3)}[zero_points]
    inputs = [normal(2, 3, depth), octets(5, 3, 4 * bits), normal(5, 3) / 2**bits, zeros, *more]
    return case("MatMulNBits", *inputs, K=depth, N=5, bits=bits, block_size=32)


X, ROW = normal(2, 3, 8), normal(8)
QKV = X, normal(2, 5, 8), normal(2, 5, 12)
PROJECTED = X, normal(8, 24) / 2, normal(24)
PASTS = normal(2, 2, 2, 4), normal(2, 2, 2, 4)
PADDING = i32([[1, 1, 0], [0, 1, 1]])
TURNS = normal(12, 8), normal(12, 8)
IDS = i32([[1, 4, 2], [0, 3, 3]])
TABLES = normal(5, 8), normal(4, 8)
INT8 = octets(8, 24).view(np.int8) // 2  # Full weights saturate onnxruntime's sums on some CPUs.
SMALL = np.float32(0.02)

CASES = {
    "gelu": case("Gelu", X),
    "bias_gelu": case("BiasGelu", X, ROW),
    "fast_gelu": case("FastGelu", X, ROW),
    "quick_gelu": case("QuickGelu", X),
    "rms_norm": case("SimplifiedLayerNormalization", X, normal(3, 8), axis=1, outputs="ys"),
    "skip_norm": case(
        "SkipLayerNormalization", X, normal(3, 8), ROW, normal(8), normal(8), outputs="y--s"
    ),
    "skip_rms_norm": case(
        "SkipSimplifiedLayerNormalization", X, X * X, ROW, normal(8), epsilon=0.1, outputs="y--s"
    ),
    "embed": case("EmbedLayerNormalization", IDS, None, *TABLES, None, ROW, ROW, outputs="ym"),
    "embed_all": case(
        "EmbedLayerNormalization",
        *(IDS, IDS % 2, *TABLES, normal(2, 8), ROW, normal(8), PADDING, i32([[3, 0, 1]])),
        outputs="yms",
    ),
    "embed_quantized": case(
        "QEmbedLayerNormalization",
        *(IDS, IDS % 2, octets(5, 8), octets(4, 8), octets(2, 8), octets(8), octets(8), PADDING),
        *(SMALL * np.arange(1, 6, dtype=np.float32)),
        *octets(5),
        outputs="ym",
    ),
    "rotary_start": case("RotaryEmbedding", normal(2, 3, 32), np.int64([4]), *TURNS),
    "rotary_heads": case("RotaryEmbedding", normal(2, 2, 3, 16), np.int64(IDS), *TURNS),
    "rotary_part": case(
        "RotaryEmbedding",
        *(normal(2, 3, 40), np.int64(IDS), *TURNS),
        interleaved=1,
        num_heads=2,
        rotary_embedding_dim=16,
    ),
    "attention_ends": case(
        "Attention", *PROJECTED, i32([2, 0]), num_heads=2, mask_filter_value=-3.0
    ),
    "attention_spans": case("Attention", *PROJECTED, i32([3, 2, 1, 0]), num_heads=2, scale=0.3),
    "attention_sizes": case(
        "Attention",
        *(*PROJECTED, PADDING, None, normal(1, 2, 3, 3)),
        num_heads=2,
        qkv_hidden_sizes=[6, 6, 12],
    ),
    "attention_past": case(
        "Attention", *PROJECTED, None, np.stack(PASTS), num_heads=2, unidirectional=1, outputs="yp"
    ),
    "attention_left_padded": case("Attention", *PROJECTED, PADDING, num_heads=2, unidirectional=1),
    "multi_head": case(
        "MultiHeadAttention", *QKV, normal(28), i32([4, 2]), normal(2, 1, 3, 5), num_heads=2
    ),
    "multi_head_per_query": case(
        "MultiHeadAttention", *QKV, None, i32(normal(2, 3, 5) > -0.5), num_heads=2
    ),
    "multi_head_cached": case("MultiHeadAttention", X, *PASTS, normal(24), num_heads=2),
    "multi_head_one_query": case(
        "MultiHeadAttention", X[:, :1], *QKV[1:], num_heads=2, unidirectional=1
    ),
    "multi_head_past": case(
        "MultiHeadAttention",
        *(X, -X, X * X, normal(24), None, None, *PASTS),
        num_heads=2,
        unidirectional=1,
        outputs="ykv",
    ),
    "multi_head_scores": case(
        "MultiHeadAttention", *QKV, None, i32([4, 2]), num_heads=2, outputs="ykvs"
    ),
    "grouped_prompt": grouped(5, None, [5, 5], softcap=2.0, scale=0.5),
    "grouped_padded_prompt": grouped(5, 0, [5, 3], *TURNS, do_rotary=1),
    "grouped_step": grouped(1, 5, [6, 4], *TURNS, packed=True, do_rotary=1, rotary_interleaved=1),
    "grouped_buffer": grouped(1, 9, [6, 4], local_window_size=3),
    "grouped_later_prompt": grouped(3, 4, [7], *TURNS, do_rotary=1, local_window_size=2),
    "grouped_positions": grouped(3, 0, [3, 3], *TURNS, np.int64(IDS), do_rotary=1),
    "grouped_bias": grouped(1, 9, [6, 4], None, None, None, normal(2, 1, 1, 6)),
    "grouped_sinks": grouped(3, 0, [3], None, None, None, None, normal(4)),
    "grouped_smooth": grouped(3, 0, [3], smooth_softmax=1),
    "grouped_both_ways": grouped(4, 0, [4, 3], causal=0),
    "2_bits": n_bits(2, "packed"),
    "4_bits": n_bits(4, None, None, normal(5), depth=96),
    "4_bits_packed_zeros": n_bits(4, "packed"),
    "4_bits_float_zeros": n_bits(4, "float"),
    "8_bits": n_bits(8, "packed"),
    "gather_blocks": case(
        "GatherBlockQuantized", octets(5, 24), IDS - 2, normal(5, 3), octets(5, 2), block_size=16
    ),
    "gather_bytes": case(
        "GatherBlockQuantized", octets(5, 32), IDS * 2, normal(5, 2), block_size=16, bits=8
    ),
    "fused_matmul": case("FusedMatMul", X, normal(5, 8), transB=1, alpha=0.5),
    "fused_matmul_batches": case(
        "FusedMatMul", normal(4, 2, 3), normal(4, 2, 5), transA=1, transBatchA=1, transBatchB=1
    ),
    "fused_gemm": case(
        "FusedGemm", X[0], X[1], normal(3), transB=1, activation="LeakyRelu", activation_alpha=0.3
    ),
    "fused_conv": case(
        "FusedConv",
        *(normal(1, 2, 4, 4), normal(3, 2, 3, 3), normal(3), normal(1, 3, 4, 4)),
        pads=[1] * 4,
        activation="Clip",
        activation_params=[-1.0, 2.0],
    ),
    "integer_to_float": case(
        "MatMulIntegerToFloat",
        octets(3, 8),
        INT8,
        SMALL,
        normal(24) / 99,
        octets(),
        INT8[0],
        normal(24),
    ),
    "dynamic_quantize": case("DynamicQuantizeMatMul", X, INT8, SMALL, None, normal(24)),
    "quantized_attention": case(
        "QAttention",
        *(octets(2, 3, 8), INT8, normal(24), SMALL, SMALL / 4, PADDING, np.uint8(120), np.int8(3)),
        num_heads=2,
    ),
}


def model_and_feeds(op_type, inputs, outputs, attributes, known_shapes=True):
    names = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
    feeds = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    domain = "" if op_type == "SimplifiedLayerNormalization" else "com.microsoft"
    node = helper.make_node(op_type, names, outputs, domain=domain, **attributes)
    ports = [declared(name, x, x.shape if known_shapes else None) for name, x in feeds.items()]
    model = model_of([node], ports, filter(None, outputs))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    model.ir_version = 10
    if outputs[3:] and op_type == "MultiHeadAttention":
        model.graph.output[3].CopyFrom(declared(outputs[3], X))  # onnxruntime cannot infer it.
    return model, feeds


@pytest.mark.parametrize("name", CASES)
def test_the_answers_are_those_of_onnxruntime(name):
    model, feeds = model_and_feeds(*CASES[name])
    wanted = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    without_ranks, _ = model_and_feeds(*CASES[name], known_shapes=False)
    for tried in model, without_ranks:
        for got, want in zip(session_for(tried).run(None, feeds), wanted, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)


def test_one_session_follows_a_growing_past():
    steps = [grouped(1, past, [past + 1, past], *TURNS, do_rotary=1) for past in range(2, 9)]
    model, _ = model_and_feeds(*steps[0], known_shapes=False)
    ours, theirs = session_for(model), onnxruntime.InferenceSession(model.SerializeToString())
    for step in steps:
        _, feeds = model_and_feeds(*step)
        for got, want in zip(ours.run(None, feeds), theirs.run(None, feeds), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("refused", "named"),
    [
        (case("Gelu", X, novelty=1), "the attribute 'novelty'"),
        (case("QuickGelu", X, X), "2 inputs"),
        (case("QuickGelu", X, outputs="yz"), "the output 1"),
        (n_bits(4, None, i32([0] * 80)), "the input 'g_idx'"),
        (grouped(1, 9, [6], sliding_window_cache=1), "sliding_window_cache=1"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(refused, named):
    model, feeds = model_and_feeds(*refused)
    session = session_for(model)
    with pytest.raises(ts.errors.NotFoundError, match=named):
        session.run(None, feeds)
