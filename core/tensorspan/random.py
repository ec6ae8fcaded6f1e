"""`tf.random`."""

from tensorspan._engine.ops.nn.candidates import (
    log_uniform_candidate_sampler,
    uniform_candidate_sampler,
)
from tensorspan._engine.ops.random.choices import categorical, multinomial
from tensorspan._engine.ops.random.choices import random_shuffle as shuffle
from tensorspan._engine.ops.random.distributions import random_normal as normal
from tensorspan._engine.ops.random.distributions import random_uniform as uniform
from tensorspan._engine.ops.random.distributions import truncated_normal
from tensorspan._engine.ops.random.seeds import get_seed, set_random_seed
from tensorspan._engine.ops.random.stateless import (
    stateless_categorical,
    stateless_normal,
    stateless_truncated_normal,
    stateless_uniform,
)

__all__ = [
    "categorical",
    "get_seed",
    "log_uniform_candidate_sampler",
    "multinomial",
    "normal",
    "set_random_seed",
    "shuffle",
    "stateless_categorical",
    "stateless_normal",
    "stateless_truncated_normal",
    "stateless_uniform",
    "truncated_normal",
    "uniform",
    "uniform_candidate_sampler",
]
