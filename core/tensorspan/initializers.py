"""`ts.initializers`: the initialisers, under their short names."""

from tensorspan._engine.ops.state import initializers as _initializers
from tensorspan._engine.ops.state import variable_collections as _collected
from tensorspan._engine.ops.state.initializers import he_normal as he_normal
from tensorspan._engine.ops.state.initializers import he_uniform as he_uniform
from tensorspan._engine.ops.state.initializers import lecun_normal as lecun_normal
from tensorspan._engine.ops.state.initializers import lecun_uniform as lecun_uniform

constant = _initializers.Constant
global_variables = _collected.global_variables_initializer
glorot_normal = _initializers.GlorotNormal
glorot_uniform = _initializers.GlorotUniform
local_variables = _collected.local_variables_initializer
ones = _initializers.Ones
orthogonal = _initializers.Orthogonal
random_normal = _initializers.RandomNormal
random_uniform = _initializers.RandomUniform
truncated_normal = _initializers.TruncatedNormal
variables = _collected.variables_initializer
variance_scaling = _initializers.VarianceScaling
zeros = _initializers.Zeros
