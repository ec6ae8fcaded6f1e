"""Writes the code that computes a node at a position, from the buffers that a kernel reads.

A position is a row-major index into the node's array. If it depends on `LANE`, it stands for a
vector of elements. The code here recurses into operands, which is safe because inlining limits the
size of an expression.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable

import numpy as np

from tensorspan.backend import Array, is_bool, is_float, is_storage
from tensorspan_opencl.codegen import c_types
from tensorspan_opencl.codegen.c_types import DType, Term, literal, register, widen
from tensorspan_opencl.codegen.choices import CHOICES
from tensorspan_opencl.codegen.indexing import LANE, Index
from tensorspan_opencl.codegen.operations import Operations
from tensorspan_opencl.codegen.views import VIEWS, operand_position
from tensorspan_opencl.codegen.writer import Writer, constant
from tensorspan_opencl.extents import is_symbolic
from tensorspan_opencl.target import Target


class Body(Writer):
    """A kernel's code, which can load, compute and store the values of nodes.

    The nodes of `in_memory` are loaded from buffers. Any other node is computed from its operands.

    A schedule often writes into a throwaway body first, called a *probe*, only to see from `reads`
    and `divisions` how the kernel would move through memory.
    """

    def __init__(self, target: Target, in_memory: Container[Array]) -> None:
        super().__init__(target)
        self.operations = Operations(target.exact_division)
        self.held: dict[Array, Term] = {}
        """Values that the schedule keeps in registers. `value` returns them for any position, since
        fusion has checked that the kernel asks only for the one that is held.
        """
        self.reads: list[tuple[Array, Index]] = []
        """The array and position of each load written so far."""
        self.written: set[Array] = set()
        self._in_memory = in_memory
        self._lane_by_lane = False

    def width(self, position: Index) -> int:
        """Return how many elements are computed at once at `position`."""
        return 1 if self._lane_by_lane else position.width

    def value(self, node: Array, position: Index) -> Term:
        """Return the value of `node` at `position`. Its code is written only once in a scope."""
        if node in self.held:
            return self.held[node]
        key = (node, position, self.width(position))
        if key not in self.known:
            find = self.load if node in self._in_memory else self.compute
            self.known[key] = find(node, position)
        term: Term = self.known[key]
        return term

    def assume(self, node: Array, position: Index, term: Term) -> None:
        """Use `term` as the value of `node` at `position`, until the current block ends."""
        self.known[node, position, self.width(position)] = term

    def compute(self, node: Array, position: Index) -> Term:
        """Write the code that computes `node` at `position` from its operands."""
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
        """Return the C for the binary `op` on `a` and `b`. One of them may be a scalar."""
        width = max(a.width, b.width)
        return self.operations.apply(op, dtype, [widen(x, dtype, width) for x in (a, b)], width)

    def assign(self, result: Term, node: Array, position: Index) -> None:
        """Set the variable `result` to the value of `node` at `position`."""
        self.line(f"{result} = {widen(self.value(node, position), node.dtype, result.width)};")

    def load(self, array: Array, position: Index) -> Term:
        """Read `array` at `position` from its buffer."""
        self.reads.append((array, position))

        def neighbours(first: str, width: int) -> str:
            address = f"{self.buffer(array)} + ({first})"
            aligned = self._is_aligned(position)
            if aligned and array.dtype == np.float16:
                # A driver may split a read of many small elements, but not one of a few words.
                words = c_types.vector("uint", width // 2)
                bits = self.declare(words, f"*(__global const {words} *)({address})")
                address = f"(half *)&{bits}"
            return c_types.load(array.dtype, address, width, aligned)

        return self._vector(array, position, neighbours)

    def store(self, array: Array, position: Index, term: Term) -> None:
        """Write `term` into the buffer of `array`. The lanes of `position` must be neighbours."""
        first, width = position.first_lane(), position.width
        assert first is not None
        self.written.add(array)
        address = f"{self.buffer(array)} + ({self.text(first)})"
        text, aligned = widen(term, array.dtype, width), self._is_aligned(position)
        if aligned and array.dtype == np.float16:
            # A driver may store a vector of halves one element at a time, but it stores a vector of
            # ushorts whole.
            bits = self.declare(f"ushort{width}", 0)
            self.line(c_types.store(array.dtype, f"(half *)&{bits}", text, width, aligned))
            self.line(f"*(__global ushort{width} *)({address}) = {bits};")
        else:
            self.line(c_types.store(array.dtype, address, text, width, aligned))

    def save(self, arrays: Iterable[Array], position: Index) -> None:
        """Compute each of `arrays` at `position`, and store it there."""
        for array in arrays:
            self.store(array, position, self.value(array, position))

    def prefetch(self, array: Array, position: Index, cache_level: int = 2) -> None:
        """Ask a CPU to bring an element into its cache. `position` may lie past the array's end.

        This uses the compiler's built-in function, because OpenCL's `prefetch` does nothing on
        PoCL.
        """
        address = f"(void *)(size_t)({self.buffer(array)} + ({self.text(position)}))"
        self.line(
            "#if defined(__x86_64__) || defined(__aarch64__)",
            f"__builtin_prefetch({address}, 0, {4 - cache_level});",
            "#endif",
        )

    def _is_aligned(self, position: Index) -> bool:
        # Aligned access gains nothing on a CPU, where a borrowed numpy array may not even be
        # aligned.
        first, width = position.first_lane(), self.width(position)
        can_be = self.target.gpu and width in (2, 4, 8)
        return can_be and first is not None and first.is_multiple_of(width)

    def _vector(self, node: Array, position: Index, neighbours: Callable[[str, int], str]) -> Term:
        """Declare a value whose C is `neighbours(first position, width)`.

        If the lanes of `position` are not neighbours, `neighbours` is applied to one lane at a
        time.
        """
        width = self.width(position)
        first = position if width == 1 else position.first_lane()
        if first is None:
            return self._each_lane(node, width, lambda: self._vector(node, position, neighbours))
        return self.declare(register(node.dtype, width), neighbours(self.text(first), width), width)

    def _choose(self, node: Array, position: Index) -> Term:
        """Compute an op of `CHOICES`: for the whole vector if possible, or else lane by lane."""
        term = CHOICES[node.op or ""](self, node, position)
        return term or self._each_lane(node, position.width, lambda: self._choose(node, position))

    def _each_lane(self, node: Array, width: int, compute: Callable[[], Term]) -> Term:
        """Build a vector in a loop over its lanes. `compute` writes the code for one lane."""
        lanes = self.fresh("lanes")
        self.line(f"{register(node.dtype)} {lanes}[{width}];")
        header = f"for ({c_types.INDEX} {LANE} = 0; {LANE} < {width}; {LANE}++)"
        with self.block(header, unroll=width <= 4):
            self._lane_by_lane = True
            self.line(f"{lanes}[{LANE}] = {compute()};")
            self._lane_by_lane = False
        return self.declare(register(node.dtype, width), f"vload{width}(0, {lanes})", width)

    def _scalar(self, node: Array) -> Term:
        """Return the value of a `full` node, as a number in the source or as a kernel argument."""
        kind, value = register(node.dtype), node.attrs["value"]
        if is_symbolic(value):
            size = self.argument(value, "long")
            return self.declare(kind, self.operations.cast(size, np.dtype(np.int64), node.dtype, 1))
        if is_bool(node.dtype):
            return Term(literal(kind, -int(value)))
        if is_storage(node.dtype):
            value = np.array(value, node.dtype).view(np.uint8).item()
        if not is_float(node.dtype):
            return Term(constant(value, kind))
        key = f"full{node.id}"
        has_room = key in self.arguments or len(self.arguments) < self.target.max_buffers
        if has_room and not is_literal(node):
            return Term(self.argument(value, kind, key))
        return Term(literal(kind, value))


def is_literal(node: Array) -> bool:
    """Whether `node` is a constant that is always written into the source.

    Most floats are passed as arguments instead. Kernels that differ only in such numbers, as the
    1 / N of a mean, then need only one build.
    """
    if node.op != "full" or is_symbolic(node.attrs["value"]):
        return False
    value = node.attrs["value"]
    return not is_float(node.dtype) or value in (0, 1) or not math.isfinite(value)


def _count(node: Array, first: str, width: int) -> str:
    """Return the C for `width` consecutive elements of an `iota`, from the position `first`."""
    start = f"({register(node.dtype)})({first})"
    lanes = ", ".join(map(str, range(width)))
    return start if width == 1 else f"{start} + ({register(node.dtype, width)})({lanes})"
