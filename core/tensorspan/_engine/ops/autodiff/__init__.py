"""Reverse-mode differentiation of graphs."""

from tensorspan._engine.ops.autodiff.custom import RegisterGradient, custom_gradient
from tensorspan._engine.ops.autodiff.derivatives import (
    AggregationMethod,
    UnconnectedGradients,
    gradients,
    hessians,
)

__all__ = [
    "AggregationMethod",
    "RegisterGradient",
    "UnconnectedGradients",
    "custom_gradient",
    "gradients",
    "hessians",
]
