"""The random ops. One seed draws the same numbers on every device."""

from tensorspan._engine.ops.random import choices, distributions, seeds
from tensorspan._engine.ops.random import stateless as stateless
from tensorspan._engine.ops.random.choices import *
from tensorspan._engine.ops.random.distributions import *
from tensorspan._engine.ops.random.seeds import *

__all__: list[str] = []
__all__ += choices.__all__
__all__ += distributions.__all__
__all__ += seeds.__all__
