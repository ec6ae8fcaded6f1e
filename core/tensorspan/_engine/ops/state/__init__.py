"""Variables, and every op that touches one."""

from tensorspan._engine.ops.state import (
    assignments,
    collected,
    initializers,
    scatters,
    sharing,
    variable,
    variable_scopes,
)
from tensorspan._engine.ops.state import optimizer_steps as optimizer_steps
from tensorspan._engine.ops.state.assignments import *
from tensorspan._engine.ops.state.collected import *
from tensorspan._engine.ops.state.initializers import *
from tensorspan._engine.ops.state.scatters import *
from tensorspan._engine.ops.state.sharing import *
from tensorspan._engine.ops.state.variable import *
from tensorspan._engine.ops.state.variable_scopes import *

__all__: list[str] = []
__all__ += assignments.__all__
__all__ += collected.__all__
__all__ += initializers.__all__
__all__ += scatters.__all__
__all__ += sharing.__all__
__all__ += variable.__all__
__all__ += variable_scopes.__all__
