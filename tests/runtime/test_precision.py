"""Sessions with a `precision`: what runs in 16 bits, where, and what stays float32."""

import dataclasses

import numpy as np
import pytest

import tensorspan as ts
from tests.accelerator import Accelerator
from tests.fakes import FakeDevice

HALF, SINGLE = np.dtype(np.float16), np.dtype(np.float32)


@dataclasses.dataclass(eq=False, repr=False)
class Recorder(FakeDevice):
    """It takes every op, except on the dtype that it `lacks`, and keeps the nodes that it gets."""

    name: str = "recorder:0"
    lacks: object = None
    nodes: list = dataclasses.field(default_factory=list)

    def supports(self, node):
        dtypes = [x.dtype for x in (*node.inputs, node.output)]
        return self.lacks is None or self.lacks not in dtypes

    def compile(self, program):
        self.nodes += program.nodes
        return super().compile(program)

    def dtypes(self, op):
        return [node.output.dtype for node in self.nodes if node.op == op]


def normal(*shape, seed=0, spread=1.0):
    return np.float32(np.random.default_rng([seed, *shape]).standard_normal(shape) * spread)


def assert_close(actual, exact, share=0.01):
    assert actual.dtype == exact.dtype
    np.testing.assert_allclose(actual, exact, rtol=0, atol=share * np.abs(exact).max())


def checked_session(fetch, feeds, devices, share=0.01, precision="float16", **options):
    """Run with a precision, compare with the exact result, and return the session."""
    sess = ts.Session(devices=devices, precision=precision, **options)
    assert_close(sess.run(fetch, feeds), ts.Session(devices=["numpy"]).run(fetch, feeds), share)
    return sess


def dense(x, outputs, name=None):
    inputs = x.shape.as_list()[-1]
    return ts.matmul(x, normal(inputs, outputs, spread=inputs**-0.5), name=name)


def mobile_network(has_batch_norm):
    """Inverted residual blocks, as in MobileNetV2, with batch norms or with those folded away."""

    def finished(x, seed):
        channels = x.shape.as_list()[-1]
        offset, spread = normal(channels, seed=seed, spread=0.1), 1 + normal(channels) ** 2 / 9
        if has_batch_norm:
            return ts.nn.fused_batch_norm(x, spread, offset, offset, spread, is_training=False)[0]
        return ts.nn.bias_add(x, offset)

    def conv(x, size, outputs, seed):
        inputs = x.shape.as_list()[-1]
        filters = normal(size, size, inputs, outputs, seed=seed, spread=inputs**-0.5 / size)
        return finished(ts.nn.conv2d(x, filters, 1, "SAME", name="conv"), seed)

    image = ts.placeholder(ts.float32, [None, 8, 8, 3])
    x = ts.nn.relu6(conv(image, 3, 8, 0))
    for seed in 1, 2:
        y = ts.nn.relu6(conv(x, 1, 24, seed))
        y = ts.pad(y, [[0, 0], [1, 1], [1, 1], [0, 0]])
        y = ts.nn.depthwise_conv2d(y, normal(3, 3, 24, 1, spread=0.4), [1] * 4, "VALID")
        x += conv(ts.nn.relu6(finished(y, seed)), 1, 8, seed)
    features = ts.reduce_mean(ts.nn.relu6(conv(x, 1, 32, 3)), [1, 2])
    return ts.nn.softmax(dense(features, 10, "logits")), {image: normal(2, 8, 8, 3)}


@pytest.mark.parametrize(("precision", "step"), [("float16", 2**-10), ("bfloat16", 2**-7)])
@pytest.mark.parametrize("device", ["numpy", "opencl"])
def test_a_product_is_rounded_to_the_precision_only_on_request(device, precision, step):
    x = ts.placeholder(ts.float32, [1, 2])
    y, feeds = ts.matmul(x, ts.eye(2)), {x: [[1 + step / 4, 1 + step]]}
    assert ts.Session(devices=[device]).run(y, feeds).tolist() == feeds[x]
    result = ts.Session(devices=[device], precision=precision).run(y, feeds)
    assert (result.dtype, result.tolist()) == (SINGLE, [[1, 1 + step]])


def test_an_unknown_precision_is_refused():
    with pytest.raises(ts.errors.InvalidValueError, match="'float16', 'bfloat16'"):
        ts.Session(precision="int8")


def test_activations_stay_narrow_between_convolutions():
    device = Recorder()
    checked_session(*mobile_network(has_batch_norm=True), [device])
    assert set(device.dtypes("conv2d") + device.dtypes("matmul")) == {HALF}
    assert set(device.dtypes("reduce_sum") + device.dtypes("softmax")) == {SINGLE}
    casts = [node for node in device.nodes if node.op == "cast" and not node.output.is_constant]
    # The image, the last convolution's result, the features and the logits.
    assert [node.output.dtype for node in casts] == [HALF, SINGLE, HALF, SINGLE]


