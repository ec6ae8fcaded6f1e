"""The pass that finds composites where a graph spells them out."""

from collections import Counter

import numpy as np
import pytest

import tensorspan as ts
from tensorspan._engine.ops.nn.precise_softmax import StepwiseSoftmax

SHAPE = [2, 4, 5, 8]
VISIBLE = np.tril(np.ones((5, 5), bool), -1)  # The first row sees nothing.
PADDING = np.float32([[0, 0, 0, 0, 0], [0, 0, 0, -1e9, -np.inf]])[:, None, None]


def products(q, k):
    return ts.matmul(q, k, transpose_b=True)


def mixed(scores, v):
    return ts.matmul(ts.nn.softmax(scores), v)


def repeated(x):
    heads = ts.broadcast_to(x[:, :2, None], [2, 2, 2, 5, 8])
    return ts.reshape(heads, SHAPE)


def with_flat_heads(q, k, v):
    q, k, v = (ts.reshape(x, [8, 5, 8]) for x in (q, k, v))
    return mixed(ts.reshape(ts.reshape(products(q, k), [2, 4, 5, 5]) + PADDING, [8, 5, 5]), v)


def with_einsum(q, k, v):
    weights = ts.nn.softmax(ts.einsum("bhld,bhsd->bhls", q, k) * 0.25)
    return ts.einsum("bhls,bhsd->bhld", weights, v)


SPELLINGS = {
    "plain": lambda q, k, v: mixed(products(q, k), v),
    "divided": lambda q, k, v: mixed(products(q, k) / ts.sqrt(8.0) + PADDING, v),
    "mask first": lambda q, k, v: mixed(PADDING + 0.5 * products(q, k), v),
    "selected": lambda q, k, v: mixed(ts.where_v2(VISIBLE, products(q, k), -np.inf), v),
    "filled": lambda q, k, v: mixed(ts.where_v2(~VISIBLE, -np.inf, products(q, k)), v),
    "repeated heads": lambda q, k, v: mixed(products(q, repeated(k) * 0.5), repeated(v)),
    "repeated keys only": lambda q, k, v: mixed(products(q, repeated(k)), v),
    "one head of keys": lambda q, k, v: mixed(products(q, k[:, :1]), v[:, :1]),
    "rank 3": lambda q, k, v: mixed(products(q[0], k[0]) + PADDING[1], v[0]),
    "flat heads": with_flat_heads,
    "einsum": with_einsum,
}
LOOKALIKES = {
    "finite filler": lambda q, k, v: mixed(ts.where_v2(VISIBLE, products(q, k), -1e9), v),
    "shared batch": lambda q, k, v: mixed(products(q, k[:1]), v[:1]),
    "shared queries": lambda q, k, v: mixed(products(q[:, :1], k), v),
    "growing mask": lambda q, k, v: mixed(products(q[:1], k[:1]) + PADDING, v),
    "scale after mask": lambda q, k, v: mixed((products(q, k) + PADDING) * 2, v),
    "weights used again": lambda q, k, v: (
        mixed(products(q, k), v) + ts.nn.softmax(products(q, k))[..., :1]
    ),
}


def run_both(fakes, result, feed):
    """Run with and without the composites, check the results, and return the first device."""
    devices = fakes.add(), fakes.add(refuses=("attention", "packed_matmul"))
    found, expected = (ts.Session(devices=[x], fallback=False).run(result, feed) for x in devices)
    tolerance = 5e-3 if found.dtype == np.float16 else 1e-5
    np.testing.assert_allclose(found, expected, tolerance, tolerance)
    assert "maximum" not in ops_run(devices[1]), "the device got the composite's definition"
    return devices[0]


def ops_run(device):
    return Counter(node.op for program in device.programs for node in program.nodes)


def drawn_feed(dtype=np.float32):
    arrays = np.random.default_rng(0).normal(size=(3, *SHAPE)).astype(dtype)
    return {ts.placeholder(dtype, SHAPE): x for x in arrays}


