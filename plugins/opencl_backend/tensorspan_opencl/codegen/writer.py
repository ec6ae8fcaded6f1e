"""Collects the text of a kernel as it is written: its lines, scopes and arguments.

The text holds three kinds of marker, which `compiler.launches` replaces. `@key@` is a kernel
argument. `$type:value$` is a number that is compiled in, unless kernels that differ only in such
numbers share their code. A name in backticks is an atom of a symbolic size, such as `s0`. A kernel
takes its atoms as arguments, and computes its sizes from them.
"""

from __future__ import annotations

import itertools
import re
from collections import ChainMap
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tensorspan.backend import Array
from tensorspan.backend.sizes import Size, identical
from tensorspan_opencl.codegen.c_types import INDEX, Term
from tensorspan_opencl.codegen.indexing import Division, Index, Unknown, variable
from tensorspan_opencl.extents import is_single, is_symbolic
from tensorspan_opencl.target import Target

ARGUMENT = re.compile(r"@(\w+)@")
CONSTANT = re.compile(r"\$(\w+):([^$]+)\$")
ATOM = re.compile(r"`([^`]+)`")

_BRANCH = re.compile(r"\bif \((?!1\)|0 == 0\))")
_keys = itertools.count()


class Number(NamedTuple):
    """A scalar that a kernel needs, with its C type. It may be a symbolic size."""

    type: str
    value: float


BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"


class LocalArray(NamedTuple):
    """An array in local memory, which the work items of a group share."""

    size: int
    """The size in bytes."""
    declaration: str


def constant(value: float, type: str = INDEX) -> str:
    """Return the marker for an integer that is compiled in, or the C for a symbolic size."""
    return _formula(value) if isinstance(value, Size) else f"${type}:{value!r}$"


def _formula(size: Size) -> str:
    """Return the C for `size`. Atoms are unsigned, so that a term may wrap and do no harm."""
    terms = (
        " * ".join([*(f"`{atom}`" for atom in atoms), *[str(n)] * (n != 1 or not atoms)])
        for atoms, n in size.terms
    )
    return f"(({INDEX})({' + '.join(terms)}))"