@pytest.mark.parametrize("has_batch_norm", [False, True])
def test_an_accelerator_takes_every_convolution_that_it_claims(has_batch_norm):
    scores, feeds = mobile_network(has_batch_norm)
    sess = checked_session(scores, feeds, [Accelerator()])
    claimed = [op.name for op in scores.graph.get_operations() if op.type in ("Conv2D", "MatMul")]
    assert [sess.last_run.placement[name] for name in claimed] == ["npu:0"] * 7
    exact = ts.Session(devices=["numpy"]).run(scores, feeds)
    np.testing.assert_array_equal(sess.run(scores, feeds).argmax(1), exact.argmax(1))
    for part in sess.explain(scores, feeds).partitions:
        types = {scores.graph.get_operation_by_name(name).type for name in part.ops}
        assert types - {"Pad", "Reshape", "Transpose", "Identity"}


@pytest.mark.parametrize("options", [{"fallback": False}, {"pins": {"*": "npu:0"}}])
def test_the_host_converts_for_a_device_that_cannot(options):
    x = ts.placeholder(ts.float32, [4, 8])
    y = ts.nn.relu(dense(ts.nn.relu(dense(x + x, 8) + normal(8)), 8) + normal(8))
    sess = checked_session(y, {x: normal(4, 8)}, [Accelerator()], **options)
    explained = sess.explain(y, {x: normal(4, 8)})
    repeated = [part.device for part in explained.partitions if part.runs == "each run"]
    assert repeated == ["numpy:0", "npu:0", "numpy:0"]
    assert not explained.fallbacks


@pytest.mark.parametrize("fallback", [True, False])
def test_sensitive_ops_are_narrowed_only_if_nothing_else_can_run_them(fallback):
    x, device = ts.placeholder(ts.float32, [4, 8]), Recorder(lacks=SINGLE)
    y = ts.exp(ts.tanh(dense(x, 8), name="tanh"), name="exp")
    placement = checked_session(
        y, {x: normal(4, 8)}, [device], fallback=fallback
    ).last_run.placement
    assert placement["tanh"] == device.name
    assert placement["exp"] == ("numpy:0" if fallback else device.name)


def test_a_device_without_the_narrow_type_keeps_its_work():
    device = Recorder(lacks=HALF)
    checked_session(*mobile_network(has_batch_norm=False), [device], share=1e-5, fallback=False)
    assert device.dtypes("conv2d") == [SINGLE] * 8


def normalised(x):
    mean, variance = ts.nn.moments(x, [1], keepdims=True)
    return (x - mean) * ts.rsqrt(variance + 1e-12)


SENSITIVE = {
    "a norm": lambda y: normalised(y * 1000),
    "a square": lambda y: (lambda z: z * z / 1e4)(y * 300),
    "a sum": lambda y: y / ts.reduce_sum(ts.abs(y) * 4000) * 1e4,
    "an exponential": lambda y: ts.log(ts.exp(y + 20)),
    "a mask": lambda y: ts.nn.softmax(y + np.float32([[0], [0], [0], [-3e38]])),
    "large constants": lambda y: y * 1e6 / 1e6,
    "small constants": lambda y: y * 1e-9 * 1e4 * 1e4,
    "large weights": lambda y: ts.matmul(y, normal(8, 8) * 1e6) / 1e6,
    "whole numbers": lambda y: (lambda n: y * ts.matmul(n, n, transpose_b=True)[:, :1] / 1e6)(
        ts.cast(ts.argmax(ts.stack([y, y], 2), 2) + 300, ts.float32) - 1
    ),
}


@pytest.mark.parametrize("lacks", [None, SINGLE])
@pytest.mark.parametrize("name", SENSITIVE)
def test_what_would_overflow_stays_float32(name, lacks):
    x = ts.placeholder(ts.float32, [4, 8])
    y = dense(SENSITIVE[name](dense(x, 8)), 8)
    checked_session(y, {x: normal(4, 8)}, [Recorder(lacks=lacks)])


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_finite_mask_of_attention_stays_finite(precision):
    x, mask = ts.placeholder(ts.float32, [1, 2, 3, 4]), ts.placeholder(ts.float32, [3, 3])
    y = ts.nn.scaled_dot_product_attention(x, x, ts.ones_like(x), mask)
    lowest = np.finfo(np.float32).min
    feeds = {x: normal(1, 2, 3, 4), mask: [[0, lowest, 0], [lowest] * 3, [-np.inf] * 3]}
    checked_session(y, feeds, ["numpy"], precision=precision)


