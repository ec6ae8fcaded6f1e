"""Subgraphs, functions, sequences and optionals."""

import numpy as np
import pytest
from numpy import float32 as f32
from numpy import int64 as i64

import tensorspan as ts
from tests.formats.onnx.models import assert_same, parsed, session_for

M = np.arange(6, dtype=f32).reshape(2, 3)

SQUEEZE_IF = """
g (bool c, float[2, 3] x) => (y) {
    y = If(c) <
        then_branch = a () => (float[] t) { i = Constant<value_ints = [0]>() t = Squeeze(x, i) },
        else_branch = b () => (float[] e) { e = Neg(x) }>
}"""
GROWING = """
g (int64 n, float[N] x) => (y, rows) {
    y, rows = Loop(n, , x) <body = b (int64 i, bool c, float[N] v) => (d, float[M] w, j) {
        w = Concat<axis = 0>(v, x)
        j = Mul(i, i)
        two = Constant<value_int = 2>()
        d = Less(i, two)
    }>
}"""
SCAN = """
g (float[2] first, float[2, N] x) => (total, sums) {
    total, sums = Scan(first, x) <
        num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
        scan_output_axes = [1], scan_output_directions = [1],
        body = b (float[2] s, float[2] column) => (float[2] t, float[2] u) {
            t = Add(s, column)
            u = Identity(t)
        }>
}"""
FUNCTIONS = """
g (float[2, 3] x) => (y, z) { y = my.Outer<slope = 0.5>(x) z = my.Outer(x) }
<domain: "my", opset_import: ["": 21, "my": 1]>
Outer <slope: float = 2.0> (a, low) => (b) {
    n = Neg(a)
    c = my.Inner<k = @slope>(n)
    b = Clip(c, low)
}
<domain: "my", opset_import: ["": 21]>
Inner <k> (a) => (b) { b = LeakyRelu<alpha: float = @k>(a) }
"""
SEQUENCES = """
g (float[2, 3] x, int64 at) => (y, n) {
    columns = SplitToSequence<axis = 1, keepdims = 0>(x)
    moved = SequenceAt(columns, at)
    rest = SequenceErase(columns, at)
    zero = Constant<value_int = 0>()
    all = SequenceInsert(rest, moved, zero)
    y = ConcatFromSequence<axis = -1, new_axis = 1>(all)
    n = SequenceLength(rest)
}"""


@pytest.mark.parametrize(
    ("text", "feeds", "outputs"),
    [
        (SQUEEZE_IF, {"c": False, "x": M}, [-M]),
        (GROWING, {"n": 2, "x": f32([1])}, [f32([1, 1, 1]), i64([0, 1])]),
        (GROWING, {"n": 9, "x": f32([1])}, [f32([1, 1, 1, 1]), i64([0, 1, 4])]),
        (GROWING, {"n": 0, "x": f32([1])}, [f32([1]), i64([])]),
        (SCAN, {"first": f32([0, 0]), "x": M}, [f32([3, 12]), f32([[3, 3, 2], [12, 9, 5]])]),
        (FUNCTIONS, {"x": M}, [-M / 2, -M * 2]),
        (SEQUENCES, {"x": M, "at": -1}, [M[:, [2, 0, 1]], i64(2)]),
    ],
    ids=["if", "counted", "stopped", "no turns", "scan", "functions", "sequences"],
)
def test_a_model_gives_its_outputs(text, feeds, outputs):
    for got, want in zip(session_for(parsed(text)).run(None, feeds), outputs, strict=True):
        assert_same(got, want)


def test_a_branch_that_cannot_fit_fails_only_when_it_is_taken():
    with pytest.raises(ts.errors.InvalidArgumentError, match="size is 2, not 1"):
        session_for(parsed(SQUEEZE_IF)).run(None, {"c": True, "x": M})


def test_sequences_and_optionals_are_lists_and_none():
    text = """
    g (seq(float[]) items, optional(float[]) maybe) => (longer, has, same) {
        one = Constant<value_float = 1.0>()
        longer = SequenceInsert(items, one)
        has = OptionalHasElement(maybe)
        same = Identity(maybe)
    }"""
    session = session_for(parsed(text))
    assert [x.type for x in session.get_inputs()] == [
        "seq(tensor(float))",
        "optional(tensor(float))",
    ]
    (first, last), has, same = session.run(None, {"items": [M], "maybe": None})
    assert_same(first, M)
    assert_same(last, f32(1))
    assert not np.shares_memory(first, M)
    assert (has, same) == (False, None)
    assert_same(session.run(["same"], {"items": [], "maybe": M})[0], M)


@pytest.mark.parametrize(("calls", "depth"), [(1, 40), (2, 25)])
def test_functions_that_expand_without_bound_are_refused(calls, depth):
    header = '<domain: "my", opset_import: ["": 21, "my": 1]>'
    body = "b = my.F{0}(a)" if calls == 1 else "c = my.F{0}(a) b = my.F{0}(c)"
    functions = [f"{header} F{i} (a) => (b) {{ {body.format(i + 1)} }}" for i in range(depth)]
    with pytest.raises(ts.errors.ResourceExhaustedError, match="above the limit"):
        session_for(parsed("g (float x) => (y) { y = my.F0(x) }" + "\n".join(functions)))
