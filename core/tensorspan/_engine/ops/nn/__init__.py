"""The ops of neural networks. `tensorspan.nn` offers their functions."""

from tensorspan._engine.ops.nn import (  # noqa: F401
    activations,
    batch_norm,
    bias,
    candidates,
    convolution_ops,
    cross_entropy,
    local_response,
    normalization,
    pooling_ops,
    precise_softmax,
    quantization,
    ranking,
    softmax,
)
