"""The table of program ops. The modules `primitives` and `composites` fill it on import."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from tensorspan import dtypes
from tensorspan.backend.program import Node
from tensorspan.dtypes import NumpyDType

DTypes: TypeAlias = tuple[NumpyDType, ...]
Family: TypeAlias = Literal["elementwise", "movement", "reduction", "contraction", "other"]

# The sets of dtypes that ops take. They leave out the extra dtypes, for which see `takes`.
FLOATS: DTypes = tuple(x.numpy for x in dtypes.FLOATS if x not in dtypes.EXTRA)
INTEGERS: DTypes = tuple(x.numpy for x in dtypes.INTEGERS if x not in dtypes.EXTRA)
NUMBERS: DTypes = FLOATS + INTEGERS
BITS: DTypes = (*INTEGERS, dtypes.bool.numpy)
ANY: DTypes = (*NUMBERS, dtypes.bool.numpy)

EXTRA_DTYPES = frozenset(dtype.name for dtype in dtypes.EXTRA)
"""The names of the dtypes that a device gets only if it lists them in `Device.extra_dtypes`."""


@dataclass(frozen=True)
class ProgramOp:
    """The definition of an op that a device may be asked to run.

    An op is a primitive or a composite. A device that supports every primitive can run every model.
    A composite has a `definition` in simpler ops, which a device gets if it declines the composite.

    The fields from `effort` on are for the planner, which asks about an op's traits and never about
    its name. A backend may ignore them.
    """

    name: str
    """The op's name, as `Node.op` and the keys of `PROGRAM_OPS` give it."""
    family: Family
    """The op's pattern of work.

    - `elementwise`: each result comes from the operands' elements at the same position.
    - `movement`: elements are copied, rearranged or generated, and not combined.
    - `reduction`: many elements are combined along axes or within windows.
    - `contraction`: each result is a sum of products, as in `matmul` and `conv2d`.
    - `other`: none of these.
    """
    dtypes: DTypes
    """The dtypes that the op's data may have on any device. `takes` also knows the extra dtypes.

    `meaning` gives the dtypes of indices and conditions.
    """
    meaning: str
    """What the op computes. x, y and z are its operands, and names in backticks its attributes."""
    definition: Callable[..., Any] | None = None
    """For a composite, the function of `Array`s that computes it. None for a primitive."""
    effort: int = 1
    """The cost of one unit of the op's work, in simple operations such as an addition."""
    count: Callable[[Node], int] | None = None
    """A function that counts a node's units of work.

    Without one, a movement op has a unit for each element of its result, and any other op has one
    for each element of its largest operand or result.
    """
    cheap_to_repeat: bool = False
    """Whether a constant result is cheaper to compute again in each run than to keep in memory."""
    is_fill: bool = False
    """Whether the op has no operands, and fills its result with the attribute `value`."""
    updates_in_place: bool = False
    """Whether the result is the first operand with some parts changed.

    Given that operand's buffer to overwrite, such an op touches only the parts that change.
    """
    tolerates_16_bits: Literal["no", "yes", "by a constant", "unless a square"] = "no"
    """Whether a session with a `precision` may run the op in that type, in place of float32.

    An op may if its results are about as large as its operands, and little changed by rounding
    them. Contractions and movement ops always may, and need not say so.
    """
    mask_position: int | None = None
    """The position of an operand that hides scores by adding a very low number to them."""
    sorts: bool = False
    """Whether the op sorts its operand, so that `Costs.sorting` gives its speed."""

    def takes(self, dtype: NumpyDType) -> bool:
        """Return whether the op's data may have `dtype`, which may be an extra dtype.

        bfloat16 goes wherever float16 does, and uint64 wherever the narrower unsigned integers do.
        A storage type is only moved, selected and cast.
        """
        if dtype in self.dtypes:
            return True
        if dtypes.is_storage(dtype):
            only_moves = self.family == "movement" or self.name in ("copy", "select", "cast")
            return only_moves and self.dtypes == ANY
        if dtypes.is_bfloat16(dtype):
            return dtypes.float16.numpy in self.dtypes
        return dtype == dtypes.uint64.numpy and dtypes.uint16.numpy in self.dtypes


PROGRAM_OPS: dict[str, ProgramOp] = {}
"""Every program op, by name."""
