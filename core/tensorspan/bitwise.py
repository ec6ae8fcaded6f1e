"""The names of `tf.bitwise`."""

from tensorspan._engine.ops.math.bits import *
