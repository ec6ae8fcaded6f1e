"""Programs: the data that a device compiles.

A program is a flat list of nodes. It has no loops and no state, and it can be
compared and hashed, so it can be the key of a cache. This one computes `a * a + a`:

    program(%0: float32[2])
      %1: float32[2] = mul(%0, %0)
      %2: float32[2] = add(%1, %0)
      return %2
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorspan.backend.sizes import Size, holds_size, replaced
from tensorspan.dtypes import NDArray, NumpyDType


@dataclass(frozen=True, slots=True)
class Value:
    """An input of a program or the result of a node. It describes data, and holds none."""

    id: int
    """A number that is unique within the program. Listings show it as `%id`."""
    dtype: NumpyDType
    """The numpy dtype of the elements."""
    shape: tuple[int, ...]
    """The size of each axis. A scalar's shape is `()`."""
    is_constant: bool = False
    """Whether it is the same from call to call: a constant, a variable that the run only reads, or
    a result of those. A variable stays the same until it is written.
    """
    data: bytes | None = None
    """The elements of a small constant, in row-major order. `known` gives them as an array."""

    @property
    def known(self) -> NDArray | None:
        """The value of a constant of at most 64 elements that the graph holds, or else None."""
        return (
            None if self.data is None else np.frombuffer(self.data, self.dtype).reshape(self.shape)
        )

    def with_id(self, id: int) -> Value:
        """Return the same value under another number."""
        return Value(id, self.dtype, self.shape, self.is_constant, self.data)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The number of bytes that the elements take when they are stored without gaps."""
        return self.size * self.dtype.itemsize

    def __hash__(self) -> int:
        return hash((self.id, self.shape))

    def __str__(self) -> str:
        return f"%{self.id}: {self.dtype}{list(self.shape)}"


class Attributes(Mapping[str, Any]):
    """A node's attributes: a read-only, hashable mapping from names to fixed values.

    Each value is a number, a bool, a string, a numpy dtype, or a tuple of these, which may be
    nested.
    """

    __slots__ = ("_items", "_key")

    def __init__(self, **items: Any) -> None:
        self._items = items
        # Floats are compared as text. A cache key needs NaN to equal itself, and -0.0 to differ
        # from 0.0.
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
    """One use of a program op, which computes one value from others."""

    op: str
    """The op's name, which is a key of `PROGRAM_OPS`."""
    inputs: tuple[Value, ...]
    """The operands, in the op's order. Each is a program input or an earlier node's output."""
    output: Value
    """The result. Every node has exactly one."""
    attrs: Attributes
    """The op's attributes, such as the `axis` of a `concat`."""

    @property
    def is_sized(self) -> bool:
        """Whether any of the node's shapes or attributes holds a symbolic size."""
        shapes = [value.shape for value in (self.output, *self.inputs)]
        return holds_size([*shapes, *self.attrs.values()])

    def __str__(self) -> str:
        operands = [f"%{value.id}" for value in self.inputs]
        return (
            f"{self.output} = {self.op}({', '.join(filter(None, [*operands, repr(self.attrs)]))})"
        )


