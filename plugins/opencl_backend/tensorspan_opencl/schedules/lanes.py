"""Walking along an axis in vectors."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.indexing import LANE, Index, Variable, variable
from tensorspan_opencl.target import ceil_div

_WIDTHS = (16, 8, 4, 3, 2, 1)
# What a work item on a CPU does at least, so that starting it costs little.
_CPU_ELEMENTS = 8192


def widest(limit: int) -> int:
    return next(width for width in _WIDTHS if width <= limit)


def run_length(trial: Body, name: str) -> int:
    """How far the variable `name` goes before a read in `trial` jumps, or 0 if none ever does."""
    return math.gcd(
        *(
            division.divisor
            for division in trial.divisions
            for unknown, factor in division.dividend.terms
            if isinstance(unknown, Variable) and unknown.name == name and factor == 1
        )
    )


@dataclass(frozen=True)
class Lanes:
    """`size` elements, in runs of `run`, covered by vectors that stay within a run.

    Where the width does not divide a run, its last vector is moved back over the one before.
    A few elements are then computed twice, but no kernel needs a second, scalar copy of its code.
    """

    size: int
    run: int
    width: int
    may_overlap: bool

    @staticmethod
    def choose(body: Body, size: int, run: int, stable: int) -> Lanes:
        """`run` is from `run_length`. `stable` is a part of `size` that no batch size changes."""
        run = math.gcd(run, size)
        # Small arrays keep one width at every batch size, and so share a kernel.
        width = widest(min(body.target.width, run, run if size > 1024 else stable))
        fits = run % width == 0 and (body.target.gpu or run < size or stable == size)
        return Lanes(size, run, width, may_overlap=width > 1 and not fits)

    @staticmethod
    def scalar(size: int) -> Lanes:
        return Lanes(size, size, 1, may_overlap=False)

    @property
    def steps(self) -> int:
        return self.size // self.run * ceil_div(self.run, self.width)

    def at(self, body: Body, step: Index) -> tuple[Index, str | None]:
        """The elements of a step, and how many of its first lanes an earlier step had, if any."""
        lane = variable(LANE, self.width)
        if not self.may_overlap:
            return step * self.width + lane, None
        run, chunk = divmod(step, ceil_div(self.run, self.width))
        last = self.run - self.width
        wanted = body.integer(body.text(chunk * self.width))
        limit = body.argument(last, key=f"start{id(body)}_{last}")
        start = body.integer(f"min({wanted}, {limit})")
        return run * self.run + variable(start, last + 1) + lane, f"{wanted} - {start}"


@contextmanager
def each_step(body: Body, steps: int, elements: int) -> Iterator[Index]:
    """Run a block once for each step, in parallel. A step visits about `elements` elements."""
    share = body.target.group_size if body.target.gpu else ceil_div(_CPU_ELEMENTS, elements)
    body.groups, count = ceil_div(steps, share), body.argument(steps)
    if body.target.gpu:
        step = body.integer(f"group * {share} + item")
        with body.block(f"if ({step} < {count})"):
            yield variable(step, steps)
    else:
        each = body.argument(share)
        stop = body.integer(f"min(group * {each} + {each}, {count})")
        with body.loop(f"group * {each}", stop) as step:
            yield variable(step, steps)
