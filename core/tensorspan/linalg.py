"""The names of `tf.linalg`."""

from tensorspan._engine.ops import array as _array
from tensorspan._engine.ops import linalg as _linalg
from tensorspan._engine.ops.array import eye as eye
from tensorspan._engine.ops.linalg import einsum as einsum
from tensorspan._engine.ops.linalg import matmul as matmul
from tensorspan._engine.ops.linalg import matrix_transpose as matrix_transpose
from tensorspan._engine.ops.linalg import matvec as matvec
from tensorspan._engine.ops.linalg import norm as norm
from tensorspan._engine.ops.linalg import tensordot as tensordot
from tensorspan._engine.ops.linalg import trace as trace
from tensorspan._engine.ops.math import global_norm as global_norm
from tensorspan._engine.ops.nn.normalization import l2_normalize as l2_normalize

band_part = _array.matrix_band_part
det = _linalg.matrix_determinant
diag = _linalg.matrix_diag
diag_part = _linalg.matrix_diag_part
inv = _linalg.matrix_inverse
set_diag = _linalg.matrix_set_diag
solve = _linalg.matrix_solve
tensor_diag = _linalg.diag
tensor_diag_part = _linalg.diag_part
transpose = _linalg.matrix_transpose
