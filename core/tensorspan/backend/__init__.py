"""The contract between tensorspan and its backends.

A backend is a plugin that gives tensorspan a new kind of device. It imports only this package and
`tensorspan.errors`. The main parts are:

- `Backend`, which lists the plugin's devices. The plugin returns it from a function named
  `tensorspan_backend`, marked with `hookimpl`.
- `Device`, which holds buffers and compiles programs. `KernelDevice` is a shortcut that needs only
  one function for each op.
- `Program`, the data that a device compiles: a flat list of `Node`s, which compute `Value`s of
  known dtypes and shapes.
- `PROGRAM_OPS`, the ops that a node can apply. The modules `primitives`, `composites` and
  `transformer_ops` define each op's operands, attributes and result.
- `is_float`, `is_integer` and their relatives, which tell the kind of a value's numpy dtype.
- `trace`, which builds a program from a Python function, for instance to test a device.

`docs/backends.md` explains the contract, and `docs/tutorials/backend.md` is a tutorial.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorspan.backend import composites, primitives, sizes, transformer_ops
from tensorspan.backend.catalog import EXTRA_DTYPES, PROGRAM_OPS, ProgramOp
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
from tensorspan.dtypes import is_bfloat16, is_bool, is_float, is_half, is_integer, is_storage

if TYPE_CHECKING:
    from tensorspan.backend.hooks import hookimpl

__all__ = [
    "CONTRACT_VERSION",
    "EXTRA_DTYPES",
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
    "is_bfloat16",
    "is_bool",
    "is_float",
    "is_half",
    "is_integer",
    "is_storage",
    "primitives",
    "sizes",
    "trace",
    "transformer_ops",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Importing pluggy is slow and only plugins need it, so it is imported on first use.
        if name != "hookimpl":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from tensorspan.backend.hooks import hookimpl

        return hookimpl
