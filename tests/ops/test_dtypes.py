"""bfloat16, uint64 and the storage types, from feeds to files."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import tensorspan as ts
from tensorspan import dtypes
from tensorspan._engine.formats import arrays
from tensorspan.backend import PROGRAM_OPS
from tensorspan.tools.differences import largest_error

BFLOAT16 = ml_dtypes.bfloat16
HUGE = 2**64 - 1
NARROW_FLOATS = [x for x in dtypes.STORAGE if x not in dtypes.STORAGE_INTEGERS]


def assert_identical(got, want):
    want = np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    np.testing.assert_equal(np.asarray(got).tolist(), want.tolist())


def fed(session, function, *values):
    """Apply `function` to placeholders that are fed `values`."""
    inputs = [ts.placeholder(x.dtype, x.shape) for x in values]
    return session.run(function(*inputs), dict(zip(inputs, values, strict=True)))


def test_ml_dtypes_is_imported_only_when_one_of_its_types_is_used():
    script = """
import sys, tensorspan as ts
ts.Session(devices=["numpy"]).run(ts.reduce_sum(ts.cast([1.5, 2], ts.float16)))
assert "ml_dtypes" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("dtype", dtypes.EXTRA, ids=repr)
def test_a_dtype_is_found_by_name_number_and_numpy_type(dtype):
    for key in (dtype.name, dtype.as_datatype_enum, dtype.numpy, dtype.as_numpy_dtype):
        assert ts.as_dtype(key) is dtype
    assert dtype.size == dtype.numpy.itemsize
    assert float(dtype.min) < float(dtype.max)


def test_bfloat16_rounds_ties_to_even_and_keeps_nan(session):
    x = np.float32([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, 3.4e38, -np.inf, 0])
    x.view(np.uint32)[-1] = 0x7F800001  # The top half of this NaN is an infinity.
    got = fed(session, lambda x: ts.cast(ts.cast(x, ts.bfloat16), ts.float32), x)
    assert_identical(got, np.float32([1, 1 + 2**-6, 1 + 2**-7, np.inf, -np.inf, np.nan]))


def test_bfloat16_adds_up_in_float32(session):
    def totals(x):
        row = ts.reshape(x, [1, -1])
        square = ts.matmul(row, row, transpose_b=True)[0, 0]
        return ts.stack([ts.reduce_sum(x), ts.cumsum(x)[-1], square, ts.reduce_mean(x), ts.norm(x)])

    # Adding in bfloat16 would stop at 256.
    got = fed(session, totals, np.ones(1024, BFLOAT16))
    assert_identical(got, np.array([1024, 1024, 1024, 1, 32], BFLOAT16))


