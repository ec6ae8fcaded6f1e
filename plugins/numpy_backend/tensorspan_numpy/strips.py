"""Runs a chain of ops on large arrays a strip at a time, so that its temporaries stay in the cache.

A chain becomes one node of the op `STRIPS`. Its attributes are the chain as a `program`, and the
`axis` that strips are cut along, counted from the end as in broadcasting.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorspan.backend import PROGRAM_OPS, Attributes, Node, Program, Value
from tensorspan_numpy.kernels.table import Kernel, NDArray

STRIPS = "strips"
_LARGE = 1 << 21  # Elements. Below this, whole arrays stay in the last cache.
_STRIP = 1 << 16  # Elements.
# The fewest passes over the data that repay the copy of each strip into the result.
_PASSES = 5
_ALONG_ROWS = {"softmax": 5, "reduce_sum": 1, "reduce_max": 1, "reduce_min": 1}  # And their passes.
# numpy copies a broadcast operand into a buffer, unless the rows are at least as long as that.
_BUFFER = 1024


def with_strips(program: Program) -> Program:
    last_read = {value.id: i for i, node in enumerate(program.nodes) for value in node.inputs}
    last_read |= {value.id: len(program.nodes) for value in program.outputs}
    nodes: list[Node] = []
    chain: dict[int, Node] = {}  # By position in the program.
    made: set[Value] = set()
    for position, node in enumerate(program.nodes):
        if chain and not _follows(node, _lead(next(iter(chain.values())))):
            if node.output.size < _STRIP and made.isdisjoint(node.inputs):
                nodes.append(node)  # Such as a literal, which can as well come before the chain.
                continue
            nodes += _joined(chain, last_read)
            chain, made = {}, set()
        if chain or (_widest(node).size >= _LARGE and _follows(node, _lead(node))):
            chain[position] = node
            made.add(node.output)
        else:
            nodes.append(node)
    return replace(program, nodes=(*nodes, *_joined(chain, last_read)))


def _widest(node: Node) -> Value:
    return max((node.output, *node.inputs), key=lambda value: value.size)


def _lead(node: Node) -> tuple[int, int]:
    """The first axis that is longer than 1, and its length."""
    shape = _widest(node).shape
    return next((axis - len(shape), size) for axis, size in enumerate(shape) if size > 1)


def _is_cut(value: Value, axis: int) -> bool:
    return len(value.shape) >= -axis and value.shape[axis] > 1


def _follows(node: Node, lead: tuple[int, int]) -> bool:
    """Whether a strip of the node's result needs only the same strip of its operands."""
    (axis, length), shape = lead, node.output.shape
    if not _is_cut(node.output, axis) or shape[axis] != length:
        return False
    if node.op in _ALONG_ROWS:
        return node.op != "softmax" or axis != -1
    return PROGRAM_OPS[node.op].family == "elementwise"


def _joined(chain: dict[int, Node], last_read: dict[int, int]) -> list[Node]:
    """The chain, with one node for its longest start that leaves only one value in use."""
    nodes, count, in_use_until = list(chain.values()), 0, -1
    for i, (position, node) in enumerate(chain.items(), 1):
        count = i if in_use_until <= position else count
        in_use_until = max(in_use_until, last_read.get(node.output.id, position))
    body = nodes[:count]
    if sum(_ALONG_ROWS.get(x.op, 1) for x in body if _widest(x).size >= _LARGE) >= _PASSES:
        made = {node.output for node in body}
        inputs = tuple(dict.fromkeys(x for node in body for x in node.inputs if x not in made))
        program = Program(inputs, tuple(body), (body[-1].output,))
        attrs = Attributes(program=program, axis=_lead(body[0])[0])
        nodes[:count] = [Node(STRIPS, inputs, body[-1].output, attrs)]
    return nodes


def build(node: Node, compile_: Callable[[Program], Callable[..., Sequence[NDArray]]]) -> Kernel:
    program, axis, result = node.attrs["program"], node.attrs["axis"], node.output
    length, size = result.shape[axis], max(_widest(x).size for x in program.nodes)
    step = min(max(_STRIP * length // size, 1), length)
    runs = {n: compile_(_narrowed(program, axis, n)) for n in {step, length % step or step}}
    cut, rest = [_is_cut(value, axis) for value in node.inputs], (slice(None),) * ~axis

    def kernel(*operands: NDArray, out: NDArray | None = None) -> NDArray:
        out = np.empty(result.shape, result.dtype) if out is None else out
        with np.errstate():  # This also restores the size of the buffer.
            np.setbufsize(_BUFFER)
            for start in range(0, length, step):
                at: Any = (..., slice(start, start + step), *rest)
                strips = [x[at] if is_cut else x for x, is_cut in zip(operands, cut, strict=True)]
                (out[at],) = runs[min(step, length - start)](*strips)
        return out

    return kernel


def _narrowed(program: Program, axis: int, length: int) -> Program:
    def narrow(value: Value) -> Value:
        shape = list(value.shape)
        if _is_cut(value, axis):
            shape[axis] = length
        return replace(value, shape=tuple(shape))

    nodes = [
        replace(node, inputs=tuple(map(narrow, node.inputs)), output=narrow(node.output))
        for node in program.nodes
    ]
    return Program(tuple(map(narrow, program.inputs)), tuple(nodes), (nodes[-1].output,))
