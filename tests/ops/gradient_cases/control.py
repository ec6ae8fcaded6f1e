import numpy as np

import tensorspan as ts
from tensorspan._engine.graph.function import Function, close_over
from tensorspan._engine.ops.control.dataflow import Merge, Switch
from tensorspan._engine.ops.control.functional import StatefulPartitionedCall
from tensorspan._engine.ops.lists import element_ops, optionals, resources, tensor_ops

rng = np.random.default_rng(4)
X, W, TABLE = rng.normal(0, 0.7, (3, 2)), rng.normal(0, 0.7, (2, 2)), rng.normal(0, 1, (5, 2))
YES, NO, THREE, NONE = np.True_, np.False_, np.int32(3), np.int32(0)


def repeat(count, step, first):
    return ts.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, step(i, x)), (0, first))[1]


def branch(x, w, p):
    return ts.cond(p, lambda: ts.tanh(x @ w), lambda: x[0] * x[1])


def recurrence(x, w, n):
    return repeat(n, lambda _, h: ts.tanh(h @ w) + x, x)


def loop_in_branch_in_loop(x, w, n):
    def step(i, h):
        return ts.cond(i > 0, lambda: recurrence(h, w, i), lambda: h * h)

    return repeat(n, step, x)


def rotation(x, n):
    """`x` reaches the result only in the second iteration."""
    ones = ts.ones_like(x)
    return repeat(n, lambda _, s: (s[1] * 1.5, s[2], ts.sin(s[0])), (ones, ones, x))[0]


def growth(x, n):
    def step(i, h):
        return i + 1, ts.concat([ts.sin(h), x], 0)

    return ts.while_loop(lambda i, _: i < n, step, (0, x), ([], [None, 2]))[1]


def lookups(table, n, p):
    def step(i, h):
        return ts.cond(p, lambda: ts.sin(h + ts.gather(table, i % 2)), lambda: h)

    return repeat(n, step, ts.zeros([2], ts.float64))


def feedback(x, n):
    def step(i, states):
        return states.write(i + 1, ts.tanh(states.read(i)) * states.read(i // 2))

    return repeat(n, step, ts.TensorArray(x.dtype, 0, dynamic_size=True).write(0, x)).stack()


def array_methods(x):
    rows = ts.TensorArray(x.dtype, 4).scatter([3, 0, 1], x)
    pieces = ts.TensorArray(x.dtype, 2, infer_shape=False).split(x, [1, 2])
    return [rows.gather([1, 3, 1]), rows.write(0, x[2]).stack(), pieces.read(1), pieces.concat()]


def imported_array(x):
    handle, flow = resources.TensorArrayV3(dtype=x.dtype, clear_after_read=False).apply(4).outputs
    flow = resources.TensorArrayScatterV3()(handle, [3, 0, 1], x, flow)
    flow = resources.TensorArrayWriteV3()(handle, 2, ts.tanh(x[0]), flow)
    gathered = resources.TensorArrayGatherV3(dtype=x.dtype)(handle, [2, 3], flow)
    return [gathered, resources.TensorArrayReadV3(dtype=x.dtype)(handle, 3, flow)]


def list_ops(x):
    scattered = tensor_ops.TensorListScatter()(x, [2, 0, 1], -1)
    return tensor_ops.TensorListStack(element_dtype=x.dtype)(
        element_ops.TensorListResize()(scattered, 2), -1
    )


def optional(x, w):
    reader = optionals.OptionalGetValue(output_types=(x.dtype,) * 2, output_shapes=(None,) * 2)
    return reader(optionals.OptionalFromValue()(x, w))


def call(x, w):
    function = Function.inside(ts.get_default_graph(), "layer")
    with function.as_default():
        function.outputs = [ts.tanh(x @ w)]
    return StatefulPartitionedCall.of([function])(*close_over([function]))


def switch_and_merge(x, p, otherwise=ts.sin):
    on_false, on_true = Switch().apply(x, p).outputs
    return Merge()(otherwise(on_false), on_true * on_true)


CASES = {
    "cond_true": (branch, [X, W, YES]),
    "cond_false": (branch, [X, W, NO]),
    "case": (lambda x, n: ts.switch_case(n, [lambda: x, lambda: x * x]), [X, THREE]),
    "while": (recurrence, [X, W, THREE]),
    "while_without_iterations": (recurrence, [X, W, NONE]),
    "nested": (loop_in_branch_in_loop, [X, W, THREE]),
    "rotation": (rotation, [X, np.int32(2)]),
    "growth": (growth, [X, THREE]),
    "lookups": (lookups, [TABLE, THREE, YES]),
    "lookups_untaken": (lookups, [TABLE, THREE, NO]),
    "map_fn": (lambda x, w: ts.map_fn(lambda row: ts.sin(row) * w, x), [X, W]),
    "scan": (lambda x: ts.scan(lambda s, row: ts.sin(s * row), x, reverse=True), [X]),
    "foldl": (lambda x, w: ts.foldl(lambda s, row: ts.tanh(s) * row, x, w), [X, W]),
    "feedback": (feedback, [X, THREE]),
    "array_methods": (array_methods, [X]),
    "imported_array": (imported_array, [X]),
    "list_ops": (list_ops, [X]),
    "optional": (optional, [X, W]),
    "call": (call, [X, W]),
    "switch_true": (switch_and_merge, [X, YES]),
    "switch_false": (switch_and_merge, [X, NO]),
    "switch_nested": (
        lambda x, p, q: switch_and_merge(x, p, lambda y: switch_and_merge(y, q)),
        [X, NO, YES],
    ),
}
