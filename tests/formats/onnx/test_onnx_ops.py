"""Each row is an op at an opset, with its inputs, its attributes and its outputs."""

import numpy as np
import pytest
from numpy import float32 as f32
from numpy import int64 as i64

import tensorspan as ts
from tests.formats.onnx.models import assert_same, run_node

X = np.arange(24, dtype=f32).reshape(2, 3, 4) / 8 - 1
M, V = X[0], X[0, 1]
TIES = f32([[2, 1, 2], [0, 3, 0]])
BIG = 2**63 - 1


def softmax(x, axes):
    return np.exp(x) / np.exp(x).sum(axes, keepdims=True)


def row(op_type, opset, inputs, *outputs, **attributes):
    return pytest.param(op_type, opset, inputs, attributes, outputs, id=f"{op_type}-{opset}")


ROWS = [
    row("Div", 7, [i64([7, -7, 7, -6]), i64([2, 2, -2, 3])], i64([3, -3, -3, -2])),
    row("Mod", 10, [i64([7, -7]), i64([-2, 2])], i64([-1, 1])),
    row("Mod", 10, [i64([7, -7]), i64([-2, 2])], i64([1, -1]), fmod=1),
    row("Pow", 12, [i64([3, 2, -1, 1]), np.int32([2, -1, -3, -2])], i64([9, 0, -1, 1])),
    row("Pow", 12, [i64([4, 9]), f32(0.5)], i64([2, 3])),
    row("Abs", 13, [i64([-3, 2])], i64([3, 2])),
    row("Sign", 13, [np.uint8([0, 200])], np.uint8([0, 1])),
    row("Mean", 8, [M, V, f32(1)], (M + V + 1) / 3),
    row("Max", 8, [V], V),
    row("Xor", 7, [[True, True], [True, False]], [False, True]),
    row("Clip", 7, [V], np.minimum(V, f32(-0.25)), max=-0.25),
    row("Clip", 13, [V, f32(1), f32(0)], np.zeros(4, f32)),
    row("IsInf", 10, [f32([np.inf, -np.inf, 1])], [False, True, False], detect_positive=0),
    row("BitShift", 11, [np.uint8(129), np.uint8([1, 8])], np.uint8([2, 0]), direction="LEFT"),
    row("BitShift", 28, [np.int8(-8), np.int8([1, 9])], np.int8([-4, -1]), direction="RIGHT"),
    row("Cast", 9, [f32([-1.7, 2.9])], np.int32([-1, 2]), to=6),
    row("CastLike", 15, [i64([0, 2]), [True]], [False, True]),
    row("Elu", 7, [V], np.expm1(V) * 2, alpha=2.0),
    row("HardSwish", 14, [f32([-4, 1.5, 4])], f32([0, 1.125, 4])),
    row("Shrink", 9, [np.int8([-3, 1, 3])], np.int8([-2, 0, 2]), bias=1.0, lambd=1.5),
    row("Softmax", 11, [X], softmax(X, (1, 2))),
    row("Softmax", 13, [X], softmax(X, 1), axis=1),
    row("LogSoftmax", 13, [f32([0, -40])], f32([-np.exp(-40), -40])),
    row("LogSoftmax", 13, [f32([3, 3])], f32([-np.log(2)] * 2)),
    row("Hardmax", 13, [TIES], f32([[1, 0, 0], [0, 1, 0]])),
    row("Constant", 12, [], i64([1, 2]), value_ints=[1, 2]),
    row("Constant", 12, [], np.array("é", object), value_string="é"),
    row("ConstantOfShape", 9, [i64([2, 0])], np.zeros((2, 0), f32)),
    row("Range", 11, [i64(5), i64(1), i64(2)], i64([])),
    row("Range", 11, [f32(1), f32(-0.2), f32(-0.5)], f32([1, 0.5, 0])),
    row("EyeLike", 9, [M], np.eye(3, 4, 1, i64), k=1, dtype=7),
    row("Trilu", 14, [X, i64(-1)], np.tril(X, -1), upper=0),
    row("OneHot", 9, [i64([-1, 1]), i64(2), f32([3, 5])], f32([[3, 3], [3, 5]])),
    row("OneHot", 11, [f32([-1, 5]), f32([2]), i64([3, 5])], i64([[3, 3], [5, 3]]), axis=-2),
    row("Shape", 15, [X], i64([3]), start=-2, end=-1),
    row("Size", 7, [X], i64(24)),
    row("Reshape", 7, [X, i64([0, -1, 2])], X.reshape(2, 6, 2)),
    row("Reshape", 14, [X[:0], i64([3, 0])], np.zeros((3, 0), f32), allowzero=1),
    row("Flatten", 11, [X], X.reshape(6, 4), axis=-1),
    row("Flatten", 7, [X], X.reshape(24, 1), axis=3),
    row("Squeeze", 7, [X[:1, :1]], X[0, 0]),
    row("Squeeze", 13, [X[:1, :1], i64([-2])], X[:1, 0]),
    row("Unsqueeze", 11, [M], M[None, :, :, None], axes=[-1, 0]),
    row("Unsqueeze", 13, [i64(3), i64([0])], i64([3])),
    row("Expand", 8, [M, i64([2, 1, 1])], np.stack([M, M])),
    row("Tile", 7, [M, i64([1, 2])], np.tile(M, [1, 2])),
    row("Transpose", 7, [X], X.T),
    row("Concat", 11, [M, M[:, :0], M[:, :1]], np.hstack([M, M[:, :1]]), axis=-1),
    row("Split", 7, [V], V[:1], V[1:], split=[1, 3]),
    row("Split", 13, [M], M[:, :2], M[:, 2:], axis=-1),
    row("Split", 18, [M], M[:2], M[2:], num_outputs=2),
    row("Slice", 7, [X], X[1:, :-1], starts=[1, 0], ends=[9, -1]),
    row("Slice", 13, [X, i64([-1]), i64([-BIG]), i64([-1]), i64([-2])], X[..., ::-2]),
    row("Slice", 13, [i64([5, 6]), i64([-9]), i64([-9]), None, i64([-1])], i64([5])),
    row("Slice", 13, [V, i64([2]), i64([BIG]), None, i64([-1])], V[2::-1]),
    row("Pad", 7, [V], f32([7, *V[:3]]), pads=[1, -1], value=7.0),
    row("Pad", 11, [i64([1, 2]), i64([3, 0])], i64([2, 1, 2, 1, 2]), mode="reflect"),
    row("Pad", 19, [M, i64([1, 0]), None, i64([-1])], M[:, [3, 0, 1, 2, 3]], mode="wrap"),
    row("DepthToSpace", 11, [X.reshape(1, 8, 3, 1)[:, :, :1]], X.ravel()[::3].reshape(1, 2, 2, 2),
        blocksize=2, mode="CRD"),
    row("SpaceToDepth", 7, [V.reshape(1, 1, 2, 2)], V.reshape(1, 4, 1, 1), blocksize=2),
    row("Gather", 11, [X, i64([[-1, 0]])], X[:, [[-1, 0]]], axis=-2),
    row("Gather", 11, [i64([4, 5]), np.int32(-1)], i64(5)),
    row("GatherElements", 11, [M, i64([[-1], [1]])], f32([[M[0, 3]], [M[1, 1]]]), axis=1),
    row("GatherND", 11, [X, i64([[-1, -3]])], X[1, :1]),
    row("GatherND", 12, [X, i64([[[-1]], [[1]]])], X[[[0], [1]], [[2], [1]]], batch_dims=1),
    row("Scatter", 9, [TIES, i64([[-1]]), f32([[9]])], f32([[2, 1, 9], [0, 3, 0]]), axis=1),
    *(
        row("ScatterND", 29, [i64([2, 7]), i64([[0], [-2]]), i64([3, -6])], i64([first, 7]),
            reduction=reduction)
        for reduction, first in {"add": -1, "mul": -36, "max": 3, "min": -6, "mean": -1}.items()
    ),
    row("NonZero", 9, [TIES[1:]], i64([[0], [1]])),
    row("Compress", 9, [M, [False, True]], M[1:2], axis=0),
    row("Unique", 11, [TIES], f32([2, 1, 0, 3]), i64([0, 1, 3, 4]), i64([0, 1, 0, 2, 3, 2]),
        i64([2, 1, 2, 1]), sorted=0),
    row("ReduceSum", 11, [X], X.sum(-1), axes=[-1], keepdims=0),
    row("ReduceSum", 13, [X, i64([])], X.sum(keepdims=True)),
    row("ReduceSumSquare", 18, [X, i64([])], X * X, noop_with_empty_axes=1),
    row("ReduceMax", 20, [[[True, False]], i64([1])], [[True]]),
    row("ReduceMin", 18, [X[:0]], f32(np.inf), keepdims=0),
    row("ReduceL2", 7, [i64([3, 4])], i64([5])),
    row("ReduceLogSumExp", 7, [f32([900, 900])], f32([900 + np.log(2)])),
    row("ArgMax", 12, [TIES], i64([[2], [1]]), axis=-1, select_last_index=1),
    row("ArgMin", 7, [TIES], i64([1, 0, 1]), keepdims=0),
    row("TopK", 7, [TIES], f32([[2, 3, 2]]), i64([[0, 1, 0]]), k=1, axis=0),
    row("TopK", 11, [TIES, i64([2])], f32([[1, 2], [0, 0]]), i64([[1, 0], [0, 2]]), largest=0),
    row("TopK", 11, [i64([0, -BIG - 1]), i64([1])], i64([-BIG - 1]), i64([1]), largest=0),
    row("CumSum", 11, [i64([1, 2, 3]), i64(-1)], i64([5, 3, 0]), exclusive=1, reverse=1),
    row("MatMul", 7, [X, V], X @ V),
    row("MatMul", 7, [V[:3], X], V[:3] @ X),
    row("MatMul", 7, [V, V], V @ V),
    row("Gemm", 7, [M, M, V], 2 * M.T @ M + V / 2, transA=1, alpha=2.0, beta=0.5),
    row("Gemm", 11, [M, M, f32(np.nan)], M @ M.T, transB=1, beta=0.0),
    row("Gemm", 29, [V, M], M @ V, transA=1, transB=1),
    row("Einsum", 12, [X, M], np.einsum("bij,ij->b", X, M), equation="bij, ij -> b"),
    row("Det", 11, [f32([[1, 2], [3, 4]])], f32(-2)),
    # These have no builder, and expand into the bodies in ONNX's schemas.
    row("CenterCropPad", 18, [M, i64([2])], M[:, 1:3], axes=[1]),
    row("SwiGLU", 28, [V, V], V * V / (1 + np.exp(-V))),
]  # fmt: skip


