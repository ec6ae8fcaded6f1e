"""The code that computes a node at a position, from the buffers that the kernel reads.

A position that depends on the lane stands for a vector of elements. Recursion here is bounded,
since fusion caps the size of a kernel.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable

import numpy as np

from tensorspan.backend import Array
from tensorspan_opencl.codegen import c_types
from tensorspan_opencl.codegen.c_types import DType, Term, literal, register, widen
from tensorspan_opencl.codegen.choices import CHOICES
from tensorspan_opencl.codegen.indexing import LANE, Index
from tensorspan_opencl.codegen.operations import Operations
from tensorspan_opencl.codegen.views import VIEWS, operand_position
from tensorspan_opencl.codegen.writer import Writer, constant
from tensorspan_opencl.target import Target


class Body(Writer):
    def __init__(self, target: Target, in_memory: Container[Array]) -> None:
        super().__init__(target)
        self.operations = Operations(target.exact_division)
        self.held: dict[Array, Term] = {}
        """Values that a schedule has in registers. Fusion made sure that they are the ones read."""
        self.reads: list[tuple[Array, Index]] = []
        self.written: set[Array] = set()
        self._in_memory = in_memory
        self._lane_by_lane = False

    def width(self, position: Index) -> int:
        return 1 if self._lane_by_lane else position.width

    def value(self, node: Array, position: Index) -> Term:
        if node in self.held:
            return self.held[node]
        key = (node, position, self.width(position))
        if key not in self.known:
            find = self.load if node in self._in_memory else self.compute
            self.known[key] = find(node, position)
        term: Term = self.known[key]
        return term

    def assume(self, node: Array, position: Index, term: Term) -> None:
        """Take `term` as the node's value at this position, until the block ends."""
        self.known[node, position, self.width(position)] = term

    def compute(self, node: Array, position: Index) -> Term:
        op = node.op or ""
        if op == "full":
            return self._scalar(node)
        if op == "iota":
            return self._vector(node, position, lambda first, width: _count(node, first, width))
        if op in CHOICES:
            return self._choose(node, position)
        operands = [self.value(x, operand_position(node, x, position)) for x in node.operands]
        if op in VIEWS:
            return operands[0]
        dtype, width = node.operands[-1].dtype, max(term.width for term in operands)
        texts = [widen(t, x.dtype, width) for t, x in zip(operands, node.operands, strict=True)]
        if op == "cast":
            text = self.operations.cast(texts[0], dtype, node.dtype, width)
        else:
            text = self.operations.apply(op, dtype, texts, width)
        return self.declare(register(node.dtype, width), text, width)

    def combine(self, op: str, dtype: DType, a: Term, b: Term) -> str:
        width = max(a.width, b.width)
        return self.operations.apply(op, dtype, [widen(x, dtype, width) for x in (a, b)], width)

    def assign(self, result: Term, node: Array, position: Index) -> None:
        self.line(f"{result} = {widen(self.value(node, position), node.dtype, result.width)};")

    def load(self, array: Array, position: Index) -> Term:
        self.reads.append((array, position))

        def neighbours(first: str, width: int) -> str:
            address = f"{self.buffer(array)} + ({first})"
            aligned = self._is_aligned(position)
            if aligned and array.dtype == np.float16:
                bits = self.declare(
                    f"ushort{width}", f"*(__global const ushort{width} *)({address})"
                )
                address = f"(half *)&{bits}"
            return c_types.load(array.dtype, address, width, aligned)

        return self._vector(array, position, neighbours)

    def store(self, array: Array, position: Index, term: Term) -> None:
        """Write a vector of neighbours, or one element."""
        first, width = position.first_lane(), position.width
        assert first is not None
        self.written.add(array)
        address = f"{self.buffer(array)} + ({self.text(first)})"
        text, aligned = widen(term, array.dtype, width), self._is_aligned(position)
        if aligned and array.dtype == np.float16:
            # A driver may split a vector of halves into elements, but it keeps one of bits whole.
            bits = self.declare(f"ushort{width}", 0)
            self.line(c_types.store(array.dtype, f"(half *)&{bits}", text, width, aligned))
            self.line(f"*(__global ushort{width} *)({address}) = {bits};")
        else:
            self.line(c_types.store(array.dtype, address, text, width, aligned))

    def save(self, arrays: Iterable[Array], position: Index) -> None:
        for array in arrays:
            self.store(array, position, self.value(array, position))

    def prefetch(self, array: Array, position: Index, cache_level: int = 2) -> None:
        """The position may lie past the end. OpenCL's own `prefetch` does nothing on PoCL."""
        address = f"(void *)(size_t)({self.buffer(array)} + ({self.text(position)}))"
        self.line(
            "#if defined(__x86_64__) || defined(__aarch64__)",
            f"__builtin_prefetch({address}, 0, {4 - cache_level});",
            "#endif",
        )

    def _is_aligned(self, position: Index) -> bool:
        # On a CPU alignment gains nothing, and a borrowed numpy array may not have it.
        first, width = position.first_lane(), self.width(position)
        can_be = self.target.gpu and width in (2, 4, 8)
        return can_be and first is not None and first.is_multiple_of(width)

    def _vector(self, node: Array, position: Index, neighbours: Callable[[str, int], str]) -> Term:
        """`neighbours(first position, width)` at once if the lanes are neighbours."""
        width = self.width(position)
        first = position if width == 1 else position.first_lane()
        if first is None:
            return self._each_lane(node, width, lambda: self._vector(node, position, neighbours))
        return self.declare(register(node.dtype, width), neighbours(self.text(first), width), width)

    def _choose(self, node: Array, position: Index) -> Term:
        term = CHOICES[node.op or ""](self, node, position)
        return term or self._each_lane(node, position.width, lambda: self._choose(node, position))

    def _each_lane(self, node: Array, width: int, compute: Callable[[], Term]) -> Term:
        lanes = self.fresh("lanes")
        self.line(f"{register(node.dtype)} {lanes}[{width}];")
        header = f"for ({c_types.INDEX} {LANE} = 0; {LANE} < {width}; {LANE}++)"
        with self.block(header, unroll=width <= 4):
            self._lane_by_lane = True
            self.line(f"{lanes}[{LANE}] = {compute()};")
            self._lane_by_lane = False
        return self.declare(register(node.dtype, width), f"vload{width}(0, {lanes})", width)

    def _scalar(self, node: Array) -> Term:
        kind, value = register(node.dtype), node.attrs["value"]
        if node.dtype.kind == "b":
            return Term(literal(kind, -int(value)))
        if node.dtype.kind != "f":
            return Term(constant(value, kind))
        key = f"full{node.id}"
        has_room = key in self.arguments or len(self.arguments) < self.target.max_buffers
        if has_room and not is_literal(node):
            return Term(self.argument(value, kind, key))
        return Term(literal(kind, value))


def is_literal(node: Array) -> bool:
    """Whether it is compiled in. A float such as a mean's 1 / N often varies, so it is not."""
    if node.op != "full":
        return False
    value = node.attrs["value"]
    return node.dtype.kind != "f" or value in (0, 1) or not math.isfinite(value)


def _count(node: Array, first: str, width: int) -> str:
    start = f"({register(node.dtype)})({first})"
    lanes = ", ".join(map(str, range(width)))
    return start if width == 1 else f"{start} + ({register(node.dtype, width)})({lanes})"
