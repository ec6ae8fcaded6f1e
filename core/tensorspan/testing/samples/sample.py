"""Defines a sample, and the registry of the functions that make samples."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tensorspan.backend import PROGRAM_OPS, Array, Program, trace
from tensorspan.backend.program import renumbered
from tensorspan.dtypes import PLAIN, NDArray, NumpyDType
from tensorspan.testing.programs import run_on_reference, with_constants
from tensorspan.testing.report import Result, Status
from tensorspan.testing.samples.draw import FLOAT32, INT32, Draw
from tensorspan.testing.tolerance import EXACT, Tolerance, describe, difference, mismatches

Traced: TypeAlias = Callable[..., Array | Sequence[Array]]

_CONSTANT = " with the constant inputs "


@dataclass(frozen=True)
class Sample:
    """A program, the arrays to run it on, and how far its results may be from the reference's."""

    topic: str
    name: str
    program: Program
    arrays: tuple[NDArray, ...]
    tolerance: Tolerance

    @functools.cached_property
    def dtype(self) -> NumpyDType:
        """The dtype of the data of the node that the topic names, or else of the first node."""
        nodes = self.program.nodes
        node = next((node for node in nodes if node.op == self.topic), nodes[0])
        return (node.output if node.op == "select" or not node.inputs else node.inputs[0]).dtype

    def with_constants(self, positions: Iterable[int], *, known: bool = True) -> Sample:
        """Return the sample in which the inputs at `positions` are constants, as weights are."""
        constants = {i: self.arrays[i] if known else None for i in positions}
        name = f"{self.name.partition(_CONSTANT)[0]}{_CONSTANT}{sorted(constants)}"
        return replace(self, name=name, program=with_constants(self.program, constants))

    def varied(self, shift: int) -> Sample:
        """Return the sample with each input rotated by `shift`, but for those that are known."""
        arrays = (
            array if value.data is not None else np.asarray(np.roll(array, shift))
            for value, array in zip(self.program.inputs, self.arrays, strict=True)
        )
        return replace(self, arrays=tuple(arrays))

    @functools.cached_property
    def expected(self) -> list[NDArray]:
        """The reference backend's results."""
        return run_on_reference(self.program, self.arrays)

    def result(self, status: Status, detail: str = "") -> Result:
        """Return the entry for this sample in a report."""
        dtype = self.dtype.name if self.topic in PROGRAM_OPS else ""
        return Result(self.topic, self.name, status, detail, dtype)

    def judge(self, position: int, found: Any) -> str | None:
        """Describe what is wrong with `found` as output number `position`, or return None."""
        expected = self.expected[position]
        fault = difference(found, expected, self.tolerance)
        if fault is None:
            return None
        if len(self.expected) > 1:
            return f"in output {position}, {fault}"
        is_elementwise = (
            self.topic in PROGRAM_OPS and PROGRAM_OPS[self.topic].family == "elementwise"
        )
        if is_elementwise and isinstance(found, np.ndarray) and found.shape == expected.shape:
            wrong = mismatches(found, expected, self.tolerance)
            operands = (np.broadcast_to(x, wrong.shape)[wrong][:1] for x in self.arrays)
            fault += f" (operands: {', '.join(str(x[0]) for x in operands if x.size)})"
        return fault


Generator: TypeAlias = Callable[[str, Draw], Iterable[Sample]]
_Generator = TypeVar("_Generator", bound=Generator)
_Case = TypeVar("_Case")

GENERATORS: dict[str, Generator] = {}


def samples_for(*topics: str) -> Callable[[_Generator], _Generator]:
    """Return a decorator that registers a function as the maker of the samples for `topics`."""

    def register(generator: _Generator) -> _Generator:
        GENERATORS.update(dict.fromkeys(topics, generator))
        return generator

    return register


def one_node(
    op: str, function: Traced, *arrays: NDArray, tolerance: Tolerance = EXACT, **attrs: Any
) -> Sample:
    """Trace `function` on `arrays`, and make a sample of just the `op` node that it records."""
    program = trace(functools.partial(function, **attrs), *arrays)
    (node,) = (node for node in program.nodes if node.op == op)
    name = f"{op}({', '.join(filter(None, [*map(describe, arrays), repr(node.attrs)]))})"
    alone = renumbered(program.inputs, [node], [node.output])
    return Sample(op, name, with_constants(alone, {}), arrays, tolerance)


def computed_in(op: str) -> list[NumpyDType]:
    """Return the dtypes that `op` takes, but for the storage types, which are sampled apart."""
    return [dtype.numpy for dtype in PLAIN if PROGRAM_OPS[op].takes(dtype.numpy)]


def dtypes_of(op: str, lead: NumpyDType = FLOAT32) -> list[NumpyDType]:
    """Return the dtypes that `op` takes, with `lead` first and then the commonest."""
    return sorted(computed_in(op), key=lambda x: (x != lead, x != FLOAT32, x != INT32))


def spread(
    op: str, cases: Sequence[_Case], lead: NumpyDType = FLOAT32, everywhere: int = 2
) -> list[tuple[NumpyDType, _Case]]:
    """Pair `cases` with the dtypes of `op`, without trying every combination.

    The dtype `lead` gets every case. Each other dtype gets the first `everywhere` cases, and the
    remaining cases are shared out among them.
    """
    first, *others = dtypes_of(op, lead)
    pairs = [(first, case) for case in cases]
    pairs += [(dtype, case) for dtype in others for case in cases[:everywhere]]
    return pairs + list(zip(others * len(cases), cases[everywhere:], strict=False))