@pytest.mark.parametrize("name", [*SPELLINGS, *LOOKALIKES])
def test_attention_is_recognised_only_where_it_gives_the_same(fakes, name):
    feed = drawn_feed()
    q, k, v = feed.values()
    q[0, 0, 1, 0], k[1, 1, 4, 0], v[0, 1, 3, 2], v[0, 0, :, 0] = np.nan, np.inf, np.inf, 3e38
    ops = ops_run(run_both(fakes, (SPELLINGS | LOOKALIKES)[name](*feed), feed))
    assert (ops["attention"], ops["matmul"]) == ((1, 0) if name in SPELLINGS else (0, 2))


def test_repeated_heads_are_not_copied(fakes):
    feed = drawn_feed()
    assert "broadcast" not in ops_run(run_both(fakes, SPELLINGS["repeated heads"](*feed), feed))


@pytest.mark.parametrize("softmax", [ts.nn.softmax, StepwiseSoftmax()])
def test_float16_scores_still_overflow(fakes, softmax):
    (q, queries), (k, keys), (v, _) = (feed := drawn_feed(np.float16)).items()
    queries[0, 0, 0] = keys[0, 0, 0] = 200
    result = ts.matmul(softmax(products(q, k) * 0.125), v)
    assert ops_run(run_both(fakes, result, feed))["attention"] == 1
    assert np.isnan(ts.Session(devices=["numpy"]).run(result, feed)[0, 0, 0]).all()


def test_fetched_weights_and_other_pins_keep_the_ops(fakes):
    device, other, (q, k, v) = fakes.add(), fakes.add(), (feed := drawn_feed())
    weights = ts.nn.softmax(products(q, k))
    ts.Session(devices=[device]).run([ts.matmul(weights, v), weights], feed)
    with ts.device(other):
        pinned = ts.matmul(weights, v)
    ts.Session(devices=[device, other]).run(pinned, feed)
    assert "attention" not in ops_run(device) + ops_run(other)


def test_lengths_may_vary(fakes):
    x = ts.placeholder(ts.float32, [None, 2, None, 4])
    result, session = mixed(products(x, x) * 0.5, x), ts.Session(devices=["numpy"])
    plain = ts.Session(devices=[fakes.add(refuses=("attention",))])
    for length in 3, 5, 9:
        feed = {x: np.random.default_rng(length).normal(size=(length - 1, 2, length, 4))}
        np.testing.assert_allclose(session.run(result, feed), plain.run(result, feed), 1e-5, 1e-5)
    assert session.last_run.stages_planned == 0


def test_a_mask_may_be_longer_than_the_past_that_it_covers(fakes):
    """The two lengths get different symbols, which only a guard says how to relate."""
    new, past = (
        ts.placeholder(ts.float32, [1, 2, 1, 4]),
        ts.placeholder(ts.float32, [1, 2, None, 4]),
    )
    mask, keys = ts.placeholder(ts.float32, [None]), ts.concat([past, new], 2)
    queries = ts.shape(mask)[0] - ts.shape(past)[2]
    result = mixed(products(new, keys) + ts.tile(mask[None], [queries, 1]), keys)
    device = fakes.add()
    session = ts.Session(devices=[device], fallback=False)
    for length in 3, 4, 5:
        feed = {new: np.ones(new.shape), past: np.ones([1, 2, length, 4]), mask: [0] * (length + 1)}
        np.testing.assert_allclose(session.run(result, feed), 1, 1e-6)
    assert ops_run(device)["attention"] and not ops_run(device)["softmax"]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("zero_shape", [None, (), (24,)])
@pytest.mark.parametrize("scale_shape", [(), (24,), (16, 1)])
def test_a_few_rows_read_quantised_weights_as_they_are(fakes, dtype, zero_shape, scale_shape):
    random, x = np.random.default_rng(0), ts.placeholder(ts.float32, [2, 16])

    def integers(shape):
        return ts.cast(ts.constant(random.integers(0, 256, shape).astype(dtype)), ts.float32)

    steps = integers((16, 24)) if zero_shape is None else integers((16, 24)) - integers(zero_shape)
    result = ts.matmul(x, steps * (random.integers(1, 9, scale_shape) / 4).astype(np.float32))
    device = run_both(fakes, result, {x: random.integers(-3, 4, (2, 16))})
    assert ops_run(device)["packed_matmul"] == (scale_shape != (16, 1))
