"""The matrix ops."""

from tensorspan._engine.ops.linalg import contraction, diagonals, norms, products, solvers
from tensorspan._engine.ops.linalg.contraction import *
from tensorspan._engine.ops.linalg.diagonals import *
from tensorspan._engine.ops.linalg.norms import *
from tensorspan._engine.ops.linalg.products import *
from tensorspan._engine.ops.linalg.products import matvec as matvec
from tensorspan._engine.ops.linalg.solvers import *

__all__: list[str] = []
__all__ += contraction.__all__
__all__ += diagonals.__all__
__all__ += norms.__all__
__all__ += products.__all__
__all__ += solvers.__all__
