"""Random programs of exact arithmetic, for mixtures of ops that nobody thought to write down."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Iterator

from tensorspan.backend import Array, trace
from tensorspan.backend import primitives as p
from tensorspan.testing.samples.draw import FLOAT32, INT32, Draw
from tensorspan.testing.samples.sample import Sample, samples_for
from tensorspan.testing.tolerance import EXACT

_COUNT = 40
_STEPS = 12
_LARGEST = 3000  # Elements in a value.


@samples_for("random_programs")
def _random_programs(topic: str, draw: Draw) -> Iterator[Sample]:
    """Yield random programs, in float32 and int32 by turns."""
    for seed in range(_COUNT):
        dtype = (FLOAT32, INT32)[seed % 2]
        shape = tuple(draw.random.choice([2, 3, 4, 5, 8, 17], 2 + seed // 2 % 2).tolist())
        arrays = (draw.whole(dtype, shape), draw.whole(dtype, shape[1:]))
        program = trace(functools.partial(_grow, random.Random(seed)), *arrays)
        yield Sample(topic, f"random {program}\n", program, arrays, EXACT)


def _grow(chance: random.Random, *inputs: Array) -> list[Array]:
    """Apply random moves to `inputs`, and return the last two values and one earlier value.

    A move takes a recent value `x`, and may use any of the `values` so far as a second operand.
    """
    values = list(inputs)
    while len(values) < len(inputs) + _STEPS:
        result = chance.choice(_MOVES)(chance, chance.choice(values[-2:]), values)
        if result.rank and 1 < result.size <= _LARGEST and result not in values:
            values.append(result)
    return [*values[-2:], chance.choice(values[len(inputs) : -2])]


def _tamed(x: Array) -> Array:
    """Make the values of `x` small, so that float32 holds every product and sum of them exactly."""
    return p.rem(x, 11)


def _axis(chance: random.Random, x: Array) -> int:
    """Choose an axis of `x`."""
    return chance.randrange(x.rank)


def _combine(chance: random.Random, x: Array, values: list[Array]) -> Array:
    """Apply an elementwise op to `x` and a value that broadcasts with it."""

    def fits(y: Array) -> bool:
        pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
        return all(a == b or 1 in (a, b) for a, b in pairs)

    y = chance.choice([value for value in values if fits(value)])
    return chance.choice([x + y + 1, y - x, _tamed(x * y), p.select(x < y, x, -y), p.maximum(x, y)])


def _reduce(chance: random.Random, x: Array, values: list[Array]) -> Array:
    """Reduce an axis of `x`, and perhaps combine the result with `x` again."""
    reduce = chance.choice([p.reduce_sum, p.reduce_max])
    reduced = _tamed(reduce(x, [_axis(chance, x)], keepdims=True))
    return chance.choice([reduced, x - reduced, x + reduced])


def _transpose(chance: random.Random, x: Array, values: list[Array]) -> Array:
    """Shuffle the axes of `x`."""
    return x.transpose(chance.sample(range(x.rank), x.rank))


def _reshape(chance: random.Random, x: Array, values: list[Array]) -> Array:
    """Reshape `x` to a matrix."""
    rows = chance.choice([n for n in range(1, x.size + 1) if x.size % n == 0])
    return x.reshape([rows, x.size // rows])


def _slice(chance: random.Random, x: Array, values: list[Array]) -> Array:
    """Shorten, reverse or thin out the axes of `x`."""
    spans = [slice(None), slice(1, None), slice(None, None, -1), slice(None, None, 2)]
    return x[tuple(chance.choices(spans, k=x.rank))]


def _pad(chance: random.Random, x: Array, values: list[Array]) -> Array:
    """Pad each axis of `x` by up to two elements at each end."""
    return p.pad(x, [chance.choices(range(3), k=2) for _ in x.shape], chance.randrange(3))


def _concat(chance: random.Random, x: Array, values: list[Array]) -> Array:
    """Join `x` and a value of the same shape."""
    return p.concat([x, chance.choice([y for y in values if y.shape == x.shape])], _axis(chance, x))


def _gather(chance: random.Random, x: Array, values: list[Array]) -> Array:
    """Gather from `x` at indices that the program computes."""
    source = chance.choice(values)
    return p.gather(x, source.reshape([source.size])[:5].astype(INT32), _axis(chance, x))


def _matmul(chance: random.Random, x: Array, values: list[Array]) -> Array:
    """Multiply two views of `x`, one transposed and one reversed."""
    rows = _tamed(x).reshape([x.size // x.shape[-1], x.shape[-1]])
    return _tamed(p.matmul(rows.transpose([1, 0]), rows[::-1]))


_MOVES: list[Callable[[random.Random, Array, list[Array]], Array]] = [
    *[_combine] * 4,
    *[_reduce] * 2,
    *(_transpose, _reshape, _slice, _pad, _concat, _gather, _matmul),
]
