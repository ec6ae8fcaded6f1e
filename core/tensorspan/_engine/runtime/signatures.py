"""Signatures, which say which stage a run needs, and the patterns that stand for many of them.

A signature has an entry for each input of a stage, which is its dtype and its shape. Entries for
the keyed inputs follow, each with the input's position and its elements. A pattern is a signature
in which symbols have replaced the numbers that vary.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, TypeAlias

import numpy as np

from tensorspan.backend.sizes import SMALLEST_SYMBOL, Symbols, holds_size
from tensorspan.backend.spec import SHORT
from tensorspan.dtypes import NDArray, is_integer

Signature: TypeAlias = tuple[tuple[Any, Any], ...]
# One number of a signature: the position of its entry, and its position within that entry.
Place: TypeAlias = tuple[int, int]


def elements(array: NDArray) -> tuple[int, ...] | bytes:
    """A keyed input's value in a signature. Only a short array of integers can hold lengths."""
    is_short = is_integer(array.dtype) and array.size <= SHORT
    return tuple(array.ravel().tolist()) if is_short else array.tobytes()


def differences(first: Signature, second: Signature) -> Iterator[Place]:
    """The places at which two signatures hold different numbers."""
    for i, ((_, ours), (_, theirs)) in enumerate(zip(first, second, strict=False)):
        if type(ours) is tuple and len(ours) == len(theirs):
            yield from ((i, j) for j, x in enumerate(ours) if x != theirs[j])


class Pattern:
    """A signature with a symbol at each of the `varying` places. Equal numbers share a symbol."""

    def __init__(self, signature: Signature, varying: Collection[Place]) -> None:
        first_places: dict[int, Place] = {}
        for i, j in sorted(varying):
            numbers = signature[i][1] if i < len(signature) else ()
            if type(numbers) is tuple and j < len(numbers) and numbers[j] >= SMALLEST_SYMBOL:
                first_places.setdefault(numbers[j], (i, j))
        self.symbols = Symbols([*first_places])
        symbol_for = dict(zip(first_places, self.symbols.sizes, strict=True))
        self.signature: Signature = tuple(
            (tag, tuple(symbol_for.get(x, x) if (i, j) in varying else x for j, x in enumerate(xs)))
            if type(xs) is tuple
            else (tag, xs)
            for i, (tag, xs) in enumerate(signature)
        )
        self._places = [*first_places.values()]
        self._filled_in = self.symbols.function(self.signature)

    def match(self, signature: Signature) -> tuple[int, ...] | None:
        """The values of the symbols that turn the pattern into `signature`, if any do."""
        try:
            sizes = tuple([signature[i][1][j] for i, j in self._places])
        except IndexError:
            return None
        return sizes if self._filled_in(*sizes) == signature else None


def keyed_values(signature: Signature, inputs: int) -> dict[int, NDArray]:
    """The keyed inputs of a stage with that many `inputs`, in the form of `Spec.known`."""
    values = {}
    for position, numbers in signature[inputs:]:
        dtype, shape = signature[position]
        flat = np.frombuffer(numbers, dtype) if type(numbers) is bytes else numbers
        values[position] = np.array(flat, object if holds_size(flat) else dtype).reshape(shape)
    return values
