"""Placing a stage again, once, when it has run for longer than the alternative takes to build.

Estimates choose the one alternative worth trying, and the clock decides between the two. A shared
machine's speed drifts, so close rivals take turns, and each turn is compared with the one before.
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
_TURN_RUNS = 4
# After its last call, a BLAS keeps the cores spinning for about half of this.
_TURN_SECONDS = 0.25
# One disturbed turn spoils two comparisons.
_WINNING_LEAD = 3
_MOST_TURNS = 7


@dataclass
class Audition:
    spent: float = 0.0
    runs: int = 0
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=32))
    review_after: float = _FIRST_REVIEW_SECONDS
    rival: Placement | None = None
    resting: Any = None
    """During the trial, the deployment whose turn it is not."""
    resting_usual: float = math.inf
    turns: int = 0
    lead: int = 0
    """How many more comparisons the running deployment has won than the resting one."""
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
        if self.resting is not None or self.spent < self.review_after:
            return None
        if self.rival is None:
            others = [option for option in placer.options() if option.devices != current.devices]
            self.rival = min(others, key=lambda option: option.seconds, default=None)
        if self.rival is None or self.rival.seconds > _DOUBT * self.usual:
            self.is_over = self.rival is None or self.runs >= _TURN_RUNS
            return None
        self.review_after = self.rival.build_seconds + _TURN_RUNS * self.rival.seconds
        return self.rival if self.spent >= self.review_after else None

    def rest(self, deployment: Any) -> None:
        """End this deployment's turn, and begin the other's."""
        self.resting, self.resting_usual = deployment, self.usual
        self.runs, self.spent = 0, 0.0
        self.turns, self.lead = self.turns + 1, -self.lead
        self.recent.clear()

    def successor(self, running: Any) -> Any:
        """The deployment for the next run."""
        if self.resting is None or self.runs < _TURN_RUNS:
            return running
        ours, theirs, resting = self.usual, self.resting_usual, self.resting
        if ours * _DOUBT < theirs:
            self.is_over = True
            return running
        if self.spent < _TURN_SECONDS:
            return running
        if theirs * _DOUBT < ours:
            self.is_over = True
            return resting
        self.lead += 1 if ours < theirs else -1
        if abs(self.lead) == _WINNING_LEAD or self.turns == _MOST_TURNS:
            self.is_over = True
            return running if self.lead > 0 else resting
        self.rest(running)
        return resting
