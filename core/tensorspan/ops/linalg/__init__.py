"""The matrix ops."""

from tensorspan.ops.linalg import contraction, diagonals, norms, products, solvers
from tensorspan.ops.linalg.contraction import *
from tensorspan.ops.linalg.diagonals import *
from tensorspan.ops.linalg.norms import *
from tensorspan.ops.linalg.products import *
from tensorspan.ops.linalg.products import matvec as matvec
from tensorspan.ops.linalg.solvers import *

__all__: list[str] = []
__all__ += contraction.__all__
__all__ += diagonals.__all__
__all__ += norms.__all__
__all__ += products.__all__
__all__ += solvers.__all__
