"""Rewrites a program into the few kinds of node that have a schedule.

Composites become their definitions; a convolution is then a matmul whose operand is a padded,
unfolded image, which fusion never stores. Some ops exist only from here on:

- `reduce` has the attributes `combine`, `axes` and `parts`. It and `matmul` may split their long
  axis into `parts` that run in parallel; these lie along a new first axis of the result.
- `scan`, `sort_runs`, `merge_runs`, `scatter_sorted` and `spread` are described where made.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorspan.backend import Array, Attributes, Node, Program, composites, decompose
from tensorspan.backend import primitives as p
from tensorspan_opencl.codegen.views import VIEWS
from tensorspan_opencl.schedules import bilinear_cpu, chunks, matmul, reductions, tiles
from tensorspan_opencl.schedules.chunks import CHUNK
from tensorspan_opencl.schedules.rows import Rows
from tensorspan_opencl.schedules.sequences import RUN
from tensorspan_opencl.target import Target, ceil_div

widened = composites.widened
Pair = tuple[int, int]
Padding = tuple[Pair, Pair]

COMBINERS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
REWRITTEN = frozenset(
    {"argmax", "argmin", "argsort", "cumprod", "cumsum", "fold", "matmul", "scatter"}
    | {f"reduce_{name}" for name in COMBINERS}
)
"""The primitives that are not pointwise."""
_SCAN_BLOCK = 256
_MAX_VIEWS = 6


@dataclass(frozen=True)
class Lowered:
    inputs: list[Array]
    outputs: list[Array]
    overwritten: frozenset[int]
    """The positions of the inputs that a scatter may write into."""
    marks: list[int]
    """For each node of the program, an id above those of all the arrays made for it."""
    stored: set[Array]
    """What must be in memory, although it could be computed where it is read."""


def lower(program: Program, target: Target) -> Lowered:
    inputs = [Array(value.dtype, value.shape) for value in program.inputs]
    uses = Counter(value.id for node in program.nodes for value in node.inputs)
    # A donated buffer that something else reads is not worth ordering the kernels for.
    tables = {node.inputs[0] for node in program.nodes if node.op == "scatter"}
    unshared = {table for table in tables if uses[table.id] == 1}
    overwritten = frozenset(i for i in program.donated if program.inputs[i] in unshared)
    spare = {inputs[i] for i in overwritten}
    marks: list[int] = []
    outputs: dict[Array, None] = {}
    lowering = _Lowering(target, spare)
    for result in lowering.replay(program, inputs, marks):
        outputs[p.copy(result) if result.op is None or result in outputs else result] = None
    return Lowered(inputs, list(outputs), overwritten, marks, lowering.stored)


def _node(op: str, dtype: Any, shape: Iterable[int], *operands: Array, **attrs: Any) -> Array:
    return Array(dtype, shape, op, operands, Attributes(**attrs))


def _swapped(x: Array) -> Array:
    return x.transpose([*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _taps(x: Array, window: Pair, strides: Pair, dilations: Pair, padding: Padding) -> Array:
    """The windows of an image, as [N, rows, columns, *window, C, 1]."""
    return p.unfold(p.pad(x, [(0, 0), *padding, (0, 0)]), window, strides, dilations)[..., None]


class _Lowering:
    """A rule takes a node's operands and attributes. It returns None to leave the node alone."""

    def __init__(self, target: Target, spare: set[Array]) -> None:
        self._target, self._spare = target, spare
        self.stored: set[Array] = set()
        self._rules: dict[str, Callable[..., Array | None]] = {
            **{f"reduce_{name}": self._reducer(op) for name, op in COMBINERS.items()},
            "argmax": lambda x, axis: self._first_extreme("maximum", x, axis),
            "argmin": lambda x, axis: self._first_extreme("minimum", x, axis),
            "cumsum": lambda x, axis: self._scan("add", widened(x), axis).astype(x.dtype),
            "cumprod": lambda x, axis: self._scan("mul", widened(x), axis).astype(x.dtype),
            "argsort": self._argsort,
            "bilinear": self._bilinear,
            "concat": self._concat,
            "conv2d": self._conv2d,
            "conv2d_filter_grad": self._conv2d_filter_grad,
            "conv2d_input_grad": self._conv2d_input_grad,
            "fold": self._fold,
            "matmul": self._matmul,
            "pow": self._power,
            "random_bits": lambda x, blocks: _node("random_bits", x.dtype, (blocks, 4), x),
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
        return _node("bilinear", x.dtype, shape, x, rows, columns) if suits else None

    def _power(self, x: Array, exponent: Array) -> Array | None:
        if exponent.op != "full" or exponent.size > 1 or x.dtype.kind != "f":
            return None
        if exponent.attrs["value"] == 3:
            return _node("cube", x.dtype, x.shape, x)
        return x * x if exponent.attrs["value"] == 2 else None

    def _concat(self, *parts: Array, axis: int) -> Array:
        most = self._target.max_buffers // 2
        while len(parts) > 1:
            parts = tuple(p.concat(parts[i : i + most], axis) for i in range(0, len(parts), most))
        return parts[0]

    def _reducer(self, combine: str) -> Callable[..., Array]:
        return lambda x, axes: self._reduce(combine, widened(x), axes).astype(x.dtype)

    def _reduce(self, combine: str, x: Array, axes: Sequence[int], split: bool = True) -> Array:
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        if shape == x.shape:
            return x
        parts = reductions.parts(Rows.of(x.shape, axes), self._target) if split else 1
        result = _node(
            "reduce", x.dtype, (parts, *shape), x, combine=combine, axes=tuple(axes), parts=parts
        )
        return self._reduce(combine, result, [0], split=False).reshape(shape)

    def _first_extreme(self, combine: str, x: Array, axis: int) -> Array:
        x, size = widened(x), x.shape[axis]
        is_extreme = p.equal(x, self._reduce(combine, x, [axis]))
        if x.dtype.kind == "f":
            is_extreme |= p.is_nan(x)
        places = p.iota(size, np.int32 if size < 2**31 else np.int64)
        places = places.reshape([size] + [1] * (x.rank - 1 - axis))
        candidates = p.select(is_extreme, places, p.highest(places.dtype))
        return self._reduce("minimum", candidates, [axis]).astype(np.int64)

    def _scan(self, combine: str, x: Array, axis: int) -> Array:
        """`scan` runs along the middle axis of three, in series. So long axes are cut in blocks."""
        outer, length, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis:])
        inner //= length
        rows = x.reshape([outer, length, inner])
        if length <= 4 * _SCAN_BLOCK:
            return _node("scan", x.dtype, rows.shape, rows, combine=combine).reshape(x.shape)
        blocks, identity = ceil_div(length, _SCAN_BLOCK), int(combine == "mul")
        padded = p.pad(rows, [(0, 0), (0, blocks * _SCAN_BLOCK - length), (0, 0)], identity)
        within = self._scan(combine, padded.reshape([outer, blocks, _SCAN_BLOCK, inner]), 2)
        totals = self._scan(combine, within[:, :-1, -1:], 1)
        before = p.pad(totals, [(0, 0), (1, 0), (0, 0), (0, 0)], identity)
        whole = before * within if combine == "mul" else before + within
        return whole.reshape(padded.shape)[:, :length].reshape(x.shape)

    def _argsort(self, x: Array, descending: bool) -> Array:
        """A merge sort: `sort_runs` orders short runs, and `merge_runs` joins pairs of them."""
        order, run = _node("sort_runs", np.int32, x.shape, x, descending=descending), RUN
        while run < x.shape[-1]:
            order = _node("merge_runs", np.int32, x.shape, x, order, descending=descending, run=run)
            run *= 2
        return order

    def _scatter(self, x: Array, indices: Array, rows: Array, combine: str) -> Array:
        """Both kinds of scatter write into the memory of their first operand."""
        table = x if x in self._spare else p.copy(x)
        combine = COMBINERS.get(combine, combine)
        rounds = combine == "add" and x.dtype == np.float16
        if not rounds and (not self._target.gpu or indices.size <= RUN):
            return _node("scatter", x.dtype, x.shape, table, indices, rows, combine=combine)

        # Sorted, the rows for one index are neighbours, and one work item can own them. Where they
        # are many, it takes whole runs of them from `totals`.
        order = self._argsort(indices, descending=False)
        rows = widened(rows).reshape([indices.size, rows.size // indices.size])
        operands = [table, p.gather(indices, order), p.gather(rows, order)]
        if combine != "set" and (runs := indices.size // RUN) >= 16:
            in_runs = p.gather(rows, order[: runs * RUN].reshape([runs, RUN]))
            operands.append(self._reduce(combine, in_runs, [1]))
        return _node("scatter_sorted", x.dtype, x.shape, *operands, combine=combine)

    def _fold(self, windows: Array, size: Pair, strides: Pair, dilations: Pair) -> Array:
        shape = (windows.shape[0], *size, *windows.shape[3:])
        taps = _node("spread", windows.dtype, shape, windows, strides=strides, dilations=dilations)
        return self._reduce("add", widened(taps), [3, 4]).astype(windows.dtype)

    def _dot(self, a: Array, b: Array, axes: Sequence[int]) -> Array:
        return self._reduce("add", widened(a) * widened(b), axes).astype(a.dtype)

    def _matmul(self, a: Array, b: Array) -> Array:
        if math.prod(b.shape[:-2]) == 1:
            a, b = a.reshape([a.size // a.shape[-1], a.shape[-1]]), b.reshape(b.shape[-2:])
        shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        problem = matmul.Problem(math.prod(shape[:-2]), *shape[-2:], a.shape[-1], a.dtype)
        if problem.is_thin:
            if b.op == "transpose":
                return self._dot(a[..., None, :], _swapped(b)[..., None, :, :], [a.rank])
            return self._dot(a[..., None], b[..., None, :, :], [a.rank - 1])
        plan = tiles.choose(problem, self._target)
        tile, parts = plan or (None, matmul.parts(problem, self._target))
        if tile and tile.stages:
            deeper, wider = -problem.depth % CHUNK, -problem.columns % CHUNK
            a, b = self._in_chunks(a, 0, deeper), self._in_chunks(b, deeper, wider)
        dtype = np.float32 if a.dtype == np.float16 else a.dtype
        shape = (parts, *shape[:-1], b.shape[-1])
        product = _node("matmul", dtype, shape, a, b, parts=parts, tile=tile)
        total = self._reduce("add", product, [0], split=False)
        return total.astype(a.dtype)[..., : problem.columns]

    def _in_chunks(self, x: Array, rows: int, columns: int) -> Array:
        """`x` with more rows and columns, as a view of a buffer that tensor cores can read."""
        x = p.pad(x, [(0, 0)] * (x.rank - 2) + [(0, rows), (0, columns)])
        views = list(chunks.views_in(x))
        if len(views) > _MAX_VIEWS or not any(chunks.lies_in_chunks(x, i) for i in (-1, -2)):
            x, views = p.copy(x), []
        x = views[-1].operands[0] if views else x
        self.stored.add(x)
        # The views are made again, since one that others share might be stored.
        for view in reversed(views):
            x = Array(view.dtype, view.shape, view.op, [x], view.attrs)
        return x

    def _conv2d(self, x: Array, filters: Array, groups: int, **geometry: Any) -> Array | None:
        height, width, depth, outputs = filters.shape
        if groups == 1 or depth > 1:
            return None
        weights = filters.reshape([height, width, groups, outputs // groups])
        return self._dot(_taps(x, (height, width), **geometry), weights, [3, 4])

    def _conv2d_filter_grad(
        self, x: Array, grad: Array, groups: int, **geometry: Any
    ) -> Array | None:
        if groups == 1 or x.shape[-1] > groups:
            return None
        per_channel = grad.reshape([*grad.shape[:3], 1, 1, groups, grad.shape[3] // groups])
        return self._dot(_taps(x, **geometry), per_channel, [0, 1, 2])

    def _conv2d_input_grad(
        self,
        grad: Array,
        filters: Array,
        size: Pair,
        strides: Pair,
        dilations: Pair,
        padding: Padding,
        groups: int,
    ) -> Array | None:
        height, width, depth, outputs = filters.shape
        if groups > 1 and depth == 1:
            split = (groups, outputs // groups)
            per_channel = widened(grad).reshape([*grad.shape[:3], 1, 1, *split])
            windows = self._dot(per_channel, widened(filters).reshape([height, width, *split]), [6])
            (top, bottom), (left, right) = padding
            padded = (top + size[0] + bottom, left + size[1] + right)
            image = self._fold(windows[..., 0], padded, strides, dilations)
            return image[:, top : top + size[0], left : left + size[1]].astype(grad.dtype)

        # With strides of 1 this is a convolution with the filters turned round.
        reach = ((height - 1) * dilations[0], (width - 1) * dilations[1])
        rows, columns = ((n - a, n - b) for n, (a, b) in zip(reach, padding, strict=True))
        if groups > 1 or strides != (1, 1) or min(rows + columns) < 0:
            return None
        windows = _taps(grad, (height, width), strides, dilations, (rows, columns))
        inner = height * width * outputs
        turned = filters[::-1, ::-1].transpose([0, 1, 3, 2]).reshape([inner, depth])
        return self._matmul(windows.reshape([windows.size // inner, inner]), turned)
