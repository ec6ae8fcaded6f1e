"""A result that its dtype can hold is right, however long or large the sums behind it."""

import numpy as np
import pytest

import tensorspan as ts
from tensorspan._engine.graph.registry import lookup

N = 70_000  # More than the largest float16.


def one_segment(x):
    return ts.zeros(ts.shape(x), ts.int32)


def slope(function, seed=1.0):
    """The gradient of `function`, where that of each of its results is `seed`."""

    def gradient(x):
        y = function(x)
        return ts.gradients(y, x, ts.ones_like(y) * seed)[0]

    return gradient


def alternating(x):
    return x * ts.cast(ts.range(ts.size(x)) % 2 * 2 - 1, x.dtype)


def first_batch_norm(x):
    ones = ts.ones([1], x.dtype)
    return abs(lookup("FusedBatchNorm")()(alternating(x)[:, None, None, None], *[ones] * 4) - 1)


def smoothed_loss(x):
    labels, logits = ts.one_hot([0], N, dtype=x.dtype), x[None]
    return ts.losses.softmax_cross_entropy(labels, logits, label_smoothing=0.5)


# For each: a function of N float16 twos, and its value.
OF_TWOS = {
    "norm": (ts.norm, 2 * N**0.5),
    "norm_3": (lambda x: ts.norm(x, 3), 2 * N ** (1 / 3)),
    "norm_gradient": (slope(ts.norm), N**-0.5),
    "logsumexp": (ts.reduce_logsumexp, 2 + np.log(N)),
    "logsumexp_gradient": (slope(ts.reduce_logsumexp, 1000), 1000 / N),
    "mean": (ts.reduce_mean, 2),
    "std": (lambda x: ts.math.reduce_std(alternating(x) * 200), 400),
    "variance": (lambda x: ts.math.reduce_variance(ts.concat([x, [502]], 0)), 500**2 / N),
    "moments": (lambda x: ts.nn.moments(alternating(x), [0])[1], 4),
    "max_gradient": (slope(ts.reduce_max, 1000), 1000 / N),
    "l2_normalize": (ts.nn.l2_normalize, N**-0.5),
    "global_norm": (lambda x: ts.global_norm([x, x]), 2 * (2 * N) ** 0.5),
    "clip_by_norm": (lambda x: ts.clip_by_norm(x, 1), N**-0.5),
    "clip_by_average_norm": (lambda x: ts.clip_by_average_norm(x, 1), 2),
    "clip_by_global_norm": (lambda x: ts.clip_by_global_norm([x * 500], 1)[0][0], N**-0.5),
    "segment_mean": (lambda x: ts.segment_mean(x, one_segment(x)), 2),
    "segment_mean_gradient": (slope(lambda x: ts.segment_mean(x, one_segment(x)), 1000), 1000 / N),
    "segment_max_gradient": (slope(lambda x: ts.segment_max(x, one_segment(x)), 1000), 1000 / N),
    "unsorted_mean": (lambda x: ts.unsorted_segment_mean(x, one_segment(x), 1), 2),
    "unsorted_sqrt_n": (lambda x: ts.unsorted_segment_sqrt_n(x, one_segment(x), 1), 2 * N**0.5),
    "scatter": (lambda x: ts.scatter_nd(one_segment(x)[:, None], x / 4, [1]), N / 2),
    "bincount": (lambda x: ts.bincount(one_segment(x), x / 4), N / 2),
    "gather_gradient": (
        lambda x: slope(lambda table: ts.gather(table, one_segment(x)), 0.5)(x[:1]),
        N / 2,
    ),
    "broadcast_gradient": (
        lambda x: slope(lambda y: y * (ts.reshape(x, [2, -1]) * [[1], [-0.5]]))(x[:1]),
        N / 2,
    ),
    "softmax": (lambda x: ts.nn.softmax(x) * 1000, 1000 / N),
    "log_softmax_gradient": (lambda x: 100 + slope(ts.nn.log_softmax)(x), 100),
    "label_smoothing": (smoothed_loss, np.log(N)),
    "einsum": (lambda x: ts.einsum("i,j->", x, x[:1] / 8), N / 2),
    "avg_pool": (
        lambda x: ts.nn.avg_pool(ts.reshape(x, [1, 70, -1, 1]), [70, 1000], 1, "VALID"),
        2,
    ),
    "batch_norm": (first_batch_norm, 1),
}
DEVICES = pytest.mark.parametrize(
    "device",
    ["numpy", *(pytest.param(x, marks=pytest.mark.slow) for x in ("opencl", "reference"))],
    indirect=True,
)


