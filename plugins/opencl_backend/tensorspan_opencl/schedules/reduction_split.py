"""Decides how the rows of a reduction are shared out among parts and work items."""

from __future__ import annotations

import math

from tensorspan.backend.sizes import maximum, minimum, surely_at_most
from tensorspan_opencl.extents import (
    ceil_div,
    floor_power_of_two,
    is_symbolic,
    stays_within,
    typical,
)
from tensorspan_opencl.schedules.rows import Rows
from tensorspan_opencl.target import Target

_WARP = 32
_ITEMS_PER_UNIT = 2048
# A symbolic length may grow to this many times the longest row that is left whole if it is fixed.
_ROOM = 8
_CPU_PART, _CPU_COLUMN, _MOST_CPU_PARTS = 16384, 256, 1024
_FEW_STEPS, _MOST_STEPS, _LEAST_STEPS = 32, 2048, 8


def parts(rows: Rows, target: Target, is_costly: bool) -> int:
    """Return how many parts to cut each row into, to fill the device and keep sums accurate.

    If each step `is_costly`, parts pay for their second kernel in shorter rows. For a symbolic
    length, the result is a formula, or else 1 with a guard on the length.
    """
    return _gpu_parts(rows, target, is_costly) if target.gpu else _cpu_parts(rows)


def _cpu_parts(rows: Rows) -> int:
    length, usual = rows.length, typical(rows.length)
    if rows.is_contiguous:
        is_short = usual <= 2 * _CPU_PART and stays_within(length, _ROOM * _CPU_PART)
        return 1 if is_short else ceil_div(length, _CPU_PART)
    # A long walk down a column would also defeat the processor's prefetcher.
    if usual <= _CPU_COLUMN and stays_within(length, _ROOM * _CPU_COLUMN):
        return 1
    wanted = ceil_div(length, max(32, math.isqrt(usual)))
    if not is_symbolic(length):
        return wanted
    return maximum(minimum(wanted, _MOST_CPU_PARTS), ceil_div(length, _CPU_PART))


def _gpu_parts(rows: Rows, target: Target, is_costly: bool) -> int:
    team, count = team_size(rows, target), typical(rows.count)
    items = team * (count if rows.is_contiguous else ceil_div(count, target.width))
    stride = team * (target.width if rows.is_contiguous else 1)
    steps = typical(rows.length) // stride
    # `filling` parts occupy the whole device. With more than `balanced`, combining the parts would
    # take more steps than making them.
    filling, balanced = target.units * _ITEMS_PER_UNIT // items, math.isqrt(2 * steps * team)
    wanted = max(min(filling, balanced, steps // _LEAST_STEPS), ceil_div(steps, _MOST_STEPS))
    few = 2 * _FEW_STEPS if rows.is_contiguous and not is_costly else _FEW_STEPS
    wanted = wanted if steps > few else 1
    if not is_symbolic(rows.length):
        return wanted
    room = _ROOM * _FEW_STEPS if filling > 1 else _MOST_STEPS
    if wanted == 1 and stays_within(rows.length, stride * room):
        return 1
    busy = minimum(ceil_div(rows.length, stride * max(steps // wanted, _LEAST_STEPS)), filling)
    return maximum(busy, ceil_div(rows.length, stride * _MOST_STEPS))


def team_size(rows: Rows, target: Target) -> int:
    """Return how many work items share one row. They are called a team, and each is a member."""
    is_busy = typical(rows.count) >= target.units * target.group_size
    longest_alone = 16 if rows.is_contiguous else 64 if is_busy else 9
    if not target.gpu or surely_at_most(rows.length, longest_alone):
        return 1
    if not rows.is_contiguous:
        vectors = ceil_div(typical(rows.sizes[-1]), target.width)
        return max(target.group_size // min(_WARP, floor_power_of_two(2 * vectors - 1)), 1)
    least = 8
    if is_symbolic(rows.length):
        # The rows may become much longer, and large teams cost nothing while the device has room.
        least = target.group_size if typical(rows.count) <= 4 * target.units else _WARP
    # Each member takes two to four vectors, unless that would leave gaps between their reads.
    return min(max(floor_power_of_two(typical(rows.length) // 8), least), target.group_size)
