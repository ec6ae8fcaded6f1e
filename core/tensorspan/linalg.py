"""The names of `tf.linalg`."""

from tensorspan._engine.ops.array import eye
from tensorspan._engine.ops.array import matrix_band_part as band_part
from tensorspan._engine.ops.linalg import diag as tensor_diag
from tensorspan._engine.ops.linalg import diag_part as tensor_diag_part
from tensorspan._engine.ops.linalg import (
    einsum,
    matmul,
    matrix_transpose,
    matvec,
    norm,
    tensordot,
    trace,
)
from tensorspan._engine.ops.linalg import matrix_determinant as det
from tensorspan._engine.ops.linalg import matrix_diag as diag
from tensorspan._engine.ops.linalg import matrix_diag_part as diag_part
from tensorspan._engine.ops.linalg import matrix_inverse as inv
from tensorspan._engine.ops.linalg import matrix_set_diag as set_diag
from tensorspan._engine.ops.linalg import matrix_solve as solve
from tensorspan._engine.ops.linalg import matrix_transpose as transpose
from tensorspan._engine.ops.math import global_norm
from tensorspan._engine.ops.nn.normalization import l2_normalize

__all__ = [
    "band_part",
    "det",
    "diag",
    "diag_part",
    "einsum",
    "eye",
    "global_norm",
    "inv",
    "l2_normalize",
    "matmul",
    "matrix_transpose",
    "matvec",
    "norm",
    "set_diag",
    "solve",
    "tensor_diag",
    "tensor_diag_part",
    "tensordot",
    "trace",
    "transpose",
]
