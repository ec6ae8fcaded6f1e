"""Defines a sample, and the registry of the functions that make samples."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tensorspan.backend import PROGRAM_OPS, Array, Program, trace
from tensorspan.backend.program import renumbered
from tensorspan.dtypes import PLAIN, NDArray, NumpyDType
from tensorspan.testing.programs import run_on_reference
from tensorspan.testing.samples.draw import FLOAT32, INT32, Draw
from tensorspan.testing.tolerance import EXACT, Tolerance, describe, difference, mismatches

Traced: TypeAlias = Callable[..., Array | Sequence[Array]]


@dataclass(frozen=True)
class Sample:
    """A program, the arrays to run it on, and how far its results may be from the reference's."""

    topic: str
    name: str
    program: Program
    arrays: tuple[NDArray, ...]
    tolerance: Tolerance

    @functools.cached_property
    def expected(self) -> list[NDArray]:
        """The reference backend's results."""
        return run_on_reference(self.program, self.arrays)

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
    return Sample(op, name, renumbered(program.inputs, [node], [node.output]), arrays, tolerance)


def computed_in(op: str) -> list[NumpyDType]:
    """Return the dtypes that `op` takes, but for the storage types, which are sampled apart."""
    return [dtype.numpy for dtype in PLAIN if PROGRAM_OPS[op].takes(dtype.numpy)]


def dtypes_of(op: str) -> list[NumpyDType]:
    """Return the dtypes that `op` takes, with the commonest first."""
    return sorted(computed_in(op), key=lambda dtype: (dtype != FLOAT32, dtype != INT32))


def spread(op: str, cases: Sequence[_Case], everywhere: int = 2) -> list[tuple[NumpyDType, _Case]]:
    """Pair `cases` with the dtypes of `op`, without trying every combination.

    The commonest dtype gets every case. Each other dtype gets the first `everywhere` cases, and the
    remaining cases are shared out among them.
    """
    first, *others = dtypes_of(op)
    pairs = [(first, case) for case in cases]
    pairs += [(dtype, case) for dtype in others for case in cases[:everywhere]]
    return pairs + list(zip(others * len(cases), cases[everywhere:], strict=False))
