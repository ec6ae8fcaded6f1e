"""From the blocks of a TOSA file to a graph, checking each result against its declaration."""

from __future__ import annotations

import functools
import graphlib
from collections.abc import Sequence
from pathlib import Path

from tensorspan._engine.formats import limits
from tensorspan._engine.formats.tosa.schema import (
    Block,
    Declaration,
    Operator,
    decoded,
    read_blocks,
)
from tensorspan._engine.graph import registry
from tensorspan._engine.graph.graph import Graph
from tensorspan._engine.graph.operation import users_line
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.identity import identity
from tensorspan._engine.ops.sources import Const, placeholder
from tensorspan._engine.ops.tosa import control
from tensorspan.backend import shapes
from tensorspan.dtypes import int64
from tensorspan.errors import (
    Error,
    InvalidTypeError,
    InvalidValueError,
    UnimplementedError,
    require,
)

INPUTS, OUTPUTS = "tosa_inputs", "tosa_outputs"
"""The collections that list a file's inputs and outputs, in its order."""

# A block is copied for each use. The price of a tensor in a copy is set high, to refuse early.
_BYTES_PER_TENSOR = 2**16


def read_tosa(data: bytes, source: str) -> Graph:
    """A new graph, in which each tensor of the block `main` is the output of an op of its name."""
    try:
        blocks = read_blocks(data)
        require("main" in blocks, "the file has no block named 'main'")
        main = blocks["main"]
        with Graph().as_default() as graph:
            inputs = [_placeholder(_declared(main, name)) for name in main.inputs]
            outputs = _Builder(blocks, source).block("main", *inputs)
    except Error as error:
        # A node's label gives the line that built it, which here is only the call to load.
        file, line = users_line()
        problem = str(error).replace(f", {Path(file).name}:{line})", ")")
        raise type(error)(f"{source}: {problem}") from None
    for tensor in inputs:
        tensor.op.source = (source, 0)
    graph.get_collection_ref(INPUTS).extend(inputs)
    graph.get_collection_ref(OUTPUTS).extend(outputs)
    return graph


class _Builder:
    def __init__(self, blocks: dict[str, Block], source: str) -> None:
        self.blocks, self.source = blocks, source
        self.depth = 0
        self.built: set[str] = set()
        self.allowance = limits.Allowance()

    def block(self, name: str, *arguments: Tensor) -> list[Tensor]:
        """Add a block's operators to the default graph, and return its outputs."""
        require(name in self.blocks, f"the file has no block named '{name}'")
        block = self.blocks[name]
        limits.check(self.depth, limits.TOSA_DEPTH, "the depth of nested blocks")
        if name in self.built:
            self.allowance.spend(_BYTES_PER_TENSOR * (1 + len(block.declarations)))
        self.built.add(name)

        self.depth += 1
        tensors = _bound(block, block.inputs, arguments, f"the block '{name}' is given")
        for operator in _in_order(block):
            inputs = [tensors[x] for x in operator.inputs]
            results = self._operator(operator, block, inputs)
            tensors |= _bound(block, operator.outputs, results, f"{operator.name} gives")
            for result in results:
                result.op.source = (self.source, 0)
        self.depth -= 1
        return [tensors[x] for x in block.outputs]

    def _operator(self, operator: Operator, block: Block, inputs: list[Tensor]) -> list[Tensor]:
        outputs, attributes = operator.outputs, dict(operator.attributes)
        # The main block's names are its interface. Those of another may clash with its captures.
        names = [f"{name}/" if self.depth == 1 else name.rstrip("/") for name in outputs]
        if operator.name in ("COND_IF", "WHILE_LOOP"):
            results = self._control_flow(operator, inputs)
            _bound(block, outputs, results, f"{operator.name} gives")
            return list(map(identity, results, names))

        op = registry.lookup(f"TOSA_{operator.name}")
        if op is None and operator.name not in ("CONST", "CONST_SHAPE"):
            raise UnimplementedError(f"the operator {operator.name} is not supported")
        require(len(outputs) == 1, f"{operator.name} must have one output, but has {outputs}")
        declared = _declared(block, outputs[0])
        if op is None:
            require(not inputs, f"{operator.name} '{declared.name}' must have no inputs")
            is_shape = declared.dtype is int64
            if is_shape != (operator.name == "CONST_SHAPE"):
                kind = "shape" if is_shape else "tensor"
                raise InvalidTypeError(f"{operator.name} cannot give the {kind} '{declared.name}'")
            return [Const(value=declared.value(), dtype=declared.dtype)(name=names[0])]

        if "out_type" in op._attribute_types:
            attributes["out_type"] = declared.dtype
        for bound in attributes.keys() & {"min_val", "max_val"}:
            attributes[bound] = float(decoded(attributes[bound], declared.dtype, 1, bound)[0])
        return [op(**attributes)(*inputs, name=names[0])]

    def _control_flow(self, operator: Operator, inputs: list[Tensor]) -> list[Tensor]:
        first, second = (functools.partial(self.block, x) for x in operator.attributes.values())
        name = "/".join([*operator.outputs[:1], operator.name])
        if operator.name == "WHILE_LOOP":
            return control.while_loop(inputs, first, second, name)
        require(inputs, "COND_IF must have a condition")
        return control.cond_if(inputs[0], first, second, inputs[1:], name)


