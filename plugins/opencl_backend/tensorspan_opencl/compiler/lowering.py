"""Rewrites a program into the few kinds of node that have a schedule.

A composite without a rule of its own is replaced by its definition. The rules make some ops that
exist only inside this compiler:

- `reduce` combines the elements along `axes` with the elementwise op `combine`.
- `reduce` and `matmul` may cut their long axis into `parts` that run in parallel. The results of
  the parts lie along a new first axis, and a further `reduce` combines them.
- `attention` has a `tile`, and `parts` along a new first axis. The module `attention` has more.
- `matvec` multiplies one row by several matrices. See `matvecs`.
- `first_extreme`, `scan` and `spread` are described in `reductions`.
- `sorting` makes `sort_runs`, `merge_runs`, `count_digits`, `place_digits` and `scatter_sorted`.
- `dequantize` expands the weights of a `packed_matmul`, whose own result is float32 here.
- `codegen.functions` has the scaled numbers, with which a GPU takes long running products.
- `pairs` and `pair` are described in `byte_products`.
- `append` writes rows into a store. See `appends`.
- `cube` is x * x * x. `bits` is the signed integer with a float's bits, and `from_bits` undoes it.
- A `copy` that `is_stored` is never computed where it is read.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from tensorspan.backend import Array, Node, Program, Value, ancestors, decompose, is_float
from tensorspan.backend import primitives as p
from tensorspan.backend.sizes import Size, identical
from tensorspan_opencl.codegen.views import VIEWS
from tensorspan_opencl.compiler import attention, products, reductions, sorting
from tensorspan_opencl.compiler.appends import Append, find_appends
from tensorspan_opencl.compiler.inlining import POINTWISE
from tensorspan_opencl.compiler.matvecs import Matvecs
from tensorspan_opencl.compiler.nodes import new_node, widened
from tensorspan_opencl.compiler.packing import constant_input
from tensorspan_opencl.compiler.reductions import COMBINERS
from tensorspan_opencl.extents import is_single
from tensorspan_opencl.schedules import bilinear_cpu
from tensorspan_opencl.target import Target

REWRITTEN = frozenset(
    {"argmax", "argmin", "argsort", "cumprod", "cumsum", "fold", "matmul", "scatter"}
    | {f"reduce_{name}" for name in COMBINERS}
)
"""The primitives that are not pointwise. Each has a rule here."""


@dataclass(frozen=True, kw_only=True)
class KernelGraph:
    """A lowered program. Its nodes are the arrays that `outputs` are computed from."""

    inputs: list[Array]
    """The program's inputs, and then any packed copies of them. See `packing`."""
    outputs: list[Array]
    shapes: list[tuple[int, ...]]
    """The shape that each output's buffer gets. A last reshape needs no kernel."""
    overwritten: frozenset[int]
    """The positions of the donated inputs that a scatter writes into."""
    id_limits: list[int]
    """For each node of the program, an id above those of all the arrays that were made for it.
    These let a profile say which nodes a kernel computes.
    """
    sizes: tuple[Size, ...]
    """The symbols of the program's symbolic sizes, if it has any."""
    appends: list[Append]
    """The inputs and outputs that are stores."""


def lower(program: Program, target: Target) -> KernelGraph:
    """Rewrite `program` for `target`. Each output becomes a node of its own."""
    inputs = [
        constant_input(x.dtype, x.shape, i) if i in program.constant else Array(x.dtype, x.shape)
        for i, x in enumerate(program.inputs)
    ]
    appends = find_appends(program)
    for append in appends.values():
        cache = inputs[append.input]
        inputs[append.input] = Array(cache.dtype, append.store_shape(cache.shape))
    uses = Counter(value.id for node in program.nodes for value in node.inputs)
    # A scatter overwrites a donated buffer only if nothing else reads it. Otherwise the other
    # readers would have to be ordered before the scatter.
    tables = {node.inputs[0] for node in program.nodes if node.op == "scatter"}
    unshared = {table for table in tables if uses[table.id] == 1}
    overwritten = frozenset(i for i in program.donated if program.inputs[i] in unshared)
    spare = {inputs[i] for i in overwritten}
    id_limits: list[int] = []
    outputs: dict[Array, tuple[int, ...]] = {}
    for result in _Lowering(target, spare).replay(program, inputs, id_limits, appends):
        node = _unshaped(result)
        outputs[p.copy(result) if node.op is None or node in outputs else node] = result.shape
    if program.constant and not target.gpu:
        inputs += (x for x in ancestors(outputs) if "packing" in x.attrs)
    return KernelGraph(
        inputs=inputs,
        outputs=[*outputs],
        shapes=[*outputs.values()],
        overwritten=overwritten,
        id_limits=id_limits,
        sizes=program.sizes,
        appends=[*appends.values()],
    )


def _unshaped(result: Array) -> Array:
    """Return the node that `result` only reshapes, if that has a kernel of its own anyway."""
    source = result
    while source.op == "reshape":
        source = source.operands[0]
    return result if source.op in POINTWISE else source


