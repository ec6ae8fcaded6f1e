"""The ops of neural networks. `tensorspan.nn` offers their functions."""

from tensorspan._engine.ops.nn import (  # noqa: F401
    activations,
    attention,
    batch_norm,
    bias,
    candidates,
    convolution_ops,
    cross_entropy,
    fused,
    heads,
    linear_quantization,
    local_response,
    normalization,
    packed_weights,
    padding_masks,
    pooling_ops,
    precise_softmax,
    quantization,
    range_quantization,
    ranking,
    softmax,
)
