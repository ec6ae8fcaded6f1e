"""The ops of neural networks. `tensorspan.nn` offers their functions."""

from tensorspan.ops.nn import (  # noqa: F401
    activations,
    batch_norm,
    bias,
    candidates,
    convolution,
    cross_entropy,
    local_response,
    normalization,
    pooling,
    precise_softmax,
    quantization,
    ranking,
    softmax,
)

__all__: list[str] = []
