"""The elementwise ops."""

from tensorspan._engine.ops.math import gamma as gamma
from tensorspan._engine.ops.math import host_casts as host_casts
from tensorspan._engine.ops.math import operators as operators
from tensorspan._engine.ops.math.arithmetic import *
from tensorspan._engine.ops.math.arithmetic import multiply_no_nan as multiply_no_nan
from tensorspan._engine.ops.math.bits import bitwise_and as bitwise_and
from tensorspan._engine.ops.math.bits import bitwise_or as bitwise_or
from tensorspan._engine.ops.math.bits import bitwise_xor as bitwise_xor
from tensorspan._engine.ops.math.bits import invert as invert
from tensorspan._engine.ops.math.bits import left_shift as left_shift
from tensorspan._engine.ops.math.bits import right_shift as right_shift
from tensorspan._engine.ops.math.broadcasting import unbroadcast as unbroadcast
from tensorspan._engine.ops.math.clipping import *
from tensorspan._engine.ops.math.conversion import *
from tensorspan._engine.ops.math.conversion import as_operands as as_operands
from tensorspan._engine.ops.math.conversion import widened as widened
from tensorspan._engine.ops.math.division import *
from tensorspan._engine.ops.math.logic import *
from tensorspan._engine.ops.math.powers import *
from tensorspan._engine.ops.math.powers import root_of_squares as root_of_squares
from tensorspan._engine.ops.math.powers import xdivy as xdivy
from tensorspan._engine.ops.math.powers import xlogy as xlogy
from tensorspan._engine.ops.math.rounding import *
from tensorspan._engine.ops.math.selection import route as route
from tensorspan._engine.ops.math.selection import select as select
from tensorspan._engine.ops.math.selection import select_v2 as select_v2
from tensorspan._engine.ops.math.sigmoids import *
from tensorspan._engine.ops.math.trigonometry import *
