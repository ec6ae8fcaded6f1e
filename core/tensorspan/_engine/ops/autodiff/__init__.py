"""Reverse-mode differentiation of graphs."""

from tensorspan._engine.ops.autodiff.derivatives import (
    AggregationMethod,
    UnconnectedGradients,
    gradients,
    hessians,
)

__all__ = ["AggregationMethod", "UnconnectedGradients", "gradients", "hessians"]
