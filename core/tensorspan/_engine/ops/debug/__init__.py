"""The ops that check, print, or call back into Python."""

from tensorspan._engine.ops.debug import assertions, callbacks, formulas, numerics, printing
from tensorspan._engine.ops.debug.assertions import *
from tensorspan._engine.ops.debug.callbacks import *
from tensorspan._engine.ops.debug.formulas import *
from tensorspan._engine.ops.debug.numerics import *
from tensorspan._engine.ops.debug.printing import *

__all__: list[str] = []
__all__ += assertions.__all__
__all__ += callbacks.__all__
__all__ += formulas.__all__
__all__ += numerics.__all__
__all__ += printing.__all__
