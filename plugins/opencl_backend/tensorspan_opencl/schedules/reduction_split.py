"""Decides how the rows of a reduction are shared out among parts and work items."""

from __future__ import annotations

import math

from tensorspan_opencl.schedules.rows import Rows
from tensorspan_opencl.target import Target, ceil_div, floor_power_of_two

_WARP = 32
_ITEMS_PER_UNIT = 2048


def parts(rows: Rows, target: Target) -> int:
    """Return how many parts to cut each row into, to fill the device and keep sums accurate."""
    if not target.gpu:
        if rows.is_contiguous:
            return ceil_div(rows.length, 16384) if rows.length > 32768 else 1
        # A long walk down a column would also defeat the processor's prefetcher.
        return ceil_div(rows.length, max(32, math.isqrt(rows.length))) if rows.length > 256 else 1
    team = team_size(rows, target)
    items = team * (rows.count if rows.is_contiguous else ceil_div(rows.count, target.width))
    steps = rows.length // (team * (target.width if rows.is_contiguous else 1))
    if steps <= 32:
        return 1
    # `filling` parts occupy the whole device. With more than `balanced`, combining the parts would
    # take more steps than making them.
    filling, balanced = target.units * _ITEMS_PER_UNIT // items, math.isqrt(2 * steps * team)
    return max(min(filling, balanced, steps // 8), ceil_div(steps, 2048))


def team_size(rows: Rows, target: Target) -> int:
    """Return how many work items share one row. They are called a team, and each is a member."""
    if not target.gpu:
        return 1
    if rows.is_contiguous and not rows.reduced[0] and rows.length > 16:
        # Each member takes two to four vectors, unless that would leave gaps between their reads.
        return min(max(floor_power_of_two(rows.length // 8), 8), target.group_size)
    if rows.is_contiguous:
        # This length may depend on the batch size. Having few team sizes keeps the number of builds
        # small.
        wanted = 1 if rows.length <= 16 else _WARP if rows.length <= 1024 else target.group_size
        return min(wanted, target.group_size)
    if rows.length <= 64:
        return 1
    abreast = min(_WARP, floor_power_of_two(2 * ceil_div(rows.sizes[-1], target.width) - 1))
    return max(target.group_size // abreast, 1)
