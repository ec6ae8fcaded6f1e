"""The matrix ops, against numpy."""

from functools import partial

import numpy as np
import pytest

import tensorspan as ts
from tests.ops import rows
from tests.ops.rows import f16, f32, i32, inf

_rng = np.random.default_rng(0)
CUBE, WIDE, SQUARES = (
    _rng.uniform(1, 2, shape).astype(f32) for shape in [(2, 3, 4), (3, 4), (2, 3, 3)]
)
SQUARES += 3 * np.eye(3, dtype=f32)
SMALL = i32([[1, 2, 3], [4, 5, 6]])

ROWS = {
    "matmul": (partial(ts.matmul, transpose_b=True), [WIDE, WIDE], WIDE @ WIDE.T),
    "batches_broadcast": (partial(ts.matmul, adjoint_a=True), [CUBE, WIDE], CUBE.mT @ WIDE),
    "integer_matmul": (lambda x: x @ ts.transpose(x), [SMALL], SMALL @ SMALL.T),
    "float16_matmul_is_wide": (
        lambda x: ts.matmul(x, x, True),
        [np.ones((4100, 1), f16)],
        f16([[4100]]),
    ),
    "empty_inner_axis": (ts.matmul, [WIDE[:, :0], WIDE[:0]], np.zeros((3, 4), f32)),
    "matvec": (ts.linalg.matvec, [CUBE, WIDE[0]], CUBE @ WIDE[0]),
    "matrix_transpose": (ts.matrix_transpose, [CUBE], CUBE.mT),
    "trace": (ts.trace, [CUBE], np.trace(CUBE, 0, 1, 2)),
    "diag": (ts.diag, [SMALL[0]], np.diag(SMALL[0])),
    "diag_part": (ts.diag_part, [SQUARES[0]], np.diag(SQUARES[0])),
    "diagonal_below": (partial(ts.linalg.diag, k=-1), [SMALL[0]], np.diag(SMALL[0], -1)),
    "diagonal_above": (partial(ts.linalg.diag_part, k=2), [CUBE], np.diagonal(CUBE, 2, 1, 2)),
    "set_diag": (ts.linalg.set_diag, [SMALL, i32([8, 9])], i32([[8, 2, 3], [4, 9, 6]])),
    "inverse": (ts.matrix_inverse, [SQUARES], np.linalg.inv(SQUARES)),
    "solve": (
        partial(ts.matrix_solve, adjoint=True),
        [SQUARES, CUBE],
        np.linalg.solve(SQUARES.mT, CUBE),
    ),
    "determinant": (ts.matrix_determinant, [SQUARES], np.linalg.det(SQUARES)),
    "norm_of_all": (ts.norm, [CUBE], np.linalg.norm(CUBE)),
    "norm_gradient_at_0": (lambda x: ts.gradients(ts.norm(x), x), [f32([0, 0])], f32([0, 0])),
}
for order, axis in (
    (1, 1),
    (2, -1),
    (3, 0),
    (inf, 1),
    ("fro", (1, 2)),
    (1, (2, 0)),
    (2, (0, -1)),
    (inf, (1, 2)),
):
    for keep in False, True:
        ROWS[f"norm_{order}_{axis}_{keep}"] = (
            partial(ts.norm, ord=order, axis=axis, keepdims=keep),
            [CUBE],
            np.linalg.norm(CUBE, order, axis, keep),
        )
for axes in 0, 2, [[-1], [1]], [[2, 1], [1, 0]]:
    ROWS[f"tensordot_{axes}"] = (
        partial(ts.tensordot, axes=axes),
        [CUBE, WIDE],
        np.tensordot(CUBE, WIDE, axes),
    )
for equation, *operands in [
    ("ijk->kj", CUBE),
    ("ijj->ji", SQUARES),
    ("ijk,jk", CUBE, WIDE),
    ("bij,bjk->bik", SQUARES, CUBE),
    ("...k,...k->...", CUBE, WIDE),
    ("ijk,lk,ijl->i", CUBE, WIDE, SQUARES),
]:
    ROWS[f"einsum_{equation}"] = (
        partial(ts.einsum, equation),
        operands,
        np.einsum(equation, *operands),
    )

REFUSED = {
    "inner_sizes": (ts.matmul, [WIDE, WIDE], ValueError, "are 4 and 3"),
    "vector": (ts.matmul, [WIDE, WIDE[0]], ValueError, "must have rank 2"),
    "einsum_sizes": (partial(ts.einsum, "ij,jk"), [WIDE, WIDE], ValueError, "sizes of 'j'"),
    "einsum_output": (partial(ts.einsum, "ij->k"), [WIDE], ValueError, "no input has: k"),
    "tensordot_sizes": (
        partial(ts.tensordot, axes=[[1, 2], [1, 0]]),
        [CUBE, WIDE],
        ValueError,
        "must be equal",
    ),
    "not_square": (ts.matrix_inverse, [WIDE], ValueError, "rows and columns"),
    "norm_order": (partial(ts.norm, ord="fro"), [WIDE], ValueError, "not a vector norm"),
}

FAILING = {
    "singular": (ts.matrix_inverse, [f32([[1, 1], [1, 1]])], "not invertible"),
    "inner_sizes": (ts.matmul, [WIDE, WIDE], "are 4 and 3"),
}


@pytest.mark.parametrize("name", ROWS)
def test_result(name):
    rows.assert_row(name, ROWS[name])


@pytest.mark.slow
def test_results_on_opencl():
    rows.assert_rows_on_opencl(ROWS)


@pytest.mark.parametrize("name", REFUSED)
def test_refused_when_built(name):
    rows.assert_refused_when_built(*REFUSED[name])


@pytest.mark.parametrize("device", ["numpy", "reference"])
@pytest.mark.parametrize("name", FAILING)
def test_run_fails(name, session):
    rows.assert_run_fails(session, *FAILING[name])


@pytest.mark.parametrize("function", [partial(ts.tensordot, axes=2), partial(ts.einsum, "ijk,jk")])
def test_contraction_needs_no_ranks(function):
    x, y = ts.placeholder(ts.float32), ts.placeholder(ts.float32)
    with ts.Session(devices=["numpy"]) as session:
        rows.assert_same(session.run(function(x, y), {x: CUBE, y: WIDE}), np.tensordot(CUBE, WIDE))


def test_tensordot_keeps_known_sizes():
    x = ts.placeholder(ts.float32, [None, 5, None])
    assert ts.tensordot(x, WIDE, 1).shape.as_list() == [None, 5, 4]