def _declared(block: Block, name: str) -> Declaration:
    require(name in block.declarations, f"the block '{block.name}' does not declare '{name}'")
    declared = block.declarations[name]
    is_sized = declared.dtype is int64 or all(size > 0 or size == -1 for size in declared.shape)
    require(is_sized, f"'{name}' must have sizes of 1 or more, not {list(declared.shape)}")
    return declared


def _placeholder(declared: Declaration) -> Tensor:
    shape = [None if size == -1 else size for size in declared.shape]
    return placeholder(declared.dtype, shape, f"{declared.name}/")


def _bound(
    block: Block, names: Sequence[str], tensors: Sequence[Tensor], subject: str
) -> dict[str, Tensor]:
    """Each of the tensors under its name, whose declared type and shape it must have."""
    require(
        len(names) == len(tensors),
        f"{subject} {len(tensors)} tensors, but {len(names)} are declared: {list(names)}",
    )
    for name, tensor in zip(names, tensors, strict=True):
        declared = _declared(block, name)
        if tensor.dtype is not declared.dtype or not shapes.compatible(
            tensor.spec.shape, declared.shape
        ):
            raise InvalidValueError(
                f"{subject} {tensor.dtype.name}{shapes.show(tensor.spec.shape)}, but '{name}' is "
                f"declared as {declared.dtype.name}{shapes.show(declared.shape)}"
            )
    return dict(zip(names, tensors, strict=True))


def _in_order(block: Block) -> list[Operator]:
    """The operators, each after those that make its inputs."""
    makers: dict[str, int | None] = dict.fromkeys(block.inputs)
    require(len(makers) == len(block.inputs), f"the block '{block.name}' lists an input twice")
    for i, operator in enumerate(block.operators):
        for name in operator.outputs:
            require(name not in makers, f"{operator.name} writes '{name}', which has a value")
            makers[name] = i
    for name in block.outputs:
        require(name in makers, f"no operator gives the output '{name}' of block '{block.name}'")

    sorter = graphlib.TopologicalSorter[int]()
    for i, operator in enumerate(block.operators):
        for name in operator.inputs:
            require(name in makers, f"{operator.name} reads '{name}', which nothing gives")
        sorter.add(i, *(j for name in operator.inputs if (j := makers[name]) is not None))
    try:
        return [block.operators[i] for i in sorter.static_order()]
    except graphlib.CycleError:
        raise InvalidValueError(f"the operators of block '{block.name}' form a cycle") from None
