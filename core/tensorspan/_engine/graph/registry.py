"""The op registry: every graph op, by its type name."""

from __future__ import annotations

import warnings
from typing import TypeVar

from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.upward import upward
from tensorspan.backend import discovery
from tensorspan.errors import InvalidValueError

_OpClass = TypeVar("_OpClass", bound=type[Op])
_ops: dict[str, type[Op]] = {}


def register(op: _OpClass) -> _OpClass:
    """Class decorator that makes an op known by its name, so that files may hold it."""
    if _ops.setdefault(op.__name__, op) is not op:
        raise InvalidValueError(f"an op named {op.__name__} is already registered")
    return op


def lookup(type_name: str) -> type[Op] | None:
    return _ops.get(type_name) or registered().get(type_name)


def registered() -> dict[str, type[Op]]:
    """Our own ops, and those of plugins."""
    upward.load_ops()
    for plugin in discovery.plugins():
        while plugin.ops and not plugin.problem:
            op = plugin.ops.pop()
            if not (isinstance(op, type) and issubclass(op, Op)):
                warnings.warn(
                    f"the plugin '{plugin.name}' offers {op!r}, which is no Op", stacklevel=2
                )
            elif _ops.setdefault(op.__name__, op) is not op:
                warnings.warn(
                    f"the plugin '{plugin.name}' offers the op {op.__name__}, whose name is in use",
                    stacklevel=2,
                )
    return _ops
