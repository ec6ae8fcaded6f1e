"""The table that says how to make the kernel for a node.

A node may hold symbolic sizes, and its kernel must then serve all their values. So a kernel keeps
no such size: it reads shapes from its operands, and each call gives it, by keyword, the attributes
that hold sizes. A builder compares sizes only in the ways that record no guard.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from tensorspan.backend import PROGRAM_OPS, Node, Value, is_bfloat16, is_float
from tensorspan.backend.sizes import holds_size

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
# These ops do little arithmetic or none, and a scatter must not copy its whole table.
_KEEP_BFLOAT16 = ("copy", "select", "cast", "scatter")


def builds(op: str, **traits: Any) -> Callable[[_Function], _Function]:
    """Register a function that chooses a kernel for a node."""

    def register(build: _Function) -> _Function:
        BUILDERS[op] = Builder(_with_bfloat16(op, build), **traits)
        return build

    return register


def kernel(op: str, *, widen: bool = False, **traits: Any) -> Callable[[_Function], _Function]:
    """Register a function of the operands and attributes. With `widen`, it never sees float16."""

    def register(function: _Function) -> _Function:
        def build(node: Node) -> Kernel:
            fixed = {name: item for name, item in node.attrs.items() if not holds_size(item)}
            bound = functools.partial(function, **fixed) if fixed else function
            return widened(bound, node) if widen else bound

        builds(op, **traits)(build)
        return function

    return register


def widened(function: Kernel, node: Node) -> Kernel:
    """Work on float16 in float32, so that the result is rounded only once."""
    if node.output.dtype != np.float16:
        return function

    def in_float32(*operands: NDArray, out: NDArray | None = None, **attrs: Any) -> Any:
        return function(*(x.astype(np.float32) for x in operands), **attrs).astype(np.float16)

    return in_float32


def _with_bfloat16(op: str, build: Callable[[Node], Kernel]) -> Callable[[Node], Kernel]:
    """Make an op that computes do its work on bfloat16 in float32, and round its result once.

    numpy's own loops for bfloat16 are slow, and some of them sort or compare a NaN differently.
    """
    if op not in PROGRAM_OPS or PROGRAM_OPS[op].family == "movement" or op in _KEEP_BFLOAT16:
        return build

    def wide(value: Value) -> Value:
        return replace(value, dtype=np.dtype(np.float32)) if is_bfloat16(value.dtype) else value

    def build_any(node: Node) -> Kernel:
        if not is_bfloat16(node.inputs[0].dtype):
            return build(node)
        function = build(replace(node, inputs=(*map(wide, node.inputs),), output=wide(node.output)))
        dtypes, result = [wide(value).dtype for value in node.inputs], node.output.dtype

        def in_float32(*operands: NDArray, out: NDArray | None = None, **attrs: Any) -> Any:
            copies = (x.astype(dtype) for x, dtype in zip(operands, dtypes, strict=True))
            return function(*copies, **attrs).astype(result)

        return in_float32

    return build_any


def gives_floats(node: Node) -> bool:
    return is_float(node.output.dtype)
