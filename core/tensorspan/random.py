"""`tf.random`."""

from tensorspan._engine.ops.nn.candidates import (
    log_uniform_candidate_sampler as log_uniform_candidate_sampler,
)
from tensorspan._engine.ops.nn.candidates import (
    uniform_candidate_sampler as uniform_candidate_sampler,
)
from tensorspan._engine.ops.random import choices as _choices
from tensorspan._engine.ops.random import distributions as _distributions
from tensorspan._engine.ops.random.choices import categorical as categorical
from tensorspan._engine.ops.random.choices import multinomial as multinomial
from tensorspan._engine.ops.random.distributions import truncated_normal as truncated_normal
from tensorspan._engine.ops.random.seeds import get_seed as get_seed
from tensorspan._engine.ops.random.seeds import set_random_seed as set_random_seed
from tensorspan._engine.ops.random.stateless import stateless_categorical as stateless_categorical
from tensorspan._engine.ops.random.stateless import stateless_normal as stateless_normal
from tensorspan._engine.ops.random.stateless import (
    stateless_truncated_normal as stateless_truncated_normal,
)
from tensorspan._engine.ops.random.stateless import stateless_uniform as stateless_uniform

normal = _distributions.random_normal
shuffle = _choices.random_shuffle
uniform = _distributions.random_uniform
