"""onnxruntime's settings for a whole process."""

from __future__ import annotations

from typing import Any

INTERFACE_VERSION = "1.32.0"
"""The release of onnxruntime whose interface this package follows."""

seed: int | None = None


def set_seed(value: int) -> None:
    """Seed the random ops of the models that are opened from now on."""
    global seed
    seed = value


def get_version_string() -> str:
    """Return the release of onnxruntime whose interface this is, as `__version__` does."""
    return INTERFACE_VERSION


def set_default_logger_severity(level: int) -> None:
    """Do nothing, since tensorspan keeps no log."""


def set_default_logger_verbosity(level: int) -> None:
    """Do nothing, since tensorspan keeps no log."""


def disable_telemetry_events() -> None:
    """Do nothing, since tensorspan has no telemetry."""


def enable_telemetry_events() -> None:
    """Do nothing, since tensorspan has no telemetry."""


def preload_dlls(*args: Any, **kwargs: Any) -> None:
    """Do nothing, since tensorspan needs none of CUDA's libraries."""
