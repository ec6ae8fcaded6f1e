"""The cells of recurrent networks, as in `tf.nn.rnn_cell`."""

from tensorspan.layers.cells import BasicLSTMCell as BasicLSTMCell
from tensorspan.layers.cells import BasicRNNCell as BasicRNNCell
from tensorspan.layers.cells import GRUCell as GRUCell
from tensorspan.layers.cells import LSTMCell as LSTMCell
from tensorspan.layers.cells import LSTMStateTuple as LSTMStateTuple
from tensorspan.layers.cells import RNNCell as RNNCell
from tensorspan.layers.wrappers import DeviceWrapper as DeviceWrapper
from tensorspan.layers.wrappers import DropoutWrapper as DropoutWrapper
from tensorspan.layers.wrappers import MultiRNNCell as MultiRNNCell
from tensorspan.layers.wrappers import ResidualWrapper as ResidualWrapper
