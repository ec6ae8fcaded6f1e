"""The plugin contract: all that a backend needs. See `docs/backends.md`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorspan.backend import composites, primitives
from tensorspan.backend.catalog import PROGRAM_OPS, ProgramOp
from tensorspan.backend.composites import decompose
from tensorspan.backend.device import (
    CONTRACT_VERSION,
    Backend,
    Buffer,
    Cluster,
    Costs,
    Device,
    Executable,
    KernelTime,
)
from tensorspan.backend.kernel_device import KernelDevice
from tensorspan.backend.program import Attributes, Node, Program, Value
from tensorspan.backend.tracing import Array, ancestors, trace

if TYPE_CHECKING:
    from tensorspan.backend.hooks import hookimpl

__all__ = [
    "CONTRACT_VERSION",
    "PROGRAM_OPS",
    "Array",
    "Attributes",
    "Backend",
    "Buffer",
    "Cluster",
    "Costs",
    "Device",
    "Executable",
    "KernelDevice",
    "KernelTime",
    "Node",
    "Program",
    "ProgramOp",
    "Value",
    "ancestors",
    "composites",
    "decompose",
    "hookimpl",
    "primitives",
    "trace",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Importing pluggy is slow, and only a plugin needs it.
        if name != "hookimpl":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from tensorspan.backend.hooks import hookimpl

        return hookimpl
