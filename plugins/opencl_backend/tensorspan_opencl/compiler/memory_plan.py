"""Decides which buffer holds each value that a program's kernels store."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Sequence
from dataclasses import dataclass

from tensorspan.backend import Array
from tensorspan.backend.sizes import maximum
from tensorspan_opencl.compiler.inlining import IN_PLACE
from tensorspan_opencl.compiler.launches import Launch
from tensorspan_opencl.compiler.lowering import KernelGraph
from tensorspan_opencl.extents import typical


@dataclass(frozen=True)
class MemoryPlan:
    """The buffer of each stored value.

    Inputs and outputs have buffers that belong to one call. Every other value lives in a scratch
    buffer, which is reused once the value's last reader has run.
    """

    own: dict[Array, int]
    """For each value in a call's own buffer, its place in the list of the inputs followed by the
    outputs.
    """
    overwrites: dict[int, int]
    """For each output that takes over the buffer of a donated input, the position of that input."""
    scratch: dict[Array, int]
    """For each temporary value, the number of its scratch buffer."""
    scratch_sizes: list[int]
    """The size of each scratch buffer in bytes, with the typically largest first."""


def nbytes(array: Array) -> int:
    """Return the size of `array` in bytes."""
    return array.size * array.dtype.itemsize


def _usual_bytes(array: Array) -> int:
    return typical(nbytes(array))


def _home(array: Array) -> Array:
    """Return the array whose buffer holds `array`. For a scatter, that is its table."""
    return array.operands[0] if array.op in IN_PLACE else array


def plan_memory(graph: KernelGraph, launches: Sequence[Launch]) -> MemoryPlan:
    """Give a buffer to each array that `launches` read or write."""
    own = {array: place for place, array in enumerate(graph.inputs)}
    overwrites = {}
    for number, output in enumerate(graph.outputs):
        if _home(output).op is None:
            overwrites[number] = own[_home(output)]
        else:
            own[_home(output)] = len(graph.inputs) + number

    used = [[x for x in launch.arguments if isinstance(x, Array)] for launch in launches]
    last_use = {_home(array): i for i, arrays in enumerate(used) for array in arrays}
    scratch: dict[Array, int] = {}
    sizes: list[int] = []
    free: list[tuple[int, int]] = []
    for i, arrays in enumerate(used):
        temporaries = [x for x in dict.fromkeys(map(_home, arrays)) if x not in own]
        new = [x for x in temporaries if x not in scratch]
        for array in sorted(new, key=_usual_bytes, reverse=True):
            if not free:
                free.append((0, len(sizes)))
                sizes.append(0)
            # Take the smallest free buffer that is large enough. If none is, take the largest and
            # grow it.
            _, buffer = free.pop(min(bisect.bisect(free, (_usual_bytes(array), -1)), len(free) - 1))
            scratch[array], sizes[buffer] = buffer, max(sizes[buffer], _usual_bytes(array))
        for array in temporaries:
            if last_use[array] == i:
                bisect.insort(free, (sizes[scratch[array]], scratch[array]))

    needs: list[dict[int, None]] = [{} for _ in sizes]
    for array, buffer in scratch.items():
        needs[buffer][nbytes(array)] = None
    order = sorted(range(len(sizes)), key=lambda buffer: -sizes[buffer])
    rank = {buffer: i for i, buffer in enumerate(order)}
    homes = {array: _home(array) for arrays in used for array in arrays}
    return MemoryPlan(
        own={array: own[home] for array, home in homes.items() if home in own},
        overwrites=overwrites,
        scratch={array: rank[scratch[home]] for array, home in homes.items() if home in scratch},
        scratch_sizes=[functools.reduce(maximum, needs[buffer]) for buffer in order],
    )
