"""Builds a random graph from a list of seeds, one for each step.

Most rules are exact: all devices must give the same bits. One that devices may round differently
returns a `Rounded`. Its result is judged with a tolerance, and the reference then goes on from the
device's value, so that no error grows and all that follows is exact again.
"""

import contextlib
import math
import random
from dataclasses import dataclass

import numpy as np

import tensorspan as ts

FLOATS = ["float32"] * 6 + ["float16", "float64"]
INTEGERS = ["int32"] * 3 + ["int8", "int16", "int64", "uint8", "uint16", "uint32"]
KINDS = {
    "float": FLOATS,
    "integer": INTEGERS,
    "number": FLOATS * 2 + INTEGERS,
    "bool": ["bool"],
    "any": FLOATS * 2 + INTEGERS + ["bool"] * 2,
}
# Mostly small, with some on each side of the widths of vectors and tiles.
SIZES = [1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 16, 17, 31, 32, 33, 64, 65, 130, 257]
LARGEST = 1500  # Elements in a tensor. The reference is plain Python.
RULES = []


def rule(weight):
    """Registers a function from a `Builder` to a new tensor, or to None if it does not apply."""

    def register(function):
        RULES.extend([function] * weight)
        return function

    return register


@dataclass
class Rounded:
    """A result whose error may be `epsilons` times the sum of its own size and `scale`."""

    tensor: ts.Tensor
    epsilons: float
    scale: float = 0


def shape_of(x):
    return x.shape.as_list()


class Builder(random.Random):
    """Adds one graph to the default graph. Each step is pinned to one of `places`, if any."""

    def __init__(self, seeds, rules, places=()):
        super().__init__()
        self.tensors, self.feeds, self.steps = [], {}, []
        self.rounded = []
        """Each inexact result, with the tensor through which later steps read it."""
        self._whole, self._used = set(), set()
        for seed in seeds:
            self.seed(seed)
            place = random.Random(-seed).choice(places) if places else None
            with ts.device(place) if place else contextlib.nullcontext():
                self._step(self.choice(rules))
        # Fetching a tensor changes how it is fused, so few that are used are also fetched.
        self.results = [x for x in self.tensors if x.name not in self._used or self.chance(0.1)]

    def _step(self, chosen):
        result = chosen(self)
        if isinstance(result, Rounded):
            self.rounded.append((result, ts.identity(result.tensor)))
            result = self.rounded[-1][1]
        if result is not None:
            self.steps.append(f"{chosen.__name__} -> {result.name}")
            self.tensors.append(result)

    def chance(self, probability):
        return self.random() < probability

    def shape(self, rank=None, largest=LARGEST):
        shape = []
        for _ in range(self.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 5]) if rank is None else rank):
            shape.append(self.choice([n for n in SIZES if n * math.prod(shape) <= largest]))
        self.shuffle(shape)
        return shape

    def take(self, kind="any", rank=None, empty=True):
        """An operand: mostly the newest tensor that fits, and else an older one or a new input."""
        ranks = range(6) if rank is None else [rank] if isinstance(rank, int) else rank
        fitting = [
            x
            for x in self.tensors
            if x.dtype.name in KINDS[kind]
            and x.shape.ndims in ranks
            and (0 if empty else 1) <= x.shape.num_elements() <= LARGEST
        ]
        if fitting and self.chance(0.93):
            return self._use(fitting[-1] if self.chance(0.7) else self.choice(fitting))
        shape = self.shape(None if rank is None else self.choice(ranks))
        if empty and shape and self.chance(0.02):
            shape[self.randrange(len(shape))] = 0
        self.tensors.append(self.input(self.choice(KINDS[kind]), shape))
        return self._use(self.tensors[-1])

    def _use(self, x):
        self._used.add(x.name)
        return x

    def beside(self, x):
        """An operand of x's dtype that broadcasts to its shape."""
        shape = shape_of(x)
        fitting = [
            y
            for y in self.tensors
            if y.dtype == x.dtype
            and y.shape.ndims <= len(shape)
            and all(n in (1, m) for n, m in zip(shape_of(y)[::-1], shape[::-1], strict=False))
        ]
        if fitting and self.chance(0.6):
            return self._use(self.choice(fitting))
        trailing = shape[self.randint(0, len(shape)) :]
        return self.input(x.dtype.name, [1 if self.chance(0.3) else n for n in trailing])

    def input(self, dtype, shape, whole=False):
        dtype, draw = np.dtype(dtype), np.random.default_rng(self.getrandbits(32))
        whole = whole or self.chance(0.3)
        if whole or dtype.kind == "b":
            array = draw.integers(0 if dtype.kind in "ub" else -3, 4, shape).astype(dtype)
        elif dtype.kind == "f":
            array = np.array(draw.normal(0, self.choice([0.1, 1, 1, 10]), shape), dtype)
            if self.chance(0.2):
                odd = draw.choice([0, math.inf, -math.inf, math.nan, 1e4], shape)
                array = np.where(draw.random(shape) < 0.05, odd, array).astype(dtype)
        else:
            limits = np.iinfo(dtype)
            extremes = draw.choice(np.array([limits.min, limits.max, 0, 1], dtype), shape)
            anything = draw.integers(limits.min, limits.max, shape, dtype)
            array = np.where(draw.random(shape) < 0.2, extremes, anything)
        x = self.given(np.asarray(array))
        return self.mark_whole(x) if whole else x

    def given(self, array):
        if self.chance(0.25):
            return ts.constant(array)
        x = ts.placeholder(array.dtype, array.shape)
        self.feeds[x] = np.asfortranarray(array) if array.ndim > 1 and self.chance(0.1) else array
        return x

    def indices(self, limit, shape):
        draw = np.random.default_rng(self.getrandbits(32))
        return self.given(np.asarray(draw.integers(0, limit, shape, self.choice(["i4", "i8"]))))

    def axis(self, x):
        return self.randrange(x.shape.ndims)

    def axes(self, x):
        return [axis for axis in range(x.shape.ndims) if self.chance(0.5)]

    def whole(self, x):
        """x as whole numbers up to 3, or NaN. Sums of their products are exact in any order."""
        if not x.dtype.is_floating or x.name in self._whole:
            return x
        return self.mark_whole(ts.rint(ts.clip_by_value(x, -3, 3)))

    def mark_whole(self, x):
        self._whole.add(x.name)
        return x

    def moved(self, source, result):
        """`result`, whose elements are all `source`'s or 0."""
        return self.mark_whole(result) if source.name in self._whole else result
