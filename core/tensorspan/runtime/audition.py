"""Placing a stage again, once, when it has run for longer than the alternative takes to build.

Estimates choose the one alternative worth trying, and the clock decides between the two.
"""

from __future__ import annotations

import math
import statistics
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from tensorspan.planner.placement import Placement, Placer

# About what opening a driver costs; before that, no other device is even listed.
_FIRST_REVIEW_SECONDS = 0.1
# Estimates are rough: an alternative is tried unless it looks this many times slower.
_DOUBT = 2.0
# The first runs also pay for transfers and for the driver's warm-up.
_TRIAL_RUNS = 4
# After its last call, a BLAS keeps the cores spinning for about half of this.
_TRIAL_SECONDS = 0.25


@dataclass
class Audition:
    spent: float = 0.0
    runs: int = 0
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=32))
    review_after: float = _FIRST_REVIEW_SECONDS
    rival: Placement | None = None
    incumbent: Any = None
    """While the rival is on trial, the deployment that it would replace."""
    incumbent_usual: float = math.inf
    is_over: bool = False

    def record(self, seconds: float) -> None:
        self.spent += seconds
        self.runs += 1
        self.recent.append(seconds)

    @property
    def usual(self) -> float:
        """Not the best time, which would favour whichever placement has had more runs."""
        later_half = [*self.recent][len(self.recent) // 2 :]
        return statistics.median_low(later_half) if later_half else math.inf

    def challenger(self, placer: Placer, current: Placement) -> Placement | None:
        """The placement to try now, if the time for that has come."""
        if self.incumbent is not None or self.spent < self.review_after:
            return None
        if self.rival is None:
            others = [option for option in placer.options() if option.devices != current.devices]
            self.rival = min(others, key=lambda option: option.seconds, default=None)
        if self.rival is None or self.rival.seconds > _DOUBT * self.usual:
            self.is_over = self.rival is None or self.runs >= _TRIAL_RUNS
            return None
        self.review_after = self.rival.build_seconds + _TRIAL_RUNS * self.rival.seconds
        return self.rival if self.spent >= self.review_after else None

    def begin_trial(self, incumbent: Any) -> None:
        self.incumbent, self.incumbent_usual = incumbent, self.usual
        self.runs, self.spent = 0, 0.0
        self.recent.clear()

    def verdict(self) -> Any:
        """The incumbent, once the trial has ended and shown it to be faster."""
        if self.incumbent is None or self.runs < _TRIAL_RUNS:
            return None
        if self.spent < _TRIAL_SECONDS and self.usual * _DOUBT > self.incumbent_usual:
            return None
        self.is_over = True
        return self.incumbent if self.incumbent_usual < self.usual else None