def applied(session, function, values):
    x = ts.placeholder(values.dtype, values.shape)
    return session.run(ts.convert_to_tensor(function(x)), {x: values})


@DEVICES
@pytest.mark.parametrize("name", OF_TWOS)
def test_float16(session, name):
    function, wanted = OF_TWOS[name]
    found = applied(session, function, np.full(N, 2, np.float16))
    assert found.dtype == np.float16
    np.testing.assert_allclose(found, wanted, rtol=2e-3)


# For each: a function that adds up a vector.
TOTALS = {
    "sum": ts.reduce_sum,
    "cumsum": lambda x: ts.cumsum(x)[-1],
    "segment_sum": lambda x: ts.unsorted_segment_sum(x, one_segment(x), 1),
    "dot": lambda x: ts.matmul(x[None], ts.ones_like(x)[:, None]),
    "vector_times_matrix": lambda x: ts.matmul(x[None], ts.ones([x.shape[0], 2])),
    "matrix_times_vector": lambda x: ts.matmul(ts.ones([2, x.shape[0]]), x[:, None]),
    "matrix_times_matrix": lambda x: ts.matmul(ts.ones([2, x.shape[0]]), ts.stack([x, x], 1)),
    "depthwise_gradient": lambda x: slope(
        lambda filters: ts.nn.depthwise_conv2d(
            ts.tile(ts.reshape(x, [1, 1000, -1, 1]), [1, 1, 1, 2]), filters, [1] * 4, "VALID"
        )
    )(ts.ones([1, 1, 2, 1])),
}


@pytest.mark.parametrize("name", TOTALS)
def test_float32(name):
    """Added one after another, these tenths would be 4% off, and more of them would stall."""
    with ts.Session(devices=["numpy"]) as session:
        found = applied(session, TOTALS[name], np.full(4_000_000, 0.1, np.float32))
    np.testing.assert_allclose(found, 400_000, rtol=2e-4)


@DEVICES
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_integer_means(session, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    rows = [[high, low, low, low], [high, low, high, low + 1], [high - 1, low, 0, low + 1]] * 100
    totals = [sum(column) for column in zip(*rows, strict=True)]
    wanted = [abs(total) // len(rows) * (1 if total > 0 else -1) for total in totals]
    x, ids = ts.placeholder(dtype, [len(rows), 4]), np.zeros(len(rows), np.int32)
    means = [ts.reduce_mean(x, 0), ts.segment_mean(x, ids)[0], ts.unsorted_segment_mean(x, ids, 1)]
    whole, of_segment, as_float = session.run(means, {x: np.array(rows, dtype)})
    assert whole.tolist() == of_segment.tolist() == wanted
    np.testing.assert_allclose(as_float[0], np.divide(totals, len(rows)).astype(float), 1e-6, 1)


def test_a_loop_adds_up_its_float16_gradient_in_float32():
    weight = ts.constant(0, ts.float16)
    # The last iteration's gradient comes first, and is too large for a 1 to count beside it.
    factors = ts.constant([1] * 20 + [2048], ts.float16)
    total = ts.foldl(lambda total, x: total + x * weight, factors, ts.constant(0, ts.float16))
    assert ts.Session(devices=["numpy"]).run(ts.gradients(total, weight)) == [2068]


def test_float16_penalties_and_metrics():
    layer = ts.layers.Dense(N, kernel_initializer="ones", kernel_regularizer="l2")
    layer(ts.ones([1, 1], ts.float16))
    _, error = ts.metrics.root_mean_squared_error(np.float16([0, 0]), np.float16([300, 300]))
    with ts.Session(devices=["numpy"]) as session:
        session.run([ts.global_variables_initializer(), ts.local_variables_initializer()])
        assert session.run([ts.losses.get_regularization_loss(), error]) == [N / 100, 300]