class Writer:
    """The lines of a kernel, with the arguments and the launch size that they need."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.groups, self.group_size = 1, target.group_size
        """The size of the launch. The code finds its place in it from the C variables `group` and
        `item`.
        """
        self.lines: list[str] = []
        self.arguments: dict[str, Array | Number] = {}
        self.local_arrays: dict[str, LocalArray] = {}
        """The local arrays by name. They are kept apart, since C wants them declared at the top of
        a kernel.
        """
        self.divisions: dict[Division, None] = {}
        """The divisions that the code makes to find positions, in order."""
        self.known: ChainMap[Hashable, Any] = ChainMap()
        """The values that the open scopes have already computed, so that none is computed twice."""
        self._names = itertools.count()

    def line(self, *lines: str) -> None:
        """Add `lines`, indented for the current scope."""
        self.lines += ("  " * len(self.known.maps) + line for line in lines)

    @contextmanager
    def block(self, opening: str = "", unroll: bool = False) -> Iterator[None]:
        """Put the lines written inside `with` in braces, after `opening`, such as "if (x)"."""
        self.line(*["#pragma unroll"] * unroll, f"{opening} {{".lstrip())
        self.known, start = self.known.new_child(), len(self.lines)
        yield
        self.known = self.known.parents
        self.line("}")
        is_cpu_loop = opening.startswith("for") and not self.target.gpu
        if is_cpu_loop and any(map(_BRANCH.search, self.lines[start:])):
            # LLVM 14 may turn a load in a branch into a vector load from the wrong address.
            self.lines.insert(start - 1, "#pragma clang loop vectorize(disable)")

    @contextmanager
    def loop(
        self, start: object, stop: object, step: object = 1, unroll: bool = False
    ) -> Iterator[str]:
        """Open a `for` loop, and give the name of its counter."""
        name = self.fresh("i")
        header = f"for ({INDEX} {name} = {start}; {name} < {stop}; {name} += {step})"
        with self.block(header, unroll):
            yield name

    @contextmanager
    def shared_loop(self, count: int, unroll: bool = False) -> Iterator[str]:
        """Open a loop in which the items of a group share out the numbers below `count`."""
        with self.loop(0, count, self.group_size, unroll) as start:
            number = self.integer(f"{start} + item")
            with self.block(f"if ({number} < {count})" if count % self.group_size else ""):
                yield number

    def barrier(self) -> None:
        """Make the items of a group wait for each other, if there are several."""
        self.line(*[BARRIER] * (self.group_size > 1))

    def finish_reads(self) -> None:
        """Keep the reads so far ahead of the code that follows, so that they overlap.

        To save registers, a GPU's compiler would start each just before its use, and wait for it.
        """
        self.line(*["mem_fence(CLK_LOCAL_MEM_FENCE);"] * self.target.gpu)

    def fresh(self, prefix: str) -> str:
        """Return a name that the kernel does not use yet."""
        return f"{prefix}{next(self._names)}"

    def declare(self, type: str, text: object, width: int = 1) -> Term:
        """Declare a variable of the C `type`, with `text` as its first value."""
        name = self.fresh("n" if type == INDEX else "v")
        self.line(f"{type} {name} = {text};")
        return Term(name, width)

    def integer(self, text: object) -> str:
        """Declare a variable of the type that positions have, and return its name."""
        return self.declare(INDEX, text).text

    def variable(self, text: object, size: int) -> Index:
        """Return an index for the C expression `text`, whose value is in `range(size)`."""
        return Index() if is_single(size) else variable(self.integer(text), size)

    def argument(self, value: float, type: str = INDEX, key: str = "") -> str:
        """Return the marker for a number that is passed at launch.

        Calls with the same `key` share one argument. This suits numbers that gain little from being
        compiled in, such as loop bounds, and lets layers of different sizes share a kernel.
        """
        if is_symbolic(value):
            if type == INDEX:
                return constant(value)
            key = f"{type}{id(value)}"
        key = key or f"number{next(_keys)}"
        self.arguments[key] = Number(type, value)
        return f"@{key}@"

    def local_array(self, type: str, name: str, count: int, attribute: str = "") -> str:
        """Declare an array in local memory, and return its name.

        Kernels that are merged into one launch share their arrays of the same name and type.
        """
        name, scalar = f"{name}_{type}", type.rstrip("0123456789")
        lanes = int(type.removeprefix(scalar) or 1)
        size = count * (lanes + (lanes == 3)) * (8 if scalar in ("long", "ulong", "double") else 4)
        self.local_arrays[name] = LocalArray(size, f"__local {type} {name}[{count}]{attribute};")
        return name

    def buffer(self, array: Array) -> str:
        """Return the marker for the argument that points to the buffer of `array`."""
        self.arguments[f"buffer{array.id}"] = array
        return f"@buffer{array.id}@"

    def text(self, index: Index) -> str:
        """Return the C for `index`. It is a sum, so bracket it before multiplying it."""
        parts = [
            self._name(unknown) + ("" if identical(factor, 1) else f" * {constant(factor)}")
            for unknown, factor in index.terms
        ]
        if not identical(index.offset, 0):
            parts.append(constant(index.offset))
        return " + ".join(parts) or "0"

    def _name(self, unknown: Unknown) -> str:
        """Return the C variable that holds `unknown`. A division is computed at its first use."""
        if not isinstance(unknown, Division):
            return unknown.name
        if unknown not in self.known:
            self.divisions[unknown] = None
            operator = "%" if unknown.is_remainder else "/"
            # Unsigned division is cheaper, and the dividend is never negative.
            dividend = f"(u{INDEX})({self.text(unknown.dividend)})"
            self.known[unknown] = self.integer(f"{dividend} {operator} {constant(unknown.divisor)}")
        return str(self.known[unknown])
