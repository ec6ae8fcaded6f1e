"""Variables, and every op that touches one."""

from tensorspan._engine.ops.state import optimizer_steps as optimizer_steps
from tensorspan._engine.ops.state.assignments import *
from tensorspan._engine.ops.state.initializers import *
from tensorspan._engine.ops.state.scatters import *
from tensorspan._engine.ops.state.variable import *
from tensorspan._engine.ops.state.variable_collections import *
from tensorspan._engine.ops.state.variable_lookup import *
from tensorspan._engine.ops.state.variable_scopes import *
