"""Variables, and every op that touches one."""

from tensorspan.ops.state import (
    assignments,
    collected,
    initializers,
    scatters,
    sharing,
    variable,
    variable_scopes,
)
from tensorspan.ops.state import optimizer_steps as optimizer_steps
from tensorspan.ops.state.assignments import *
from tensorspan.ops.state.collected import *
from tensorspan.ops.state.initializers import *
from tensorspan.ops.state.scatters import *
from tensorspan.ops.state.sharing import *
from tensorspan.ops.state.variable import *
from tensorspan.ops.state.variable_scopes import *

__all__: list[str] = []
__all__ += assignments.__all__
__all__ += collected.__all__
__all__ += initializers.__all__
__all__ += scatters.__all__
__all__ += sharing.__all__
__all__ += variable.__all__
__all__ += variable_scopes.__all__
