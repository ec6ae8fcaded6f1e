"""The placement trial, which decides by the clock whether a repeated stage should move.

Cost estimates are too rough to settle a close call, so they only choose one alternative placement.
That is built once the stage has run for longer than the build is expected to take. The two then
take turns. A shared machine's speed drifts, so each turn is compared with the one just before it,
and a side must win several comparisons unless it is far ahead.
"""

from __future__ import annotations

import math
import statistics
from collections import deque
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from tensorspan._engine.planner.placement.placer import Placement, Placer

# This is about what opening a driver costs. Until a stage has run for this long, no other device
# is even listed.
_FIRST_REVIEW_SECONDS = 0.1
# An alternative is tried unless its estimate is this many times the measured time.
_MAX_ESTIMATE_ERROR = 2.0
# A side that is this many times faster wins at once.
_DECISIVE_SPEEDUP = 2.0
# A turn has several runs, since the first ones also pay for transfers and for the driver's warm-up.
_TURN_RUNS = 4
# A turn must outlast the other side's BLAS, which keeps the cores spinning for about half of this.
_TURN_SECONDS = 0.25
# One disturbed turn spoils two comparisons, so a lead of two proves nothing.
_WINNING_LEAD = 3
_MOST_TURNS = 7

_Side = TypeVar("_Side")


@dataclass
class PlacementTrial(Generic[_Side]):
    """The timings of one stage, and the decisions that follow. A side is a compiled placement."""

    spent: float = 0.0
    """The seconds that the running side has taken in its current turn."""
    runs: int = 0
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=32))
    review_after: float = _FIRST_REVIEW_SECONDS
    alternative: Placement | None = None
    standby: _Side | None = None
    """Once both sides are built, the side whose turn it is not."""
    standby_usual: float = math.inf
    turns: int = 0
    lead: int = 0
    """How many more comparisons the running side has won than the standby."""
    is_over: bool = False

    def record(self, seconds: float, work: float = 1.0) -> None:
        """Count one run of the running side, which did `work` times as much as the first run."""
        self.spent += seconds
        self.runs += 1
        self.recent.append(seconds / work)

    @property
    def usual(self) -> float:
        """The running side's median time. The best time would favour the side with more runs."""
        later_half = [*self.recent][len(self.recent) // 2 :]
        return statistics.median_low(later_half) if later_half else math.inf

    @property
    def needs_review(self) -> bool:
        """Whether the stage has run for long enough that `review` may have something to try."""
        return self.standby is None and self.spent >= self.review_after

    def review(self, placer: Placer, current: Placement, *, is_sized: bool) -> Placement | None:
        """The placement to build now, if there is one. The first call may open every driver."""
        if self.alternative is None:
            others = [option for option in placer.options() if option.devices != current.devices]
            others = [option for option in others if option.takes_sizes or not is_sized]
            self.alternative = min(others, key=lambda option: option.seconds, default=None)
        alternative = self.alternative
        if alternative is None or alternative.seconds > _MAX_ESTIMATE_ERROR * self.usual:
            self.is_over = alternative is None or self.runs >= _TURN_RUNS
            return None
        self.review_after = alternative.build_seconds + _TURN_RUNS * alternative.seconds
        return alternative if self.spent >= self.review_after else None

    def swap(self, running: _Side) -> None:
        """End the turn of the `running` side, which becomes the standby."""
        self.standby, self.standby_usual = running, self.usual
        self.runs, self.spent = 0, 0.0
        self.turns, self.lead = self.turns + 1, -self.lead
        self.recent.clear()

    def next_to_run(self, running: _Side) -> _Side:
        """The side for the next run. This ends the turn, or the trial, when its time has come."""
        if self.standby is None or self.runs < _TURN_RUNS:
            return running
        ours, theirs, standby = self.usual, self.standby_usual, self.standby
        if ours * _DECISIVE_SPEEDUP < theirs:
            self.is_over = True
            return running
        if self.spent < _TURN_SECONDS:
            return running
        if theirs * _DECISIVE_SPEEDUP < ours:
            self.is_over = True
            return standby
        self.lead += 1 if ours < theirs else -1
        if abs(self.lead) == _WINNING_LEAD or self.turns == _MOST_TURNS:
            self.is_over = True
            return running if self.lead > 0 else standby
        self.swap(running)
        return standby
