"""`ts.test`: the questions about GPUs with which scripts open."""

from __future__ import annotations

from tensorspan.backend import queries

__all__ = ["gpu_device_name", "is_gpu_available"]


def is_gpu_available() -> bool:
    """Return whether any backend offers a GPU."""
    return bool(queries.matching(queries.Query(type="GPU")))


def gpu_device_name() -> str:
    """Return the name of the first GPU, for `ts.device`, or "" if there is none."""
    return "/device:GPU:0" if is_gpu_available() else ""
