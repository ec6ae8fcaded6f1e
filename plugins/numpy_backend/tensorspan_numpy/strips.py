"""Runs a chain of ops on large arrays a strip at a time, so that its temporaries stay in the cache.

A chain becomes one node of the op `STRIPS`. Its attributes are the chain as a `program`, the `axis`
that strips are cut along, counted from the end as in broadcasting, the `shape` of its result, and
the `size` of its largest array. Any array with a symbolic size may turn out to be large, so such a
chain decides at each call whether to cut its arrays.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorspan.backend import PROGRAM_OPS, Attributes, Node, Program, Value
from tensorspan.backend.sizes import current, holds_size, identical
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
            if _elements(node.output) < _STRIP and made.isdisjoint(node.inputs):
                nodes.append(node)  # Such as a literal, which can as well come before the chain.
                continue
            nodes += _joined(chain, last_read)
            chain, made = {}, set()
        if chain or (_may_be_large(_widest(node)) and _follows(node, _lead(node))):
            chain[position] = node
            made.add(node.output)
        else:
            nodes.append(node)
    return replace(program, nodes=(*nodes, *_joined(chain, last_read)))


def _elements(value: Value) -> int:
    return math.prod(map(current, value.shape))


def _may_be_large(value: Value) -> bool:
    return holds_size(value.shape) or value.size >= _LARGE


def _widest(node: Node) -> Value:
    return max((node.output, *node.inputs), key=_elements)


def _lead(node: Node) -> tuple[int, int]:
    """The first axis that may be longer than 1, and its length."""
    shape = _widest(node).shape
    return next((i - len(shape), size) for i, size in enumerate(shape) if not identical(size, 1))


def _is_cut(value: Value, axis: int) -> bool:
    return len(value.shape) >= -axis and not identical(value.shape[axis], 1)


def _follows(node: Node, lead: tuple[int, int]) -> bool:
    """Whether a strip of the node's result needs only the same strip of its operands."""
    (axis, length), shape = lead, node.output.shape
    if not _is_cut(node.output, axis) or not identical(shape[axis], length):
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
    if not body:
        return nodes
    widest = max(map(_widest, body), key=_elements)
    large = min(_LARGE, _elements(widest)) if holds_size(widest.shape) else _LARGE
    if sum(_ALONG_ROWS.get(x.op, 1) for x in body if _elements(_widest(x)) >= large) >= _PASSES:
        made = {node.output for node in body}
        inputs = tuple(dict.fromkeys(x for node in body for x in node.inputs if x not in made))
        result, axis = body[-1].output, _lead(body[0])[0]
        program = Program(inputs, tuple(body), (result,))
        attrs = Attributes(program=program, axis=axis, shape=result.shape, size=widest.size)
        nodes[:count] = [Node(STRIPS, inputs, result, attrs)]
    return nodes


def build(node: Node, run: Callable[..., Sequence[NDArray]]) -> Kernel:
    """The kernel of a `STRIPS` node. `run` computes the chain, on strips of any length."""
    axis, dtype = node.attrs["axis"], node.output.dtype
    cut, rest = [_is_cut(value, axis) for value in node.inputs], (slice(None),) * ~axis

    def kernel(
        *operands: NDArray, shape: tuple[int, ...], size: int, out: NDArray | None = None
    ) -> NDArray:
        if size < _LARGE:
            return run(*operands)[0]
        out = np.empty(shape, dtype) if out is None else out
        step = max(_STRIP * shape[axis] // size, 1)
        with np.errstate():  # This also restores the size of the buffer.
            np.setbufsize(_BUFFER)
            for start in range(0, shape[axis], step):
                at: Any = (..., slice(start, start + step), *rest)
                strips = [x[at] if is_cut else x for x, is_cut in zip(operands, cut, strict=True)]
                (out[at],) = run(*strips)
        return out

    fixed = {name: node.attrs[name] for name in ("shape", "size")}
    return functools.partial(kernel, **{k: x for k, x in fixed.items() if not holds_size(x)})