class _Lowering:
    """The lowering rules, by op. `spare` holds the inputs that may be overwritten.

    A rule takes a node's operands and attributes, and returns the array that replaces the node. It
    returns None to decline.
    """

    def __init__(self, target: Target, spare: set[Array]) -> None:
        self._target, self._spare = target, spare
        sorter = sorting.Sorter(target)
        self._rules: dict[str, Callable[..., Array | None]] = {
            **{f"reduce_{name}": partial(self._reduce, op) for name, op in COMBINERS.items()},
            "argmax": partial(reductions.first_extreme, target, "maximum"),
            "argmin": partial(reductions.first_extreme, target, "minimum"),
            "argsort": cache(sorter.argsort),
            "attention": partial(attention.attention, target),
            "bilinear": self._bilinear,
            "concat": self._concat,
            "conv2d": partial(products.conv2d, target),
            "conv2d_filter_grad": partial(products.conv2d_filter_grad, target),
            "conv2d_input_grad": partial(products.conv2d_input_grad, target),
            "cumprod": lambda x, axis: self._scan("mul", x, axis),
            "cumsum": lambda x, axis: self._scan("add", x, axis),
            "fold": partial(reductions.fold, target),
            "matmul": partial(products.matmul, target),
            "packed_matmul": partial(products.packed_matmul, target),
            "pow": self._power,
            "random_bits": lambda x, blocks: new_node("random_bits", x.dtype, (blocks, 4), x),
            "scatter": self._scatter,
            "softmax": partial(reductions.softmax, target),
            "sort": sorter.sort,
        }

    def replay(
        self,
        program: Program,
        inputs: Sequence[Array],
        id_limits: list[int],
        appends: Mapping[int, Append],
    ) -> list[Array]:
        """Lower `program` on `inputs`, extending `id_limits`, and return its outputs."""
        arrays = {value.id: array for value, array in zip(program.inputs, inputs, strict=True)}
        matvecs, stores = Matvecs(program, self._target), dict[int, Array]()

        def lowered(value: Value) -> Array:
            """A joined product may need views of its weights that come later in the program."""
            if value.id not in arrays:
                node = matvecs.makers[value.id]
                operands = [lowered(x) for x in node.inputs]
                if joined := matvecs.joined.get(value.id):
                    weights = [[*map(lowered, x.inputs[1:])] for x in joined]
                    arrays.update(matvecs.lower(joined, operands[0], weights))
                elif append := appends.get(value.id):
                    (store, rows), start = operands, node.inputs[0].shape[append.axis]
                    stores[value.id], arrays[value.id] = append.lower(store, start, rows)
                else:
                    arrays[value.id] = self._apply(node, operands)
            return arrays[value.id]

        for node in program.nodes:
            lowered(node.output)
            id_limits.append(Array(bool, ()).id)
        return [stores.get(value.id, arrays[value.id]) for value in program.outputs]

    def _apply(self, node: Node, operands: list[Array]) -> Array:
        """Lower one node by its rule, or else by its definition. Any other node stays as it is."""
        dtype, shape = node.output.dtype, node.output.shape
        if node.op in VIEWS and operands[0].op == "full":
            return p.full(shape, operands[0].attrs["value"], dtype)
        rule = self._rules.get(node.op)
        if rule and (result := rule(*operands, **node.attrs)) is not None:
            return result.reshape(shape)
        if (definition := decompose(node)) is not None:
            return self.replay(definition, operands, [], {})[0]
        return Array(dtype, shape, node.op, operands, node.attrs)

    def _bilinear(self, x: Array, rows: Array, columns: Array) -> Array | None:
        shape = (x.shape[0], rows.shape[1], columns.shape[1], x.shape[3])
        suits = bilinear_cpu.suits(x, columns, self._target)
        return new_node("bilinear", x.dtype, shape, x, rows, columns) if suits else None

    def _power(self, x: Array, exponent: Array) -> Array | None:
        """Replace a constant square or cube by multiplications, which are quicker than `pow`."""
        if exponent.op != "full" or not is_single(exponent.size) or not is_float(x.dtype):
            return None
        if identical(exponent.attrs["value"], 3):
            return new_node("cube", x.dtype, x.shape, x)
        return x * x if identical(exponent.attrs["value"], 2) else None

    def _concat(self, *parts: Array, axis: int) -> Array:
        """Join many parts in a tree, so that no node has more operands than a kernel can take."""
        most = self._target.max_buffers // 2
        while len(parts) > 1:
            parts = tuple(p.concat(parts[i : i + most], axis) for i in range(0, len(parts), most))
        return parts[0]

    def _reduce(self, combine: str, x: Array, axes: Sequence[int]) -> Array:
        return reductions.reduce(self._target, combine, widened(x), axes).astype(x.dtype)

    def _scan(self, combine: str, x: Array, axis: int) -> Array:
        return reductions.scan(self._target, combine, widened(x), axis).astype(x.dtype)

    def _scatter(self, x: Array, indices: Array, rows: Array, combine: str) -> Array:
        table = x if x in self._spare else p.copy(x)
        return sorting.scatter(self._target, table, indices, rows, combine)
