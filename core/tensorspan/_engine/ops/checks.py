"""Checks that a lowering adds, so that every backend raises the same errors without writing any."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import require


@dataclass(frozen=True)
class Check:
    holds: Array
    describe: Callable[..., str]
    witnesses: tuple[Array, ...]
    strict_only: bool


_collected: ContextVar[list[Check]] = ContextVar("checks")


@contextlib.contextmanager
def collecting() -> Iterator[list[Check]]:
    checks: list[Check] = []
    token = _collected.set(checks)
    try:
        yield checks
    finally:
        _collected.reset(token)


def check(
    holds: Array, describe: Callable[..., str], *witnesses: Array, strict_only: bool = False
) -> None:
    """Fail the run with `InvalidArgumentError` unless every element of `holds` is true.

    The message is `describe(*the witnesses' values)`. Each witness is kept in memory for that, so
    use few. A check costs a wait for the device: leave it out where the operand `is_known`.
    """
    if holds.size:
        _collected.get().append(Check(holds, describe, witnesses, strict_only))


def first_position(where: NDArray) -> tuple[int, ...]:
    """The index of the first true element."""
    return tuple(int(i) for i in np.argwhere(where)[0])


def check_indices(indices: Array, limit: int, what: str = "indices", lowest: int = 0) -> None:
    """Fail the run unless every index is in [`lowest`, `limit`)."""

    def describe(values: NDArray) -> str:
        at = first_position((values < lowest) | (values >= limit))
        return f"{what}{list(at) or ''} = {values[at]} is not in [{lowest}, {limit})"

    if indices.is_known or indices.is_sized:
        values = indices.ints() if indices.is_sized else _extremes(indices.value())
        if not all(lowest <= index < limit for index in values):
            require(False, describe(indices.value()))
    else:
        wide = indices if indices.dtype == np.int32 and limit < 2**31 else indices.astype(np.int64)
        check((wide >= lowest) & (wide < limit), describe, indices)


def _extremes(values: NDArray) -> tuple[int, ...]:
    return (int(values.min()), int(values.max())) if values.size else ()
