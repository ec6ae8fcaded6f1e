"""Divides an axis into vectors, and shares the vectors out among work items."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.indexing import LANE, Index, Variable, variable
from tensorspan_opencl.target import ceil_div

_WIDTHS = (16, 8, 4, 3, 2, 1)
# A work item on a CPU handles at least this many elements, so that the cost of starting it is
# small.
_CPU_ELEMENTS = 8192


def widest(limit: int) -> int:
    """Return the largest width of an OpenCL vector that is not above `limit`."""
    return next(width for width in _WIDTHS if width <= limit)


def whole_vectors(body: Body, count: int) -> tuple[int, Index]:
    """Return how many vectors cover `count` elements without overlap, and the lane's index.

    A kernel that updates memory in place needs these, since it must not visit an element twice.
    """
    width = math.gcd(count, body.target.width)
    return count // width, variable(LANE, width)


def run_length(probe: Body, name: str) -> int:
    """Return how far the variable `name` goes before a read in `probe` jumps, or 0 for never."""
    return math.gcd(
        *(
            division.divisor
            for division in probe.divisions
            for unknown, factor in division.dividend.terms
            if isinstance(unknown, Variable) and unknown.name == name and factor == 1
        )
    )


@dataclass(frozen=True)
class Lanes:
    """A way to cover `size` elements with vectors of `width` lanes.

    The elements lie in runs of `run` neighbours, and no vector crosses from one run to the next. If
    the width does not divide a run, the run's last vector is moved back to overlap the one before.
    A few elements are then computed twice, but the kernel needs no second, scalar copy of its code.
    """

    size: int
    run: int
    width: int
    may_overlap: bool

    @staticmethod
    def choose(body: Body, size: int, run: int, stable: int) -> Lanes:
        """Choose the widest vectors that suit the target and the runs.

        `run` comes from `run_length`. `stable` is a factor of `size` that no batch size changes.
        """
        run = math.gcd(run, size)
        # Small arrays keep one width at every batch size, and so share a kernel.
        width = widest(min(body.target.width, run, run if size > 1024 else stable))
        fits = run % width == 0 and (body.target.gpu or run < size or stable == size)
        return Lanes(size, run, width, may_overlap=width > 1 and not fits)

    @staticmethod
    def scalar(size: int) -> Lanes:
        """Cover `size` elements one at a time."""
        return Lanes(size, size, 1, may_overlap=False)

    @property
    def steps(self) -> int:
        """The number of vectors."""
        return self.size // self.run * ceil_div(self.run, self.width)

    def at(self, body: Body, step: Index) -> tuple[Index, str | None]:
        """Return the elements of vector `step`, and the C for how many lanes are repeats.

        The second result is None if vectors never overlap.
        """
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
    """Run the code inside `with` once for each step, in parallel, and give the step's index.

    A GPU has a work item for each step. On a CPU an item loops over several, depending on the
    number of `elements` that one step visits.
    """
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
