"""The operators of Arm's TOSA 1.0. `tensorspan.tosa` offers their functions."""

from tensorspan._engine.ops.tosa import (  # noqa: F401
    binary,
    conversion,
    extremes,
    indexing,
    layout,
    pooling,
    products,
    reductions,
    resize,
    unary,
)
