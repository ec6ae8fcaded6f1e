"""Symbolic sizes: whatever their guards let through, they agree with plain ints."""

import operator
import pickle
import random

import pytest

from tensorspan.backend import shapes, sizes
from tensorspan.backend.sizes import Symbols

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def calculation(seed, a, b):
    """The same arithmetic for the same seed, with the answers of the questions asked on the way."""
    chance, numbers, answers = random.Random(seed), [a, b], []
    for _ in range(8):
        x, y = chance.choice(numbers), chance.choice([*numbers, -3, 1, 2, 2, 3, 4, 7])
        operation = chance.choice([*ARITHMETIC, sizes.maximum, sizes.minimum])
        if operation not in (operator.floordiv, operator.mod) or y != 0:
            numbers.append(
                operation(*chance.sample([x, y], 2) if operation in ARITHMETIC[:3] else (x, y))
            )
        if chance.random() < 0.25:
            answers.append(chance.choice(COMPARISONS)(numbers[-1], y))
    return numbers, answers


@pytest.mark.parametrize("seed", range(0, 1000, 100))
def test_sizes_that_pass_the_guards_agree_with_ints(seed):
    compared = 0
    for case in range(seed, seed + 100):
        chance = random.Random(case)
        symbols = Symbols([chance.randint(2, 12), chance.randint(2, 12)])
        numbers, answers = calculation(case, *symbols.sizes)
        is_positive = [sizes.surely_at_most(1, x) for x in numbers]
        simplified = sizes.replaced(tuple(numbers), symbols.simplifier())
        holds, evaluate = symbols.guard_function(), symbols.function([numbers, [*simplified]])
        assert holds(*map(sizes.current, symbols.sizes))
        for values in [
            (chance.randint(2, 14), chance.choice([2, 3, 5, 8, 256])) for _ in range(30)
        ]:
            if holds(*values):
                expected, expected_answers = calculation(case, *values)
                assert (evaluate(*values), answers) == ([expected, expected], expected_answers)
                assert all(x >= 1 for x, sure in zip(expected, is_positive, strict=True) if sure)
                compared += 1
    assert compared > 500


def test_the_usual_arithmetic_on_shapes_needs_no_guard():
    symbols = Symbols([5, 9])
    n, m = symbols.sizes
    half = -(-n // 2)
    assert half is (n - 1) // 2 + 1
    assert -(-half // 2) is (n + 3) // 4
    assert n * m * 12 // (m * 4) is 3 * n
    assert n * m % m == 0
    assert n * m > m and n != 1 and 2 * half >= n and half <= n
    assert shapes.span(n + 1, slice(1, None)) == (1, n, 1)
    assert not symbols.guards


@pytest.mark.parametrize(
    "use", [range, float, lambda n: [0] * n, lambda n: 1 / n, lambda n: n * 0.5]
)
def test_a_use_as_a_number_pins(use):
    symbols = Symbols([5])
    assert use(symbols.sizes[0]) == use(5)
    assert [symbols.guard_function()(n) for n in (4, 5, 6)] == [False, True, False]


def test_a_span_is_pythons_slice():
    ends = [None, -7, -3, -1, 0, 2, 5, 9]
    for part in (slice(a, b, step) for a in ends for b in ends for step in (1, 2, -1, -3)):
        for size in range(7):
            start, length, step = shapes.span(size, part)
            assert [start + i * step for i in range(length)] == [*range(size)[part]]


def test_pickled_sizes_share_their_symbols():
    n, m = Symbols([5, 9]).sizes
    first, second = pickle.loads(pickle.dumps([(n + 1) // 2 * m, n]))
    assert (first.text, first.value, first.symbols) == ("((s0 + 1) // 2) * s1", 27, second.symbols)
