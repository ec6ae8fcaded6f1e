"""`ts.compat`: what scripts written for two versions of TensorFlow ask for."""

from __future__ import annotations

import tensorspan as v1

__all__ = ["disable_v2_behavior", "v1"]


def disable_v2_behavior() -> None:
    """Behave as TensorFlow 1, which is already the default."""
    v1.disable_eager_execution()
