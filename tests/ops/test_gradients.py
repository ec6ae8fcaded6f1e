"""Every gradient, and the gradient of every gradient, against central differences.

Each module in `gradient_cases` has `CASES`, which maps a name to a function of tensors and a list
of input arrays. The float inputs are differentiated. Keep them away from kinks and ties.
"""

import importlib
from pathlib import Path

import numpy as np
import pytest

import tensorspan as ts
from tensorspan._engine.graph import registry
from tensorspan._engine.graph.op import Op

CASES = {
    f"{path.stem}-{name}": case
    for path in sorted(Path(__file__).with_name("gradient_cases").glob("[a-z]*.py"))
    for name, case in importlib.import_module(f"tests.ops.gradient_cases.{path.stem}").CASES.items()
}


def operations(graph):
    for op in graph.get_operations():
        yield op
        for body in op.definition._bodies:
            yield from operations(body)


def weighted_total(outputs):
    """A scalar in which each element has a weight of its own, and no gradient is constant."""
    terms = []
    for i, output in enumerate(outputs):
        if output is not None and output.dtype.is_floating:
            flat = ts.reshape(ts.cast(ts.convert_to_tensor(output), ts.float64), [-1])
            weights = ts.cos(ts.cast(ts.range(ts.size(flat)) + i, ts.float64) * 2.4 + 0.3)
            terms.append(ts.reduce_sum((flat + 0.1 * flat * flat) * weights))
    return ts.add_n(terms) if terms else None


def build(function, arrays, shape_of=np.shape):
    """The feeds, the inputs to differentiate, and the scalar."""
    feeds = {ts.placeholder(x.dtype, shape_of(x)): x for x in map(np.asarray, arrays)}
    outputs = function(*feeds)
    total = weighted_total(outputs if isinstance(outputs, list | tuple) else [outputs])
    return feeds, [x for x in feeds if x.dtype.is_floating], total


def objectives(total, inputs):
    """A scalar, the op types in it and its gradients; then the same for those gradients."""
    for order in (1, 2):
        used = {type(op.definition) for op in operations(ts.get_default_graph())}
        try:
            grads = ts.gradients(total, inputs)
        except (ts.errors.NoGradientError, ts.errors.UnimplementedError):
            if order == 1:
                raise
            return
        yield total, used, grads
        if (total := weighted_total(grads)) is None:
            return


def assert_gradients_match(function, arrays, shape_of=np.shape):
    feeds, inputs, total = build(function, arrays, shape_of)
    # A few ops, such as the resizes, give float32 whatever they are given.
    is_coarse = any(
        output.dtype in (ts.float32, ts.float16) and op.type != "Const"
        for op in operations(ts.get_default_graph())
        for output in op.outputs
    )
    step, tolerance = (4e-3, 1e-2) if is_coarse else (1e-6, 1e-6)
    rng = np.random.default_rng(0)
    checks = list(objectives(total, inputs))
    assert any(grad is not None for grad in checks[0][2])
    with ts.Session(devices=["numpy"], fallback=False) as session:
        if ts.global_variables():
            session.run(ts.global_variables_initializer())
        for order, (scalar, _, grads) in enumerate(checks, 1):
            dense = [
                ts.zeros_like(x) if grad is None else ts.convert_to_tensor(grad)
                for x, grad in zip(inputs, grads, strict=True)
            ]
            for i, (x, slope) in enumerate(zip(inputs, session.run(dense, feeds), strict=True)):
                assert (slope.shape, slope.dtype) == (feeds[x].shape, feeds[x].dtype)
                for direction in rng.uniform(-1, 1, (3, *slope.shape)):
                    above, below = (
                        session.run(scalar, feeds | {x: feeds[x] + shift * direction})
                        for shift in (step, -step)
                    )
                    terms = slope * direction
                    assert terms.sum() == pytest.approx(
                        (above - below) / (2 * step), abs=tolerance * (1 + np.linalg.norm(terms))
                    ), f"order {order}, input {i}"


@pytest.mark.parametrize("name", CASES)
def test_gradient_matches_finite_differences(name):
    assert_gradients_match(*CASES[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", [x for x in CASES if x.startswith(("math-", "array-"))])
def test_gradient_is_right_when_sizes_are_unknown(name):
    assert_gradients_match(*CASES[name], shape_of=lambda x: [None] * x.ndim)


def behaviour(op):
    """What tells ops apart. Another name or version of an op needs no row of its own."""
    return tuple(getattr(op, rule, None) for rule in ("gradient", "partials", "lower", "drive"))


def test_every_gradient_has_a_row():
    covered = set()
    for function, arrays in CASES.values():
        with ts.Graph().as_default():
            _, inputs, total = build(function, arrays)
            for _, used, _ in objectives(total, inputs):
                covered |= set(map(behaviour, used))
    refusals = Op.gradient, registry.lookup("Enter").gradient
    missing = [
        name
        for name, op in registry.registered().items()
        if op.__module__.startswith("tensorspan.")
        and op.differentiable
        and op.gradient not in refusals
        and behaviour(op) not in covered
    ]
    assert not missing, f"add rows to tests/ops/gradient_cases for {', '.join(missing)}"
