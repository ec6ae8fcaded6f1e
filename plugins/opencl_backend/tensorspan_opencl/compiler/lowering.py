"""Rewrites a program into the few kinds of node that have a schedule.

A composite without a rule of its own becomes its definition. Some ops exist only from here on:

- `reduce` has the attributes `combine`, `axes` and `parts`. It and `matmul` may split their long
  axis into `parts` that run in parallel; these lie along a new first axis of the result.
- `scan`, `sort_runs`, `merge_runs`, `scatter_sorted` and `spread` are described where made.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tensorspan.backend import Array, Node, Program, decompose
from tensorspan.backend import primitives as p
from tensorspan_opencl.codegen.views import VIEWS
from tensorspan_opencl.compiler import products, reductions
from tensorspan_opencl.compiler.reductions import COMBINERS, new_node, widened
from tensorspan_opencl.schedules import bilinear_cpu
from tensorspan_opencl.target import Target

REWRITTEN = frozenset(
    {"argmax", "argmin", "argsort", "cumprod", "cumsum", "fold", "matmul", "scatter"}
    | {f"reduce_{name}" for name in COMBINERS}
)
"""The primitives that are not pointwise."""


@dataclass(frozen=True)
class KernelGraph:
    inputs: list[Array]
    outputs: list[Array]
    overwritten: frozenset[int]
    """The positions of the inputs that a scatter may write into."""
    marks: list[int]
    """For each node of the program, an id above those of all the arrays made for it."""


def lower(program: Program, target: Target) -> KernelGraph:
    inputs = [Array(value.dtype, value.shape) for value in program.inputs]
    uses = Counter(value.id for node in program.nodes for value in node.inputs)
    # A donated buffer that something else reads is not worth ordering the kernels for.
    tables = {node.inputs[0] for node in program.nodes if node.op == "scatter"}
    unshared = {table for table in tables if uses[table.id] == 1}
    overwritten = frozenset(i for i in program.donated if program.inputs[i] in unshared)
    spare = {inputs[i] for i in overwritten}
    marks: list[int] = []
    outputs: dict[Array, None] = {}
    for result in _Lowering(target, spare).replay(program, inputs, marks):
        outputs[p.copy(result) if result.op is None or result in outputs else result] = None
    return KernelGraph(inputs, list(outputs), overwritten, marks)


class _Lowering:
    """A rule takes a node's operands and attributes. It returns None to leave the node alone."""

    def __init__(self, target: Target, spare: set[Array]) -> None:
        self._target, self._spare = target, spare
        self._rules: dict[str, Callable[..., Array | None]] = {
            **{f"reduce_{name}": partial(self._reduce, op) for name, op in COMBINERS.items()},
            "argmax": partial(reductions.first_extreme, target, "maximum"),
            "argmin": partial(reductions.first_extreme, target, "minimum"),
            "argsort": reductions.argsort,
            "bilinear": self._bilinear,
            "concat": self._concat,
            "conv2d": partial(products.conv2d, target),
            "conv2d_filter_grad": partial(products.conv2d_filter_grad, target),
            "conv2d_input_grad": partial(products.conv2d_input_grad, target),
            "cumprod": lambda x, axis: reductions.scan("mul", widened(x), axis).astype(x.dtype),
            "cumsum": lambda x, axis: reductions.scan("add", widened(x), axis).astype(x.dtype),
            "fold": partial(reductions.fold, target),
            "matmul": partial(products.matmul, target),
            "pow": self._power,
            "random_bits": lambda x, blocks: new_node("random_bits", x.dtype, (blocks, 4), x),
            "scatter": self._scatter,
        }

    def replay(self, program: Program, inputs: Sequence[Array], marks: list[int]) -> list[Array]:
        arrays = {value.id: array for value, array in zip(program.inputs, inputs, strict=True)}
        for node in program.nodes:
            arrays[node.output.id] = self._apply(node, [arrays[x.id] for x in node.inputs])
            marks.append(Array(bool, ()).id)
        return [arrays[value.id] for value in program.outputs]

    def _apply(self, node: Node, operands: list[Array]) -> Array:
        dtype, shape = node.output.dtype, node.output.shape
        if node.op in VIEWS and operands[0].op == "full":
            return p.full(shape, operands[0].attrs["value"], dtype)
        rule = self._rules.get(node.op)
        if rule and (result := rule(*operands, **node.attrs)) is not None:
            return result.reshape(shape)
        if (definition := decompose(node)) is not None:
            return self.replay(definition, operands, [])[0]
        return Array(dtype, shape, node.op, operands, node.attrs)

    def _bilinear(self, x: Array, rows: Array, columns: Array) -> Array | None:
        shape = (x.shape[0], rows.shape[1], columns.shape[1], x.shape[3])
        suits = bilinear_cpu.suits(x, columns, self._target)
        return new_node("bilinear", x.dtype, shape, x, rows, columns) if suits else None

    def _power(self, x: Array, exponent: Array) -> Array | None:
        if exponent.op != "full" or exponent.size > 1 or x.dtype.kind != "f":
            return None
        if exponent.attrs["value"] == 3:
            return new_node("cube", x.dtype, x.shape, x)
        return x * x if exponent.attrs["value"] == 2 else None

    def _concat(self, *parts: Array, axis: int) -> Array:
        most = self._target.max_buffers // 2
        while len(parts) > 1:
            parts = tuple(p.concat(parts[i : i + most], axis) for i in range(0, len(parts), most))
        return parts[0]

    def _reduce(self, combine: str, x: Array, axes: Sequence[int]) -> Array:
        return reductions.reduce(self._target, combine, widened(x), axes).astype(x.dtype)

    def _scatter(self, x: Array, indices: Array, rows: Array, combine: str) -> Array:
        table = x if x in self._spare else p.copy(x)
        return reductions.scatter(self._target, table, indices, rows, combine)