def test_weights_are_converted_once_until_they_are_written():
    x, weights = ts.placeholder(ts.float32, [4, 64]), ts.Variable(normal(64, 64), name="weights")
    y, feeds = dense(ts.matmul(x, weights), 64), {x: normal(4, 64)}
    sess = ts.Session(devices=[Accelerator()], precision="float16")
    sess.run(weights.initializer)
    first = sess.run(y, feeds)
    sess.run(y, feeds)
    assert max(transfer.nbytes for transfer in sess.last_run.transfers) <= first.nbytes
    sess.run(weights.assign(weights * 2))
    assert_close(sess.run(y, feeds), 2 * first)
    np.testing.assert_array_equal(sess.run(weights), 2 * normal(64, 64))


def test_training_keeps_updates_that_float16_would_lose():
    x, weights = ts.placeholder(ts.float32, [4, 8]), ts.Variable(np.zeros((8, 2), np.float32))
    (gradient,) = ts.gradients(ts.reduce_sum(ts.matmul(x, weights)), [weights])
    step, device = weights.assign_sub(gradient * 1e-4 * 1e-4), Recorder()
    sess = ts.Session(devices=[device], precision="float16")
    sess.run(weights.initializer)
    expected = np.tile(normal(4, 8).sum(0)[:, None], 2) * np.float32(-1e-8)
    assert_close(sess.run(step, {x: normal(4, 8)}), expected)
    assert device.dtypes("matmul") == [HALF]


def test_loops_and_fetched_intermediates():
    x, device = ts.placeholder(ts.float32, [4, 8]), Recorder()
    hidden = ts.nn.relu(dense(x, 8))
    _, y = ts.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, dense(y, 8)), [0, hidden])
    checked_session(ts.stack([y, hidden, dense(hidden, 8)]), {x: normal(4, 8)}, [device])
    assert device.dtypes("matmul") == [HALF] * 3


@pytest.mark.parametrize("device", ["numpy", "opencl"])
def test_one_stage_serves_many_sizes(device):
    x = ts.placeholder(ts.float32, [None, 8])
    y = dense(ts.nn.relu(dense(x, 8) + normal(8)), 8)
    sess, exact = ts.Session(devices=[device], precision="float16"), ts.Session(devices=["numpy"])
    for rows in 5, 6, 7:
        feeds = {x: normal(rows, 8)}
        assert_close(sess.run(y, feeds), exact.run(y, feeds))
    assert sess.last_run.stages_planned == 0


def test_a_small_device_holds_only_the_activations_that_are_still_needed():
    x = y = ts.placeholder(ts.float32, [1024, 8])
    for _ in range(12):
        y = ts.tanh(dense(y, 8))
    activation_bytes = 1024 * 8 * HALF.itemsize
    device = Accelerator(memory_bytes=4 * activation_bytes)
    sess = checked_session(y, {x: normal(1024, 8)}, [device], share=0.05)
    layers = [op.name for op in y.graph.get_operations() if op.type == "MatMul"]
    assert {sess.last_run.placement[name] for name in layers} == {device.name}
    assert device.peak < 3 * activation_bytes


def test_weights_from_outside_a_loop_are_constants_inside_it():
    x, variable = ts.placeholder(ts.float32, [4, 8]), ts.Variable(normal(8, 8, spread=0.3))
    weights = ts.transpose(variable) * 2

    def step(i, y, total):
        return i + 1, ts.matmul(y, weights, name="product"), total + y

    *_, total = ts.while_loop(lambda i, *_: i < 5, step, [0, x, ts.zeros([4, 8])])
    sess = ts.Session(devices=[Accelerator()], precision="float16")
    exact, feeds = ts.Session(devices=["numpy"]), {x: normal(4, 8)}
    for change in variable.initializer, variable.assign(variable / 2), ts.no_op():
        for each in sess, exact:
            each.run(change)
        assert_close(sess.run(total, feeds), exact.run(total, feeds))
        assert sess.last_run.placement["while/product"] == "npu:0"
    uploads = [x.nbytes for x in sess.last_run.transfers if x.destination == "npu:0"]
    assert uploads.count(8 * 8 * HALF.itemsize) <= 1


def test_a_large_constant_from_outside_a_loop_stays_float32():
    x, scale = ts.placeholder(ts.float32, [4, 8]), ts.constant(1e6)
    _, y = ts.while_loop(
        lambda i, _: i < 2, lambda i, y: (i + 1, dense(dense(y, 8) * scale / scale, 8)), [0, x]
    )
    checked_session(y, {x: normal(4, 8)}, ["numpy"])
