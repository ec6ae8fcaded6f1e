"""The matrix ops."""

from tensorspan._engine.ops.linalg.contraction import *
from tensorspan._engine.ops.linalg.diagonals import *
from tensorspan._engine.ops.linalg.norms import *
from tensorspan._engine.ops.linalg.products import *
from tensorspan._engine.ops.linalg.products import matvec as matvec
from tensorspan._engine.ops.linalg.solvers import *
