"""The ops that check, print, or call back into Python."""

from tensorspan._engine.ops.debug.assertions import *
from tensorspan._engine.ops.debug.callbacks import *
from tensorspan._engine.ops.debug.formulas import *
from tensorspan._engine.ops.debug.numerics import *
from tensorspan._engine.ops.debug.printing import *
