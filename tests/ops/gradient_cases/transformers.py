"""Gradient rows for attention and for products with packed weights."""

import numpy as np

import tensorspan as ts
from tensorspan._engine.ops.nn.attention import ScaledDotProductAttention
from tensorspan._engine.ops.nn.heads import JoinHeads, SplitHeads
from tensorspan._engine.ops.nn.packed_weights import PackedMatMul
from tensorspan._engine.ops.nn.precise_softmax import StepwiseSoftmax
from tests.ops.gradient_cases.math import normal

HEADS = [normal(1, 4, 2, 2), normal(1, 2, 3, 2), normal(1, 2, 3, 1)]
LAST_ROW_HIDDEN = np.array([[True, False, True], [False] * 3])


def packed_product(x):
    multiply = PackedMatMul(depth=3, outputs=2, bits=4, block_size=2)
    scales = ts.constant([0.5, -1, 2, 0.25], x.dtype)
    return multiply(x, np.uint8([18, 52, 86, 255]), scales, np.uint8([33, 7]))


CASES = {
    "attention": (lambda *x: ts.nn.scaled_dot_product_attention(*x, LAST_ROW_HIDDEN), HEADS),
    "attention_with_everything": (
        lambda *x: ScaledDotProductAttention(scale=-0.7, softcap=1.5, causal=True, window=2)(
            *x[:3], 1, x[3]
        ),
        [*HEADS, normal(4, 1, 3)],
    ),
    "heads": (lambda x: JoinHeads()(ts.cumsum(SplitHeads()(x, 2), 1), x), [normal(1, 3, 4)]),
    "packed_matmul": (packed_product, [normal(2, 3)]),
    "stepwise_softmax": (StepwiseSoftmax(), [normal(2, 3)]),
}
