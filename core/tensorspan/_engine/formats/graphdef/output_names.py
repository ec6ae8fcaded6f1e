"""How one node names the output of another.

A reference is a node's name and a key. In a graph the key is the output's number, as in `split:1`.
In a function it is the output's name and its place in that run, as in `split:output:1`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tensorspan._engine.formats import limits
from tensorspan._engine.formats.graphdef.unknown_ops import UnknownOp
from tensorspan._engine.formats.schema import Proto
from tensorspan._engine.graph.op import Op
from tensorspan._engine.graph.operation import Operation
from tensorspan.dtypes import DType
from tensorspan.errors import InvalidValueError


class Inputs(NamedTuple):
    data: list[tuple[str, str]]
    controls: list[str]


class Names:
    """Gives out names that are not taken."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._uses = dict.fromkeys(taken, 1)

    def fresh(self, name: str) -> str:
        unique = name
        while unique in self._uses:
            unique = f"{name}_{self._uses[name]}"
            self._uses[name] += 1
        self._uses[unique] = 1
        return unique


def split_reference(reference: str) -> tuple[str, str]:
    name, _, key = reference.partition(":")
    return name, key or "0"


def split_inputs(node: Proto) -> Inputs:
    inputs = list(node.input)
    return Inputs(
        [split_reference(text) for text in inputs if not text.startswith("^")],
        [text[1:] for text in inputs if text.startswith("^")],
    )


def output_names(
    op: Op, inputs: Sequence[DType], attrs: Mapping[str, Any] | None = None
) -> list[tuple[str, DType]]:
    """Each output's key inside a function, and its dtype."""
    if isinstance(op, UnknownOp):
        return list(op.outputs.items())
    signature = op._parsed_signature
    outputs, seen = [], Counter[str]()
    for parameter, dtype in signature.results(signature.bind(attrs or op.attrs, inputs)):
        outputs.append((f"{parameter.name}:{seen[parameter.name]}", dtype))
        seen[parameter.name] += 1
    return outputs


def output_index(operation: Operation, key: str) -> int:
    definition, place = operation.definition, key.rpartition(":")[2]
    if isinstance(definition, UnknownOp) or (
        ":" in key and len(definition._parsed_signature.outputs) > 1
    ):
        keys = [name for name, _ in output_names(definition, [x.dtype for x in operation.inputs])]
        if key in keys:
            return keys.index(key)
    elif _is_number(place) and int(place) < len(operation.outputs):
        return int(place)
    raise InvalidValueError(f"'{operation.name}' has no output '{key}'")


def output_keys(consumed: Collection[str], at_least: int) -> list[str]:
    """Keys for all the outputs of an unknown op, given those that are consumed."""
    if any(":" in key for key in consumed):
        return list(consumed)
    count = max([at_least, *(int(key) + 1 for key in consumed if _is_number(key))])
    limits.check(count, limits.OUTPUTS, "the number of a node's outputs")
    return [str(index) for index in range(count)]


def _is_number(text: str) -> bool:
    return text.isdecimal() and len(text) < 20