@dataclass(frozen=True, slots=True)
class Program:
    """A pure computation for one device, with every dtype and rank known.

    `str(program)` gives a readable listing. `donated` and `constant` are hints, and a device may
    ignore both.
    """

    inputs: tuple[Value, ...]
    """The values that the caller provides, in the order of the compiled function's arguments."""
    nodes: tuple[Node, ...]
    """The nodes, in an order in which they can run."""
    outputs: tuple[Value, ...]
    """The values that the program returns. Each is the result of a node, and appears only once."""
    donated: frozenset[int] = frozenset()
    """The positions in `inputs` of the buffers that the program may overwrite.

    The session never uses such a buffer again after the call.
    """
    constant: frozenset[int] = frozenset()
    """The positions in `inputs` that usually get the same buffer at every call, such as weights.

    It can be worth keeping a rearranged copy of such a buffer for as long as the buffer lives.
    """
    sizes: tuple[Size, ...] = field(default=(), compare=False)
    """The symbols from which the program's symbolic sizes are made, if it has any.

    The compiled function takes an int for each of them, after its buffers. Only a device that
    `takes_sizes` is given such a program.
    """
    growing: frozenset[int] = frozenset()
    """The positions in `outputs` of results that are likely to be the next call's inputs.

    Each is a `concat` that extends an input of symbolic size, and stays on the device. A decoder's
    keys and values are like this. It can be worth giving their buffers room to grow.
    """
    is_memory_tight: bool = False
    """Whether the session is short of memory on this device. Keep no copies of constants then."""

    def with_sizes(self, replace_size: Callable[[Size], int]) -> Program:
        """Return the program with `replace_size` applied to each symbolic size in it."""
        nodes = with_sizes_replaced(self.nodes, replace_size)
        values = {x.id: x for node in nodes for x in (*node.inputs, node.output)}
        inputs, outputs = (tuple(values[x.id] for x in xs) for xs in (self.inputs, self.outputs))
        sizes = self.sizes if any(node.is_sized for node in nodes) else ()
        return dataclasses.replace(
            self, inputs=inputs, nodes=tuple(nodes), outputs=outputs, sizes=sizes
        )

    def at(self, values: Sequence[int]) -> Program:
        """Return the program without symbolic sizes that this is when its symbols have `values`."""
        return self.with_sizes(lambda size: size.symbols.parse(size.text, values))

    def size_function(self, structure: Any) -> Callable[..., Any]:
        """Return a quick function from the ints of a call to `structure` with ints for its sizes.

        `structure` is a size, or lists and tuples that hold sizes and anything else.
        """
        return self.sizes[0].symbols.function(structure) if self.sizes else lambda: structure

    def __str__(self) -> str:
        body = "".join(f"  {node}\n" for node in self.nodes)
        results = ", ".join(f"%{value.id}" for value in self.outputs)
        return f"program({', '.join(map(str, self.inputs))})\n{body}  return {results}"


def renumbered(inputs: Sequence[Value], nodes: Iterable[Node], outputs: Iterable[Value]) -> Program:
    """Build a program whose values are numbered from 0, so that equal work gives equal programs."""
    new = {value.id: value.with_id(i) for i, value in enumerate(inputs)}
    body = []
    for node in nodes:
        operands = tuple(new[value.id] for value in node.inputs)
        new[node.output.id] = output = node.output.with_id(len(new))
        body.append(Node(node.op, operands, output, node.attrs))
    return Program(
        tuple(new[value.id] for value in inputs),
        tuple(body),
        tuple(new[value.id] for value in outputs),
    )


def with_sizes_replaced(nodes: Iterable[Node], replace: Callable[[Size], int]) -> list[Node]:
    """Return the nodes with `replace` applied to each symbolic size in them."""
    values: dict[int, Value] = {}

    def resized(value: Value) -> Value:
        if value.id not in values:
            shape = replaced(value.shape, replace)
            values[value.id] = Value(value.id, value.dtype, shape, value.is_constant, value.data)
        return values[value.id]

    def changed(node: Node) -> Node:
        attrs = attributes_replaced(node.attrs, node.output.dtype, replace)
        return Node(node.op, tuple(map(resized, node.inputs)), resized(node.output), attrs)

    return [*map(changed, nodes)]


def attributes_replaced(
    attrs: Attributes, dtype: np.dtype[Any], replace: Callable[[Size], int]
) -> Attributes:
    """Return the attributes of a node of `dtype`, with `replace` applied to each symbolic size."""
    if not holds_size([*attrs.values()]):
        return attrs
    items = {name: replaced(item, replace) for name, item in attrs.items()}
    if type(items.get("value")) is int:  # That of a `full` is a number of the node's dtype.
        items["value"] = np.array(items["value"]).astype(dtype).item()
    return Attributes(**items)
