"""The random ops. One seed draws the same numbers on every device."""

from tensorspan.ops.random import choices, distributions, seeds
from tensorspan.ops.random import stateless as stateless
from tensorspan.ops.random.choices import *
from tensorspan.ops.random.distributions import *
from tensorspan.ops.random.seeds import *

__all__: list[str] = []
__all__ += choices.__all__
__all__ += distributions.__all__
__all__ += seeds.__all__
