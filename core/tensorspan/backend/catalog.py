"""The table of program ops, which `primitives` and `composites` fill."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from tensorspan import dtypes
from tensorspan.dtypes import NumpyDType

DTypes: TypeAlias = tuple[NumpyDType, ...]
Family: TypeAlias = Literal["elementwise", "movement", "reduction", "contraction", "other"]

FLOATS: DTypes = tuple(dtype.numpy for dtype in dtypes.FLOATS)
INTEGERS: DTypes = tuple(dtype.numpy for dtype in dtypes.INTEGERS)
NUMBERS: DTypes = FLOATS + INTEGERS
BITS: DTypes = (*INTEGERS, dtypes.bool.numpy)
ANY: DTypes = (*NUMBERS, dtypes.bool.numpy)


@dataclass(frozen=True)
class ProgramOp:
    """An op that a device may be asked to run.

    `dtypes` are those that its data may have. A composite has a `definition` in simpler ops,
    which is used on any device that declines it.
    """

    name: str
    family: Family
    dtypes: DTypes
    meaning: str
    definition: Callable[..., Any] | None = None


PROGRAM_OPS: dict[str, ProgramOp] = {}
