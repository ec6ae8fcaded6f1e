"""The table that says how to make the kernel for a node."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from tensorspan.backend import Node, is_float

NDArray: TypeAlias = npt.NDArray[Any]
# Operands may have any strides, and one of rank 0 may be a numpy scalar.
Kernel: TypeAlias = Callable[..., Any]
_Function = TypeVar("_Function", bound=Kernel)


@dataclass(frozen=True)
class Builder:
    build: Callable[[Node], Kernel]
    result: Literal["new", "view", "constant"] = "new"
    """A view may share the first operand's memory. A constant is computed once, and only read."""
    overwrites: int = 0
    """How many of the first operands may also be passed as `out`, for the kernel to write over."""
    takes: Callable[[Node], bool] = lambda node: True
    """Whether the kernel applies. Only a composite may be declined."""


BUILDERS: dict[str, Builder] = {}


def builds(op: str, **traits: Any) -> Callable[[_Function], _Function]:
    """Register a function that chooses a kernel for a node."""

    def register(build: _Function) -> _Function:
        BUILDERS[op] = Builder(build, **traits)
        return build

    return register


def kernel(op: str, *, widen: bool = False, **traits: Any) -> Callable[[_Function], _Function]:
    """Register a function of the operands and attributes. With `widen`, it never sees float16."""

    def register(function: _Function) -> _Function:
        def build(node: Node) -> Kernel:
            bound = functools.partial(function, **node.attrs) if node.attrs else function
            return widened(bound, node) if widen else bound

        BUILDERS[op] = Builder(build, **traits)
        return function

    return register


def widened(function: Kernel, node: Node) -> Kernel:
    """Work on float16 in float32, so that the result is rounded only once."""
    if node.output.dtype != np.float16:
        return function

    def in_float32(*operands: NDArray, out: NDArray | None = None) -> Any:
        return function(*(x.astype(np.float32) for x in operands)).astype(np.float16)

    return in_float32


def gives_floats(node: Node) -> bool:
    return is_float(node.output.dtype)
