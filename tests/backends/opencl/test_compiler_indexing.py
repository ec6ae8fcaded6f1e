"""The index algebra, against numpy's arithmetic on every value of the variables."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorspan_opencl.codegen.indexing import LANE, Variable, ravel, unravel, variable

SIZES = {"x": 30, "y": 7, LANE: 4}
GRID = dict(zip(SIZES, np.indices(tuple(SIZES.values())), strict=True))
FACTORS = st.sampled_from([-12, -4, -1, 0, 1, 2, 3, 4, 8, 12, 28])
DIVISORS = st.sampled_from([1, 2, 3, 4, 6, 7, 8, 12])


def evaluated(index):
    total = np.full_like(GRID["x"], index.offset)
    for unknown, factor in index.terms:
        if isinstance(unknown, Variable):
            value = GRID[unknown.name]
        else:
            dividend = evaluated(unknown.dividend)
            assert dividend.min() >= 0
            value = divmod(dividend, unknown.divisor)[unknown.is_remainder]
        assert value.max() < unknown.size
        total += value * factor
    return total


def both(operation):
    """An operation on pairs of an index and its values."""
    return lambda x, y, n: tuple(operation(a, b, n) for a, b in zip(x, y, strict=True))


INDICES = st.recursive(
    st.sampled_from([(variable(name, size), GRID[name]) for name, size in SIZES.items()]),
    lambda inner: st.one_of(
        st.builds(both(lambda a, b, n: a * n + b), inner, inner, FACTORS),
        st.builds(both(lambda a, _, n: a + n), inner, inner, FACTORS),
        st.builds(both(lambda a, _, n: a // n), inner, inner, DIVISORS),
        st.builds(both(lambda a, _, n: a % n), inner, inner, DIVISORS),
    ),
    max_leaves=12,
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(INDICES, st.lists(DIVISORS, min_size=1, max_size=3))
def test_simplifying_keeps_every_value(pair, shape):
    index, values = pair
    np.testing.assert_array_equal(evaluated(index), values)
    size = int(np.prod(shape))
    np.testing.assert_array_equal(
        evaluated(ravel(unravel(index % size, shape), shape)), values % size
    )


def test_a_reshape_costs_no_division():
    position = variable("step", 30) * 4 + variable(LANE, 4)
    assert ravel(unravel(position, [2, 5, 12]), [2, 5, 12]) == position
