"""Samples of the elementwise ops."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from tensorspan.backend import PROGRAM_OPS, Array
from tensorspan.backend import primitives as p
from tensorspan.backend.tracing import elementwise
from tensorspan.dtypes import NDArray, NumpyDType, finfo, is_float, is_integer
from tensorspan.testing.samples.draw import BOOL, Draw, Shape, edge_values
from tensorspan.testing.samples.sample import Sample, dtypes_of, one_node, samples_for, spread
from tensorspan.testing.tolerance import DIVISION, EXACT, FUNCTION, Tolerance

_PREDICATES = {"equal", "not_equal", "less", "less_equal", "is_nan", "is_inf"}
BINARY = {
    *("add", "sub", "mul", "div", "rem", "floor_div", "floor_mod", "pow", "atan2"),
    *("maximum", "minimum", "bit_and", "bit_or", "bit_xor", "shift_left", "shift_right"),
    *("equal", "not_equal", "less", "less_equal"),
}
_FUNCTIONS = (
    *("exp", "expm1", "log", "log1p", "rsqrt", "pow", "erf", "erfc", "sigmoid"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
_TOLERANCES = {"div": DIVISION, "sqrt": DIVISION} | dict.fromkeys(_FUNCTIONS, FUNCTION)

_LENGTH = 1259  # A prime, so no vector width or work group divides it.
_BROADCASTS: list[tuple[Shape, Shape]] = [
    ((33, 1), (17,)),
    ((), (67,)),
    ((3, 67), ()),
    ((2, 1, 3, 1, 2, 5), (3, 1, 2, 1, 1)),
]
UNARY_AND_BINARY = [
    name
    for name, op in PROGRAM_OPS.items()
    if op.family == "elementwise" and name not in ("cast", "select")
]


def _vectors(draw: Draw, dtype: NumpyDType, count: int) -> list[NDArray]:
    """Return `count` operands that hold every combination of edge values, then random values."""
    edges = np.array(list(itertools.product(edge_values(dtype), repeat=count)), dtype)
    rest = _LENGTH - len(edges)
    return [
        np.concatenate([column, draw.of_any_size(dtype, rest - 200), draw.plain(dtype, (200,))])
        for column in edges.T
    ]


def _with_sure_floors(x: NDArray, y: NDArray) -> list[NDArray]:
    """Make subnormal quotients positive. A device may flush one, and floor(-0) is not -1."""
    if not is_float(x.dtype) or x.dtype == np.float16:
        return [x, y]
    with np.errstate(all="ignore"):
        quotient = x / y
        return [np.where((quotient < 0) & (quotient > -finfo(x.dtype).tiny), -x, x), y]


def applied(op: str, *arrays: NDArray) -> Sample:
    """Return the sample that applies one of the `UNARY_AND_BINARY` ops to `arrays`."""
    record = functools.partial(elementwise, op, dtype=BOOL if op in _PREDICATES else None)
    return one_node(op, record, *arrays, tolerance=_TOLERANCES.get(op, EXACT))


@samples_for(*UNARY_AND_BINARY)
def _function(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples of a unary or binary op: vectors and scalars in each dtype, then broadcasts."""
    count, sample = 2 if op in BINARY else 1, functools.partial(applied, op)
    for dtype in dtypes_of(op):
        vectors = _vectors(draw, dtype, count)
        yield sample(*(_with_sure_floors(*vectors) if op == "floor_div" else vectors))
        yield sample(*(draw.wild(dtype, ()) for _ in range(count)))
    dtype = dtypes_of(op, draw.lead)[0]
    for shapes in _BROADCASTS if count == 2 else [((2, 1, 3, 5, 7),)]:
        yield sample(*(draw.wild(dtype, shape) for shape in shapes))
    if op in ("add", "sub", "mul", "div", "maximum", "minimum"):  # Large, as beside a bias.
        for shapes in [((5, 211, 35), (1, 35)), ((), (36_929,)), ((211, 1), (211, 175))]:
            yield sample(*(draw.wild(dtype, shape, 0.1) for shape in shapes))
    if op == "pow" and is_float(dtype):  # Libraries have short cuts for these exponents.
        for exponent in (-1, -0.5, 0, 0.5, 1, 2, 3):
            yield sample(*_vectors(draw, dtype, 1), np.array(exponent, dtype))


@samples_for("cast")
def _cast(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield a sample for each pair of dtypes, and scalar ones for the commonest pairs."""
    for source, target in itertools.permutations(dtypes_of(op), 2):
        (vector,) = _vectors(draw, source, 1)
        vector = np.append(vector, _borders(source, target))
        # TensorFlow goes through float32 here, and so rounds twice.
        twice = source == np.float64 and target == np.float16
        tolerance = Tolerance(relative=1) if twice else EXACT
        yield one_node(op, Array.astype, vector, dtype=target, tolerance=tolerance)
    for source, target in itertools.permutations(dtypes_of(op)[:3], 2):
        yield one_node(op, Array.astype, draw.wild(source, ()), dtype=target)


def _borders(source: NumpyDType, target: NumpyDType) -> NDArray:
    """Return values near the ends of the range of `target`, and some that rounding twice spoils."""
    values: list[float] = []
    if is_float(source) and is_integer(target):
        ends = (np.iinfo(target).min, np.iinfo(target).max)
        values = [
            end * scale + shift for end in ends for scale in (0.75, 1, 2) for shift in (-1, 0, 1)
        ]
    elif is_float(source):
        values = [65519, 65520, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-24, 3e-7]
        values += [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-30, 3.39e38, 3.4e38]
    elif source in (np.int64, np.uint64):
        values = [2**24 + 1, 2**32, 2**53 + 1, 2**60 + 2**36 + 1]
    with np.errstate(over="ignore"):
        return np.array([*map(float, values)] if is_float(source) else values, source)


@samples_for("select")
def _select(op: str, draw: Draw) -> Iterator[Sample]:
    """Yield samples of `select`, whose operands broadcast in various ways."""
    cases: list[tuple[Shape, Shape, Shape]] = [
        ((4099,), (4099,), (4099,)),
        ((5, 1, 1), (7, 1), (9,)),
        ((), (), ()),
        ((), (3, 67), (67,)),
        ((67, 67), (), ()),
        ((67, 1), (), (67, 67)),
    ]
    for dtype, (condition, *shapes) in spread(op, cases, draw.lead):
        values = (draw.wild(dtype, shape) for shape in shapes)
        yield one_node(op, p.select, draw.plain(BOOL, condition), *values)
