"""Divides an axis into vectors, and shares the vectors out among work items."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tensorspan.backend.sizes import identical, surely_at_most
from tensorspan_opencl.codegen.body import Body
from tensorspan_opencl.codegen.c_types import Term, vector
from tensorspan_opencl.codegen.indexing import LANE, Index, Variable, variable
from tensorspan_opencl.codegen.writer import constant
from tensorspan_opencl.extents import (
    ceil_div,
    common_factor,
    fixed_factor,
    is_multiple,
    is_symbolic,
)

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
    width = math.gcd(fixed_factor(count), body.target.width)
    return count // width, variable(LANE, width)


def sum_of_lanes(body: Body, term: Term) -> str:
    """Return a variable that holds the sum of a float vector, whose width is a power of two."""
    while (width := term.width // 2) > 0:
        term = body.declare(vector("float", width), f"{term}.lo + {term}.hi", width)
    return term.text


def run_length(probe: Body, name: str) -> int:
    """Return how far the variable `name` goes before a read in `probe` jumps, or 0 for never."""
    return common_factor(
        *(
            division.divisor
            for division in probe.divisions
            for unknown, factor in division.dividend.terms
            if isinstance(unknown, Variable) and unknown.name == name and identical(factor, 1)
        )
    )


@dataclass(frozen=True)
class Lanes:
    """A way to cover `size` elements with vectors of `width` lanes.

    The elements lie in runs of `run` neighbours, and no vector crosses from one run to the next. If
    the width does not divide a run, the run's last vector is moved back to overlap the one before.
    A few elements are then computed twice, but the kernel needs no second, scalar copy of its code.
    Only a symbolic run that may be shorter than one vector needs that copy, which `each` writes.
    """

    size: int
    run: int
    width: int

    @staticmethod
    def choose(body: Body, size: int, run: int) -> Lanes:
        """Choose the widest vectors that suit the target. `run` comes from `run_length`."""
        run, width = common_factor(run, size), body.target.width
        if not is_symbolic(run):
            width = widest(min(width, run))
        elif body.target.gpu:
            # Neighbouring work items fill a memory transaction even with narrow vectors.
            width = math.gcd(fixed_factor(run), width)
        return Lanes(size, run, width)

    @staticmethod
    def along(size: int, most: int) -> Lanes:
        """Cover `size` neighbours with vectors of at most `most` lanes."""
        return Lanes(size, size, widest(most if is_symbolic(size) else min(most, size)))

    @staticmethod
    def scalar(size: int) -> Lanes:
        """Cover `size` elements one at a time."""
        return Lanes(size, size, 1)

    @property
    def may_overlap(self) -> bool:
        """Whether the last vector of a run may have to be moved back."""
        return not is_multiple(self.run, self.width)

    @property
    def may_be_short(self) -> bool:
        """Whether a run may have fewer elements than a vector. `at` is not valid in that case."""
        return self.may_overlap and not surely_at_most(self.width, self.run)

    @property
    def steps(self) -> int:
        """The number of vectors."""
        return self.size // self.run * ceil_div(self.run, self.width)

    @property
    def steps_in_a_row(self) -> int:
        """How many steps a CPU should take in an inner loop, in which no read jumps.

        Its compiler then finds the positions once for all those steps.
        """
        if is_symbolic(self.run) or identical(self.run, self.size):
            return 1
        steps = ceil_div(self.run, self.width)
        return steps if self.run <= _CPU_ELEMENTS else math.gcd(steps, 256)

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

    def each(self, body: Body, step: Index) -> Iterator[tuple[Index, str | None]]:
        """Like `at`, but right for short runs too. Write the code for each result in its turn.

        A short run is one step, in which a loop takes single elements. Each counts as a vector in
        which only the last lane is no repeat.
        """
        if not self.may_be_short:
            yield self.at(body, step)
            return
        with body.block(f"if ({constant(self.run)} >= {self.width})"):
            yield self.at(body, step)
        with body.block("else"), body.loop(0, constant(self.run)) as i:
            run = body.variable(body.text(step), self.size // self.run)
            yield run * self.run + variable(i, self.run), str(self.width - 1)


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
