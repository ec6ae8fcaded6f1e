"""Where each stored value of a program lives."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import dataclass

from tensorspan.backend import Array
from tensorspan_opencl.compiler.inlining import IN_PLACE
from tensorspan_opencl.compiler.launches import Launch
from tensorspan_opencl.compiler.lowering import KernelGraph


@dataclass(frozen=True)
class MemoryPlan:
    """A value is in one of a call's own buffers, or in a slot that it shares with others."""

    own: dict[Array, int]
    """Places in the list of the inputs followed by the outputs."""
    overwrites: dict[int, int]
    """For an output that takes over a donated input's memory, that input."""
    scratch: dict[Array, int]
    scratch_sizes: list[int]
    """In bytes, largest first."""


def nbytes(array: Array) -> int:
    return array.size * array.dtype.itemsize


def _home(array: Array) -> Array:
    return array.operands[0] if array.op in IN_PLACE else array


def plan_memory(lowered: KernelGraph, launches: Sequence[Launch]) -> MemoryPlan:
    own = {array: place for place, array in enumerate(lowered.inputs)}
    overwrites = {}
    for number, output in enumerate(lowered.outputs):
        if _home(output).op is None:
            overwrites[number] = own[_home(output)]
        else:
            own[_home(output)] = len(lowered.inputs) + number

    used = [[x for x in launch.arguments if isinstance(x, Array)] for launch in launches]
    last_use = {_home(array): i for i, arrays in enumerate(used) for array in arrays}
    slots: dict[Array, int] = {}
    sizes: list[int] = []
    free: list[tuple[int, int]] = []
    for i, arrays in enumerate(used):
        temporaries = [x for x in dict.fromkeys(map(_home, arrays)) if x not in own]
        for array in sorted((x for x in temporaries if x not in slots), key=nbytes, reverse=True):
            if not free:
                free.append((0, len(sizes)))
                sizes.append(0)
            # The smallest free slot that is large enough, or else the largest, which then grows.
            _, slot = free.pop(min(bisect.bisect(free, (nbytes(array), -1)), len(free) - 1))
            slots[array], sizes[slot] = slot, max(sizes[slot], nbytes(array))
        for array in temporaries:
            if last_use[array] == i:
                bisect.insort(free, (sizes[slots[array]], slots[array]))

    order = sorted(range(len(sizes)), key=lambda slot: -sizes[slot])
    rank = {slot: i for i, slot in enumerate(order)}
    homes = {array: _home(array) for arrays in used for array in arrays}
    return MemoryPlan(
        own={array: own[home] for array, home in homes.items() if home in own},
        overwrites=overwrites,
        scratch={array: rank[slots[home]] for array, home in homes.items() if home in slots},
        scratch_sizes=[sizes[slot] for slot in order],
    )
