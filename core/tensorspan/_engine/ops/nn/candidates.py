"""Drawing a few classes to stand for all of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorspan._engine.graph.registry import register
from tensorspan._engine.graph.tensor import Tensor
from tensorspan._engine.ops.checks import check_indices
from tensorspan._engine.ops.random import sampling
from tensorspan._engine.ops.random.seeds import RandomOp, seed_attributes
from tensorspan.backend import primitives as p
from tensorspan.backend.shapes import Shape
from tensorspan.backend.spec import Spec
from tensorspan.backend.tracing import Array
from tensorspan.dtypes import NDArray
from tensorspan.errors import require

__all__ = ["log_uniform_candidate_sampler", "uniform_candidate_sampler"]

_NEGLIGIBLE = 1e-15


class _CandidateSampler(RandomOp):
    signature = (
        "true_classes: int64 -> "
        "sampled_candidates: int64, true_expected_count: float32, sampled_expected_count: float32"
    )
    num_true: int
    num_sampled: int
    unique: bool
    range_max: int

    def classes(self, state: Array, count: int) -> Array:
        """Independent int64 draws."""
        raise NotImplementedError

    def chances(self, classes: Any, log1p: Callable[[Any], Any]) -> Any:
        """The probability of each class, for a float array of numpy's or of a program's."""
        raise NotImplementedError

    def infer(self, true_classes: Spec) -> list[Shape]:
        rows, columns = true_classes.with_rank(2, "true_classes")
        require(columns in (None, self.num_true), f"true_classes must have {self.num_true} columns")
        require(min(self.num_sampled, self.range_max) > 0, "there must be classes and samples")
        require(
            not self.unique or self.num_sampled <= self.range_max,
            f"cannot draw {self.num_sampled} different classes of {self.range_max}",
        )
        return [(self.num_sampled,), (rows, self.num_true), (self.num_sampled,)]

    def draw(self, state: Array, true_classes: Array) -> list[Array]:
        check_indices(true_classes, self.range_max, "true_classes")
        if self.unique:
            drawn = self.classes(state, self._enough_tries())
            sampled, tries = _first_distinct(drawn, self.num_sampled)
        else:
            sampled, tries = (
                self.classes(state, self.num_sampled),
                p.full((), self.num_sampled, "f4"),
            )

        def expected(classes: Array) -> Array:
            chances = self.chances(classes.astype(np.float32), p.log1p)
            at_least_once = -p.expm1(tries * p.log1p(-chances))
            return p.select(p.equal(tries, self.num_sampled), chances * tries, at_least_once)

        return [sampled, expected(true_classes), expected(sampled)]

    def _enough_tries(self) -> int:
        """A program cannot draw until it has enough, so it draws so many that it all but must."""
        tries, chances = (
            self.num_sampled,
            self.chances(np.arange(self.range_max, dtype=float), np.log1p),
        )
        while True:
            missed: NDArray = (1 - chances) ** tries
            found = self.range_max - missed.sum()
            chernoff = math.exp(-(max(found - self.num_sampled, 0) ** 2) / (2 * found))
            if min(chernoff, missed.sum()) < _NEGLIGIBLE:
                return tries
            tries *= 2


def _first_distinct(drawn: Array, count: int) -> tuple[Array, Array]:
    """The first `count` different values, and how many draws they took."""
    order = p.argsort(drawn)
    ordered = p.gather(drawn, order)
    starts_run = p.not_equal(ordered, p.pad(ordered[:-1], [(1, 0)], -1))
    is_new = p.scatter(p.full(drawn.shape, False, bool), order, starts_run)
    found = p.cumsum(is_new.astype(np.int32), 0)
    distinct = p.scatter(p.full([count], 0, drawn.dtype), p.select(is_new, found - 1, -1), drawn)
    return distinct, p.reduce_sum((found < count).astype(np.float32)) + 1


@register
class UniformCandidateSampler(_CandidateSampler):
    def classes(self, state: Array, count: int) -> Array:
        limits = (p.full((), limit, np.int64) for limit in (0, self.range_max))
        return sampling.integers(state, (count,), *limits)

    def chances(self, classes: Any, log1p: Callable[[Any], Any]) -> Any:
        return classes * 0 + 1 / self.range_max


@register
class LogUniformCandidateSampler(_CandidateSampler):
    def classes(self, state: Array, count: int) -> Array:
        unit = sampling.uniform(state, (count,), np.dtype(np.float32))
        drawn = p.expm1(unit * math.log1p(self.range_max)).astype(np.int64)
        return p.minimum(drawn, self.range_max - 1)

    def chances(self, classes: Any, log1p: Callable[[Any], Any]) -> Any:
        return log1p(1 / (classes + 1)) / math.log1p(self.range_max)


class Candidates(NamedTuple):
    sampled_candidates: Tensor
    true_expected_count: Tensor
    sampled_expected_count: Tensor


def _sampler(op: type[_CandidateSampler], odds: str) -> Callable[..., Candidates]:
    def sample(
        true_classes: Any,
        num_true: int,
        num_sampled: int,
        unique: bool,
        range_max: int,
        seed: int | None = None,
        name: str | None = None,
    ) -> Candidates:
        sampler = op(
            num_true=int(num_true),
            num_sampled=int(num_sampled),
            unique=bool(unique),
            range_max=int(range_max),
            **seed_attributes(seed),
        )
        return Candidates(*sampler.apply(true_classes, name=name).outputs)

    sample.__doc__ = (
        f"Draw `num_sampled` classes below `range_max`, {odds}.\n\n"
        "Return them, and how often each true class and each drawn class is expected in a draw."
    )
    return sample


uniform_candidate_sampler = _sampler(UniformCandidateSampler, "all equally likely")
log_uniform_candidate_sampler = _sampler(
    LogUniformCandidateSampler, "with low numbers the likeliest"
)
