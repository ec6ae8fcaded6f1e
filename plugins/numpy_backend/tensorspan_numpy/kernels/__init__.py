"""The kernels, in a module for each family of ops. Importing a module fills the table."""

from tensorspan_numpy.kernels import (  # noqa: F401
    convolution,
    elementwise,
    indexing,
    matmul,
    movement,
    random_bits,
    reductions,
    transformer_ops,
    windows,
)
from tensorspan_numpy.kernels.table import BUILDERS, NDArray

__all__ = ["BUILDERS", "NDArray"]
