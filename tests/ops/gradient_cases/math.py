"""Gradient rows for the elementwise, reduction and matrix ops."""

import itertools
from functools import partial

import numpy as np

import tensorspan as ts
from tensorspan._engine.graph.registry import lookup

_rng = np.random.default_rng(1)


def normal(*shape):
    return _rng.standard_normal(shape)


def positive(*shape):
    return _rng.uniform(0.3, 0.9, shape)


def invertible(*shape):
    return normal(*shape) + 3 * np.eye(shape[-1])


def op(name, **attrs):
    return lookup(name)(**attrs)


CASES = {}

for name in "negative abs square exp expm1 sin cos atan sinh cosh tanh asinh erf erfc".split():
    CASES[name] = (getattr(ts, name), [normal(2, 3)])
for name in "reciprocal sqrt rsqrt log log1p tan asin acos atanh".split():
    CASES[name] = (getattr(ts, name), [positive(2, 3)])
for name in (
    "add subtract multiply divide divide_no_nan multiply_no_nan floormod maximum minimum "
    "squared_difference atan2 pow xlogy xdivy".split()
):
    CASES[name] = (getattr(ts.math, name), [positive(2, 1, 3), positive(4, 1)])
for name in "sum mean prod max min euclidean_norm logsumexp std".split():
    reducer = getattr(ts.math, f"reduce_{name}")
    CASES[f"{name}_of_all"] = (reducer, [normal(2, 3)])
    CASES[f"{name}_of_two_axes"] = (partial(reducer, axis=[-1, 0]), [normal(2, 3, 4)])
    CASES[f"{name}_kept"] = (partial(reducer, axis=1, keepdims=True), [normal(2, 3, 4)])
    CASES[f"{name}_of_fed_axes"] = (reducer, [normal(2, 3, 4), np.int32([-2])])
for first, second in itertools.product([False, True], repeat=2):
    flags = f"{first:d}{second:d}"
    for scan in (ts.cumsum, ts.cumprod):
        bound = partial(scan, axis=-2, exclusive=first, reverse=second)
        CASES[f"{scan.__name__}_{flags}"] = (bound, [positive(4, 2)])
    product = partial(ts.matmul, transpose_a=first, transpose_b=second)
    CASES[f"matmul_{flags}"] = (product, [normal(3, 3), normal(3, 3)])
    CASES[f"batch_matmul_{flags}"] = (product, [normal(2, 1, 3, 3), normal(4, 3, 3)])
for equation, *shapes in [
    ("ij,jk->ik", (2, 3), (3, 4)),
    ("ab,cd->da", (2, 3), (4, 2)),
    ("iij->j", (3, 3, 2)),
    ("i->ii", (3,)),
    ("iij,jk->ki", (3, 3, 2), (2, 4)),
    ("a...b,b...c->...ac", (2, 1, 3), (3, 2, 4, 2)),
    ("...ab,bc->...c", (2, 2, 3), (3, 4)),
    ("a...,ab->b...", (2, 3), (2, 4)),
    ("ab,bc,cd", (2, 3), (3, 4), (4, 2)),
]:
    CASES[f"einsum_{equation}"] = (partial(ts.einsum, equation), [normal(*s) for s in shapes])
for name in "sum mean max min".split():
    CASES[f"segment_{name}"] = (
        getattr(ts, f"segment_{name}"),
        [normal(5, 2), np.int32([0, 0, 2, 2, 3])],
    )
    CASES[f"unsorted_segment_{name}"] = (
        partial(getattr(ts, f"unsorted_segment_{name}"), num_segments=3),
        [normal(2, 3, 2), np.int32([[2, 0, -1], [2, 1, 2]])],
    )
for adjoint in (False, True):
    CASES[f"inverse_{adjoint}"] = (
        partial(ts.matrix_inverse, adjoint=adjoint),
        [invertible(2, 3, 3)],
    )
    CASES[f"solve_{adjoint}"] = (
        partial(ts.matrix_solve, adjoint=adjoint),
        [invertible(2, 3, 3), normal(2, 3, 1)],
    )

CASES |= {
    "sign": (lambda x: ts.sign(x) * x, [normal(3)]),
    "acosh": (ts.acosh, [1 + positive(3)]),
    "truncatemod": (ts.truncatemod, [normal(4), positive(4)]),
    "cube_of_negatives": (lambda x: x**3, [normal(4)]),
    "with_itself": (lambda x: x * x / ts.exp(x), [normal(2, 3)]),
    "with_scalar": (ts.multiply, [normal(), normal(2, 3)]),
    "add_n": (lambda x, y: ts.add_n([x, y, x]), [normal(3), normal(3)]),
    "cast": (lambda x: ts.cast(x, ts.float32), [normal(3)]),
    "select_rows": (ts.where, [np.array([True, False]), normal(2, 3), normal(2, 3)]),
    "select_v2": (op("SelectV2"), [normal(2, 1) > 0, normal(3), normal()]),
    "clip_op": (op("ClipByValue"), [normal(9), -positive(), positive(9)]),
    "clip_by_value": (ts.clip_by_value, [normal(9), -positive(), positive()]),
    "clip_by_norm": (partial(ts.clip_by_norm, axes=[1]), [normal(4, 3), 1 + positive()]),
    "clip_by_global_norm": (
        lambda *xs: ts.clip_by_global_norm(xs, 1)[0],
        [normal(4), normal(2, 2)],
    ),
    "prod_with_zeros": (partial(ts.reduce_prod, axis=1), [np.array([[0.0, 2, 3], [0, 0, 2]])]),
    "top_k": (lambda x: ts.math.top_k(x, 2).values, [normal(2, 3, 5)]),
    "top_k_attribute": (op("TopK", k=1), [normal(5)]),
    "sort": (partial(ts.sort, axis=0), [normal(4, 2)]),
    "matmul_of_batch_and_matrix": (ts.matmul, [normal(2, 3, 4), normal(4, 2)]),
    "batch_matmul_v3": (op("BatchMatMulV3", Tout=ts.float64), [normal(2, 3), normal(3, 2)]),
    "tensordot": (partial(ts.tensordot, axes=[[0, 2], [1, 0]]), [normal(2, 3, 4), normal(4, 2, 2)]),
    "diag": (ts.diag, [normal(2, 3)]),
    "diag_part": (ts.diag_part, [normal(3, 3)]),
    "matrix_diag": (partial(ts.matrix_diag, k=-1), [normal(2, 3)]),
    "matrix_diag_v1": (op("MatrixDiag"), [normal(2, 3)]),
    "matrix_set_diag": (partial(ts.matrix_set_diag, k=1), [normal(2, 3, 3), normal(2, 2)]),
    "trace": (ts.trace, [normal(2, 3, 4)]),
    "determinant": (ts.matrix_determinant, [invertible(2, 3, 3) / 3]),
    "sigmoid": (ts.sigmoid, [normal(4)]),
    "log_sigmoid": (ts.log_sigmoid, [normal(4)]),
    "spectral_norm": (partial(ts.norm, ord=2, axis=(0, 2)), [normal(2, 3, 4)]),
    "norm": (partial(ts.norm, ord=3, axis=1), [normal(2, 3)]),
}