FUNCTIONS = {
    "softmax": ts.nn.softmax,
    "logsumexp": lambda x: ts.reduce_logsumexp(x, 1),
    "l2_normalize": lambda x: ts.nn.l2_normalize(x, 1),
    "clip by global norm": lambda x: ts.clip_by_global_norm([x], 1.0)[0][0],
    "moments": lambda x: ts.nn.moments(x, [0])[1],
    "top_k": lambda x: ts.nn.top_k(x, 2)[0],
    "convolution": lambda x: ts.nn.conv2d(x[None, :, :, None], x[:2, :2, None, None], 1, "SAME"),
    "average pool": lambda x: ts.nn.avg_pool(x[None, :, :, None], 2, 1, "SAME"),
    "gradient": lambda x: ts.gradients(ts.tanh(x * x[0]) + ts.nn.elu(x), x)[0],
    "segments": lambda x: ts.unsorted_segment_max(x, [0, 1, 0, 1], 2),
    "numpy operand": lambda x: x * np.float32(2) + np.ones(4),
    "saturate": lambda x: ts.cast(ts.saturate_cast(x * 1024, ts.int8), x.dtype),
    "linspace": lambda x: ts.linspace(x[0, 0], x[3, 3], 5),
    "inverse": lambda x: ts.matrix_inverse(x + 4 * ts.eye(4, dtype=x.dtype)),
    "resize": lambda x: ts.cast(ts.image.resize_bilinear(x[None, :, :, None], [3, 5]), x.dtype),
    "one_hot": lambda x: ts.one_hot(ts.argmax(x, 1), 4, dtype=x.dtype),
    "cross entropy": lambda x: ts.nn.sparse_softmax_cross_entropy_with_logits(
        labels=[0, 1, 2, 3], logits=x
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_bfloat16_is_near_float32(name):
    x, session = (np.arange(16).reshape(4, 4) % 7 - 3) / 4, ts.Session(devices=["numpy"])
    got, want = (fed(session, FUNCTIONS[name], x.astype(each)) for each in (BFLOAT16, np.float32))
    assert got.dtype == BFLOAT16
    np.testing.assert_allclose(got.astype(np.float32), want, rtol=2**-6, atol=2**-7)


def test_a_bfloat16_layer_trains(start):
    x = ts.random_uniform([32, 4], dtype=ts.bfloat16, seed=1)
    y = ts.layers.batch_normalization(ts.layers.dense(x, 1), training=True)
    loss = ts.reduce_mean(ts.square(ts.cast(y, ts.float32) - 3))
    step = ts.train.MomentumOptimizer(0.05, 0.5).minimize(loss)
    session = start()
    losses = [session.run([loss, step])[0] for _ in range(30)]
    assert losses[-1] < losses[0] / 10
    drawn = session.run(x)
    assert drawn.min() >= 0
    assert drawn.max() < 1


def test_uint64_uses_its_top_bit(session):
    def results(x):
        shifted = ts.bitwise.right_shift(x, 63)
        return [x // 3, x + 1, shifted, ts.reduce_max(x), ts.sort(x), ts.to_float(x)]

    x = ts.placeholder(ts.uint64, [2])
    *whole, floats = session.run(results(x), {x: [HUGE, 5]})
    assert [x.tolist() for x in whole] == [[HUGE // 3, 1], [0, 6], [1, 0], HUGE, [5, HUGE]]
    assert floats.tolist() == [2.0**64, 5]


def test_a_uint64_constant_is_exact_or_refused():
    assert ts.Session().run(ts.constant([HUGE, 1], ts.uint64)).tolist() == [HUGE, 1]
    for wrong in ([-1], [HUGE, -1], [0.5]):
        with pytest.raises(TypeError):
            ts.constant(wrong, ts.uint64)


def test_the_mean_of_uint64_is_exact():
    x = np.array([HUGE, HUGE - 4, 2**63 + 2], np.uint64)
    assert fed(ts.Session(), ts.reduce_mean, x).item() == sum(x.tolist()) // 3


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=repr)
def test_a_narrow_float_is_cast_as_ml_dtypes_casts_it(dtype):
    every = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy)
    values, session = every.astype(np.float32), ts.Session(devices=["numpy"])
    assert_identical(fed(session, ts.to_float, every), values)

    finite = np.unique(values[np.isfinite(values)])
    ties = finite[:-1] + np.diff(finite) / 2
    beyond = finite[-1] * np.float32([1.02, 1.04, 1.1, 1.6, np.inf, np.nan])
    x = np.concatenate([values, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), beyond])
    x = x[~(x < 2**-126)] if dtype is ts.float8_e8m0fnu else x
    assert_identical(fed(session, lambda x: ts.cast(x, dtype), x), x.astype(dtype.numpy))


def test_storage_types_are_moved_and_cast_on_every_device(session):
    def results(x, whole):
        narrow = ts.cast(x, ts.float8_e4m3fn)
        return [ts.pad(narrow[::-1], [[1, 0]]), ts.to_float(narrow), ts.to_int32(whole[1:])]

    x, whole = np.float32([-0.0, 17, 19, 500]), np.array([0, -8, 7, -1], ml_dtypes.int4)
    moved, back, integers = fed(session, results, x, whole)
    assert_identical(moved, np.array([0, np.nan, 20, 16, -0.0], ml_dtypes.float8_e4m3fn))
    assert_identical(back, np.float32([-0.0, 16, 20, np.nan]))
    assert integers.tolist() == [-8, 7, -1]


def test_a_cast_of_a_storage_type_to_uint8_gives_its_value():
    x = ts.constant([3, 12], ts.float8_e5m2)
    assert ts.Session().run(ts.cast(x, ts.uint8)).tolist() == [3, 12]


def test_storage_types_refuse_arithmetic_and_values_that_do_not_fit():
    x = ts.placeholder(ts.int4)
    with pytest.raises(TypeError, match="int4"):
        ts.add(x, x)
    with pytest.raises(TypeError, match="value 8"):
        ts.Session().run(x, {x: [7, 8]})
    with pytest.raises(TypeError, match="does not fit"):
        ts.constant([16], ts.uint4)


@pytest.mark.parametrize("dtype", [ts.bfloat16, ts.uint64, ts.int4], ids=repr)
def test_a_device_never_meets_a_dtype_that_it_does_not_list(fakes, dtype):
    device, seen = fakes.add(), set()
    device.supports = lambda node: seen.update(x.dtype for x in (*node.inputs, node.output)) or True
    x = ts.placeholder(ts.float32, [2])
    y = ts.to_float(ts.cast(x + 1, dtype)) * 2
    session = ts.Session(devices=["fake:0"])
    assert session.run(y, {x: [1, 2]}).tolist() == [4, 6]
    assert f"it has no {dtype.name}" in str(session.explain(y, {x: [1, 2]}).fallbacks)
    assert np.dtype(np.float32) in seen
    assert dtype.numpy not in seen
    with pytest.raises(TypeError, match=f"it has no {dtype.name}"):
        session.put(np.zeros(2, dtype.numpy), "fake:0")
    assert not any(dtype.numpy in op.dtypes for op in PROGRAM_OPS.values())


@pytest.mark.parametrize("dtype", dtypes.EXTRA, ids=repr)
def test_constants_survive_a_graph_file(graph, dtype):
    values = {
        "one": np.array(dtype.max, dtype.numpy),
        "many": np.array([1, dtype.max], dtype.numpy),
    }
    for name, value in values.items():
        ts.identity(value, name=name)
    with ts.Graph().as_default():
        ts.import_graph_def(graph.as_graph_def(), name="")
        for name, value in values.items():
            assert_identical(ts.Session().run(f"{name}:0"), value)


def test_narrow_weights_are_not_kept_in_a_wider_dtype(fakes):
    device, weights = fakes.add(), np.ones((256, 256), np.int8)
    x = ts.placeholder(ts.float32, [1, 256])
    session = ts.Session(devices=["fake:0"])
    y = x @ (ts.to_float(weights) * 0.5)
    assert (session.run(y, {x: np.ones((1, 256))}) == 128).all()
    assert weights.nbytes <= device.used < 2 * weights.nbytes


def test_a_checkpoint_holds_bfloat16_and_uint64(tmp_path, start):
    values = [np.array([1.5, -3e38], BFLOAT16), np.array([HUGE], np.uint64)]
    variables = [ts.Variable(x) for x in values]
    saver, session = ts.train.Saver(), ts.Session()
    saver.restore(session, saver.save(start(), str(tmp_path / "model")))
    for got, want in zip(session.run(variables), values, strict=True):
        assert_identical(got, want)


def test_an_npz_file_keeps_the_values_of_types_that_it_cannot_name(tmp_path):
    stored = {"a": np.array([1.5, -3], BFLOAT16), "b": np.array([-8, 7], ml_dtypes.int4)}
    arrays.write_arrays(tmp_path / "x.npz", stored)
    found = arrays.read_arrays(tmp_path / "x.npz")
    assert {name: x.tolist() for name, x in found.items()} == {"a": [1.5, -3], "b": [-8, 7]}


def test_bfloat16_that_numpy_saved_is_read_as_bfloat16(tmp_path):
    np.save(tmp_path / "x.npy", x := np.array([1.5, -3], BFLOAT16))
    assert_identical(arrays.read_arrays(tmp_path / "x.npy")[""], x)


@pytest.mark.parametrize("dtype", [ts.bfloat16, ts.float8_e4m3fn, ts.float8_e5m2], ids=repr)
def test_compare_measures_narrow_floats(dtype):
    expected = np.array([1, np.nan], dtype.numpy)
    assert largest_error(expected, expected) == 0
    assert 0.2 < largest_error(np.array([1.5, np.nan], dtype.numpy), expected) <= 0.5
