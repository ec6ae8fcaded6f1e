"""Programs: what a device is asked to run, as flat, pure, hashable data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tensorspan.dtypes import NumpyDType


@dataclass(frozen=True, slots=True)
class Value:
    """An input of a program, or the result of a node. `id` is unique within the program."""

    id: int
    dtype: NumpyDType
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __hash__(self) -> int:
        return hash((self.id, self.shape))

    def __str__(self) -> str:
        return f"%{self.id}: {self.dtype}{list(self.shape)}"


class Attributes(Mapping[str, Any]):
    """A node's static attributes: numbers, strings, numpy dtypes, and tuples of them."""

    __slots__ = ("_items", "_key")

    def __init__(self, **items: Any) -> None:
        self._items = items
        # As text, NaN equals itself and -0.0 differs from 0.0, which a cache key needs.
        self._key = {name: repr(x) if isinstance(x, float) else x for name, x in items.items()}

    def __getitem__(self, name: str) -> Any:
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attributes) and self._key == other._key

    def __hash__(self) -> int:
        return hash(frozenset(self._key.items()))

    def __repr__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._items.items())


@dataclass(frozen=True, slots=True)
class Node:
    """One use of a program op."""

    op: str
    inputs: tuple[Value, ...]
    output: Value
    attrs: Attributes

    def __str__(self) -> str:
        operands = [f"%{value.id}" for value in self.inputs]
        return (
            f"{self.output} = {self.op}({', '.join(filter(None, [*operands, repr(self.attrs)]))})"
        )


@dataclass(frozen=True, slots=True)
class Program:
    """Nodes in an order in which they can run.

    Each output is the result of a node, and appears once. `donated` and `constant` hold positions
    in `inputs`, and a device may ignore both. A donated buffer is never used again, so the program
    may overwrite it. A constant input is usually the same buffer at every call, so it can be worth
    keeping a rearranged copy for as long as that buffer lives.
    """

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]
    donated: frozenset[int] = frozenset()
    constant: frozenset[int] = frozenset()

    def __str__(self) -> str:
        body = "".join(f"  {node}\n" for node in self.nodes)
        results = ", ".join(f"%{value.id}" for value in self.outputs)
        return f"program({', '.join(map(str, self.inputs))})\n{body}  return {results}"


def renumbered(inputs: Sequence[Value], nodes: Iterable[Node], outputs: Iterable[Value]) -> Program:
    """The program with its values numbered from 0, so that equal work gives equal programs."""
    new = {value.id: Value(i, value.dtype, value.shape) for i, value in enumerate(inputs)}
    body = []
    for node in nodes:
        operands = tuple(new[value.id] for value in node.inputs)
        new[node.output.id] = output = Value(len(new), node.output.dtype, node.output.shape)
        body.append(Node(node.op, operands, output, node.attrs))
    return Program(
        tuple(new[value.id] for value in inputs),
        tuple(body),
        tuple(new[value.id] for value in outputs),
    )
