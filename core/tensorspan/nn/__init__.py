"""The building blocks of neural networks, as in `tf.nn`."""

from tensorspan._engine.ops.math import sigmoid, tanh
from tensorspan._engine.ops.nn.activations import (
    crelu,
    elu,
    leaky_relu,
    relu,
    relu6,
    selu,
    softplus,
    softsign,
    swish,
)
from tensorspan._engine.ops.nn.batch_norm import fused_batch_norm
from tensorspan._engine.ops.nn.bias import bias_add, relu_layer, xw_plus_b
from tensorspan._engine.ops.nn.candidates import (
    log_uniform_candidate_sampler,
    uniform_candidate_sampler,
)
from tensorspan._engine.ops.nn.convolution import (
    atrous_conv2d,
    atrous_conv2d_transpose,
    conv1d,
    conv1d_transpose,
    conv2d,
    conv2d_backprop_filter,
    conv2d_backprop_input,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    convolution,
    depthwise_conv2d,
    depthwise_conv2d_native,
    separable_conv2d,
)
from tensorspan._engine.ops.nn.cross_entropy import (
    sigmoid_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits,
    softmax_cross_entropy_with_logits_v2,
    sparse_softmax_cross_entropy_with_logits,
    weighted_cross_entropy_with_logits,
)
from tensorspan._engine.ops.nn.dropout import dropout
from tensorspan._engine.ops.nn.embedding import embedding_lookup
from tensorspan._engine.ops.nn.local_response import local_response_normalization
from tensorspan._engine.ops.nn.normalization import (
    batch_normalization,
    l2_loss,
    l2_normalize,
    moments,
    zero_fraction,
)
from tensorspan._engine.ops.nn.pooling import (
    avg_pool,
    avg_pool1d,
    avg_pool3d,
    max_pool,
    max_pool1d,
    max_pool3d,
    max_pool_with_argmax,
    pool,
)
from tensorspan._engine.ops.nn.ranking import in_top_k
from tensorspan._engine.ops.nn.sampled_losses import nce_loss, sampled_softmax_loss
from tensorspan._engine.ops.nn.softmax import log_softmax, softmax
from tensorspan._engine.ops.reduce import top_k
from tensorspan.layers.recurrence import (
    bidirectional_dynamic_rnn,
    dynamic_rnn,
    static_bidirectional_rnn,
    static_rnn,
)
from tensorspan.nn import rnn_cell

avg_pool2d = avg_pool
lrn = local_response_normalization
max_pool2d = max_pool

__all__ = [
    "atrous_conv2d",
    "atrous_conv2d_transpose",
    "avg_pool",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_normalization",
    "bias_add",
    "bidirectional_dynamic_rnn",
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv2d_backprop_filter",
    "conv2d_backprop_input",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "convolution",
    "crelu",
    "depthwise_conv2d",
    "depthwise_conv2d_native",
    "dropout",
    "dynamic_rnn",
    "elu",
    "embedding_lookup",
    "fused_batch_norm",
    "in_top_k",
    "l2_loss",
    "l2_normalize",
    "leaky_relu",
    "local_response_normalization",
    "log_softmax",
    "log_uniform_candidate_sampler",
    "lrn",
    "max_pool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_pool_with_argmax",
    "moments",
    "nce_loss",
    "pool",
    "relu",
    "relu6",
    "relu_layer",
    "rnn_cell",
    "sampled_softmax_loss",
    "selu",
    "separable_conv2d",
    "sigmoid",
    "sigmoid_cross_entropy_with_logits",
    "softmax",
    "softmax_cross_entropy_with_logits",
    "softmax_cross_entropy_with_logits_v2",
    "softplus",
    "softsign",
    "sparse_softmax_cross_entropy_with_logits",
    "static_bidirectional_rnn",
    "static_rnn",
    "swish",
    "tanh",
    "top_k",
    "uniform_candidate_sampler",
    "weighted_cross_entropy_with_logits",
    "xw_plus_b",
    "zero_fraction",
]
