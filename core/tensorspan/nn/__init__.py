"""The building blocks of neural networks, as in `tf.nn`."""

from tensorspan._engine.ops.math import sigmoid as sigmoid
from tensorspan._engine.ops.math import tanh as tanh
from tensorspan._engine.ops.nn.activations import *
from tensorspan._engine.ops.nn.attention import *
from tensorspan._engine.ops.nn.batch_norm import *
from tensorspan._engine.ops.nn.bias import *
from tensorspan._engine.ops.nn.candidates import *
from tensorspan._engine.ops.nn.convolution import *
from tensorspan._engine.ops.nn.cross_entropy import *
from tensorspan._engine.ops.nn.dropout import *
from tensorspan._engine.ops.nn.embedding import *
from tensorspan._engine.ops.nn.local_response import *
from tensorspan._engine.ops.nn.normalization import *
from tensorspan._engine.ops.nn.pooling import *
from tensorspan._engine.ops.nn.ranking import *
from tensorspan._engine.ops.nn.sampled_losses import *
from tensorspan._engine.ops.nn.softmax import *
from tensorspan._engine.ops.reduce import top_k as top_k
from tensorspan.layers.recurrence import bidirectional_dynamic_rnn as bidirectional_dynamic_rnn
from tensorspan.layers.recurrence import dynamic_rnn as dynamic_rnn
from tensorspan.layers.recurrence import static_bidirectional_rnn as static_bidirectional_rnn
from tensorspan.layers.recurrence import static_rnn as static_rnn
from tensorspan.nn import rnn_cell as rnn_cell

avg_pool2d = avg_pool
lrn = local_response_normalization
max_pool2d = max_pool
