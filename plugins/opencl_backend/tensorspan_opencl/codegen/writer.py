"""The text of a kernel being written: its lines, scopes, arguments and positions.

The text has two kinds of marker, which `compiler.launches` resolves. `@key@` is an argument.
`$type:value$` is a number that is compiled in, unless it turns out to vary between programs.
"""

from __future__ import annotations

import itertools
import re
from collections import ChainMap
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tensorspan.backend import Array
from tensorspan_opencl.codegen.c_types import INDEX, Term
from tensorspan_opencl.codegen.indexing import Division, Index, Unknown, variable
from tensorspan_opencl.target import Target

ARGUMENT = re.compile(r"@(\w+)@")
CONSTANT = re.compile(r"\$(\w+):([^$]+)\$")

_keys = itertools.count()


class Number(NamedTuple):
    type: str
    value: float


BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"


class LocalArray(NamedTuple):
    size: int
    """In bytes."""
    declaration: str


def constant(value: float, type: str = INDEX) -> str:
    return f"${type}:{value!r}$"


class Writer:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.groups, self.group_size = 1, target.group_size
        """How to launch the code, which finds its place in the variables `group` and `item`."""
        self.lines: list[str] = []
        self.arguments: dict[str, Array | Number] = {}
        self.local_arrays: dict[str, LocalArray] = {}
        """By name. C wants them declared at the top of a kernel."""
        self.divisions: dict[Division, None] = {}
        self.known: ChainMap[Hashable, Any] = ChainMap()
        """What the open scopes have already computed."""
        self._names = itertools.count()

    def line(self, *lines: str) -> None:
        self.lines += ("  " * len(self.known.maps) + line for line in lines)

    @contextmanager
    def block(self, opening: str = "", unroll: bool = False) -> Iterator[None]:
        self.line(*["#pragma unroll"] * unroll, f"{opening} {{".lstrip())
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents
        self.line("}")

    @contextmanager
    def loop(
        self, start: object, stop: object, step: object = 1, unroll: bool = False
    ) -> Iterator[str]:
        name = self.fresh("i")
        header = f"for ({INDEX} {name} = {start}; {name} < {stop}; {name} += {step})"
        with self.block(header, unroll):
            yield name

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._names)}"

    def declare(self, type: str, text: object, width: int = 1) -> Term:
        name = self.fresh("n" if type == INDEX else "v")
        self.line(f"{type} {name} = {text};")
        return Term(name, width)

    def integer(self, text: object) -> str:
        return self.declare(INDEX, text).text

    def variable(self, text: object, size: int) -> Index:
        """An index for a C expression that is known to be in `range(size)`."""
        return variable(self.integer(text), size) if size > 1 else Index()

    def argument(self, value: float, type: str = INDEX, key: str = "") -> str:
        """A number that is passed at launch, since it tends to vary and gains little if fixed."""
        key = key or f"number{next(_keys)}"
        self.arguments[key] = Number(type, value)
        return f"@{key}@"

    def local_array(self, type: str, name: str, count: int, attribute: str = "") -> str:
        """Kernels that share a launch also share their arrays of one name and type."""
        name, scalar = f"{name}_{type}", type.rstrip("0123456789")
        lanes = int(type.removeprefix(scalar) or 1)
        size = count * (lanes + (lanes == 3)) * (8 if scalar in ("long", "ulong", "double") else 4)
        self.local_arrays[name] = LocalArray(size, f"__local {type} {name}[{count}]{attribute};")
        return name

    def buffer(self, array: Array) -> str:
        self.arguments[f"buffer{array.id}"] = array
        return f"@buffer{array.id}@"

    def text(self, index: Index) -> str:
        """`index` in C. It needs brackets before an operator that binds tighter than plus."""
        parts = [
            self._name(unknown) + ("" if factor == 1 else f" * {constant(factor)}")
            for unknown, factor in index.terms
        ]
        if index.offset:
            parts.append(constant(index.offset))
        return " + ".join(parts) or "0"

    def _name(self, unknown: Unknown) -> str:
        if not isinstance(unknown, Division):
            return unknown.name
        if unknown not in self.known:
            self.divisions[unknown] = None
            operator = "%" if unknown.is_remainder else "/"
            # Unsigned division is cheaper, and the dividend is never negative.
            dividend = f"(u{INDEX})({self.text(unknown.dividend)})"
            self.known[unknown] = self.integer(f"{dividend} {operator} {constant(unknown.divisor)}")
        return str(self.known[unknown])