@pytest.mark.parametrize("given_as", ["constants", "known shape", "unknown rank"])
@pytest.mark.parametrize(("op_type", "opset", "inputs", "attributes", "outputs"), ROWS)
def test_an_op_gives_its_outputs(op_type, opset, inputs, attributes, outputs, given_as):
    results = run_node(op_type, opset, inputs, attributes, len(outputs), given_as)
    for got, want in zip(results, outputs, strict=True):
        assert_same(got, want)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("Gather", [V, i64([-5])], {}, "-5 is not in"),
        ("GatherElements", [M, i64([[3]])], {}, r"3 is not in \[-3, 3\)"),
        ("GatherElements", [M, np.zeros((1, 5), i64)], {}, "larger than the data"),
        ("ScatterND", [V, i64([[4]]), V[:1]], {"reduction": "mul"}, "outside the shape"),
        ("Squeeze", [M, i64([0])], {}, "size is 3, not 1"),
        ("Unsqueeze", [M, i64([1, -3])], {}, "an axis twice"),
        ("Reshape", [V, i64([4, 0])], {}, "no axis 1 to keep"),
        ("Slice", [V, i64([0]), i64([1]), None, i64([0])], {}, "step must not be 0"),
        ("Pad", [V, i64([-3, -2])], {}, "crop more"),
        ("Range", [i64(0), i64(1), i64(0)], {}, "must not be 0"),
    ],
)
def test_bad_operands_fail_the_run(op_type, inputs, attributes, message):
    with pytest.raises(ts.errors.InvalidArgumentError, match=message):
        run_node(op_type, 21, inputs, attributes, 1, "unknown rank")
