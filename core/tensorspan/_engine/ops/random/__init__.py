"""The random ops. One seed draws the same numbers on every device."""

from tensorspan._engine.ops.random import stateless as stateless
from tensorspan._engine.ops.random.choices import *
from tensorspan._engine.ops.random.distributions import *
from tensorspan._engine.ops.random.seeds import *
